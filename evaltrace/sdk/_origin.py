"""Which run a thread with no span of its own is working for, where that can be known."""

import dis
import functools
import sys
import threading
from types import CodeType, FrameType
from typing import TYPE_CHECKING, Any, NamedTuple

from opentelemetry import context as otel_context
from opentelemetry import trace

if TYPE_CHECKING:
    from evaltrace.sdk._collect._open_run import OpenRun
    from evaltrace.sdk._intercept import Interception

ORIGIN = "_evaltrace_origin"  # The attribute in which a thread keeps its origin.
_TAKES = frozenset(("get", "get_nowait", "pop", "popleft", "recv", "accept", "wait", "acquire"))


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
        if not frame.f_globals.get("__name__", "").startswith("evaltrace.sdk") and _takes_work(frame.f_code):
            return False
        frame = frame.f_back
    return True


@functools.lru_cache(1024)
def _takes_work(code: CodeType) -> bool:
    operations = [one.opname for one in dis.get_instructions(code)]
    # Each `await` is a small loop of its own, which is no loop of the program's.
    loops = sum("BACKWARD" in name and "NO_INTERRUPT" not in name for name in operations)
    return bool(loops) and ("FOR_ITER" not in operations or not _TAKES.isdisjoint(code.co_names))
