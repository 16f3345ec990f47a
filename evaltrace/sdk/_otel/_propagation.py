"""Telling a service that it is called from inside a run, so that its agent is a part of that run and not another."""

import hashlib
import re
from collections.abc import Callable
from typing import Any

from opentelemetry import propagate, trace
from opentelemetry.propagators import textmap

_KEY = "evaltrace"
_MEMBER = re.compile(rf"(?:^|,)\s*{_KEY}=([0-9a-f]{{8}})\.([0-9a-f]{{16}})")

Calling = Callable[[int], str | None]
"""Is told the id of a span that calls out, and gives its run's feature, if it is in a run."""


def _tag(feature: str) -> str:
    return hashlib.sha256(feature.encode(errors="replace")).hexdigest()[:8]


class _Marking(textmap.TextMapPropagator):
    """Adds one member to `tracestate`, which holds a hash of the feature and the calling span's id."""

    def __init__(self, inner: textmap.TextMapPropagator) -> None:
        self.inner = inner
        self.calling: Calling | None = None

    def extract(self, *given: Any, **options: Any) -> Any:
        return self.inner.extract(*given, **options)

    def inject(self, carrier: Any, context: Any = None, setter: Any = textmap.default_setter) -> None:
        own = trace.get_current_span(context).get_span_context()
        if (calling := self.calling) and own.is_valid and (feature := calling(own.span_id)):
            state = own.trace_state.delete(_KEY) if _KEY in own.trace_state else own.trace_state
            state = state.add(_KEY, f"{_tag(feature)}.{own.span_id:016x}")
            marked = trace.SpanContext(own.trace_id, own.span_id, own.is_remote, own.trace_flags, state)
            context = trace.set_span_in_context(trace.NonRecordingSpan(marked), context)
        self.inner.inject(carrier, context, setter)

    @property
    def fields(self) -> set[str]:
        return self.inner.fields


def mark_calls(calling: Calling | None) -> None:
    current = propagate.get_global_textmap()
    if not isinstance(current, _Marking):
        propagate.set_global_textmap(current := _Marking(current))
    current.calling = calling


def caller_of(trace_state: str, feature: str) -> str | None:
    """The id of the span that called, if it was in a run of this feature."""
    found = _MEMBER.search(trace_state)
    return found[2] if found and found[1] == _tag(feature) else None
