"""With a store: bringing together what several hosts have of one run, so that one of them grades it."""

import contextlib
import functools
import time
from collections.abc import Iterator, Sequence
from typing import Any

from msgspec.structs import replace

from evaltrace import _names
from evaltrace._conversations import BatchingStore, Change, StoreAway, name_of
from evaltrace._pipeline import _values
from evaltrace._pipeline._dispatch import Dispatch
from evaltrace._pipeline._engine import Sight
from evaltrace._pipeline._joins import Joins
from evaltrace._pipeline._parts import KEEP_SECONDS, Parts
from evaltrace._pipeline._stages import sessions_of
from evaltrace._pipeline._waiting import MAX_WAITS, Job
from evaltrace._records import Span
from evaltrace.ingest import Piece
from evaltrace.redaction import Memory

_AWAY = "the store was away, and other hosts may have seen more of it"


def _as_joined(job: Job, pieces: Sequence[Piece]) -> Job:
    """Marks the tops of pieces that are no runs by themselves."""
    tops, mark = {piece.top.span_id for piece in pieces}, {_names.JOINED: True}

    def marked(one: Any) -> Any:
        return replace(one, attributes=mark | one.attributes) if one.span_id in tops and type(one) is Span else one

    return replace(job, records=list(map(marked, job.records)), sent=list(map(marked, job.sent)))


class Gathering:
    def __init__(self, dispatch: Dispatch, batches: BatchingStore, shared: Any, *, is_server: bool) -> None:
        self._dispatch, self._waiting, self._filter = dispatch, dispatch.waiting, dispatch.common.filter
        self._batches, self._shared, self._is_server = batches, shared, is_server
        engines = dispatch.engines.values()
        nodes = frozenset(name for engine in engines for name in engine.contract.graph.nodes)
        group = f"serve {sorted(dispatch.engines)}" if is_server else "sdk"
        self._parts = Parts(group, nodes, keeps_content=any(engine.grader.reads_content for engine in engines))
        self._joins = {feature: Joins(batches, f"{group} {feature}") for feature in dispatch.engines}
        self._orphans_due = self._joins_due = 0.0

    def submit(self, job: Job) -> None:
        spans = [record for record in job.records if type(record) is Span and record.name != _names.FEEDBACK]
        sight = job.sight
        if not spans or (sight.local and not (sight.called_out or sight.parent)):
            return self._dispatch.submit(job)
        records = self._dispatch.annotated(job.records)
        job = replace(job, records=records, is_annotated=True)
        reads = [self._parts.reading(spans[0].trace_id)]
        if self._filter.policy.fields:  # The trace's other spans, here and elsewhere, must not repeat its values.
            self._filter.learn_records(records, job.memory)
            _values.keep(self._batches, name := name_of("trace", spans[0].trace_id), job.memory, set(), KEEP_SECONDS)
            reads.append(_values.reading(name))
        if sight.parent:
            # The spans between the caller's and ours are not in this job.
            ids = {span.span_id for span in (*job.sent, *spans)}
            part = [
                replace(s, parent_id=sight.parent, flags=0x100, kind=1)
                if type(s) is Span and s.parent_id not in ids
                else s
                for s in (*job.sent, *records)
            ]
            self._batches.apply([self._parts.writing(part)])
            if self._shared.is_up:
                return self._dispatch.pass_on(job)
            return self._dispatch.submit(job)
        if not sight.local:
            self._batches.apply([self._parts.writing(records)])
        return self._waiting.add(job, reads, functools.partial(self._gather, job, *reads))

    def _gather(self, job: Job, reading: Change, values: Change | None = None) -> None:
        own = [*job.sent, *(record for record in job.records if type(record) is Span)]
        if values:
            _values.recall(self._batches, values.name, job.memory)
        try:
            facts = self._batches.apply([reading])[0] or {}
        except StoreAway:
            return self._dispatch.submit(replace(job, sight=replace(job.sight, gap=_AWAY)))
        stored, taken = self._parts.read(facts)
        if job.sight.local:
            if others := self._parts.under(own, stored, taken):
                self._batches.apply([self._parts.taking([*own, *others])])
            return self._dispatch.submit(
                replace(job, sent=[*job.sent, *others], sight=replace(job.sight, called_out=not others))
            )
        for session in sessions_of(stored.values(), ()) if values else ():
            _values.recall(self._batches, session, job.memory)
        graded = self._parts.owned(own, stored, taken)
        ids, here = {span.span_id for span in graded}, {span.span_id for span in own}
        if graded:
            self._batches.apply([self._parts.taking(graded)])
        mine = [one for one in job.records if one.span_id in ids or getattr(one, "name", "") == _names.FEEDBACK]
        self._route(replace(job, records=mine, sent=[span for span in graded if span.span_id not in here]))
        routed = set(map(id, mine))
        return self._dispatch.pass_on(replace(job, records=[one for one in job.records if id(one) not in routed]))

    def _route(self, job: Job) -> None:
        """The other traces of its run may have reached other hosts."""
        for feature, own in self._dispatch.by_feature(job):
            if pieces := self._dispatch.engine_for(feature).pieces(own.records, own.sent):
                self._share(own, feature, pieces)
            else:
                self._dispatch.grade(own, feature)

    def _share(self, job: Job, feature: str | None, pieces: list[tuple[Piece, bool]]) -> None:
        joins = self._joins[self._dispatch.engine_for(feature).contract.feature]
        undecided = [piece for piece, is_joined in pieces if joins.write(piece) or (piece.is_a_call and not is_joined)]
        job = _as_joined(job, [piece for piece, is_joined in pieces if is_joined])
        self._join_later(job, feature, undecided, MAX_WAITS)

    def _join_later(self, job: Job, feature: str | None, pieces: list[Piece], waits: int) -> None:
        if pieces:
            # Half of the wait is for the run's other pieces. Later turns wait for the run during the other half.
            self._waiting.add(
                job, [], functools.partial(self._join, job, feature, pieces, waits), self._waiting.seconds / 2
            )
        else:
            self._dispatch.grade(job, feature)

    def _join(self, job: Job, feature: str | None, pieces: list[Piece], waits: int) -> None:
        """A piece that is still undecided in the end stays in the store, and is taken from there once it is idle."""
        joins, again = self._joins[self._dispatch.engine_for(feature).contract.feature], []
        for piece in pieces:
            try:
                if piece.is_a_call:
                    job = job if joins.is_stray(piece) else _as_joined(job, [piece])
                elif (made := joins.ended(piece, in_any_state=not waits)) is None:
                    again.append(piece)
                else:
                    job = replace(job, records=[*job.records, *self._dispatch.annotated(made)])
            except StoreAway:
                again.append(piece)
        if self._waiting.hurried or not waits:
            job = replace(job, sight=replace(job.sight, gap=_AWAY)) if any(one.is_a_call for one in again) else job
            again = []
        self._join_later(job, feature, again, waits - 1)

    def overdue(self, idle_seconds: float) -> Iterator[list[Span]]:
        if self._is_server and time.monotonic() >= self._joins_due:
            self._joins_due = time.monotonic() + min(idle_seconds, 5)
            with contextlib.suppress(StoreAway):
                for spans, are_new in (one for joins in self._joins.values() for one in joins.overdue(idle_seconds)):
                    if spans and are_new:
                        yield spans
                    elif spans:
                        self._count_only(spans, Sight())

    def count_orphans(self, idle_seconds: float) -> None:
        if time.monotonic() >= self._orphans_due:
            self._orphans_due = time.monotonic() + min(idle_seconds, 5)
            with contextlib.suppress(StoreAway):
                for facts in self._batches.take_idle("parts", self._parts.group, idle_seconds):
                    self._count_left(*self._parts.read(facts))

    def _count_left(self, spans: dict[str, Span], taken: set[str]) -> None:
        """Their root never came, or came and went. They have been exported, and are only graded and counted."""
        if left := [span for span in spans.values() if span.span_id not in taken and span.name]:
            sight = Sight(is_part=True) if taken or not self._is_server else Sight(gap="its root reached no host")
            self._count_only(left, sight)

    def _count_only(self, spans: list[Span], sight: Sight) -> None:
        self._dispatch.submit(Job([], lambda evaluation, release: release(evaluation), Memory(), spans, sight))
