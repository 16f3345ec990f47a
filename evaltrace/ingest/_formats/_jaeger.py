"""Jaeger's JSON, as its UI and query API give it, to records."""

from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct, field

from evaltrace._records import Attributes, Event, Link, Record, Span
from evaltrace.ingest._formats._format import SPAN_KINDS, Format
from evaltrace.ingest._formats._ids import SPAN, TRACE, optional_id, required_id
from evaltrace.ingest._formats._json import without_nulls, wrong_shape
from evaltrace.ingest._formats._origins import shared_resource
from evaltrace.ingest._formats._tags import take, take_scope, take_status

_Microseconds = Annotated[int, Meta(ge=0, lt=1 << 53)]


class _Tag(Struct):
    key: str
    value: str | bool | int | float | list[str | bool | int | float] = ""


class _Reference(Struct):
    trace_id: str = field(name="traceID")
    span_id: str = field(name="spanID")
    kind: str = field(name="refType", default="CHILD_OF")


class _Log(Struct):
    timestamp: _Microseconds = 0
    fields: list[_Tag] = []


class _Process(Struct, rename="camel"):
    service_name: str = ""
    tags: list[_Tag] = []


class _Span(Struct, rename="camel"):
    trace_id: str = field(name="traceID")
    span_id: str = field(name="spanID")
    start_time: _Microseconds
    duration: _Microseconds = 0
    operation_name: str = ""
    parent_id: str = field(name="parentSpanID", default="")
    references: list[_Reference] = []
    tags: list[_Tag] = []
    logs: list[_Log] = []
    process_id: str = field(name="processID", default="")
    process: _Process = field(default_factory=_Process)


class _Trace(Struct):
    spans: list[_Span] = []
    processes: dict[str, _Process] = {}


def _attributes(tags: list[_Tag]) -> Attributes:
    return {tag.key: tag.value for tag in tags}


def _event(log: _Log) -> Event:
    attributes = _attributes(log.fields)
    return Event(str(attributes.pop("event", "log")), log.timestamp * 1000, attributes)


def _span(span: _Span, process: _Process) -> Span:
    tags, trace_id = _attributes(span.tags), required_id(span.trace_id, TRACE)

    ordered = sorted(span.references, key=lambda reference: reference.kind != "CHILD_OF")
    links = [Link(optional_id(one.trace_id, TRACE), optional_id(one.span_id, SPAN)) for one in ordered]
    parent = next((link for link in links if link.trace_id == trace_id), None)
    return Span(
        trace_id=trace_id,
        span_id=required_id(span.span_id, SPAN),
        parent_id=parent.span_id if parent else optional_id(span.parent_id, SPAN),
        name=span.operation_name,
        start_ns=span.start_time * 1000,
        end_ns=(span.start_time + span.duration) * 1000,
        status=take_status(tags, failed=take(tags, "error").lower() == "true"),
        status_message=take(tags, "otel.status_description"),
        kind=SPAN_KINDS.get(take(tags, "span.kind").upper(), 1),
        trace_state=take(tags, "w3c.tracestate"),
        attributes=tags,
        events=tuple(map(_event, span.logs)),
        links=tuple(link for link in links if link is not parent),
        resource=shared_resource({"service.name": process.service_name} | _attributes(process.tags)),
        scope=take_scope(tags),
    )


def from_trace(document: Any) -> list[Record]:
    try:
        trace = msgspec.convert(without_nulls(document), _Trace, strict=False)
    except msgspec.ValidationError as error:
        raise wrong_shape("Jaeger JSON", error) from None
    return [_span(span, trace.processes.get(span.process_id, span.process)) for span in trace.spans]


FORMAT = Format(
    name="a Jaeger or Tempo export",
    matches=lambda document: "spans" in document and ("processes" in document or "traceID" in document),
    read=lambda document, _copies: [(from_trace(document), False)],
)
