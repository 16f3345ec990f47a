"""The keys under which the pieces of one run find each other, when they reach different hosts."""

from collections.abc import Iterator
from typing import NamedTuple

from evaltrace import _dialects
from evaltrace._dialects import Call
from evaltrace._digest import digest
from evaltrace._records import Span
from evaltrace.ingest._calls._chains import Piece
from evaltrace.ingest._calls._inferred import has_arguments, lacks_arguments

Key = tuple[str | None, ...]
Asked = tuple[str | None, str | None]  # The session and the arguments of a call that waits.


class Links(NamedTuple):
    listed: list[Key]  # It is found under these.
    leads_to: list[Key]  # What is found under these may be of its run.
    asked: dict[Key, list[Asked]]  # For a tool's span to see that it is expected. A tool has the keys to look under.
    may_end: bool = False


def _call_key(session: str | None, call: Call) -> Key:
    # Gemini gives no ids, and a name alone would link every loop that is under way.
    return ("call", session, call.id) if call.id else ("call", session, call.name, digest(call.arguments or ""))


def _answered(piece: Piece) -> Iterator[Key]:
    _, exchange, _ = piece.models[0]
    answers = [answer for entry in exchange.new for answer in entry.answers]
    yield from (("call", piece.session, answer.id) for answer in answers if answer.id)
    if not all(answer.id for answer in answers):
        yield from (_call_key(piece.session, call) for entry in exchange.previous for call in entry.calls)


def links_of(piece: Piece) -> Links:
    if team := _dialects.team(piece.top):
        return Links([("team", team.id)], [("team", team.id)], {}, team.ends)
    session = piece.session
    in_session: list[Key] = [("session", session)] if session else []
    if not piece.models:
        own = list(filter(None, (_dialects.call_id(piece.tools[0]), _dialects.tool_name(piece.tools[0]))))
        listed: list[Key] = [("tool", one) for one in own]
        wanted: list[Key] = [*(("asked", one) for one in own), *(("blind", *key) for key in in_session)]
        return Links(listed + in_session, [], {key: [] for key in wanted})
    loop, asked = piece.loop(), dict[Key, list[Asked]]()
    listed, tools = list(_answered(piece)), list[Key]()
    for call in (request.call for request in loop.waiting):
        listed.append(_call_key(session, call))
        for one in filter(None, (call.id, call.name)):
            tools.append(("tool", one))
            asked.setdefault(("asked", one), []).append((session, call.arguments))
    if loop.blind and session:
        asked["blind", "session", session] = [(session, None)]
    is_hidden = loop.blind or all(exchange.reply is None for _, exchange, _ in piece.models)
    return Links(listed + (in_session if is_hidden else []), listed + tools + in_session, asked, not loop.is_open)


def is_expected(piece: Piece, key: Key, asked: Asked) -> bool:
    """Whether this call, which waits under one of its keys, may be that of a lone tool's span."""
    tool: Span = piece.tools[0]
    if key[0] == "blind" or key[1] == _dialects.call_id(tool):
        return True
    return piece.session in (None, asked[0]) and (lacks_arguments(tool) or has_arguments(tool, asked[1]))
