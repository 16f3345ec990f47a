"""A step's span that the SDK builds only if something uses it. Few do, and building is a third of a call's cost."""

import time
from typing import Any

from opentelemetry import trace
from opentelemetry.sdk import trace as sdk

from evaltrace.sdk._otel._private import span_settings


class _Built(sdk.Span):
    """The SDK lets only a subclass be made."""


class LazySpan(sdk.Span):
    """Only for a sampled parent, and a provider with no processor but ours: any other expects the SDK's own.

    One that ends unbuilt is handed to `on_end` as it is, and has nothing but its name, ids and times.
    """

    def __init__(self, name: str, parent: trace.SpanContext, tracer: Any, processor: sdk.SpanProcessor) -> None:
        span_id = tracer.id_generator.generate_span_id()
        self._context = trace.SpanContext(parent.trace_id, span_id, False, parent.trace_flags)
        self._name, self._parent, self._start_time, self._end_time = name, parent, time.time_ns(), None
        self._resource, self._instrumentation_scope, self._span_limits = span_settings(tracer)
        self._span_processor = processor

    def __getattr__(self, name: str) -> Any:
        """Reached when one of the SDK's methods looks for the rest of its state."""
        state = vars(self)
        if name.startswith("_") and "_span_limits" in state:
            built = _Built(self._name, self.get_span_context(), resource=self._resource, limits=self._span_limits)
            for key, value in vars(built).items():
                state.setdefault(key, value)  # Another thread may be building it too.
        return object.__getattribute__(self, name)

    def end(self, end_time: int | None = None) -> None:
        if "_attributes" in vars(self) or self._end_time is not None:
            super().end(end_time)
        else:
            self._end_time = end_time or time.time_ns()
            self._span_processor.on_end(self)


def can_be_lazy(tracer: Any) -> bool:
    """It rests on the SDK's private state, so one is tried first."""
    try:
        parent = trace.SpanContext(1, 1, False)
        span = LazySpan("tried", parent, tracer, sdk.SpanProcessor())
        span.set_attribute("tried", True)
        span.end()
        is_whole = span.parent is parent and span.name == "tried" and span.attributes == {"tried": True}
        return is_whole and bool(span.start_time and span.end_time and span.instrumentation_scope)
    except Exception:
        return False
