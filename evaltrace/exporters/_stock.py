"""OpenTelemetry's own exporters, behind the filter: redacted records become new SDK objects."""

import functools
import importlib
from collections.abc import Sequence
from typing import Any

from opentelemetry import trace
from opentelemetry.attributes import BoundedAttributes
from opentelemetry.context import Context
from opentelemetry.sdk import resources
from opentelemetry.sdk.trace import Event, ReadableSpan
from opentelemetry.sdk.util import BoundedList
from opentelemetry.sdk.util.instrumentation import InstrumentationScope

from evaltrace._errors import InputError
from evaltrace._records import STATUS_ERROR, Attributes, Log, Resource, Scope, Span
from evaltrace.exporters._base import Batch, Delivered, Destination, Outcome, Refused
from evaltrace.exporters._protobuf import PROTOBUF

_IS_REMOTE = 0x200
_KINDS = dict(enumerate(trace.SpanKind, 1))
_STATUSES = {code.value: code for code in trace.StatusCode}


@functools.cache
def logs_module(name: str) -> Any:
    """Imports `opentelemetry.<name>`. Version 1.46 renamed `_logs` to `logs`, and warns of the old name."""
    try:
        return importlib.import_module(f"opentelemetry.{name}")
    except ModuleNotFoundError:
        return importlib.import_module(f"opentelemetry.{name.replace('logs', '_logs')}")


@functools.lru_cache(64)
def _resource(resource: Resource) -> resources.Resource:
    return resources.Resource(resource.attributes, resource.schema_url)


@functools.lru_cache(256)
def _scope(scope: Scope) -> InstrumentationScope:
    return InstrumentationScope(scope.name, scope.version or None, scope.schema_url, scope.attributes)


def _context(trace_id: str, span_id: str, flags: int, trace_state: str = "") -> trace.SpanContext:
    return trace.SpanContext(
        int(trace_id or "0", 16),
        int(span_id or "0", 16),
        is_remote=bool(flags & _IS_REMOTE),
        trace_flags=trace.TraceFlags(flags & 0xFF),
        trace_state=trace.TraceState.from_header([trace_state]) if trace_state else None,
    )


def _counted_attributes(attributes: Attributes, dropped: int) -> Any:
    """The SDK reads a count of what was dropped only from its own containers, which are slow to fill."""
    if not dropped:
        return attributes
    bounded = BoundedAttributes(attributes=attributes)
    bounded.dropped = dropped
    return bounded


def _counted(members: Sequence[Any], dropped: int) -> Sequence[Any]:
    if not dropped:
        return members
    bounded = BoundedList.from_seq(None, members)
    bounded.dropped = dropped
    return bounded


def to_readable_span(span: Span) -> ReadableSpan:
    # The SDK's processors pass on only sampled spans, and whatever has come this far is to be exported.
    flags = span.flags | trace.TraceFlags.SAMPLED
    events = [Event(event.name, event.attributes, event.time_ns) for event in span.events]
    links = [trace.Link(_context(k.trace_id, k.span_id, k.flags, k.trace_state), k.attributes) for k in span.links]
    message = span.status_message if span.status == STATUS_ERROR else ""  # The API warns of any other.
    return ReadableSpan(
        name=span.name,
        context=_context(span.trace_id, span.span_id, flags & ~_IS_REMOTE, span.trace_state),
        parent=_context(span.trace_id, span.parent_id, flags) if span.parent_id else None,
        resource=_resource(span.resource),
        attributes=_counted_attributes(span.attributes, span.dropped_attributes),
        events=_counted(events, span.dropped_events),
        links=_counted(links, span.dropped_links),
        kind=_KINDS.get(span.kind, trace.SpanKind.INTERNAL),
        status=trace.Status(_STATUSES.get(span.status, trace.StatusCode.UNSET), message or None),
        start_time=span.start_ns,
        end_time=span.end_ns,
        instrumentation_scope=_scope(span.scope),
    )


def to_log_record(log: Log) -> Any:
    """A ReadWriteLogRecord, which is what log processors take."""
    api, sdk = logs_module("logs"), logs_module("sdk.logs")
    # A context of its own: the current one may hold baggage that the filter has not seen.
    context = trace.set_span_in_context(
        trace.NonRecordingSpan(_context(log.trace_id, log.span_id, log.flags)), Context()
    )
    record = api.LogRecord(
        timestamp=log.time_ns or None,
        observed_timestamp=log.observed_ns,
        context=context,
        severity_text=log.severity_text or None,
        severity_number=api.SeverityNumber(log.severity if 0 <= log.severity <= 24 else 0),
        body=log.body,
        event_name=log.event_name or None,
    )
    made = sdk.ReadWriteLogRecord(record, _resource(log.resource), _scope(log.scope))
    # Set afterwards, since the constructor would apply the limits a second time.
    record.attributes = BoundedAttributes(attributes=log.attributes, immutable=False)
    record.attributes.dropped = log.dropped_attributes
    return made


def to_readable_log(log: Log) -> Any:
    made = to_log_record(log)
    return logs_module("sdk.logs").ReadableLogRecord(made.log_record, made.resource, made.instrumentation_scope)


class Stock(Destination):
    """A SpanExporter or LogRecordExporter. It does its own retrying, so a failure is final."""

    codec = PROTOBUF  # For the check on literals, and the measure of memory.
    needs_records = True

    def __init__(self, exporter: Any) -> None:
        if isinstance(exporter, type) or not callable(getattr(exporter, "export", None)):
            name = f"the class {exporter.__name__}" if isinstance(exporter, type) else type(exporter).__name__
            raise InputError(f"{name} is not an exporter.", "Pass a span or log exporter, a URL or a path.")
        bases = {base.__name__ for base in type(exporter).__mro__}
        if "MetricExporter" in bases:
            raise InputError(f"{type(exporter).__name__} exports metrics.", "Pass a span or log exporter.")
        self.signals = ("logs",) if bases & {"LogRecordExporter", "LogExporter"} else ("traces",)
        self._exporter = exporter

    def describe(self) -> str:
        return f"{self.signals[0]} to {type(self._exporter).__name__}"

    def send(self, batch: Batch, timeout_seconds: float) -> Outcome:
        made = [to_readable_span(one) if isinstance(one, Span) else to_readable_log(one) for one in batch.records]
        failed = getattr(self._exporter.export(made), "name", None) == "FAILURE"
        return Refused("the exporter reported a failure", "exporter_error") if failed else Delivered()

    def close(self, *, final: bool) -> None:
        # Until the process ends, the app may hand the same exporter to `configure` again.
        if finish := getattr(self._exporter, "shutdown" if final else "force_flush", None):
            finish()
