"""Traces that wait for other hosts or turns. What those that are due will read is fetched in one trip."""

import contextlib
import heapq
import itertools
import time
from collections.abc import Callable, Sequence

from msgspec import Struct

from evaltrace import _diagnostics
from evaltrace._conversations import BatchingStore, Change
from evaltrace._pipeline._engine import Sight
from evaltrace._pipeline._stages import Evaluation
from evaltrace._records import Record, Span
from evaltrace.monitors import Monitor
from evaltrace.redaction import Memory

MAX_WAITING_BYTES = 32 << 20
MAX_WAITS = 10  # For something that is known to be missing.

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


class Waiting:
    def __init__(self, seconds: float, store: BatchingStore | None, monitor: Monitor) -> None:
        self.seconds, self._store, self._monitor = seconds, store, monitor
        self.hurried = False  # The job at hand is not to wait for anything that is missing.
        self._order = itertools.count()
        self.after_fork()

    def after_fork(self) -> None:
        self._heap: list[tuple[float, int, Job, list[Change], Callable[[], None]]] = []
        self.size = 0

    def add(self, job: Job, reads: list[Change], then: Callable[[], None], seconds: float = 0) -> None:
        heapq.heappush(self._heap, (time.monotonic() + (seconds or self.seconds), next(self._order), job, reads, then))
        self.size += job.size

    @property
    def records(self) -> int:
        return sum(len(job.records) for _, _, job, *_ in self._heap)

    @property
    def is_empty(self) -> bool:
        return not self._heap

    def turn(self, *, everything: bool) -> None:
        while True:
            due, now = [], time.monotonic()
            self.hurried = everything or self.size > MAX_WAITING_BYTES
            while self._heap and (everything or self._heap[0][0] <= now or self.size > MAX_WAITING_BYTES):
                due.append(heapq.heappop(self._heap))
                self.size -= due[-1][2].size
            reads = (change for *_, changes, _then in due for change in changes)
            with self._store.read_ahead(reads) if self._store else contextlib.nullcontext():
                for *_, then in due:
                    try:
                        then()
                    except Exception as error:
                        _diagnostics.fault("finishing a run", error)
                        self._monitor.dropped("internal_error", 1)
            if not due:
                return
