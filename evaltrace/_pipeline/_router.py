"""Where live traces enter: each waits for what other hosts and turns may add, and then goes to its feature's engine."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from evaltrace._conversations import BatchingStore, EmbeddedStore, Store, StoreAway, shared_store
from evaltrace._pipeline._dispatch import Dispatch
from evaltrace._pipeline._engine import Engine
from evaltrace._pipeline._features import check_distinct, strictest
from evaltrace._pipeline._gathering import Gathering
from evaltrace._pipeline._waiting import Job, Waiting
from evaltrace._records import Span
from evaltrace.contract import Contract
from evaltrace.exporters import Destination, Outbox
from evaltrace.monitors import Monitor
from evaltrace.redaction import Filter

SHARED_WAIT_SECONDS = 1.0  # Another host writes what it has seen within this.
ORPHAN_SECONDS = 300.0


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
        self.store: Store = store or nearby
        self._batches: BatchingStore | None = (
            replacing._batches if replacing else BatchingStore(store) if store else None
        )
        wait_seconds = max(wait_seconds, SHARED_WAIT_SECONDS if store else 0)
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
        self._waiting = Waiting(wait_seconds, self._batches, self.monitor)
        self._dispatch = dispatch = Dispatch(self.engines, self.common, self.monitor, self._waiting)
        self.engine_for, self.annotated = dispatch.engine_for, dispatch.annotated
        self._gathering = Gathering(dispatch, self._batches, store, is_server=is_server) if self._batches else None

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

    def after_fork(self) -> None:
        parts: Any = (self._waiting, self._batches or self.store, self._nearby, self.monitor, self.outbox)
        for part in (*parts, *self.engines.values()):
            part.after_fork()

    def submit(self, job: Job) -> None:
        (self._gathering or self._dispatch).submit(job)

    @property
    def waiting_records(self) -> int:
        return self._waiting.records

    @property
    def waiting_bytes(self) -> int:
        return self._waiting.size

    @property
    def is_idle(self) -> bool:
        return self._waiting.is_empty

    def turn(self, *, everything: bool = False) -> None:
        """Goes on with the jobs that are due. Call it after each stretch of `submit`, and several times a second."""
        self._waiting.turn(everything=everything)

    def overdue(self, *, everything: bool = False) -> Iterator[list[Span]]:
        """The runs that waited in vain for their next trace. Submit each like any other."""
        for engine in self.engines.values():
            yield from engine.overdue(everything=everything)
        if self._gathering and not everything:
            yield from self._gathering.overdue(self.orphan_seconds)

    def tick(self, *, bypassed: bool = False) -> None:
        if self._gathering:
            with contextlib.suppress(StoreAway):
                self.shared.audit()
            self._gathering.count_orphans(self.orphan_seconds)
        for engine in self.engines.values():
            engine.tick(bypassed=bypassed)
