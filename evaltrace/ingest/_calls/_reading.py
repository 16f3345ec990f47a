"""Adds to a trace what only its models' messages show."""

import operator
from collections.abc import Sequence

from msgspec.structs import replace

from evaltrace import _dialects
from evaltrace import _names as names
from evaltrace._records import Attributes, Log, Record, Span
from evaltrace.contract import Contract
from evaltrace.ingest._assembly._messages import as_attributes, with_own_words
from evaltrace.ingest._assembly._plan import plan_for
from evaltrace.ingest._assembly._steps import decisions, paused_calls
from evaltrace.ingest._assembly._trees import Trace
from evaltrace.ingest._calls._chains import Chains, Piece
from evaltrace.ingest._calls._inferred import gap, inferred, untraced
from evaltrace.ingest._calls._loop import Loop

Marks = dict[str, Attributes]  # What to add to spans, by their ids.
_by_start = operator.attrgetter("start_ns", "span_id")
_PLAIN = frozenset(("execute_tool", "invoke_agent", "invoke_workflow"))


def _piece(spans: list[Span], trace: Trace, logs: dict[str, list[Log]]) -> Piece:
    """`spans` have their parents before them."""
    piece, in_tool = Piece(spans[0]), set()
    for span in spans:
        role = trace.roles[span.span_id]
        if role == "tool" or span.parent_id in in_tool:
            in_tool.add(span.span_id)
        if role == "model":
            piece.models.append(
                (span, _dialects.exchange(span, logs.get(span.span_id, ())), span.span_id not in in_tool)
            )
        else:
            (piece.tools if role == "tool" else piece.others).append(span)
    piece.models.sort(key=lambda model: _by_start(model[0]))
    return piece


def _logs(records: Sequence[Record]) -> dict[str, list[Log]]:
    logs: dict[str, list[Log]] = {}
    for record in records:
        if type(record) is Log:
            logs.setdefault(record.span_id, []).append(record)
    return logs


def _is_a_run(piece: Piece, loop: Loop) -> bool:
    """Of spans with no agent above them: they hold a loop from its start to its end."""
    is_whole = not (loop.is_open or any(request.carried for request in loop.requests))
    return is_whole and bool(piece.tools or (piece.others and loop.requests))


def _asked(piece: Piece) -> Span:
    """A `capture()` that was given no input has the words of the one agent inside it."""
    root = piece.top
    inner = [span for span in piece.others if span.parent_id == root.span_id and _dialects.role(span) == "agent"]
    is_bare = root.scope.name == names.SCOPE and _dialects.question(root) is None
    return inner[0] if is_bare and len(inner) == 1 else root


def _read(piece: Piece, loop: Loop) -> tuple[Marks, list[Span]]:
    """What to add to the run's spans, and the spans of its untraced calls."""
    root, around = piece.top, [*piece.others, *(span for span, *_ in piece.models)]
    # A framework shows the calls that it held back, and those with which it answers are none.
    held = {one for span in piece.others for call in paused_calls(span) for one in call}
    held.update(step.call_id or "" for span in (*around, *piece.tools) if span.events for step in decisions(span)[1])
    is_own = _dialects.own_calls(around)
    requests, lent = untraced(loop.requests, piece.tools)
    requests = [one for one in requests if not (is_own(one.call.name) or (one.call.id or one.call.name) in held)]
    if "yes" in map(_dialects.resumption, piece.others[:3]):
        # The answer that a run resumes with may be a person's refusal.
        requests = [replace(one, answer=None) if one.carried else one for one in requests]
    tracing = {span.scope.name for span in piece.others if _dialects.traces_calls(span)}
    added = as_attributes(with_own_words(loop.messages, _asked(piece)), root.start_ns) | {names.CALLS_READ: True}
    if why := gap(loop, requests, piece.tools, lambda model: model.scope.name in tracing):
        added[names.INCOMPLETE] = why
    return lent | {root.span_id: added}, inferred(requests, piece.others)


class CallReader:
    """Give it each trace once, in order of time. One thread at a time."""

    def __init__(self, contract: Contract) -> None:
        self._nodes = plan_for(contract).nodes
        self.chains = Chains()

    def read(self, records: Sequence[Record], sent: Sequence[Span] = ()) -> list[Record]:
        """The records with their additions, and any run that they complete. `sent` can no longer be changed."""
        spans = [*sent, *(record for record in records if type(record) is Span)]
        has_logs = len(spans) < len(sent) + len(records)
        if not self.chains and all(_is_plain(span, has_logs) for span in spans):
            return list(records)
        logs = _logs(records)
        trace, marks, made = Trace(spans, self._nodes), dict[str, Attributes](), list[Span]()
        agents = [tree.spans for tree in trace.trees() if not tree.stray]
        for members in (*agents, *trace.loose):
            if names.CALLS_READ not in members[0].attributes:
                piece = _piece(members, trace, logs)
                added, more = self._take(piece, is_agent=any(members is one for one in agents))
                marks |= added
                made += more
        made += self.chains.end_teams(spans)
        return [
            replace(one, attributes=marks[one.span_id] | one.attributes)
            if marks.get(one.span_id) and type(one) is Span
            else one
            for one in (*records, *(span for span in made if span.span_id not in trace.spans))
        ]

    def pieces(self, records: Sequence[Record], sent: Sequence[Span] = ()) -> list[tuple[Piece, bool]]:
        """For a caller that joins traces itself: what may be of one run with others, and whether it surely is."""
        spans = [*sent, *(record for record in records if type(record) is Span)]
        if any(not span.parent_id and _is_plain(span, False) and _dialects.role(span) == "agent" for span in spans):
            return []
        trace, logs = Trace(spans, self._nodes), _logs(records)
        turns = [tree.spans for tree in trace.trees() if not tree.stray and _dialects.team(tree.root)]
        found = [(_piece(members, trace, logs), True) for members in turns]
        for piece in (_piece(one, trace, logs) for one in trace.loose if names.CALLS_READ not in one[0].attributes):
            loop = piece.loop()
            is_hidden = piece.session and all(exchange.reply is None for _, exchange, _ in piece.models)
            if (not _is_a_run(piece, loop) and (loop.uses_tools or is_hidden)) if piece.models else piece.tools:
                found.append((piece, loop.uses_tools))
        return found + [(Piece(span), False) for span in spans if (team := _dialects.team(span)) and team.ends]

    def _take(self, piece: Piece, *, is_agent: bool) -> tuple[Marks, list[Span]]:
        joined: Marks = {piece.top.span_id: {names.JOINED: True}}
        if is_agent and (team := _dialects.team(piece.top)):
            return joined, self.chains.add_turn(team.id, piece)
        if not is_agent and (made := self.chains.go_on(piece)) is not None:
            return joined, made
        if not piece.models:
            return {}, []
        loop = piece.loop()
        if is_agent or _is_a_run(piece, loop):
            return _read(piece, loop)
        return (joined, self.chains.begin(piece)) if loop.uses_tools else ({}, [])


def _is_plain(span: Span, has_logs: bool) -> bool:
    """A quick test for a span that has no messages, and is no team's."""
    operation = span.attributes.get(names.OPERATION)
    if type(operation) is not str or _dialects.dialects_of(span):
        return False
    return operation in _PLAIN or (operation == "chat" and not has_logs and _dialects.is_silent(span))
