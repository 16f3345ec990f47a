"""Putting the filter in front of one exporter, wherever it is used."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

from opentelemetry.sdk.trace import ReadableSpan, SpanLimits

from evaltrace import _diagnostics
from evaltrace._records import Record, Span, by_trace
from evaltrace.exporters import encode, to_readable_log, to_readable_span
from evaltrace.redaction import Filter, default_filter
from evaltrace.sdk._otel._convert import Converter

E = TypeVar("E")

_on_loss: Callable[[str, int], None] | None = None


def count_losses_with(callback: Callable[[str, int], None] | None) -> None:
    """An exporter may be protected before anything is there to count what it loses."""
    global _on_loss
    _on_loss = callback


def _lose(reason: str, count: int) -> None:
    if callback := _on_loss:
        callback(reason, count)


def without_literals(records: Sequence[Record], redactor: Filter) -> list[Record]:
    """The last check, for a destination that does its own encoding."""
    if not redactor.policy.literals:
        return list(records)
    kept = [record for record in records if not redactor.holds_literal(encode([record]))]
    if len(kept) < len(records):
        _diagnostics.warn("a record still held a literal after redaction, and was withheld")
        _lose("literal", len(records) - len(kept))
    return kept


def outgoing(records: Sequence[Record], redactor: Filter | None = None) -> list[Record]:
    redactor = redactor or default_filter()
    traces = by_trace(records)
    return without_literals([clean for trace in traces.values() for clean in redactor.records(trace)], redactor)


def _filtered_export(export: Callable[..., Any], redactor: Filter | None) -> Callable[..., Any]:
    # An exporter cannot tell which provider made a span, so the limits are those of the environment.
    limits = SpanLimits()
    lengths = frozenset(filter(None, (limits.max_attribute_length, limits.max_span_attribute_length)))

    def filtered(batch: Sequence[Any], *args: Any, **kwargs: Any) -> Any:
        converter = Converter(lengths)
        try:
            records = [converter.span(one) if isinstance(one, ReadableSpan) else converter.log(one) for one in batch]
            made = [
                to_readable_span(r) if isinstance(r, Span) else to_readable_log(r) for r in outgoing(records, redactor)
            ]
        except Exception as error:
            _diagnostics.fault("redacting a batch, so it was dropped", error)
            made = []
            _lose("internal_error", len(batch))
        return export(made, *args, **kwargs)

    return filtered


class Protected:
    def __init__(self, wrapped: Any, redactor: Filter | None) -> None:
        self.wrapped = wrapped
        self._export = _filtered_export(wrapped.export, redactor)

    def export(self, batch: Sequence[Any], *args: Any, **kwargs: Any) -> Any:
        return self._export(batch, *args, **kwargs)

    def shutdown(self, *args: Any, **kwargs: Any) -> Any:
        return self.wrapped.shutdown()

    def __getattr__(self, name: str) -> Any:
        return getattr(self.wrapped, name)


def protect(exporter: E, redactor: Filter | None = None) -> E:
    """Wraps a span or log exporter, so that it is given only redacted copies.

    It uses the policy of the last `configure`. Before that, the built-in detectors apply, and no content is exported.
    """
    return exporter if isinstance(exporter, Protected) else cast(E, Protected(exporter, redactor))


def filter_in_place(exporter: Any) -> bool:
    """For an exporter that others already hold. False if it cannot be changed."""
    if isinstance(exporter, Protected) or getattr(exporter.export, "__module__", "") == __name__:
        return True
    try:
        exporter.export = _filtered_export(exporter.export, None)
    except (AttributeError, TypeError):
        return False
    return True
