"""Runs with no span above them: a bare tool loop has a trace for each call of the model, and a team one for each turn.

The pieces leave as they come, marked as joined. When the run ends it gets a trace of its own, which links to them.
"""

import time
from collections.abc import Iterable, Iterator, Sequence

from msgspec import Struct
from msgspec.structs import replace

from evaltrace import _dialects
from evaltrace import _names as names
from evaltrace._dialects import Exchange
from evaltrace._records import STATUS_ERROR, Attributes, Link, Span
from evaltrace.ingest._assembly._messages import as_attributes
from evaltrace.ingest._assembly._trees import Trace
from evaltrace.ingest._assembly._usage import total_usage
from evaltrace.ingest._calls._inferred import SCOPE, derived_id, gap, has_arguments, inferred, lacks_arguments, untraced
from evaltrace.ingest._calls._loop import Loop

IDLE_SECONDS = 300
MAX_CHAINS, MAX_BYTES, MAX_PIECES = 10_000, 32 << 20, 1000
_MAX_LINKS, _MAX_TRIED = 128, 64
_LABELS = (
    names.USER, names.CASE, names.TRIAL, names.TURN, names.VARIANT, names.STAGE, names.REPLAYED, names.SLICE_PREFIX,
    names.BUNDLE_PREFIX, names.SCORE_PREFIX, names.SIGNAL_PREFIX,
)  # fmt: skip


class Piece(Struct):
    """The spans under one top, sorted by what they stand for."""

    top: Span
    models: list[tuple[Span, Exchange, bool]] = []  # With whether the messages are the conversation's.
    tools: list[Span] = []
    others: list[Span] = []

    @property
    def session(self) -> str | None:
        return next(filter(None, map(_dialects.session, (self.top, *(span for span, *_ in self.models)))), None)

    @property
    def is_a_call(self) -> bool:
        """A tool's span with no model or team around it."""
        return bool(self.tools) and not self.models and not _dialects.team(self.top)

    def loop(self) -> Loop:
        loop = Loop()
        for span, exchange, speaks in self.models:
            loop.add(span, exchange, speaks=speaks)
        return loop


def _size(span: Span) -> int:
    return 1000 + sum(len(value) for value in span.attributes.values() if isinstance(value, str))


class Chain:
    def __init__(self, first: Piece, team: str | None = None) -> None:
        self.loop, self.session, self.team = Loop(), first.session, team
        self.tops: list[Span] = []
        self.models: list[Span] = []
        self.copied: list[Span] = []  # Its tools, and the agents above them.
        self.keys: list[object] = []
        self.size, self.seen = 0, 0.0
        self.has_ended = False
        self.pieces: list[Piece] = []  # Only `replayed` keeps them.

    @property
    def lacks_its_start(self) -> bool:
        return any(request.carried for request in self.loop.requests)

    def add(self, piece: Piece) -> None:
        for span, exchange, speaks in piece.models:
            self.loop.add(span, exchange, speaks=speaks)
            self.models.append(_dialects.without_content(span))
            entries = (*exchange.new, *(exchange.reply or ()))
            self.size += 2000 + sum(len(repr(entry)) for entry in entries)
        kept = [span for span in piece.others if _dialects.role(span) in ("agent", "step", "approval", "unread")]
        self.copied += kept + piece.tools
        self.size += sum(map(_size, kept + piece.tools))
        self.tops.append(_dialects.without_content(piece.top))
        self.seen = time.monotonic()

    def expects(self, tool: Span, name: str) -> bool:
        waiting = [one for one in self.loop.waiting if one.call.name == name]
        if not lacks_arguments(tool):
            return any(has_arguments(tool, one.call.arguments) for one in waiting)
        # Only its name is known, so it goes where a call of that name still has no span.
        return bool(untraced(waiting, [top for top in self.tops[-_MAX_TRIED:] if _dialects.role(top) == "tool"])[0])

    def _root_attributes(self, root: Span) -> Attributes:
        models = Trace(self.models, frozenset())
        attributes: Attributes = {k: v for k, v in self.tops[0].attributes.items() if k.startswith(_LABELS)}
        attributes |= as_attributes(self.loop.messages, root.start_ns)
        (inputs, outputs, cost), partial, estimated = total_usage(root, self.models, models.spans, models.roles)
        said = {message.role: message.text for message in self.loop.messages}
        attributes |= {
            names.OPERATION: "invoke_workflow",
            names.CALLS_READ: True,
            names.CHECKS: ["joined=yes", *([f"partial={partial}"] if partial else [])],
            names.SESSION: self.session,
            names.INPUT: next((message.text for message in self.loop.messages if message.role == "user"), None),
            names.OUTPUT: said.get("assistant"),
            names.INPUT_TOKENS: inputs,
            names.OUTPUT_TOKENS: outputs,
            names.ESTIMATED_COST if estimated else names.COST_USD: cost,
        }
        if named := ",".join(sorted(set(filter(None, map(_dialects.model_name, self.models))))):
            attributes.setdefault(f"{names.BUNDLE_PREFIX}model_name", named)
        return attributes

    def spans(self, *, ended: bool, lost: str | None = None) -> list[Span]:
        first, last = self.tops[0], self.tops[-1]
        trace_id, root_id = derived_id(first.trace_id, first.span_id, digits=32), derived_id(first.span_id, "root")
        start, end = min(top.start_ns for top in self.tops), max(top.end_ns for top in self.tops)
        links = tuple(Link(top.trace_id, top.span_id) for top in self.tops[:_MAX_LINKS])
        name = "invoke_workflow team" if self.team else "invoke_workflow tool loop"
        root = Span(trace_id, root_id, "", name, start, end, links=links, flags=first.flags & 0xFF)
        tools = [span for span in self.copied if _dialects.role(span) == "tool"]
        requests, lent = untraced(self.loop.requests, tools)
        attributes = self._root_attributes(root)
        attributes[names.INCOMPLETE] = (
            next(filter(None, (top.attributes.get(names.INCOMPLETE) for top in self.tops)), None)
            or lost
            or gap(self.loop, requests, tools, lambda _model: False)
            or ("its earlier calls of the model were not seen" if any(one.carried for one in requests) else None)
            or (None if ended or self.loop.waiting else "its end was not seen")
        )
        attributes = {key: value for key, value in attributes.items() if value is not None}
        status = STATUS_ERROR if last.status == STATUS_ERROR and _dialects.role(last) != "tool" else 0
        steps = [replace(span, attributes=lent.get(span.span_id, {}) | span.attributes) for span in self.copied]
        steps += inferred(requests, ())
        ids = {span.span_id: span.span_id for span in steps}
        ids |= {span.span_id: derived_id(span.trace_id, span.span_id) for span in self.copied}
        return [
            replace(root, attributes=attributes, status=status, resource=first.resource, scope=SCOPE),
            *(
                replace(
                    s,
                    trace_id=trace_id,
                    span_id=ids[s.span_id],
                    parent_id=ids.get(s.parent_id, root_id),
                    flags=root.flags,
                )
                for s in steps
            ),
        ]


class Chains:
    """The runs that wait for their next piece, in bounded memory. Each method returns the spans of those that end."""

    def __init__(self) -> None:
        self._open: dict[Chain, None] = {}  # The longest idle first.
        self._by_key: dict[object, dict[Chain, None]] = {}
        self._bytes = 0

    def __bool__(self) -> bool:
        return bool(self._open)

    def begin(self, piece: Piece) -> list[Span]:
        return self._add(Chain(piece), piece)

    def go_on(self, piece: Piece) -> list[Span] | None:
        """None if no run waits for this piece."""
        fitting = (one for one in self._waiting_for(piece) if one.tops[-1].start_ns <= piece.top.start_ns)
        chain = next(fitting, None) if self._open else None
        return None if chain is None else self._add(chain, piece)

    def add_turn(self, team: str, piece: Piece) -> list[Span]:
        return self._add(next(self._under(("team", team)), None) or Chain(piece, team), piece)

    def end_teams(self, spans: Sequence[Span]) -> list[Span]:
        ended = {team.id for span in spans if (team := _dialects.team(span)) and team.ends} if self._open else ()
        chains = [chain for team in ended for chain in self._under(("team", team))]
        return [span for chain in chains for span in self._end(self._remove(chain), ended=True)]

    def overdue(self, *, everything: bool = False) -> Iterator[list[Span]]:
        now = time.monotonic()
        while self._open and (everything or now - next(iter(self._open)).seen > IDLE_SECONDS):
            yield self._end(self._remove(next(iter(self._open))), ended=False)

    def _end(self, chain: Chain, *, ended: bool) -> list[Span]:
        return chain.spans(ended=ended)

    def _under(self, key: object) -> Iterator[Chain]:
        return (chain for _, chain in zip(range(_MAX_TRIED), reversed(self._by_key.get(key, {})), strict=False))

    def _waiting_for(self, piece: Piece) -> Iterator[Chain]:
        session = piece.session
        for _span, exchange, _speaks in piece.models[:1]:
            earlier = [call for entry in exchange.previous for call in entry.calls]
            for answer in (answer for entry in exchange.new for answer in entry.answers):
                for key in [answer.id] if answer.id else [answer.name, *(call.name for call in earlier)]:
                    for chain in self._under(key):
                        # Mocks and small models give many calls one id.
                        request = _dialects.answered(chain.loop.waiting, answer) if chain.session == session else None
                        if request and (not earlier or any(call.name == request.call.name for call in earlier)):
                            yield chain
            if not any(entry.speaker == "user" and entry.text for entry in exchange.new):
                yield from self._under(("session", session))
        for tool in () if piece.models else piece.tools[:1]:
            call_id, name = _dialects.call_id(tool), _dialects.tool_name(tool)
            yield from self._under(call_id)
            for chain in self._under(name):
                if session in (None, chain.session) and chain.expects(tool, name):
                    yield chain
            yield from self._under(("session", session))

    def _add(self, chain: Chain, piece: Piece) -> list[Span]:
        self._remove(chain).add(piece)
        loop = chain.loop
        if chain.team:
            chain.keys = [("team", chain.team)]
        elif loop.is_open:
            chain.keys = [key for one in loop.waiting for key in (one.call.id, one.call.name) if key]
            chain.keys += [("session", chain.session)] if chain.session and loop.blind else []
        if not chain.keys or len(chain.tops) >= MAX_PIECES:
            return self._end(chain, ended=not (chain.keys or loop.is_open))
        self._open[chain] = None
        self._bytes += chain.size
        for key in chain.keys:
            self._by_key.setdefault(key, {})[chain] = None
        made = []
        while len(self._open) > MAX_CHAINS or self._bytes > MAX_BYTES:
            made += self._end(self._remove(next(iter(self._open))), ended=False)
        return made

    def _remove(self, chain: Chain) -> Chain:
        if chain in self._open:
            del self._open[chain]
            self._bytes -= chain.size
            for key in set(chain.keys):
                del self._by_key[key][chain]
                if not self._by_key[key]:
                    del self._by_key[key]
        chain.keys = []
        return chain


class _Replay(Chains):
    def __init__(self) -> None:
        super().__init__()
        self.all: dict[Chain, None] = {}

    def _add(self, chain: Chain, piece: Piece) -> list[Span]:
        self.all[chain] = None
        chain.pieces.append(piece)
        return super()._add(chain, piece)

    def _end(self, chain: Chain, *, ended: bool) -> list[Span]:
        chain.has_ended = ended
        return []

    def take(self, piece: Piece) -> None:
        team = _dialects.team(piece.top)
        if team and team.ends:
            for chain in self._under(("team", team.id)):
                chain.pieces.append(piece)
            self.end_teams([piece.top])
        elif team:
            self.add_turn(team.id, piece)
        elif self.go_on(piece) is None and piece.loop().uses_tools:
            self.begin(piece)


def replayed(pieces: Iterable[Piece]) -> list[Chain]:
    """The runs that one process would make of these, had they come in order of time."""
    replay = _Replay()
    for piece in sorted(pieces, key=lambda piece: (piece.top.start_ns, piece.top.span_id)):
        replay.take(piece)
    return list(replay.all)
