"""Keeping the run when work moves to another thread, where Python would start with an empty context."""

import contextlib
import functools
import queue
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.pool import ThreadPool
from typing import Any

from opentelemetry import context as otel_context

from evaltrace.sdk import _state
from evaltrace.sdk._call import current
from evaltrace.sdk._intercept import intercepting
from evaltrace.sdk._origin import ORIGIN, Origin, is_sure, origin

_local = threading.local()
_SENDERS = "_evaltrace_senders"  # On a queue: by an item's id, the origins of those who put it there.
_MAX_SENDERS = 10_000


def _here() -> Origin | None:
    runtime = _state.runtime
    if runtime is None or not runtime.follow_threads or getattr(_local, "submitting", False):
        return None
    context, call = otel_context.get_current(), current.get()
    if call is None and (start := origin(context)):
        return start._replace(handed=None if is_sure(start) else False)
    group = call.group if call else runtime.current_group()
    return Origin(context, call, group, intercepting.get()) if group else None


def _run_from(start: Origin, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    token, call = otel_context.attach(start.context), current.set(start.call)
    interception = intercepting.set(start.interception)
    try:
        return function(*args, **kwargs)
    finally:
        intercepting.reset(interception)
        current.reset(call)
        otel_context.detach(token)


def _submitting(method: Callable[..., Any], keyword: str | None) -> Callable[..., Any]:
    """The method takes a function first. A worker that the pool starts meanwhile belongs to no run."""

    @functools.wraps(method)
    def with_origin(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        if (here := _here()) is None:
            return method(self, *args, **kwargs)
        if keyword and here.handed is not False:
            if args:
                args = (functools.partial(_run_from, here, args[0]), *args[1:])
            elif keyword in kwargs:
                kwargs[keyword] = functools.partial(_run_from, here, kwargs[keyword])
        _local.submitting = True
        try:
            return method(self, *args, **kwargs)
        finally:
            _local.submitting = False

    return with_origin


def _follow_queues() -> None:
    put, get = queue.Queue.put, queue.Queue.get

    @functools.wraps(put)
    def put_with_origin(self: Any, item: Any, *args: Any, **kwargs: Any) -> None:
        here, senders = _here(), self.__dict__.get(_SENDERS)
        if here is None and not senders:
            return put(self, item, *args, **kwargs)
        senders = self.__dict__.setdefault(_SENDERS, {})
        if len(senders) >= _MAX_SENDERS:
            senders.clear()
        # With the item, so that its id is not given to another.
        senders.setdefault(id(item), (item, []))[1].append(here)
        return put(self, item, *args, **kwargs)

    @functools.wraps(get)
    def get_with_origin(self: Any, *args: Any, **kwargs: Any) -> Any:
        item, sender = get(self, *args, **kwargs), None
        if (senders := self.__dict__.get(_SENDERS)) and (entry := senders.pop(id(item), None)):
            waiting = entry[1]
            # Which of two requests put this very object here, such as a constant, is not known.
            if len({one and id(one.group) for one in waiting}) == 1:
                sender = waiting[0]
            if waiting[1:]:
                senders[id(item)] = item, waiting[1:] if sender else [None] * len(waiting[1:])
        if own := getattr(thread := threading.current_thread(), ORIGIN, None):
            is_known = sender is not None and sender.handed is not False
            setattr(thread, ORIGIN, sender._replace(handed=True) if sender and is_known else own._replace(handed=False))
        return item

    queue.Queue.put, queue.Queue.get = put_with_origin, get_with_origin  # type: ignore[method-assign]


@functools.cache
def follow() -> None:
    """Wraps threads, their pools and `queue.Queue`, once. Outside a run they do as before."""
    start = threading.Thread.start

    @functools.wraps(start)
    def start_with_origin(self: threading.Thread) -> None:
        if here := _here():
            setattr(self, ORIGIN, here)
        start(self)

    threading.Thread.start = start_with_origin  # type: ignore[method-assign]
    ThreadPoolExecutor.submit = _submitting(ThreadPoolExecutor.submit, "fn")  # type: ignore[method-assign]
    ThreadPool.__init__ = _submitting(ThreadPool.__init__, None)  # type: ignore[method-assign]
    for name in ("apply_async", "map", "map_async", "starmap", "starmap_async", "imap", "imap_unordered"):
        setattr(ThreadPool, name, _submitting(getattr(ThreadPool, name), "func"))
    with contextlib.suppress(TypeError):  # gevent's queue cannot be changed, so its workers are never sure.
        _follow_queues()
