"""Follows spans as they start and end, on the app's threads. It only sorts and queues, in bounded memory."""

import collections
import threading
import time
from collections.abc import Callable
from typing import Any, Protocol

from msgspec.structs import replace

from evaltrace import _diagnostics
from evaltrace._dialects import condensed, may_be_a_run, outline, role
from evaltrace._records import Attributes, Event, Record, Span
from evaltrace.sdk._collect._open_run import OpenRun
from evaltrace.sdk._otel._convert import SAMPLED, Converter

MAX_BYTES = 64 << 20
_SMALL = 4096
MAX_TRACKED_SPANS = 200_000
BATCH = 256
_OVERHEAD = 1500  # What a span weighs beside its text.

Item = tuple[OpenRun | None, Record, int, int]  # With the id of the span that has ended, if one has, and a size.


class Ending(Protocol):
    """One of our own calls, with what it kept off its span."""

    group: OpenRun
    attributes: Attributes
    events: tuple[Event, ...]
    size: int


def _weight(value: Any, depth: int = 0) -> int:
    if isinstance(value, str | bytes):
        return len(value)
    if depth > 6 or not isinstance(value, dict | list | tuple):
        return 16
    items = value.values() if isinstance(value, dict) else value
    return 64 * len(items) + sum([len(item) if type(item) is str else _weight(item, depth + 1) for item in items])


class Tracker:
    def __init__(self, on_drop: Callable[[str, int], None]) -> None:
        self.groups: dict[int, OpenRun] = {}  # By span id.
        self.live: dict[OpenRun, None] = {}  # Oldest first.
        self.ending: dict[int, Ending] = {}
        self.queue: collections.deque[Item] = collections.deque()
        self.wake = threading.Event()
        self.bytes = 0
        self.dropped = 0
        self.progress = 0.0  # When the pipeline last took something from the queue.
        self.inherited: frozenset[int] = frozenset()
        self.on_ended: Callable[[OpenRun, Span], None] | None = None  # Is shown the spans that are not ours.
        self._on_drop = on_drop
        # Re-entrant, since a finalizer or signal handler can end a span at any point.
        self._lock = threading.RLock()

    def started(self, span: Any) -> None:
        context, parent = span.context, span.parent
        span_id = context.span_id
        above = self.groups.get(parent.span_id) if parent else None
        if len(self.groups) >= MAX_TRACKED_SPANS:
            if above:
                above.lost = "too many spans were open at once"
            return
        if above and above.is_run:
            group = above
        elif (is_run := may_be_a_run(span)) or above is None:
            group = OpenRun(context.trace_id, span_id, is_run, above)
            group.root, self.live[group] = span, None
        else:
            group = above
        group.open.add(span_id)
        self.groups[span_id] = group

    def ended(self, span: Any, converter: Converter, *, hidden: bool = False) -> OpenRun | None:
        span_id = span.context.span_id
        if span_id in self.inherited:
            return None  # It began before a fork, and is the parent's to send.
        call = self.ending.get(span_id)
        group = self.groups.get(span_id) or (call.group if call else None)
        if group and group.root_id == span_id:
            group.running, group.root = False, None
        try:
            # Converted at once, which lets go of the SDK's objects while the garbage collector can still ignore them.
            record = converter.span(span, call.attributes, call.events) if call else converter.span(span)
            if self.on_ended and group and not call:
                self.on_ended(group, record)
            size = call.size if call else _weight([record.attributes, *[event.attributes for event in record.events]])
            record = replace(record, flags=record.flags & ~SAMPLED) if hidden else record
            queued = self.put(group, record, span_id, size) or self._put_outline(group, record, span_id)
        except Exception as error:
            _diagnostics.fault("reading a span", error)
            queued = self._drop("internal_error")
        if group and not queued:
            group.lost = "one of its spans was dropped"
            group.open.discard(span_id)
        return group

    def _put_outline(self, group: OpenRun | None, record: Span, span_id: int) -> bool:
        """A model's span that cannot be exported is large for its history, which grading does not need."""
        if not (group and group.root_id != span_id and role(record) == "model"):
            return False
        return self.put(group, outline(condensed(record)), span_id, 0, counted=True)

    def logged(self, record: Any, converter: Converter) -> None:
        log = converter.log(record)
        self.put(self.groups.get(record.log_record.span_id), log, 0, _weight([log.body, log.attributes]))

    def _drop(self, reason: str) -> bool:
        with self._lock:
            self.dropped += 1
        self._on_drop(reason, 1)
        return False

    def put(self, group: OpenRun | None, record: Record, span_id: int, size: int, *, counted: bool = False) -> bool:
        # Small records have a reserve, so that large ones cannot keep a run's steps and root out.
        limit = MAX_BYTES if size < _SMALL else MAX_BYTES - MAX_BYTES // 8
        size += _OVERHEAD
        with self._lock:
            if fits := self.bytes + size <= limit:
                self.bytes += size
        if not fits:
            return False if counted else self._drop("memory")
        self.queue.append((group, record, span_id, size))
        if len(self.queue) >= BATCH or self.bytes > MAX_BYTES // 8:
            self._hurry()
        return True

    def _hurry(self) -> None:
        if not self.wake.is_set():
            self.wake.set()
        # A busy thread keeps the interpreter's lock for 5 ms at a time, and the filter gives it up at every scan, so
        # the pipeline can starve. Handing the lock over costs less than losing spans. It is no wait for a backend.
        if self.bytes > MAX_BYTES // 2 and time.monotonic() - self.progress < 0.5:
            time.sleep(0.0002)

    def release(self, size: int) -> None:
        with self._lock:
            self.bytes -= size
