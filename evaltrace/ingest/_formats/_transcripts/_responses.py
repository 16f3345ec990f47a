"""A log of calls to OpenAI's Responses API. Calls that continue one another are one run."""

from collections.abc import Iterator
from typing import Any

from msgspec import Struct

from evaltrace._content import dig, optional_text
from evaltrace.ingest._formats._format import Copies, LogFormat, Piece, listed, objects
from evaltrace.ingest._formats._transcripts._chat import MESSAGE_KEYS, asked_in, request_of, response_of, transcript
from evaltrace.ingest._formats._transcripts._run import whole
from evaltrace.ingest._formats._transcripts._transcript import Transcript

_ENDINGS = ("response.completed", "response.incomplete", "response.failed")


class _Exchange(Struct, eq=False):
    own: Transcript
    asked: list[Any]
    before: "_Exchange | None" = None
    repeated: int = 0  # So many of its messages were in the earlier exchanges.
    continued: bool = False


def _is_event(line: dict[str, Any]) -> bool:
    return isinstance(kind := line.get("type"), str) and kind.startswith("response.")


def _matches(line: dict[str, Any]) -> bool:
    if _is_event(line):
        return True
    response = response_of(line)
    is_response = response.get("object") == "response" or str(response.get("id")).startswith("resp_")
    is_request = "input" in line and "model" in line and ("previous_response_id" in line or "tools" in line)
    return (is_response or is_request) and not any(isinstance(line.get(key), list) for key in MESSAGE_KEYS)


def _exchanges(lines: list[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    """A request and its response may be on a line each, and a streamed response is whole only in its last event."""
    request: dict[str, Any] | None = None
    streaming = False
    for line in lines:
        if _is_event(line):
            if streaming and line["type"] == "response.created":
                yield {"output": [{"type": "unfinished_stream"}], "object": "response"}
            if streaming := line["type"] not in _ENDINGS:
                continue
            line = {"response": line.get("response")}
        elif streaming and "sequence_number" in line:
            continue
        has_request = "input" in request_of(line)
        if request and has_request:
            yield request
        elif request:
            line = {"request": request_of(request), "response": response_of(line)}
        request = line if has_request and "output" not in response_of(line) and "response" not in line else None
        if request is None:
            yield line
    if streaming:
        yield {"request": request, "response": {"output": [{"type": "unfinished_stream"}]}}
    elif request:
        yield request


def _call_id(item: Any) -> str | None:
    return optional_text(dig(item, "call_id")) if dig(item, "type") and "output" not in item else None


def _link(exchange: _Exchange, waiting: dict[str | None, list[_Exchange]]) -> None:
    """Without stored responses, each request repeats the one before, and then the calls that it was answered with."""
    for place in reversed(range(len(exchange.asked))):
        for earlier in waiting.get(_call_id(exchange.asked[place]), ()):
            start = earlier.asked
            same = exchange.asked[: len(start)] == start or (len(start) == 1 and dig(start, 0, "role") == "user" and
                any(dig(one, "content") == dig(start, 0, "content") for one in exchange.asked[:place]))  # fmt: skip
            if same and not earlier.continued and place >= len(start):
                exchange.before, exchange.repeated = earlier, place + 1
                return


def _joined(last: _Exchange) -> Transcript:
    chain = [last]
    while before := chain[-1].before:
        chain.append(before)
    if len(chain) == 1:
        return last.own
    chain.reverse()
    messages = [message for one in chain for message in one.own.messages[one.repeated :]]
    spent = [part for one in chain for part in one.own.spent]
    fields = chain[0].own.fields | last.own.fields
    return Transcript([one.own.source for one in chain], messages, fields, spent, chain[0].own.gap, last.own.failed)


def _read(lines: list[Any], copies: Copies) -> Iterator[Piece]:
    exchanges: list[_Exchange] = []
    by_id: dict[str | None, _Exchange] = {}
    waiting: dict[str | None, list[_Exchange]] = {}
    for line in _exchanges(objects(lines, "the log")):
        request, response = request_of(line), response_of(line)
        exchanges.append(exchange := _Exchange(transcript(line), asked_in(request)))
        if previous := optional_text(request.get("previous_response_id") or response.get("previous_response_id")):
            exchange.before = by_id.get(previous)
            exchange.own.gap = "it continues a stored conversation that is not in the file"
        elif stored := optional_text(dig(response, "conversation", "id")):
            exchange.before, by_id[stored] = by_id.get(stored), exchange
        else:
            _link(exchange, waiting)
        if exchange.before:
            exchange.before.continued = True
        by_id[optional_text(response.get("id"))] = exchange
        for call_id in filter(None, map(_call_id, listed(response.get("output")))):
            waiting.setdefault(call_id, []).append(exchange)
    return (whole(_joined(exchange), copies) for exchange in exchanges if not exchange.continued)


LOG = LogFormat(name="OpenAI Responses logs", matches=_matches, read=_read)
