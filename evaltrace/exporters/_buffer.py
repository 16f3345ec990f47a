"""The batches that wait in memory for one destination, and the count of those that were lost."""

import threading
from collections import deque
from collections.abc import Callable, Sequence

from evaltrace import _diagnostics
from evaltrace.exporters._base import Batch
from evaltrace.exporters._batches import weight


class Buffer:
    """A batch stays at the head while it is being sent, so it is always counted in one place.

    No I/O is done under `changed`.
    """

    def __init__(self, max_bytes: int, on_drop: Callable[[str, int], None], describe: Callable[[], str]) -> None:
        self._max_bytes, self._on_drop, self._describe = max_bytes, on_drop, describe
        self.closed = False
        self.reset()

    def reset(self) -> None:
        self.changed = threading.Condition()
        self.batches: deque[Batch] = deque()
        self._bytes = self.lost = 0

    def room(self) -> int:
        return self._max_bytes - self._bytes

    @property
    def over_half_full(self) -> bool:
        return self._bytes > self._max_bytes // 2

    def add(self, batch: Batch) -> bool:
        with self.changed:
            if self.closed or (size := weight(batch)) > self.room():
                return False
            self.batches.append(batch)
            self._bytes += size
            self.changed.notify_all()
            return True

    def head(self, request_bytes: int) -> list[Batch]:
        """The first batches, as many as fit one request."""
        head: list[Batch] = []
        size = 0
        with self.changed:
            for batch in self.batches:
                size += len(batch.data)
                if head and (size > request_bytes or batch.signal != head[0].signal):
                    break
                head.append(batch)
        return head

    def settle(self, head: Sequence[Batch], lost: str | None = None, again: Sequence[Batch] = ()) -> None:
        """Takes `head` off and puts `again` in its place. A loss is counted before `flush` can wake."""
        if lost and head:
            self.lose(lost, sum(batch.count for batch in head))
        with self.changed:
            for _ in head:
                self._bytes -= weight(self.batches.popleft())
            self.batches.extendleft(reversed(again))
            self._bytes += sum(map(weight, again))
            self.changed.notify_all()

    def lose(self, reason: str, count: int, **details: object) -> None:
        with self.changed:
            self.lost += count
        try:
            self._on_drop(reason, count)
            _diagnostics.warn(f"telemetry was dropped ({reason})", to=self._describe(), count=count, **details)
        except Exception as error:
            _diagnostics.fault("counting dropped telemetry", error)

    def close(self) -> None:
        with self.changed:
            self.closed = True
            self.changed.notify_all()
