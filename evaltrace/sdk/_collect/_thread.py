"""The thread that runs the pipeline, and asking it to flush or stop."""

import sys
import threading
import time
from collections.abc import Callable

from evaltrace import _diagnostics
from evaltrace._pipeline import Router
from evaltrace.sdk._collect._delivery import Delivery
from evaltrace.sdk._collect._tracker import Tracker
from evaltrace.sdk._collect._verify_report import VerifyReporter
from evaltrace.sdk._collect._worker import Worker

_PAUSE_SECONDS, _TICK_SECONDS, _INLINE_SECONDS, _PARK_SECONDS = 0.25, 1, 5, 3
_LOOP_BYTES, _LOOP_SECONDS = 32 << 10, 0.002  # The most that an event loop's thread works, and waits, for us.


class PipelineThread:
    def __init__(self, router: Router, delivery: Delivery, reporter: VerifyReporter | None) -> None:
        self.tracker = Tracker(router.monitor.dropped)
        self._router, self._delivery = router, delivery
        self._worker = Worker(self.tracker, router, delivery.deliver, reporter.see if reporter else None)
        self._turn = threading.Lock()  # Held by whichever thread is running the pipeline.
        self._turn_holder = 0
        self._requests: list[Callable[[], None]] = []
        self._stopping = False
        threading.Thread(target=self._loop, name="evaltrace-pipeline", daemon=True).start()

    @property
    def losses(self) -> int:
        return self.tracker.dropped + self._worker.failures

    @property
    def is_here(self) -> bool:
        """Whether the calling thread is the one running the pipeline."""
        return self._turn_holder == threading.get_ident()

    def flush(self, timeout_seconds: float) -> bool:
        return self._ask(lambda: self._worker.sweep(everything=True), timeout_seconds)

    def stop(self, timeout_seconds: float) -> bool:
        def finish() -> None:
            self._stopping = True
            self._worker.sweep(closing=True)

        if not (stopped := self._ask(finish, timeout_seconds)):
            self._abandon()
        return stopped

    def _abandon(self) -> None:
        """A thread that is inside RE2 as the interpreter ends aborts the process, so it is stopped between two runs."""
        self._stopping = self._worker.abandoned = True
        is_parked = not self.is_here and self._turn.acquire(timeout=_PARK_SECONDS)
        lost = self._worker.give_up() if is_parked else len(self.tracker.queue)
        self._router.monitor.dropped("shutdown", lost)
        if lost:
            _diagnostics.warn("there was no time left to export these; call flush() with a longer timeout", spans=lost)

    def work_inline(self) -> None:
        """For an app whose own processor exports before `end()` returns, and may count on that."""
        if self.is_here:
            return
        seconds: float = _INLINE_SECONDS
        if "asyncio" in sys.modules and sys.modules["asyncio"]._get_running_loop() is not None:
            self._worker.pace.note_event_loop()
            has_others = any(group.is_run and group.running for group in list(self.tracker.live))
            seconds = 0 if has_others or self.tracker.bytes > _LOOP_BYTES else _LOOP_SECONDS
        steps = self._worker.drain, self._worker.export_outside_runs
        if not (seconds and self._in_turn(*steps, timeout_seconds=seconds)):
            self.tracker.wake.set()

    def pause(self, timeout_seconds: float) -> Callable[[], None] | None:
        """Waits until the pipeline is between turns, and keeps it there. Returns what lets it go on."""
        return self._turn.release if not self.is_here and self._turn.acquire(timeout=timeout_seconds) else None

    def _ask(self, sweep: Callable[[], None], timeout_seconds: float) -> bool:
        """The work is done on the pipeline's thread, so the timeout holds whatever a rule or a processor does."""
        if self.is_here:
            return False
        done, succeeded = threading.Event(), []

        def request() -> None:
            succeeded.append(self._in_turn(self._worker.drain, sweep, self._tick))
            done.set()

        self._requests.append(request)
        self.tracker.wake.set()
        return done.wait(timeout_seconds) and succeeded[0]

    def _in_turn(self, *steps: Callable[[], None], timeout_seconds: float = -1) -> bool:
        if self._worker.abandoned or not self._turn.acquire(timeout=timeout_seconds):
            return False
        self._turn_holder = threading.get_ident()
        try:
            for step in steps:
                step()
        except Exception as error:
            _diagnostics.fault("running the pipeline", error)
            return False
        finally:
            self._turn_holder = 0
            self._turn.release()
        return True

    def _loop(self) -> None:
        wake, tick_at = self.tracker.wake, 0.0
        while not self._stopping:
            wake.clear()
            self._in_turn(self._worker.drain)
            if time.monotonic() >= tick_at:
                self._in_turn(self._worker.sweep, self._tick)
                tick_at = time.monotonic() + _TICK_SECONDS
            if not self._requests:
                wake.wait(_PAUSE_SECONDS)
            while self._requests:
                self._requests.pop(0)()

    def _tick(self) -> None:
        bypasses = self._delivery.bypasses()
        for monitor in self._router.monitor.all:
            monitor.unguarded(len(bypasses))
        self._router.tick(bypassed=bool(bypasses))
