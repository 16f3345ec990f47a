"""The ways that a process ends or divides, each of which would lose queued spans or send them twice."""

import atexit
import functools
import multiprocessing.util
import os
import signal
import threading
from collections.abc import Callable
from types import FrameType
from typing import Any

from evaltrace import _diagnostics
from evaltrace.sdk import _state

EXIT_SECONDS = 5
_FORK_SECONDS = 2
_forking = threading.local()


_postponed: list[int] | None = None  # Signals that came while we were closing, as when a pool ends a retiring worker.


def _close() -> None:
    global _postponed
    signals: list[int] = []
    _postponed = signals
    try:
        runtime, _state.runtime = _state.runtime, None
        if runtime:
            runtime.close(EXIT_SECONDS, final=True)
    finally:
        _postponed = None
        if signals:
            signal.raise_signal(signals[0])


def _before_fork() -> None:
    # A child would inherit any lock that the pipeline held, such as RE2's, with no thread left to release it.
    _forking.resume = runtime.thread.pause(_FORK_SECONDS) if (runtime := _state.runtime) else None


def _after_fork_in_parent() -> None:
    if resume := getattr(_forking, "resume", None):
        _forking.resume = None
        resume()


def _after_fork() -> None:
    try:
        if runtime := _state.runtime:
            runtime.after_fork()
    except Exception as error:
        _diagnostics.fault("starting in a forked process", error)


def _close_with_child(_anchor: object = None) -> None:
    # A multiprocessing child skips atexit, and starts with no finalizers of its own.
    if multiprocessing.parent_process():
        multiprocessing.util.Finalize(None, _close, exitpriority=-100)


@functools.cache
def _watch_once() -> None:
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(before=_before_fork, after_in_parent=_after_fork_in_parent, after_in_child=_after_fork)
    multiprocessing.util.register_after_fork(_close, _close_with_child)
    exit_at_once = os._exit

    @functools.wraps(exit_at_once)
    def close_and_exit(status: int) -> None:
        """The workers of Celery, RQ and others end so, with no exit handlers."""
        try:
            if _postponed is None:
                _close()
        finally:
            exit_at_once(status)

    os._exit = close_and_exit  # type: ignore[assignment]


def watch() -> None:
    _watch_once()
    _close_with_child()
    # Again each time, so that it runs before the exit handler of a provider that was made since.
    atexit.unregister(_close)
    atexit.register(_close)


class _OnTerminate:
    def __init__(self, previous: Callable[[int, FrameType | None], Any] | int) -> None:
        self._previous = previous

    def __call__(self, number: int, frame: FrameType | None) -> None:
        if _postponed is not None:
            if signal.getsignal(number) is self:
                _postponed.append(number)
            return
        # The process lives on if a later handler has only chained to us, or if it is process 1, which has no default.
        dying = not callable(self._previous) and signal.getsignal(number) is self and os.getpid() != 1
        try:
            if dying:
                _close()
            elif runtime := _state.runtime:
                runtime.flush(2)  # The app's handler may end the process with no exit handlers.
        finally:
            if callable(self._previous):
                self._previous(number, frame)
            elif dying:
                signal.signal(number, signal.SIG_DFL)
                os.kill(os.getpid(), number)


def flush_on_sigterm() -> None:
    previous = signal.getsignal(signal.SIGTERM)
    if previous is None or previous == signal.SIG_IGN or isinstance(previous, _OnTerminate):
        return
    if threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGTERM, _OnTerminate(previous))
