"""Finding or making the providers, and taking our place on them."""

import os
import weakref
from typing import Any, TypeVar

from opentelemetry import trace
from opentelemetry.sdk.trace import SpanLimits, TracerProvider, sampling

from evaltrace import _diagnostics
from evaltrace._errors import InputError
from evaltrace.exporters import Signal, logs_module
from evaltrace.sdk._otel import _private
from evaltrace.sdk._otel._bridge import LogBridge, Mode, SpanBridge, bypasses

B = TypeVar("B", SpanBridge, LogBridge)
MAX_ATTRIBUTES = 20_000
_UNLIMITED = SpanLimits.UNSET
_SAMPLED = sampling.SamplingResult(sampling.Decision.RECORD_AND_SAMPLE)
_bridges: "weakref.WeakKeyDictionary[Any, SpanBridge | LogBridge]" = weakref.WeakKeyDictionary()
_ignored: list[Any] = []  # The provider that was set after ours. Its own tracers still reach its exporters.
_made: "weakref.WeakSet[Any]" = weakref.WeakSet()


class RecordingSampler(sampling.Sampler):
    """Records what the inner sampler would drop, without marking it sampled: it is counted, and not exported."""

    def __init__(self, inner: sampling.Sampler) -> None:
        self.inner = inner
        usual = type(inner) is sampling.ParentBased
        self.follows_parent = usual and inner.get_description().count("ParentSampled:AlwaysOnSampler") == 2

    def should_sample(
        self,
        parent_context: Any,
        trace_id: int,
        name: str,
        kind: Any = None,
        attributes: Any = None,
        *more: Any,
        **options: Any,
    ) -> sampling.SamplingResult:
        # The usual answer, at a third of the cost.
        if self.follows_parent and not attributes and sampled_parent(parent_context):
            return _SAMPLED
        result = self.inner.should_sample(parent_context, trace_id, name, kind, attributes, *more, **options)
        if result.decision is not sampling.Decision.DROP:
            return result
        # Older SDKs give a span only the attributes that its sampler hands back.
        return sampling.SamplingResult(sampling.Decision.RECORD_ONLY, attributes, result.trace_state)

    def get_description(self) -> str:
        return self.inner.get_description()


def sampled_parent(context: Any) -> trace.SpanContext | None:
    """The current span, if it is sampled and has no trace state to pass on."""
    parent = trace.get_current_span(context).get_span_context()
    is_plain = parent.trace_flags & trace.TraceFlags.SAMPLED and parent.is_valid and not parent.trace_state
    return parent if is_plain else None


def follows_parent(provider: TracerProvider) -> bool:
    """Whether every child of a sampled span is sampled."""
    return isinstance(provider.sampler, RecordingSampler) and provider.sampler.follows_parent


def _limits() -> SpanLimits:
    try:
        return SpanLimits()
    except ValueError as error:
        raise InputError(f"{error}.", "Correct the variable, or unset it.") from None


def length_limit() -> int | None:
    return _limits().max_span_attribute_length


def _new_tracer_provider() -> TracerProvider:
    _limits()
    # We cut after redaction, so the SDK must not cut before it.
    lengths = {"max_attribute_length": _UNLIMITED, "max_span_attribute_length": _UNLIMITED}
    # A flattened history takes several attributes a message, and past the usual 128 the model's reply is lost.
    is_set = any(map(os.environ.get, ("OTEL_ATTRIBUTE_COUNT_LIMIT", "OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT")))
    limits = SpanLimits(max_span_attributes=None if is_set else MAX_ATTRIBUTES, **lengths)
    provider = TracerProvider(span_limits=limits, shutdown_on_exit=False)
    _made.add(provider)
    return provider


def _unwrapped(provider: Any, kind: type) -> Any:
    """Some vendors put a proxy around the SDK's provider."""
    inner = getattr(provider, "provider", None)
    return inner if not isinstance(provider, kind) and isinstance(inner, kind) else provider


def _warn_of_second_provider(provider: Any) -> None:
    _ignored[:] = [provider]
    _diagnostics.warn(
        "a TracerProvider set after evaltrace.configure() is ignored by OpenTelemetry, and its exporters are not "
        "behind the filter. Set it up first, or pass it as configure(tracer_provider=...)"
    )


def tracer_provider(given: Any) -> tuple[TracerProvider, list[str]]:
    """The provider to use, and what is known to export around it."""
    current = _unwrapped(trace.get_tracer_provider(), TracerProvider)
    chosen = current if given is None else _unwrapped(given, TracerProvider)
    if isinstance(chosen, trace.ProxyTracerProvider):
        trace.set_tracer_provider(chosen := _new_tracer_provider())
        _private.on_second_global_provider(_warn_of_second_provider)
        return chosen, []
    if not isinstance(chosen, TracerProvider):
        harmless = isinstance(chosen, trace.NoOpTracerProvider)
        return _new_tracer_provider(), [] if harmless else [f"the provider {type(chosen).__name__}"]
    return chosen, [] if chosen is current else unguarded_exporters(current, "traces")


def logger_provider(given: Any) -> Any:
    api, sdk = logs_module("logs"), logs_module("sdk.logs")
    chosen = _unwrapped(given or api.get_logger_provider(), sdk.LoggerProvider)
    if isinstance(chosen, sdk.LoggerProvider):
        return chosen
    if type(chosen).__module__.startswith("opentelemetry.") and "Proxy" in type(chosen).__name__:
        limits = sdk.LogRecordLimits(max_attribute_length=_UNLIMITED, max_log_record_attribute_length=_UNLIMITED)
        api.set_logger_provider(chosen := sdk.LoggerProvider(shutdown_on_exit=False, log_record_limits=limits))
        _made.add(chosen)
        return chosen
    return None


def unguarded_exporters(provider: Any, signal: Signal) -> list[str]:
    """What on this provider is not behind the filter."""
    found = _private.processors(provider, signal) or ()
    return [name for one in found if not isinstance(one, SpanBridge | LogBridge) for name in bypasses(one)]


def late_unguarded_exporters() -> list[str]:
    return [
        name for provider in _ignored for name in unguarded_exporters(_unwrapped(provider, TracerProvider), "traces")
    ]


def join(kind: type[B], provider: Any, mode: Mode, service_name: str) -> B:
    bridge = _bridges.get(provider)
    if not isinstance(bridge, kind):
        bridge = _bridges[provider] = kind(provider, ours=provider in _made)
    bridge.arrange(mode, service_name)
    return bridge


def count_unsampled(provider: TracerProvider) -> None:
    sampler = provider.sampler
    if provider in _made:  # The environment may have changed since an earlier `configure`.
        sampler = TracerProvider(resource=provider.resource, shutdown_on_exit=False).sampler
    if not isinstance(sampler, RecordingSampler) and not _private.replace_sampler(provider, RecordingSampler(sampler)):
        _diagnostics.warn("tracers made before configure() keep their sampler, so runs that it drops are not counted")
