"""Every use of OpenTelemetry's private state. Each function says what it does when that state has moved."""

import gc
from collections.abc import Callable
from typing import Any

from opentelemetry import trace

# For each signal: where a provider keeps its chain, where the chain keeps its processors, and how one is added.
_CHAINS = {
    "traces": ("_active_span_processor", "_span_processors", "add_span_processor"),
    "logs": ("_multi_log_record_processor", "_log_record_processors", "add_log_record_processor"),
}


def processors(provider: Any, signal: str) -> tuple[Any, ...] | None:
    """None if they cannot be listed."""
    chain, members, _ = _CHAINS[signal]
    found = getattr(getattr(provider, chain, None), members, None)
    return found if isinstance(found, tuple) else None


def set_processors(provider: Any, signal: str, chosen: tuple[Any, ...], on_add: Callable[[Any], None]) -> None:
    """Replaces the processors, and sends later ones to `on_add`. Call it only if `processors` could list them."""
    chain, members, add = _CHAINS[signal]
    # Tracers hold the chain itself, so it is changed in place.
    setattr(getattr(provider, chain), members, chosen)
    setattr(getattr(provider, chain), add, on_add)


def length_limits(provider: Any) -> frozenset[int] | None:
    """The lengths at which the provider cuts a value. None if they cannot be read."""
    limits = getattr(provider, "_span_limits", None) or getattr(provider, "_log_record_limits", None)
    if limits is None:
        return None
    names = ("max_attribute_length", "max_span_attribute_length", "max_log_record_attribute_length")
    return frozenset(filter(None, (getattr(limits, name, None) for name in names)))


def replace_sampler(provider: Any, sampler: Any) -> bool:
    """Tracers keep the sampler that they were made with. False if those made so far could not be reached."""
    old, provider.sampler = provider.sampler, sampler
    tracers = getattr(provider, "_tracers", None)
    if not isinstance(tracers, dict):
        return False
    for tracer in list(tracers.values()):
        if tracer.sampler is old:
            tracer.sampler = sampler
    return True


def attributes_of(span: Any) -> dict[str, Any]:
    """A copy. The public way takes five times as long, and is the fallback."""
    try:
        return span._attributes._dict.copy()  # type: ignore[no-any-return]
    except AttributeError:
        return dict(span.attributes or ())


def span_settings(tracer: Any) -> tuple[Any, Any, Any]:
    """The resource, scope and limits of its spans. Raises AttributeError, and `LazySpan` is then not used."""
    return tracer.resource, tracer._instrumentation_scope, tracer._span_limits


def may_have_events_or_links(span: Any) -> bool:
    """A quick no for the usual span: the public way takes two locks and copies both lists."""
    try:
        events, links = span._events, span._links
        return bool(events._dq or links._dq or events.dropped or links.dropped)
    except AttributeError:
        return True


def on_second_global_provider(callback: Callable[[Any], None]) -> None:
    """OpenTelemetry ignores a second `set_tracer_provider`. Without this hook only its own short warning appears."""
    once = getattr(trace, "_TRACER_PROVIDER_SET_ONCE", None)
    if once is None or not callable(do_once := getattr(once, "do_once", None)):
        return

    def watched(action: Callable[[], None]) -> bool:
        if not (done := bool(do_once(action))):
            held = (cell.cell_contents for cell in getattr(action, "__closure__", None) or ())
            callback(next((one for one in held if isinstance(one, trace.TracerProvider)), None))
        return done

    once.do_once = watched


def endpoint_of(exporter: Any) -> str:
    """Where a stock OTLP exporter sends. Empty if that cannot be read."""
    return str(getattr(exporter, "_endpoint", ""))


def every_provider(kinds: tuple[type, ...]) -> list[Any]:
    """Walks the whole heap, so it is for `evaltrace verify` alone."""
    return [found for found in gc.get_objects() if issubclass(type(found), kinds)]
