"""Gathers spans that come late, twice and out of order into whole traces, in bounded memory.

OTLP never says that a trace is over. So a trace is released once it has been quiet for a while, and how long that
is depends on whether it looks finished.
"""

import math
from collections import OrderedDict, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from evaltrace import _names
from evaltrace._content import encoded_size
from evaltrace._dialects import role
from evaltrace._records import Log, Record, Span
from evaltrace.redaction import Memory

_HAS_IS_REMOTE, _IS_REMOTE = 0x100, 0x200
_OBJECT_BYTES, _RECORD_OBJECTS = 130, 6
_LONGEST_IN_IDLE_PERIODS = 12  # A trace that never goes quiet is released too.

Looks = Literal["finished", "unsure", "running"]


class Waits(Struct, frozen=True):
    settle_seconds: float = 6.0  # OpenTelemetry SDKs send a batch every five seconds.
    idle_seconds: float = 300.0
    shared: bool = False  # The pieces of a trace are gathered in a store, so none waits here for the rest.

    def seconds(self, looks: Looks) -> float:
        if looks == "finished" or self.shared:
            return self.settle_seconds
        return max(self.idle_seconds / (10 if looks == "unsure" else 1), self.settle_seconds)


class Piece(Struct, gc=False):
    """What has come of one trace since it was last released."""

    trace_id: str
    first_seen: float
    last_seen: float
    memory: Memory
    spans: dict[str, Span] = {}
    logs: list[Log] = []
    counted: Sequence[str] = ()  # The roots and steps of the trace's runs that have been counted.
    size: int = 700  # Itself, and its empty memory.


class _Past(Struct, gc=False):
    """What is remembered of a released trace. Ids are joined by spaces, which takes a fifth of a set's memory."""

    span_ids: str = ""
    awaited: str = ""  # Parents that had not come when their children were released.
    counted: str = ""
    memory: Memory | None = None
    size: int = 0


def _weight(spans: list[Span], logs: list[Log]) -> int:
    """Roughly the memory that records hold, apart from their resources and scopes."""
    size = encoded_size([(s.name, s.attributes, s.events, s.links, s.status_message, s.trace_state) for s in spans])
    objects = sum([_RECORD_OBJECTS + len(s.attributes) + _RECORD_OBJECTS * len(s.events + s.links) for s in spans])
    if logs:
        size += encoded_size([(log.body, log.attributes, log.event_name, log.severity_text) for log in logs])
        objects += sum(_RECORD_OBJECTS + len(log.attributes) for log in logs)
    return size + _OBJECT_BYTES * objects


def _orphans(piece: Piece, past: _Past | None) -> list[Span]:
    """The spans whose parent is yet to come, leaving out those that have no need of one."""
    spans = piece.spans
    tops = [span for span in spans.values() if span.parent_id and span.parent_id not in spans]
    known = set(past.span_ids.split()) if past and tops else ()
    return [
        span
        for span in tops
        if span.parent_id not in known and _names.FORMAT not in span.attributes and span.name != _names.FEEDBACK
    ]


def _looks(piece: Piece, past: _Past | None) -> Looks:
    if not piece.spans:
        return "finished" if past else "unsure"
    orphans = _orphans(piece, past)
    if not orphans:
        return "finished"
    if all(span.flags & _IS_REMOTE for span in orphans):
        # Called from a service that may not report here. Without an agent, this is part of that service's run.
        roles = {role(span) for span in piece.spans.values()}
        if roles & {"agent", "chain"}:
            return "finished"
        return "running" if roles & {"tool", "step", "model"} else "unsure"
    ended = past is not None or any(not span.parent_id for span in piece.spans.values())
    perhaps_remote = all(not span.flags & _HAS_IS_REMOTE and role(span) == "agent" for span in orphans)
    return "unsure" if ended or perhaps_remote else "running"


def _mark_gaps(spans: dict[str, Span], awaited: Iterable[str]) -> None:
    """A run whose earlier steps have already gone must not pass for a run without them."""
    marked: set[str] = set()
    for span_id in awaited:
        while span_id in spans and span_id not in marked:
            marked.add(span_id)
            span = spans[span_id]
            reason = {_names.INCOMPLETE: "some of its spans were graded apart, before the rest came"}
            spans[span_id] = replace(span, attributes=reason | span.attributes)
            span_id = span.parent_id


class _Queue(OrderedDict[str, Piece]):
    """By the time of each piece's last span."""

    size = 0

    def put(self, piece: Piece) -> None:
        self[piece.trace_id] = piece
        self.size += piece.size

    def take(self, trace_id: str) -> Piece | None:
        if piece := self.pop(trace_id, None):
            self.size -= piece.size
        return piece

    @property
    def oldest(self) -> Piece:
        return self[next(iter(self))]


class Traces:
    """One thread at a time may use it. Times are on the monotonic clock."""

    def __init__(self, waits: Waits, max_bytes: int) -> None:
        self.waits, self.max_bytes = waits, max_bytes
        # A piece starts in "finished", and is looked at when its time there is up.
        self._queues: dict[Looks, _Queue] = {"finished": _Queue(), "unsure": _Queue(), "running": _Queue()}
        self._past: OrderedDict[str, _Past] = OrderedDict()
        self._past_size = 0

    @property
    def size(self) -> int:
        return sum([queue.size for queue in self._queues.values()])

    @property
    def full(self) -> bool:
        return self.size > self.max_bytes

    def __len__(self) -> int:
        return sum(map(len, self._queues.values()))

    def held(self, trace_id: str, span_id: str) -> Span | None:
        pieces = (queue[trace_id] for queue in self._queues.values() if trace_id in queue)
        return next((piece.spans.get(span_id) for piece in pieces), None)

    def add(self, records: Sequence[Record], now: float) -> int:
        """Returns how many spans were repeats."""
        by_trace: defaultdict[str, list[Record]] = defaultdict(list)
        for record in records:
            by_trace[record.trace_id].append(record)
        origins = {record.resource for record in records} | {record.scope for record in records}
        share = sum(map(encoded_size, origins)) // max(len(by_trace), 1)
        return sum(self._add(trace_id, some, now, share) for trace_id, some in by_trace.items())

    def _add(self, trace_id: str, records: list[Record], now: float, origin_bytes: int) -> int:
        past = self._past.get(trace_id)
        queue = next((queue for queue in self._queues.values() if trace_id in queue), self._queues["finished"])
        piece = queue.get(trace_id) or Piece(trace_id, now, now, (past.memory if past else None) or Memory())
        held, gone = piece.spans, set(past.span_ids.split()) if past else ()
        spans = {r.span_id: r for r in records if isinstance(r, Span) and not (r.span_id in held or r.span_id in gone)}
        logs = [] if len(spans) == len(records) else [r for r in records if isinstance(r, Log)]
        if spans or logs:
            queue.take(trace_id)
            held.update(spans)
            piece.logs += logs
            piece.size += _weight(list(spans.values()), logs) + origin_bytes
            piece.last_seen = now
            self._enqueue(piece)
        return len(records) - len(spans) - len(logs)

    def _enqueue(self, piece: Piece) -> None:
        longest = _LONGEST_IN_IDLE_PERIODS * self.waits.seconds("running") if piece.trace_id else -1
        if piece.last_seen - piece.first_seen <= longest:
            self._queues["finished"].put(piece)
        else:  # It never goes quiet, or it is log records outside any trace: there is nothing to wait for.
            piece.last_seen = -math.inf
            self._queues["running"].put(piece)
            self._queues["running"].move_to_end(piece.trace_id, last=False)

    def _next(self, now: float, everything: bool) -> Looks | None:
        for looks, queue in self._queues.items():
            if queue and (everything or queue.oldest.last_seen + self.waits.seconds(looks) <= now):
                return looks
        # The largest queue gives way, so runs that never end cannot crowd out those that do, nor the reverse.
        return max(self._queues, key=lambda looks: self._queues[looks].size) if self.full else None

    def due(self, now: float, *, everything: bool = False) -> Iterator[Piece]:
        """Releases lazily: those whose time is up, and then others for as long as memory is short."""
        while looks := self._next(now, everything):
            piece = self._queues[looks].oldest
            self._queues[looks].take(piece.trace_id)
            found = _looks(piece, self._past.get(piece.trace_id)) if looks == "finished" else looks
            if found == looks:
                yield self._release(piece)
            else:
                self._queues[found].put(piece)

    def _release(self, piece: Piece) -> Piece:
        if not piece.trace_id:
            return piece
        past = self._past.pop(piece.trace_id, None)
        awaited = {span.parent_id for span in _orphans(piece, past)}
        past = past or _Past()
        if past.awaited and not self.waits.shared:
            _mark_gaps(piece.spans, past.awaited.split())
            awaited |= set(past.awaited.split()) - piece.spans.keys()
        piece.counted = () if self.waits.shared else past.counted.split()
        past.span_ids, past.awaited = " ".join([past.span_ids, *piece.spans]), " ".join(awaited)
        self._past[piece.trace_id] = past
        return piece

    def remember(self, piece: Piece) -> None:
        """Call once a piece has been through the filter, which is when its memory of values is filled."""
        if past := self._past.get(piece.trace_id):
            past.memory, past.counted = piece.memory or None, " ".join({*past.counted.split(), *piece.counted})
            size = (
                400
                + len(past.span_ids)
                + len(past.awaited)
                + len(past.counted)
                + (piece.memory.size if piece.memory else 0)
            )
            self._past_size += size - past.size
            past.size = size
        while self._past_size > self.max_bytes // 4:
            self._past_size -= self._past.popitem(last=False)[1].size
