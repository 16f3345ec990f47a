"""One destination's queue, and the thread that empties it: retries, splitting and the count of what was lost."""

import math
import random
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence

from msgspec.structs import replace
from opentelemetry import context

from evaltrace import _diagnostics
from evaltrace.exporters._base import Batch, Delivered, Destination, Outcome, Refused, Retry, TooLarge
from evaltrace.exporters._batches import REQUEST_BYTES, HoldsLiteral, halved, joined, weight, without_literals
from evaltrace.exporters._spool import Backlog, Spool

# Instrumented HTTP and gRPC clients honour this key. Without it each export would make a span to export.
SUPPRESS = "suppress_instrumentation"

GIVE_UP_SECONDS = 300.0
_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.25, 15.0
_ADOPT_SECONDS = 30.0


class Lane:
    """A batch stays at the head of the queue while it is being sent, so it is always counted in one place.

    Only the worker takes batches off the queue, until `close` takes them all. No I/O is done under `_changed`.
    """

    def __init__(
        self,
        destination: Destination,
        holds_literal: HoldsLiteral,
        on_drop: Callable[[str, int], None],
        spool: Spool | None,
        max_bytes: int,
    ) -> None:
        self.destination = destination
        self._holds_literal, self._on_drop, self._max_bytes = holds_literal, on_drop, max_bytes
        self._backlog = Backlog(spool, destination.spool_key) if spool and destination.spool_key else None
        self._request_bytes = REQUEST_BYTES
        self._closing = self._closed = self._final = False
        self._reset()
        self._adopt()
        self._start()  # Now, since no thread can start once the interpreter is exiting.

    def _reset(self) -> None:
        self._changed = threading.Condition()
        self._settling = threading.RLock()  # Held while a batch is on its way from the queue to disk or the count.
        self._working = threading.Lock()
        self._queue: deque[Batch] = deque()
        self._bytes = self._lost = self._lost_reported = self._failures = 0
        self._retry_at = self._asked_until = self._adopt_at = 0.0
        self._thread: threading.Thread | None = None

    def after_fork(self) -> None:
        self._reset()
        self.destination.after_fork()
        if self._backlog:
            self._backlog.after_fork()

    def _start(self) -> None:
        thread = threading.Thread(target=self._work, name="evaltrace-export", daemon=True)
        try:
            thread.start()
        except RuntimeError:
            return  # `flush` does the work.
        self._thread = thread

    def room(self) -> int:
        return self._max_bytes - self._bytes

    def put(self, batch: Batch) -> None:
        if not self.destination.needs_records:
            batch = replace(batch, records=())
        with self._changed:
            if not self._closed and (size := weight(batch)) <= self.room():
                self._queue.append(batch)
                self._bytes += size
                self._changed.notify_all()
                if self._thread is None:
                    self._start()
                return
        self.lose("shutdown" if self._closed else "memory", batch.count)

    def lose(self, reason: str, count: int, **details: object) -> None:
        with self._changed:
            self._lost += count
        try:
            self._on_drop(reason, count)
            _diagnostics.warn(
                f"telemetry was dropped ({reason})", to=self.destination.describe(), count=count, **details
            )
        except Exception as error:
            _diagnostics.fault("counting dropped telemetry", error)

    def hurry(self, *, closing: bool = False) -> None:
        """Ends a pause of our own choosing. One that the backend asked for is kept."""
        with self._changed:
            self._closing |= closing
            self._retry_at, self._failures = min(self._retry_at, self._asked_until), 0
            self._changed.notify_all()

    def _holds(self, serial: int) -> bool:
        in_memory = any(batch.serial < serial for batch in self._queue)
        return in_memory or bool(self._backlog and self._backlog.holds(serial))

    def _hopeless(self, deadline: float) -> bool:
        """Whether waiting can gain nothing: the backend said to stay away, or all is safe on disk."""
        spooled = self._closing and self._failures > 0 and not self._queue
        return self._closed or self._asked_until > deadline or spooled

    def flush(self, serial: int, deadline: float) -> bool:
        reported = self._lost_reported
        if self._thread is None:
            self._work(deadline, inline=True)
        with self._changed:
            seconds = min(deadline - time.monotonic(), threading.TIMEOUT_MAX)
            self._changed.wait_for(lambda: not self._holds(serial) or self._hopeless(deadline), seconds)
            self._lost_reported = self._lost
            return self._lost == reported and not self._holds(serial)

    def close(self, deadline: float, *, final: bool) -> None:
        with self._settling:
            with self._changed:
                if self._closed:
                    return
                self._closed, self._final = True, final
                self._changed.notify_all()
            if self._backlog:
                self._spill(self._backlog)
                self._backlog.release()
            if left := list(self._queue):
                self._settle(left, "disk" if self._backlog else "shutdown")
        if self._thread is None:
            self._disconnect()
        else:
            self._thread.join(min(max(deadline - time.monotonic(), 0), 1))

    def _disconnect(self) -> None:
        try:
            self.destination.close(final=self._final)
        except Exception as error:
            _diagnostics.fault("closing an exporter", error)

    def _work(self, deadline: float = math.inf, *, inline: bool = False) -> None:
        """The thread's whole life, or, with a deadline, what `flush` does where there is no thread."""
        if not self._working.acquire(blocking=not inline):
            return
        token = context.attach(context.set_value(SUPPRESS, True))
        try:
            while not self._closed and time.monotonic() < deadline:
                if inline and (self._hopeless(deadline) or not (self._queue or self._spooled())):
                    break
                self._turn(deadline)
            if not inline:
                self._disconnect()
        finally:
            context.detach(token)
            self._working.release()

    def _spooled(self) -> bool:
        return bool(self._backlog and self._backlog.waiting)

    def _turn(self, deadline: float) -> None:
        try:
            self._adopt()
            if self._backlog and self._bytes > self._max_bytes // 2:
                self._spill(self._backlog)  # The backend answers, but too slowly.
            if time.monotonic() < self._retry_at:
                self._pause(deadline)
            elif self._backlog and self._backlog.waiting:
                self._send_spooled(self._backlog, deadline)
            elif self._queue:
                self._send_queued(deadline)
            else:
                self._idle()
        except Exception as error:
            _diagnostics.fault("exporting", error)
            with self._settling:
                self._settle(self._head(), "internal_error")
            time.sleep(_FIRST_PAUSE_SECONDS)

    def _idle(self) -> None:
        with self._changed:
            self._changed.wait_for(lambda: self._queue or self._closed, _ADOPT_SECONDS)

    def _adopt(self) -> None:
        """Not only at the start: in a rolling restart, the old process ends after the new one has begun."""
        if self._backlog and time.monotonic() >= self._adopt_at:
            self._adopt_at = time.monotonic() + _ADOPT_SECONDS
            with self._settling:
                if not self._closed:
                    self._backlog.adopt()

    def _pause(self, deadline: float) -> None:
        """Between attempts: moves what waits to disk, or gives up on what has waited too long."""
        with self._settling:
            if self._closed:
                return
            if self._backlog:
                self._spill(self._backlog)
            while self._queue and self._queue[0].made < time.monotonic() - GIVE_UP_SECONDS:
                self._settle([self._queue[0]], "disk" if self._backlog else "unreachable")
        with self._changed:
            if not self._closed:
                # A batch that came in during the spill is found within a quarter of a second.
                longest = _FIRST_PAUSE_SECONDS if self._backlog and self._queue else _LONGEST_PAUSE_SECONDS
                self._changed.wait(min(min(self._retry_at, deadline) - time.monotonic(), longest))

    def _spill(self, backlog: Backlog) -> None:
        with self._settling:
            while (head := self._head()) and backlog.append(joined(self.destination.codec, head)):
                self._settle(head)

    def _head(self) -> list[Batch]:
        """The first batches in the queue, as many as fit one request."""
        head: list[Batch] = []
        size = 0
        with self._changed:
            for batch in self._queue:
                size += len(batch.data)
                if head and (size > self._request_bytes or batch.signal != head[0].signal):
                    break
                head.append(batch)
        return head

    def _settle(self, head: Sequence[Batch], lost: str | None = None, again: Sequence[Batch] = ()) -> None:
        """Takes `head` off the queue and puts `again` in its place. A loss is counted before `flush` can wake."""
        if lost and head:
            self.lose(lost, sum(batch.count for batch in head))
        with self._changed:
            for _ in head:
                self._bytes -= weight(self._queue.popleft())
            self._queue.extendleft(reversed(again))
            self._bytes += sum(map(weight, again))
            self._changed.notify_all()

    def _send_queued(self, deadline: float) -> None:
        if not (head := self._head()):
            return
        batch = joined(self.destination.codec, head)
        outcome = self._attempt(batch, deadline)
        with self._settling:
            if not self._closed and not isinstance(outcome, Retry):
                self._settle(head, again=self._account(batch, outcome))

    def _send_spooled(self, backlog: Backlog, deadline: float) -> None:
        with self._settling:
            if self._closed:
                return
            batch, count = backlog.first()
            again = without_literals(self.destination.codec, batch, self._holds_literal) if batch else []
        outcome = self._attempt(batch, deadline) if batch and again == [batch] else None
        with self._settling:
            if self._closed or isinstance(outcome, Retry):
                return
            if batch and outcome:
                again = self._account(batch, outcome)
            elif withheld := count - sum(part.count for part in again):
                self.lose("literal" if batch else "disk", withheld)
            self._settle((), again=again)
            backlog.remove_first()
            self._settle(())

    def _attempt(self, batch: Batch, deadline: float) -> Outcome:
        if batch.count > 1 and len(batch.data) > 2 * self._request_bytes:
            return TooLarge()  # The backend has refused a smaller one.
        try:
            outcome = self.destination.send(batch, deadline - time.monotonic())
        except Exception as error:
            outcome = Refused(type(error).__name__, "exporter_error")
        with self._changed:
            self._failures = self._failures + 1 if isinstance(outcome, Retry) else 0
            if isinstance(outcome, Retry):
                pause = min(_FIRST_PAUSE_SECONDS * 2 ** min(self._failures - 1, 10), _LONGEST_PAUSE_SECONDS)
                self._asked_until = time.monotonic() + min(outcome.after_seconds or 0, GIVE_UP_SECONDS)
                self._retry_at = max(self._asked_until, time.monotonic() + pause * random.uniform(0.8, 1.2))
                self._changed.notify_all()
        if isinstance(outcome, Retry):
            _diagnostics.warn("cannot export; will try again", to=self.destination.describe(), cause=outcome.cause)
        elif isinstance(outcome, TooLarge):
            self._request_bytes = min(self._request_bytes, len(batch.data) // 2)
        else:  # Creeps back, in case the backend's limit was raised.
            self._request_bytes = min(self._request_bytes + self._request_bytes // 64 + 1, REQUEST_BYTES)
        return outcome

    def _account(self, batch: Batch, outcome: Outcome) -> list[Batch]:
        """Counts what the backend would not take, and returns what is to be sent again."""
        if isinstance(outcome, TooLarge):
            if batch.count > 1:
                return halved(self.destination.codec, batch)
            self.lose("too_large", 1, bytes=len(batch.data))
        elif isinstance(outcome, Refused):
            self.lose(outcome.reason, batch.count, cause=outcome.cause)
        elif isinstance(outcome, Delivered) and outcome.rejected > 0:
            self.lose("rejected", min(outcome.rejected, batch.count), cause="partial success")
        return []
