"""Letting the app's event loop run while the pipeline works."""

import threading
import time
from types import BuiltinFunctionType

_GREENLET_SECONDS, _LOOP_SECONDS, _PAUSE_SECONDS = 0.01, 0.001, 0.0002


class Pace:
    def __init__(self) -> None:
        # Under gevent or eventlet our thread is a greenlet, which nothing preempts.
        self.seconds = 0 if isinstance(time.sleep, BuiltinFunctionType) else _GREENLET_SECONDS
        self._loop_thread, self._due = 0, 0.0

    def note_event_loop(self) -> None:
        """Left alone, a loop would wait 5 ms for the interpreter's lock, and more than once in a round."""
        self.seconds, self._loop_thread = _LOOP_SECONDS, threading.get_ident()

    def give_way(self) -> None:
        if self.seconds and time.monotonic() > self._due and threading.get_ident() != self._loop_thread:
            time.sleep(max(_PAUSE_SECONDS, self.seconds / 10))
            self._due = time.monotonic() + self.seconds
