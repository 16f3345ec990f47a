"""Taking batches out of a buffer: to the backend, to the spool, or to the count of what was lost."""

import threading
import time
from collections.abc import Callable

from evaltrace.exporters._base import Batch, Codec, Delivered, Outcome, Refused, Retry, TooLarge
from evaltrace.exporters._batches import REQUEST_BYTES, HoldsLiteral, halved, joined, without_literals
from evaltrace.exporters._buffer import Buffer
from evaltrace.exporters._retry import is_overdue
from evaltrace.exporters._spool import Backlog

ADOPT_SECONDS = 30.0

Send = Callable[[Batch, float], Outcome]  # One attempt, by a deadline.


class Drain:
    """Sends from memory, in requests of a size that the backend takes.

    `settling` is held while a batch is on its way from the buffer to disk or the count, and never while it is sent.
    """

    spools = False

    def __init__(self, buffer: Buffer, codec: Codec, send: Send) -> None:
        self._buffer, self._codec, self._send = buffer, codec, send
        self._request_bytes = REQUEST_BYTES
        self.settling = threading.RLock()

    def after_fork(self) -> None:
        self.settling = threading.RLock()

    def has_work(self) -> bool:
        return bool(self._buffer.batches)

    def holds(self, serial: int) -> bool:
        return any(batch.serial < serial for batch in self._buffer.batches)

    def prepare(self) -> None:
        """Before each turn."""

    def send_next(self, deadline: float) -> None:
        if not (head := self._head()):
            return
        batch = joined(self._codec, head)
        outcome = self._attempt(batch, deadline)
        with self.settling:
            if not self._buffer.closed and not isinstance(outcome, Retry):
                self._buffer.settle(head, again=self._account(batch, outcome))

    def between_attempts(self) -> None:
        with self.settling:
            self._drop_overdue("unreachable")

    def drop_head(self, reason: str) -> None:
        with self.settling:
            self._buffer.settle(self._head(), reason)

    def close(self) -> None:
        """Call under `settling`, once the buffer is closed."""
        self._buffer.settle(list(self._buffer.batches), "shutdown")

    def _head(self) -> list[Batch]:
        return self._buffer.head(self._request_bytes)

    def _drop_overdue(self, reason: str) -> None:
        while self._buffer.batches and is_overdue(self._buffer.batches[0]):
            self._buffer.settle([self._buffer.batches[0]], reason)

    def _attempt(self, batch: Batch, deadline: float) -> Outcome:
        if batch.count > 1 and len(batch.data) > 2 * self._request_bytes:
            return TooLarge()  # The backend has refused a smaller one.
        outcome = self._send(batch, deadline)
        if isinstance(outcome, TooLarge):
            self._request_bytes = min(self._request_bytes, len(batch.data) // 2)
        elif not isinstance(outcome, Retry):  # Creeps back, in case the backend's limit was raised.
            self._request_bytes = min(self._request_bytes + self._request_bytes // 64 + 1, REQUEST_BYTES)
        return outcome

    def _account(self, batch: Batch, outcome: Outcome) -> list[Batch]:
        """Counts what the backend would not take, and returns what is to be sent again."""
        if isinstance(outcome, TooLarge):
            if batch.count > 1:
                return halved(self._codec, batch)
            self._buffer.lose("too_large", 1, bytes=len(batch.data))
        elif isinstance(outcome, Refused):
            self._buffer.lose(outcome.reason, batch.count, cause=outcome.cause)
        elif isinstance(outcome, Delivered) and outcome.rejected > 0:
            self._buffer.lose("rejected", min(outcome.rejected, batch.count), cause="partial success")
        return []


class SpoolingDrain(Drain):
    """Keeps on disk what cannot be sent yet, and sends that first."""

    spools = True

    def __init__(self, buffer: Buffer, codec: Codec, send: Send, backlog: Backlog, holds_literal: HoldsLiteral) -> None:
        super().__init__(buffer, codec, send)
        self._backlog, self._holds_literal = backlog, holds_literal
        self._adopt_at = 0.0

    def after_fork(self) -> None:
        super().after_fork()
        self._adopt_at = 0.0
        self._backlog.after_fork()

    def has_work(self) -> bool:
        return super().has_work() or bool(self._backlog.waiting)

    def holds(self, serial: int) -> bool:
        return super().holds(serial) or self._backlog.holds(serial)

    def prepare(self) -> None:
        # Not only at the start: in a rolling restart, the old process ends after the new one has begun.
        if time.monotonic() >= self._adopt_at:
            self._adopt_at = time.monotonic() + ADOPT_SECONDS
            with self.settling:
                if not self._buffer.closed:
                    self._backlog.adopt()
        if self._buffer.over_half_full:
            self._spill()  # The backend answers, but too slowly.

    def send_next(self, deadline: float) -> None:
        if self._backlog.waiting:
            self._send_spooled(deadline)
        else:
            super().send_next(deadline)

    def between_attempts(self) -> None:
        with self.settling:
            self._spill()
            self._drop_overdue("disk")

    def close(self) -> None:
        self._spill()
        self._backlog.release()
        self._buffer.settle(list(self._buffer.batches), "disk")

    def _spill(self) -> None:
        with self.settling:
            while (head := self._head()) and self._backlog.append(joined(self._codec, head)):
                self._buffer.settle(head)

    def _send_spooled(self, deadline: float) -> None:
        with self.settling:
            if self._buffer.closed:
                return
            batch, count = self._backlog.first()
            again = without_literals(self._codec, batch, self._holds_literal) if batch else []
        outcome = self._attempt(batch, deadline) if batch and again == [batch] else None
        with self.settling:
            if self._buffer.closed or isinstance(outcome, Retry):
                return
            if batch and outcome:
                again = self._account(batch, outcome)
            elif withheld := count - sum(part.count for part in again):
                self._buffer.lose("literal" if batch else "disk", withheld)
            self._buffer.settle((), again=again)
            self._backlog.remove_first()
            self._buffer.settle(())  # Wakes `flush`.
