"""Which run a thread with no span of its own is working for, where that can be known."""

import dis
import functools
import queue
import sys
import threading
from types import CodeType, FrameType, ModuleType
from typing import TYPE_CHECKING, Any, NamedTuple

from opentelemetry import context as otel_context
from opentelemetry import trace

if TYPE_CHECKING:
    from evaltrace.sdk._collect._open_run import OpenRun
    from evaltrace.sdk._intercept import Interception

ORIGIN = "_evaltrace_origin"  # The attribute in which a thread keeps its origin.
_TAKES = frozenset(("pop", "popleft", "recv", "accept"))
_THREADS_OWN = "_started"  # An event that every Thread has.
_CHANNELS = frozenset(("deque", "Condition", "Event", "Semaphore", "BoundedSemaphore", "Connection"))


class Origin(NamedTuple):
    context: otel_context.Context
    call: Any  # A Call, whose module imports this one.
    group: "OpenRun"
    interception: "Interception | None"
    handed: bool | None = None  # Its last item from a queue came from this run; or, if false, from no run.


def origin(context: otel_context.Context) -> Origin | None:
    """Where this thread was started or last given work, if in a run, and if the thread has no span of its own.

    A plain thread may live on and serve other requests, so it is never put in the run's context. Only its
    otherwise stray steps are, and only if `is_sure`.
    """
    found: Origin | None = getattr(threading.current_thread(), ORIGIN, None)
    return found if found and not trace.get_current_span(context).get_span_context().is_valid else None


def is_sure(start: Origin) -> bool:
    """A thread that is in a loop that takes work may be doing another request's."""
    if start.handed is not None:
        return start.handed
    frame: FrameType | None = sys._getframe(1)
    while frame:
        if not frame.f_globals.get("__name__", "").startswith("evaltrace.sdk") and _takes_work(frame):
            return False
        frame = frame.f_back
    return True


def _takes_work(frame: FrameType) -> bool:
    code = frame.f_code
    if not _has_loop(code):
        return False
    named = [*frame.f_locals.values(), *map(frame.f_globals.get, code.co_names)]
    held = [getattr(one, "__dict__", None) for one in named if not isinstance(one, type | ModuleType | queue.Queue)]
    reach = [
        *named,
        *(
            item
            for fields in held
            if type(fields) is dict
            for name, item in list(fields.items())
            if name != _THREADS_OWN
        ),
    ]
    return not _TAKES.isdisjoint(code.co_names) or any(map(_hands_over, map(type, reach)))


def _hands_over(kind: type) -> bool:
    """The queues that we follow say for themselves whose work they hold."""
    is_followed = hasattr(getattr(kind, "get", None), "__wrapped__")
    return kind.__name__ in _CHANNELS or (kind.__name__.endswith("Queue") and not is_followed)


@functools.lru_cache(1024)
def _has_loop(code: CodeType) -> bool:
    # Each `await` is a small loop of its own, which is no loop of the program's.
    return any("BACKWARD" in one.opname and "NO_INTERRUPT" not in one.opname for one in dis.get_instructions(code))
