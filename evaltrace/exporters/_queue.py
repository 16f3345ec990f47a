"""One destination's queue: a buffer, and the thread that drains it through a backoff."""

import math
import threading
import time
from collections.abc import Callable

from msgspec.structs import replace
from opentelemetry import context

from evaltrace import _diagnostics
from evaltrace.exporters import _drain, _retry
from evaltrace.exporters._base import Batch, Destination
from evaltrace.exporters._batches import HoldsLiteral
from evaltrace.exporters._buffer import Buffer
from evaltrace.exporters._spool import Backlog, Spool

# Instrumented HTTP and gRPC clients honour this key. Without it each export would make a span to export.
SUPPRESS = "suppress_instrumentation"


class ExportQueue:
    """Only the worker takes batches out of the buffer, until `close` takes them all."""

    def __init__(
        self,
        destination: Destination,
        holds_literal: HoldsLiteral,
        on_drop: Callable[[str, int], None],
        spool: Spool | None,
        max_bytes: int,
    ) -> None:
        self.destination = destination
        self._buffer = Buffer(max_bytes, on_drop, destination.describe)
        self._backoff = _retry.Backoff(destination, self._buffer.changed)
        parts = self._buffer, destination.codec, self._backoff.send
        self._drain = (
            _drain.SpoolingDrain(*parts, Backlog(spool, destination.spool_key), holds_literal)
            if spool and destination.spool_key
            else _drain.Drain(*parts)
        )
        self._closing = self._final = False
        self._reset()
        self._drain.prepare()
        self._start()  # Now, since no thread can start once the interpreter is exiting.

    def _reset(self) -> None:
        self._working = threading.Lock()
        self._thread: threading.Thread | None = None
        self._lost_reported = 0

    def after_fork(self) -> None:
        self._reset()
        self._buffer.reset()
        self._backoff.reset(self._buffer.changed)
        self._drain.after_fork()
        self.destination.after_fork()

    def _start(self) -> None:
        thread = threading.Thread(target=self._work, name="evaltrace-export", daemon=True)
        try:
            thread.start()
        except RuntimeError:
            return  # `flush` does the work.
        self._thread = thread

    def room(self) -> int:
        return self._buffer.room()

    def put(self, batch: Batch) -> None:
        if not self.destination.needs_records:
            batch = replace(batch, records=())
        with self._buffer.changed:
            if self._buffer.add(batch):
                if self._thread is None:
                    self._start()
                return
        self.lose("shutdown" if self._buffer.closed else "memory", batch.count)

    def lose(self, reason: str, count: int) -> None:
        self._buffer.lose(reason, count)

    def hurry(self, *, closing: bool = False) -> None:
        with self._buffer.changed:
            self._closing |= closing
            self._backoff.hurry()

    def _hopeless(self, deadline: float) -> bool:
        """Whether waiting can gain nothing: the backend said to stay away, or all is safe on disk."""
        spooled = self._closing and self._backoff.failures > 0 and not self._buffer.batches
        return self._buffer.closed or self._backoff.asked_until > deadline or spooled

    def flush(self, serial: int, deadline: float) -> bool:
        reported = self._lost_reported
        if self._thread is None:
            self._work(deadline, inline=True)
        with self._buffer.changed:
            seconds = min(deadline - time.monotonic(), threading.TIMEOUT_MAX)
            self._buffer.changed.wait_for(lambda: not self._drain.holds(serial) or self._hopeless(deadline), seconds)
            self._lost_reported = self._buffer.lost
            return self._buffer.lost == reported and not self._drain.holds(serial)

    def close(self, deadline: float, *, final: bool) -> None:
        with self._drain.settling:
            if self._buffer.closed:
                return
            self._final = final  # First, since the worker reads it once it finds the buffer closed.
            self._buffer.close()
            self._drain.close()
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
            while not self._buffer.closed and time.monotonic() < deadline:
                if inline and (self._hopeless(deadline) or not self._drain.has_work()):
                    break
                self._turn(deadline)
            if not inline:
                self._disconnect()
        finally:
            context.detach(token)
            self._working.release()

    def _turn(self, deadline: float) -> None:
        try:
            self._drain.prepare()
            if time.monotonic() < self._backoff.retry_at:
                self._pause(deadline)
            elif self._drain.has_work():
                self._drain.send_next(deadline)
            else:
                self._idle()
        except Exception as error:
            _diagnostics.fault("exporting", error)
            self._drain.drop_head("internal_error")
            time.sleep(_retry.FIRST_PAUSE_SECONDS)

    def _idle(self) -> None:
        with self._buffer.changed:
            self._buffer.changed.wait_for(lambda: self._buffer.batches or self._buffer.closed, _drain.ADOPT_SECONDS)

    def _pause(self, deadline: float) -> None:
        self._drain.between_attempts()
        with self._buffer.changed:
            if not self._buffer.closed:
                # A batch that came in during the spill is found within a quarter of a second.
                unspilled = self._drain.spools and self._buffer.batches
                longest = _retry.FIRST_PAUSE_SECONDS if unspilled else _retry.LONGEST_PAUSE_SECONDS
                self._buffer.changed.wait(min(min(self._backoff.retry_at, deadline) - time.monotonic(), longest))
