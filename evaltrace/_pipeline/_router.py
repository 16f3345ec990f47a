"""Where live traces enter: each waits for what other hosts and turns may add, and then goes to its feature's engine."""

import contextlib
import functools
import heapq
import itertools
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from evaltrace import _diagnostics, _dialects, _names
from evaltrace._conversations import BatchingStore, Change, EmbeddedStore, Store, StoreAway, name_of, shared_store
from evaltrace._pipeline import _values
from evaltrace._pipeline._engine import Engine, Prepared, Sight
from evaltrace._pipeline._features import by_feature, check_distinct, strictest
from evaltrace._pipeline._joins import Joins
from evaltrace._pipeline._parts import KEEP_SECONDS, Parts
from evaltrace._pipeline._stages import Evaluation, sessions_of
from evaltrace._records import Record, Span
from evaltrace.contract import Contract
from evaltrace.exporters import Destination, Outbox
from evaltrace.ingest import Piece
from evaltrace.monitors import Monitor
from evaltrace.redaction import Filter, Memory

SHARED_WAIT_SECONDS = 1.0  # Another host writes what it has seen within this.
ORPHAN_SECONDS = 300.0
MAX_WAITING_BYTES = 32 << 20
_MAX_WAITS = 10  # For a turn that is known to be missing.
_AWAY = "the store was away, and other hosts may have seen more of it"

Release = Callable[..., list[Record]]


class Job(Struct):
    """One trace, or what one host has of it. `done` may be called for several pieces of it, or much later."""

    records: list[Record]
    done: Callable[[Evaluation, Release], object]
    memory: Memory
    sent: Sequence[Span] = ()
    sight: Sight = Sight()
    size: int = 0
    is_annotated: bool = False


def _as_joined(job: Job, pieces: Sequence[Piece]) -> Job:
    """Marks the tops of pieces that are no runs by themselves."""
    tops, mark = {piece.top.span_id for piece in pieces}, {_names.JOINED: True}

    def marked(one: Any) -> Any:
        return replace(one, attributes=mark | one.attributes) if one.span_id in tops and type(one) is Span else one

    return replace(job, records=list(map(marked, job.records)), sent=list(map(marked, job.sent)))


def _outbox(destinations: Sequence[Destination], spool: Any, in_use: "list[Router]") -> Outbox:
    return Outbox(
        destinations,
        holds_literal=lambda payload: in_use[0].filter.holds_literal(payload),
        on_drop=lambda reason, count: in_use[0].monitor.dropped(reason, count),
        without_content=lambda records: in_use[0].filter.without_content(records),
        spool=spool,
    )


class Router:
    """One thread at a time. `wait_seconds`: how much later than a turn the one before it may come."""

    def __init__(
        self, contracts: Sequence[Contract], destinations: Sequence[Destination], *, store: Any = None,
        wait_seconds: float = 0, registry: Any = None, variant: str = "baseline", stage: str | None = None,
        bundle: Mapping[str, object] | None = None, spool: Any = None, is_server: bool = False,
        replacing: "Router | None" = None,
    ) -> None:  # fmt: skip
        self.shared = store
        self._nearby: EmbeddedStore = (nearby := replacing._nearby if replacing else EmbeddedStore())
        # The outbox outlasts a reload, and asks whichever router is in use.
        self._in_use: list[Router] = replacing._in_use if replacing else [self]
        self._is_server, self._hurried = is_server, False
        self.store: Store = store or nearby
        self._batches: BatchingStore | None = (
            replacing._batches if replacing else BatchingStore(store) if store else None
        )
        self.wait_seconds = max(wait_seconds, SHARED_WAIT_SECONDS if store else 0)
        self.orphan_seconds = ORPHAN_SECONDS
        self.monitor = Monitor(*contracts, variant=variant, bundle=bundle, registry=registry, store=store)
        self.monitor.outlet.is_scraped |= is_server
        try:
            self.filter = Filter(strictest(contracts))
            self.outbox: Outbox = replacing.outbox if replacing else _outbox(destinations, spool, self._in_use)
        except BaseException:
            self.monitor.close()
            raise
        options: dict[str, Any] = {"outbox": self.outbox, "variant": variant, "stage": stage, "bundle": bundle}
        options |= {"limits_time": is_server}
        options |= {"store": self._batches or nearby, "nearby": nearby}
        alone = len(contracts) == 1
        self.engines = {
            one.feature: Engine(one, monitor=monitor, redactor=self.filter if alone else None, **options)
            for one, monitor in zip(contracts, self.monitor.all, strict=True)
        }
        self.default = self.engines[contracts[0].feature]
        loose = contracts[0].model_copy(update={"redaction": self.filter.policy, "rubric": {}})
        self.common = self.default if alone else Engine(loose, monitor=self.monitor, redactor=self.filter, **options)
        reads_content = any(engine.grader.reads_content for engine in self.engines.values())
        nodes = frozenset(name for contract in contracts for name in contract.graph.nodes)
        group = f"serve {sorted(self.engines)}" if is_server else "sdk"
        self._parts = Parts(group, nodes, keeps_content=reads_content) if store else None
        self._joins = {one: Joins(self._batches, f"{group} {one}") for one in self.engines} if self._batches else {}
        self._order = itertools.count()
        self.after_fork(is_child=False)

    @property
    def in_use(self) -> "Router":
        return self._in_use[0]

    def take_over(self, old: "Router") -> None:
        """The old one must have no job waiting."""
        self._in_use[0], self.orphan_seconds = self, old.orphan_seconds
        for feature, engine in old.engines.items():
            if feature in self.engines:
                self.engines[feature].monitor.take_over(engine.monitor)
        old.monitor.close()

    @staticmethod
    def store_for(contracts: Sequence[Contract], url: str | None) -> Any:
        """Refuses what is bad before anything is set up."""
        check_distinct(contracts)
        return shared_store(url, max(contract.monitoring.conversation_idle for contract in contracts))

    def after_fork(self, *, is_child: bool = True) -> None:
        self._waiting: list[tuple[float, int, Job, list[Change], Callable[[], None]]] = []
        self._bytes, self._orphans_due, self._joins_due = 0, 0.0, 0.0
        parts: Any = (self._batches or self.store, self._nearby, self.monitor, self.outbox, *self.engines.values())
        for part in parts if is_child else ():
            part.after_fork()

    def engine_for(self, feature: object) -> Engine:
        return self.engines.get(str(feature), self.default)

    def annotated(self, records: Sequence[Record]) -> list[Record]:
        """For spans whose feature is not known yet."""
        return functools.reduce(lambda some, engine: engine.annotated(some), self.engines.values(), list(records))

    def submit(self, job: Job) -> None:
        spans = [record for record in job.records if type(record) is Span and record.name != _names.FEEDBACK]
        sight = job.sight
        if not (self._parts and self._batches and spans) or (sight.local and not (sight.called_out or sight.parent)):
            return self._route(job)
        records = self.annotated(job.records)
        job = replace(job, records=records, is_annotated=True)
        reads = [self._parts.reading(spans[0].trace_id)]
        if self.filter.policy.fields:  # The trace's other spans, here and elsewhere, must not repeat its values.
            self.filter.learn_records(records, job.memory)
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
            if self.shared.is_up:
                return self._pass_on(job)
            return self._route(job)
        if not sight.local:
            self._batches.apply([self._parts.writing(records)])
        return self._wait(job, reads, functools.partial(self._gather, job, *reads))

    def _gather(self, job: Job, reading: Change, values: Change | None = None) -> None:
        assert self._parts
        assert self._batches
        own = [*job.sent, *(record for record in job.records if type(record) is Span)]
        if values:
            _values.recall(self._batches, values.name, job.memory)
        try:
            facts = self._batches.apply([reading])[0] or {}
        except StoreAway:
            return self._route(replace(job, sight=replace(job.sight, gap=_AWAY)))
        stored, taken = self._parts.read(facts)
        if job.sight.local:
            if others := self._parts.under(own, stored, taken):
                self._batches.apply([self._parts.taking([*own, *others])])
            return self._route(replace(job, sent=[*job.sent, *others], sight=replace(job.sight, called_out=not others)))
        for session in sessions_of(stored.values(), ()) if values else ():
            _values.recall(self._batches, session, job.memory)
        graded = self._parts.owned(own, stored, taken)
        ids, here = {span.span_id for span in graded}, {span.span_id for span in own}
        if graded:
            self._batches.apply([self._parts.taking(graded)])
        mine = [one for one in job.records if one.span_id in ids or getattr(one, "name", "") == _names.FEEDBACK]
        self._route(replace(job, records=mine, sent=[span for span in graded if span.span_id not in here]), joins=True)
        routed = set(map(id, mine))
        return self._pass_on(replace(job, records=[one for one in job.records if id(one) not in routed]))

    def _pass_on(self, job: Job) -> None:
        """Its run is graded elsewhere."""
        if job.records:
            job.done(Evaluation(job.records, []), functools.partial(self.default.release, by=self.common))

    def _route(self, job: Job, *, joins: bool = False) -> None:
        """`joins`: the other traces of its run may have reached other hosts."""
        for feature, (records, sent) in by_feature(job.records, job.sent).items() if job.records or job.sent else ():
            if feature is not None and feature not in self.engines:
                _diagnostics.warn("runs of a feature that has no contract here are passed on ungraded", feature=feature)
                self.monitor.dropped("other_feature", 1)
                for span in records:
                    if type(span) is Span and _dialects.role(span) in ("agent", "chain"):
                        self.monitor.disown(span.trace_id, span.span_id)
                self._pass_on(replace(job, records=records))
                continue
            if joins and (pieces := self.engine_for(feature).pieces(records, sent)):
                self._share(replace(job, records=records, sent=sent), feature, pieces)
            else:
                self._prepare(job, feature, records, sent)

    def _prepare(self, job: Job, feature: str | None, records: list[Record], sent: Sequence[Span]) -> None:
        engine = self.engine_for(feature)
        prepared = engine.prepare(records, sent, job.sight, is_annotated=job.is_annotated)
        release = functools.partial(engine.release, by=engine if feature else self.common)
        finish = functools.partial(self._finish, job, engine, prepared, release)
        if self.wait_seconds and (reads := engine.announce(prepared, job.memory)):
            self._wait(job, reads, functools.partial(finish, reads, _MAX_WAITS))
        else:
            finish([], 0)

    def _share(self, job: Job, feature: str | None, pieces: list[tuple[Piece, bool]]) -> None:
        joins = self._joins[self.engine_for(feature).contract.feature]
        undecided = [piece for piece, is_joined in pieces if joins.write(piece) or (piece.is_a_call and not is_joined)]
        job = _as_joined(job, [piece for piece, is_joined in pieces if is_joined])
        self._join_later(job, feature, undecided, _MAX_WAITS)

    def _join_later(self, job: Job, feature: str | None, pieces: list[Piece], waits: int) -> None:
        if pieces:
            # Half of the wait is for the run's other pieces. Later turns wait for the run during the other half.
            self._wait(job, [], functools.partial(self._join, job, feature, pieces, waits), self.wait_seconds / 2)
        else:
            self._prepare(job, feature, job.records, job.sent)

    def _join(self, job: Job, feature: str | None, pieces: list[Piece], waits: int) -> None:
        """A piece that is still undecided in the end stays in the store, and is taken from there once it is idle."""
        joins, again = self._joins[self.engine_for(feature).contract.feature], []
        for piece in pieces:
            try:
                if piece.is_a_call:
                    job = job if joins.is_stray(piece) else _as_joined(job, [piece])
                elif (made := joins.ended(piece, in_any_state=not waits)) is None:
                    again.append(piece)
                else:
                    job = replace(job, records=[*job.records, *self.annotated(made)])
            except StoreAway:
                again.append(piece)
        if self._hurried or not waits:
            job = replace(job, sight=replace(job.sight, gap=_AWAY)) if any(one.is_a_call for one in again) else job
            again = []
        self._join_later(job, feature, again, waits - 1)

    def _finish(
        self, job: Job, engine: Engine, prepared: Prepared, release: Release, reads: list[Change], waits: int
    ) -> None:
        if waits and not self._hurried and engine.awaits_a_turn(prepared):
            self._wait(job, reads, functools.partial(self._finish, job, engine, prepared, release, reads, waits - 1))
        else:
            job.done(engine.finish(prepared), release)

    def _wait(self, job: Job, reads: list[Change], then: Callable[[], None], seconds: float = 0) -> None:
        heapq.heappush(
            self._waiting, (time.monotonic() + (seconds or self.wait_seconds), next(self._order), job, reads, then)
        )
        self._bytes += job.size

    @property
    def waiting_records(self) -> int:
        return sum(len(job.records) for _, _, job, *_ in self._waiting)

    @property
    def waiting_bytes(self) -> int:
        return self._bytes

    @property
    def is_idle(self) -> bool:
        return not self._waiting

    def turn(self, *, everything: bool = False) -> None:
        """Goes on with the jobs that are due. Call it after each stretch of `submit`, and several times a second."""
        while True:
            due, now = [], time.monotonic()
            self._hurried = everything or self._bytes > MAX_WAITING_BYTES
            while self._waiting and (everything or self._waiting[0][0] <= now or self._bytes > MAX_WAITING_BYTES):
                due.append(heapq.heappop(self._waiting))
                self._bytes -= due[-1][2].size
            reads = (change for *_, changes, _then in due for change in changes)
            with self._batches.read_ahead(reads) if self._batches else contextlib.nullcontext():
                for *_, then in due:
                    try:
                        then()
                    except Exception as error:
                        _diagnostics.fault("finishing a run", error)
                        self.monitor.dropped("internal_error", 1)
            if not due:
                return

    def overdue(self, *, everything: bool = False) -> Iterator[list[Span]]:
        """The runs that waited in vain for their next trace. Submit each like any other."""
        for engine in self.engines.values():
            yield from engine.overdue(everything=everything)
        if self._is_server and not everything and time.monotonic() >= self._joins_due:
            self._joins_due = time.monotonic() + min(self.orphan_seconds, 5)
            with contextlib.suppress(StoreAway):
                for spans, are_new in (one for j in self._joins.values() for one in j.overdue(self.orphan_seconds)):
                    if spans and are_new:
                        yield spans
                    elif spans:
                        self._count_only(spans, Sight())

    def tick(self, *, bypassed: bool = False) -> None:
        if self.shared:
            with contextlib.suppress(StoreAway):
                self.shared.audit()
        if self._parts and time.monotonic() >= self._orphans_due:
            self._orphans_due = time.monotonic() + min(self.orphan_seconds, 5)
            with contextlib.suppress(StoreAway):
                for facts in self.store.take_idle("parts", self._parts.group, self.orphan_seconds):
                    self._count_orphans(*self._parts.read(facts))
        for engine in self.engines.values():
            engine.tick(bypassed=bypassed)

    def _count_orphans(self, spans: dict[str, Span], taken: set[str]) -> None:
        """Their root never came, or came and went. They have been exported, and are only graded and counted."""
        if left := [span for span in spans.values() if span.span_id not in taken and span.name]:
            sight = Sight(is_part=True) if taken or not self._is_server else Sight(gap="its root reached no host")
            self._count_only(left, sight)

    def _count_only(self, spans: list[Span], sight: Sight) -> None:
        self._route(Job([], lambda evaluation, release: release(evaluation), Memory(), spans, sight))
