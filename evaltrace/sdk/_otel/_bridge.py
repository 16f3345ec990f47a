"""Our place on a provider: the only processor that it calls, with the app's own processors behind the filter."""

import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Literal, Protocol

from opentelemetry import context as otel_context
from opentelemetry.sdk.trace import SpanProcessor

from evaltrace import _diagnostics
from evaltrace._records import Record, Span
from evaltrace.exporters import Signal, to_log_record, to_readable_span, variable
from evaltrace.sdk._otel import _private
from evaltrace.sdk._otel._convert import Converter
from evaltrace.sdk._otel._protect import Protected, filter_in_place, outgoing

Mode = Literal["guard", "warn", "error"]
SUPPRESSED = "suppress_instrumentation"  # The context key under which exporters do their own I/O.
_STOCK = "opentelemetry.sdk."


class Collector(Protocol):
    """What a bridge hands raw telemetry to. `inline`: the app's processor exports before `end()` returns."""

    def started(self, span: Any) -> None: ...

    def ended(self, span: Any, converter: Converter, *, hidden: bool, inline: bool) -> None: ...

    def logged(self, record: Any, converter: Converter, *, inline: bool) -> None: ...

    def flush(self, timeout_seconds: float) -> bool: ...


def exporters_in(processor: Any, depth: int = 0) -> Iterator[Any]:
    """The exporters that a processor holds, as far as its attributes show."""
    for value in list(getattr(processor, "__dict__", {}).values()):
        for item in value if isinstance(value, list | tuple) and len(value) <= 16 else (value,):
            if isinstance(item, type | SpanBridge | LogBridge):
                continue
            if callable(getattr(type(item), "export", None)) and hasattr(type(item), "shutdown"):
                yield item
            elif depth < 6 and "Processor" in type(item).__name__:
                yield from exporters_in(item, depth + 1)


def _follows_environment(exporter: Any, signal: Signal) -> bool:
    exporter = exporter.wrapped if isinstance(exporter, Protected) else exporter
    if "otlp" not in type(exporter).__name__.lower():
        return False
    theirs, named = _private.endpoint_of(exporter), variable(signal, "ENDPOINT") or "localhost"
    return not theirs or named.rpartition("://")[2].partition("/")[0] in theirs


class _Bridge:
    signal: Signal

    def __init__(self, provider: Any, *, ours: bool) -> None:
        self._provider = weakref.ref(provider)
        self.ours = ours
        self.collector: Collector | None = None
        self.mode: Mode = "guard"
        self.converter = Converter()
        self.guarded: tuple[Any, ...] = ()
        self.inline = False  # The app chose a processor that exports before `end()` returns.
        self.otlp = False  # The app already sends this signal to the endpoint in the environment.
        self.alone = False  # The provider is ours, and has no other processor.
        self.unguarded: list[str] = []
        self._left: tuple[Any, ...] = ()
        self._listable = _private.processors(provider, self.signal) is not None
        if not self._listable:
            (provider.add_span_processor if self.signal == "traces" else provider.add_log_record_processor)(self)

    def arrange(self, mode: Mode, service_name: str) -> None:
        provider = self._provider()
        limits = _private.length_limits(provider)
        if limits is None:
            _diagnostics.warn(
                "cannot read the provider's length limits, so a value that it cuts may leak half a secret"
            )
        self.mode, self.converter = mode, Converter(limits or frozenset(), service_name if self.ours else None)
        others = [p for p in _private.processors(provider, self.signal) or () if p is not self]
        self._place([*self.guarded, *others])

    def _place(self, processors: Sequence[Any]) -> None:
        guard = self.mode != "warn"
        self.guarded, self._left = (tuple(processors), ()) if guard else ((), tuple(processors))
        self.unguarded = [] if self._listable else [f"the processors of {type(self._provider()).__name__}"]
        self.unguarded += [name for p in processors for name in (self._early_exports(p) if guard else bypasses(p))]
        self.alone = self.ours and not processors
        self.inline = any(kind.__name__.startswith("Simple") for one in self.guarded for kind in type(one).__mro__)
        self.otlp = any(_follows_environment(exporter, self.signal) for exporter in self.exporters())
        if self._listable:
            _private.set_processors(self._provider(), self.signal, (self, *self._left), self._add)
        if self.unguarded:
            _diagnostics.warn("these see telemetry that has not been redacted", exporters=self.unguarded)

    def _add(self, processor: Any) -> None:
        self._place([*self.guarded, *self._left, processor])

    def _early_exports(self, processor: Any) -> list[str]:
        """A processor is shown the live span as it starts, and may export it then. Returns what cannot be stopped."""
        if getattr(getattr(processor, "on_start", None), "__module__", _STOCK).startswith(_STOCK):
            return []
        return [type(exporter).__name__ for exporter in exporters_in(processor) if not filter_in_place(exporter)]

    def exporters(self) -> list[Any]:
        return [exporter for processor in (*self.guarded, *self._left) for exporter in exporters_in(processor)]

    @property
    def installed(self) -> bool:
        return not self._listable or self in (_private.processors(self._provider(), self.signal) or ())

    def _each(self, action: Callable[[Any], object], doing: str) -> bool:
        succeeded = True
        for processor in self.guarded:
            try:
                succeeded = action(processor) is not False and succeeded
            except Exception as error:
                _diagnostics.warn(f"one of the app's processors failed {doing}", error=type(error).__name__)
                succeeded = False
        return succeeded

    def pass_on(self, record: Record) -> None:
        """Takes a record that has been through the filter and the last check."""
        if isinstance(record, Span):
            span = to_readable_span(record)
            self._each(lambda processor: processor.on_end(span), "on a span")
        else:
            log = to_log_record(record)
            self._each(lambda processor: processor.on_emit(log), "on a log record")

    def _pass_on_alone(self, record: Record) -> None:
        """With no pipeline, as after `shutdown`, the app's processors still get nothing unredacted."""
        for clean in outgoing([record]):
            self.pass_on(clean)

    def flush_guarded(self, timeout_seconds: float) -> bool:
        return self._each(lambda processor: processor.force_flush(int(timeout_seconds * 1000)), "to flush")

    def force_flush(self, timeout_millis: float = 30_000) -> bool:
        if collector := self.collector:
            return collector.flush(timeout_millis / 1000)
        return self.flush_guarded(timeout_millis / 1000)

    def shutdown(self, timeout_millis: float = 5000, **_options: Any) -> None:
        self.force_flush(min(timeout_millis, 5000))
        self._each(lambda processor: processor.shutdown(), "to shut down")


def bypasses(processor: Any) -> list[str]:
    """What sees raw telemetry if this processor is left where it is."""
    exporters = list(exporters_in(processor))
    if not exporters:
        return [type(processor).__name__]
    return [type(exporter).__name__ for exporter in exporters if not isinstance(exporter, Protected)]


class SpanBridge(_Bridge, SpanProcessor):
    signal = "traces"

    def on_start(self, span: Any, parent_context: Any = None) -> None:
        try:
            if collector := self.collector:
                collector.started(span)
        except Exception as error:
            _diagnostics.fault("following a span", error)
        # A span that is not sampled exists only because we asked for it.
        if self.guarded and span.context.trace_flags.sampled:
            self._each(lambda processor: processor.on_start(span, parent_context=parent_context), "on a span")

    def _on_ending(self, span: Any) -> None:
        if self.guarded and span.context.trace_flags.sampled:
            self._each(lambda processor: getattr(processor, "_on_ending", id)(span), "on a span")

    def on_end(self, span: Any) -> None:
        try:
            if collector := self.collector:
                # Some processors drop what ends under suppression, and on our thread they could not tell.
                hidden = bool(self.guarded and otel_context.get_value(SUPPRESSED))
                collector.ended(span, self.converter, hidden=hidden, inline=self.inline)
            elif self.guarded and span.context.trace_flags.sampled:
                self._pass_on_alone(self.converter.span(span))
        except Exception as error:
            _diagnostics.fault("queueing a span", error)


class LogBridge(_Bridge):
    signal = "logs"

    def enabled(self, **_details: Any) -> bool:
        return True

    def on_emit(self, log_record: Any) -> None:
        try:
            # A line logged while exporting would be exported, and log another.
            if otel_context.get_value(SUPPRESSED):
                return
            if collector := self.collector:
                collector.logged(log_record, self.converter, inline=self.inline)
            elif self.guarded:
                self._pass_on_alone(self.converter.log(log_record))
        except Exception as error:
            _diagnostics.fault("queueing a log record", error)
