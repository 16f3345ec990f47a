"""Keeping the run when work moves to another thread, where Python would start with an empty context."""

import functools
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from opentelemetry import context as otel_context

from evaltrace.sdk import _state
from evaltrace.sdk._call import ORIGIN, Origin, current, origin
from evaltrace.sdk._intercept import intercepting

_local = threading.local()


def _here() -> Origin | None:
    runtime = _state.runtime
    if runtime is None or not runtime.follow_threads or getattr(_local, "submitting", False):
        return None
    call = current.get()
    if group := call.group if call else runtime.current_group():
        return Origin(otel_context.get_current(), call, group, intercepting.get())
    return origin(otel_context.get_current())


def _run_from(start: Origin, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    token, call = otel_context.attach(start.context), current.set(start.call)
    interception = intercepting.set(start.interception)
    try:
        return function(*args, **kwargs)
    finally:
        intercepting.reset(interception)
        current.reset(call)
        otel_context.detach(token)


@functools.cache
def follow() -> None:
    """Wraps `Thread.start` and `ThreadPoolExecutor.submit`, once. Outside a run they do as before."""
    start = threading.Thread.start
    submit: Callable[..., Any] = ThreadPoolExecutor.submit

    @functools.wraps(start)
    def start_with_origin(self: threading.Thread) -> None:
        if here := _here():
            setattr(self, ORIGIN, here)
        start(self)

    @functools.wraps(submit)
    def submit_with_origin(self: ThreadPoolExecutor, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        if (here := _here()) is None:
            return submit(self, function, *args, **kwargs)
        _local.submitting = True  # A worker that the pool starts now belongs to no run.
        try:
            return submit(self, functools.partial(_run_from, here, function), *args, **kwargs)
        finally:
            _local.submitting = False

    threading.Thread.start = start_with_origin  # type: ignore[method-assign]
    ThreadPoolExecutor.submit = submit_with_origin  # type: ignore[method-assign,assignment]
