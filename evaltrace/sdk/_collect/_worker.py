"""Takes ended spans from the tracker, and passes each group through the engine once it is whole."""

import functools
import time
from collections.abc import Callable, Sequence

from msgspec.structs import replace

from evaltrace import _diagnostics, _dialects
from evaltrace._dialects import role
from evaltrace._pipeline import Engine, Evaluation, Job, Release, Router, Sight
from evaltrace._records import Log, Record, Span
from evaltrace.run import Graded
from evaltrace.sdk._collect._held_spans import called_out, to_grade, weight, with_labels
from evaltrace.sdk._collect._open_run import OpenRun
from evaltrace.sdk._collect._pace import Pace
from evaltrace.sdk._collect._tracker import MAX_BYTES, Item, Tracker
from evaltrace.sdk._otel._convert import SAMPLED
from evaltrace.sdk._otel._private import attributes_of
from evaltrace.sdk._otel._propagation import caller_of
from evaltrace.sdk._spec import wrapped_tools

HOLD_SECONDS = 10  # A run's spans wait this long for its end, so that one pass of the filter sees them all.
HOLD_RECORDS = 512  # More at once could overflow the queue of one of the app's own processors.
IDLE_SECONDS = 3600
MAX_OPEN_GROUPS = 10_000
MAX_GROUP_SPANS = 10_000
_FAILURES_PER_SECOND, _FAILURES_AT_ONCE = 1, 20  # Failed runs that are exported although the sampler dropped them.
_SUBMIT_RECORDS, _SUBMIT_BYTES = 512, 2 << 20


class Worker:
    """One thread at a time. `reporter` is shown raw records, and `deliver` is given redacted ones."""

    def __init__(
        self,
        tracker: Tracker,
        router: Router,
        deliver: Callable[[list[Record], Pace], None],
        reporter: Callable[[Sequence[Record]], None] | None = None,
    ) -> None:
        self._tracker, self._router, self._deliver, self._reporter = tracker, router, deliver, reporter
        self._ready: list[Record] = []
        self._ready_bytes = 0
        self._held_bytes = 0
        self._allowance, self._allowance_at = float(_FAILURES_AT_ONCE), time.monotonic()
        self.failures = 0
        self.abandoned = False  # The process is ending, and cannot wait for the rest.
        self.pace = Pace(tracker)

    def drain(self) -> None:
        """Handles what was queued when it was called, and no more, so that a busy app cannot keep it going."""
        tracker = self._tracker
        for _ in range(len(tracker.queue)):
            if self.abandoned:
                return
            tracker.progress = time.monotonic()
            self._take(tracker.queue.popleft())
            if self._held_bytes > MAX_BYTES // 2:
                self._make_room()
            self._submit_if_full()
        self._router.turn()
        self._submit()

    def _take(self, item: Item) -> None:
        group, record, span_id, size = item
        if group is None:
            # A feedback span, a log outside any span, or a span whose start we did not see or have forgotten.
            group = OpenRun(0, span_id, is_run=False)
            group.lost = "the run's start was not seen" if span_id else None
        group.size += size
        self._held_bytes += size
        group.seen = self._tracker.progress
        if not group.waiting:
            group.held_since = group.seen
        if type(record) is Span and _dialects.is_condensed(record):  # There was no room for the whole of it.
            group.sent.append(record)
            group.sent_size += size
        else:
            group.waiting.append(record)
        if span_id:
            group.open.discard(span_id)
            group.members.append(span_id)
        if not group.open:
            if not self._hand_up(group, record):
                self._finish(group)
        elif len(group.members) >= MAX_GROUP_SPANS:
            self._finish(group, f"it has over {MAX_GROUP_SPANS:,} spans")
        elif group.waiting and len(group.waiting) % HOLD_RECORDS == 0:
            self._export_early(group)

    def _hand_up(self, group: OpenRun, last: Record) -> bool:
        """A span that might have been a run, and was a lone call, belongs with the others under its parent."""
        above = group.above
        if not (above and above.open and type(last) is Span and role(last) in ("model", "tool")):
            return False
        if int(last.span_id, 16) != group.root_id or group.lost or group.attributes:
            return False
        above.held_since = above.held_since if above.waiting else group.seen
        above.waiting += group.waiting
        above.sent += group.sent
        above.members += group.members
        above.size += group.size
        above.sent_size += group.sent_size
        above.memory.absorb(group.memory)
        self._tracker.groups.update(dict.fromkeys(group.members, above))
        self._tracker.live.pop(group, None)
        return True

    def _failed(self, doing: str, error: Exception, records: int) -> None:
        _diagnostics.fault(doing, error)
        self._router.monitor.dropped("internal_error", records)
        self.failures += 1

    def sweep(self, *, everything: bool = False, closing: bool = False) -> None:
        """Exports what has waited long enough, and gives up on runs that will not end."""
        now = time.monotonic()
        groups = list(self._tracker.live)
        for index, group in enumerate(groups):
            if self.abandoned:
                return
            self._submit_if_full()
            if closing or now - group.seen > IDLE_SECONDS or index < len(groups) - MAX_OPEN_GROUPS:
                self._finish(group, "it had not ended", forget=True)
            elif not group.open and group.lost:
                self._finish(group)
            elif group.waiting and (everything or now - group.held_since > HOLD_SECONDS):
                self._export_early(group)
        for spans in self._router.overdue(everything=closing):
            self._process(OpenRun(0, 0, is_run=True), list(spans), [])
        self._router.turn(everything=everything or closing)
        self._submit()

    def export_outside_runs(self) -> None:
        for group in list(self._tracker.live):
            if group.waiting and not group.is_run:
                self._export_early(group)
        self._submit()

    def _make_room(self) -> None:
        """The least harmful way first. Only the last keeps a run from being graded whole."""
        for relieve, enough in (self._export_early, 0.25), (self._slim, 0.4), (self._evict, 0.45):
            for group in list(self._tracker.live):
                if self._held_bytes <= MAX_BYTES * enough:
                    break
                if group.size:
                    relieve(group)
                    self._submit_if_full()

    def _slim(self, group: OpenRun) -> None:
        self._hold(group, list(map(_dialects.outline, group.sent)))

    def _evict(self, group: OpenRun) -> None:
        self._finish(group, "it stayed open while the pipeline's memory filled")

    def _hold(self, group: OpenRun, sent: list[Span], *, kept: int = 0) -> None:
        """What has left takes only the room of what is kept to grade it. The first `kept` are weighed already."""
        group.sent_size = (group.sent_size if kept else 0) + sum(map(weight, sent))
        group.sent[kept:] = sent
        freed = group.size - group.sent_size - sum(map(weight, group.waiting))
        group.size -= freed
        self._held_bytes -= freed
        self._ready_bytes += max(freed, 0)
        self._tracker.release(freed)

    def _export_early(self, group: OpenRun) -> None:
        # The root takes the verdict, and spans that the sampler dropped are exported only if the run fails.
        root = f"{group.root_id:016x}"
        early, later = list[Record](), list[Record]()
        for record in group.waiting:
            waits = isinstance(record, Span) and (record.span_id == root or not record.flags & SAMPLED)
            (later if waits else early).append(record)
        if not early:
            return
        group.waiting = later
        group.held_since = self._tracker.progress = time.monotonic()
        try:
            engine = self._engine_of(group)
            engine.filter.learn(group.unseen(), group.memory)
            early = self._router.annotated(early)
            logs = [record for record in early if type(record) is Log]
            self._hold(group, [to_grade(one, logs) for one in early if type(one) is Span], kept=len(group.sent))
            self._ready += engine.redacted(self._prepared(group, early), group.memory, [group.session])
        except Exception as error:
            self._failed("exporting spans", error, len(early))

    def _finish(self, group: OpenRun, unfinished: str | None = None, *, forget: bool = False) -> None:
        tracker = self._tracker
        tracker.progress = time.monotonic()
        group.lost = group.lost or unfinished
        records, sent, size = group.waiting, group.sent, group.size
        # A run that is graded in pieces is counted with the one that has its root, or else with its last.
        is_last = forget or group.root_id not in group.open
        try:
            if records or sent:
                self._process(group, records, sent, is_part=group.is_run and (group.counted or not is_last))
                group.counted = group.counted or is_last
        except Exception as error:
            self._failed("processing a run", error, len(records))
        for span_id in (*group.members, *(list(group.open) if forget else ())):
            tracker.groups.pop(span_id, None)
        if forget:
            group.open.clear()
            group.root = None
        if not group.open:
            tracker.live.pop(group, None)
            group.lost = group.lost or "a step outlived its run"  # For a span that joins it after all.
        group.waiting, group.sent, group.members, group.size, group.sent_size = [], [], [], 0, 0
        group.content.clear()
        group.so_far = group.so_far if group.open else None
        self._held_bytes -= size
        self._ready_bytes += size
        tracker.release(size)

    def _engine_of(self, group: OpenRun) -> Engine:
        """Spans of no known feature get the filter that is as strict as any."""
        return self._router.engines.get(group.feature or "", self._router.common)

    def _process(self, group: OpenRun, records: list[Record], sent: list[Span], *, is_part: bool = False) -> None:
        router = self._router
        if group.open or group.unexported:
            self._engine_of(group).filter.learn(group.unseen(content=bool(group.open)), group.memory)
        self._learn_from_open_roots(group)
        top = next(
            (one for one in reversed(records) if one.span_id == f"{group.root_id:016x}" and type(one) is Span), None
        )
        state = top.trace_state if top and group.is_run else ""
        parent = caller_of(state, router.engine_for(group.feature).contract.feature) if state else None
        sight = Sight(
            local=True,
            called_out=called_out(group, [*sent, *records]),
            tools=wrapped_tools,
            parent=parent,
            is_part=is_part,
        )
        done = functools.partial(self._export, group)
        router.submit(Job(with_labels(group, records), done, group.memory, sent, sight, group.size))
        if group.above and group.memory:
            group.above.memory.absorb(group.memory)

    def _export(self, group: OpenRun, evaluation: Evaluation, release: Release) -> None:
        spans = [record for record in evaluation.records if type(record) is Span]
        roots = {graded.run.span_id for graded in evaluation.results}
        sampled = all(span.flags & SAMPLED for span in spans if span.span_id in roots or not roots)
        keep_all = (
            not sampled
            and any(map(_went_wrong, (*evaluation.results, *evaluation.parts)))
            and self._may_export_failure()
        )

        logs = [record for record in evaluation.records if isinstance(record, Log)]
        kept = [span for span in spans if keep_all or span.flags & SAMPLED]
        if logs and len(kept) < len(spans):
            self._router.filter.records(spans, group.memory)  # Only to learn the values that the logs must not repeat.
        if keep_all:
            kept = [replace(span, flags=span.flags | SAMPLED) for span in kept]
        chosen = self._prepared(group, [*kept, *logs])
        self._ready += release(evaluation, group.memory, chosen=chosen, exported=sampled or keep_all)

    def _may_export_failure(self) -> bool:
        now = time.monotonic()
        self._allowance = min(_FAILURES_AT_ONCE, self._allowance + (now - self._allowance_at) * _FAILURES_PER_SECOND)
        self._allowance_at = now
        allowed = self._allowance >= 1
        self._allowance -= allowed
        return allowed

    def _prepared(self, group: OpenRun, records: list[Record]) -> list[Record]:
        if records:
            if self._reporter:
                self._reporter(records)
            self._learn_from_open_roots(group)
        return records

    def _learn_from_open_roots(self, group: OpenRun) -> None:
        """A designated field may be on the run's root, or on the request above it, which have yet to end."""
        if self._router.filter.policy.fields:
            roots = [root for one in (group, group.above) if one and (root := one.root)]
            self._router.filter.records(
                [Span("", "", "", "", 0, 0, attributes_of(root)) for root in roots], group.memory
            )

    def _submit_if_full(self) -> None:
        if len(self._ready) >= _SUBMIT_RECORDS or self._ready_bytes >= _SUBMIT_BYTES:
            self._submit()
        self.pace.give_way()

    def give_up(self) -> int:
        """Hands on what is ready, and says how many records will never be."""
        self._submit()
        waiting = sum(len(group.waiting) for group in list(self._tracker.live))
        return len(self._tracker.queue) + waiting + self._router.waiting_records

    def _submit(self) -> None:
        ready, self._ready, self._ready_bytes = self._ready, [], 0
        try:
            if ready:
                self._deliver(ready, self.pace)
        except Exception as error:
            self._failed("exporting spans", error, len(ready))


def _went_wrong(graded: Graded) -> bool:
    return graded.verdict == "fail" or graded.run.status == "error"
