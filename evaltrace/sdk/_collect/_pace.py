"""Letting the app's event loop run while the pipeline works."""

import threading
import time
from types import BuiltinFunctionType

from evaltrace.sdk._collect._tracker import MAX_BYTES, Tracker

# How long the pipeline works at a stretch, and then pauses.
_AS_GREENLET, _BESIDE_A_LOOP = (0.01, 0.001), (0.001, 0.0002)


class Pace:
    def __init__(self, tracker: Tracker) -> None:
        self._tracker, self._due = tracker, 0.0
        # Under gevent or eventlet our thread is a greenlet, which nothing preempts.
        self._is_greenlet = not isinstance(time.sleep, BuiltinFunctionType)
        self._loop_thread: int | None = None

    def note_event_loop(self) -> None:
        """Left alone, a loop would wait 5 ms for the interpreter's lock, and more than once in a round."""
        self._loop_thread = threading.get_ident()

    def give_way(self) -> None:
        if not (self._is_greenlet or self._loop_thread) or time.monotonic() < self._due:
            return
        # Once the queue is filling, a pause could cost spans.
        if self._is_greenlet or (threading.get_ident() != self._loop_thread and self._tracker.bytes < MAX_BYTES // 4):
            work, pause = _AS_GREENLET if self._is_greenlet else _BESIDE_A_LOOP
            time.sleep(pause)
            self._due = time.monotonic() + work
