"""Keeping the run when work moves to another thread, where Python would start with an empty context."""

import functools
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, Any, NamedTuple

from opentelemetry import context as otel_context
from opentelemetry import trace

from evaltrace.sdk import _state

if TYPE_CHECKING:
    from evaltrace.sdk._call import Call
    from evaltrace.sdk._collect._open_run import Group
    from evaltrace.sdk._intercept import Interception

_ORIGIN = "_evaltrace_origin"
_local = threading.local()


class Origin(NamedTuple):
    context: otel_context.Context
    call: "Call | None"
    group: "Group"
    interception: "Interception | None"


def _here() -> Origin | None:
    runtime = _state.runtime
    if runtime is None or not runtime.follow_threads or getattr(_local, "submitting", False):
        return None
    call = _state.current.get()
    if group := call.group if call else runtime.current_group():
        return Origin(otel_context.get_current(), call, group, _state.interception.get())
    return origin(otel_context.get_current())


def origin(context: otel_context.Context) -> Origin | None:
    """Where this thread was started, if in a run, and if the thread has no span of its own.

    A plain thread may live on and serve other requests, so it is never put in the run's context. Only its
    otherwise stray steps are.
    """
    found: Origin | None = getattr(threading.current_thread(), _ORIGIN, None)
    return found if found and not trace.get_current_span(context).get_span_context().is_valid else None


def _run_from(start: Origin, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    token, call = otel_context.attach(start.context), _state.current.set(start.call)
    interception = _state.interception.set(start.interception)
    try:
        return function(*args, **kwargs)
    finally:
        _state.interception.reset(interception)
        _state.current.reset(call)
        otel_context.detach(token)


@functools.cache
def follow() -> None:
    """Wraps `Thread.start` and `ThreadPoolExecutor.submit`, once. Outside a run they do as before."""
    start = threading.Thread.start
    submit: Callable[..., Any] = ThreadPoolExecutor.submit

    @functools.wraps(start)
    def start_with_origin(self: threading.Thread) -> None:
        if here := _here():
            setattr(self, _ORIGIN, here)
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
