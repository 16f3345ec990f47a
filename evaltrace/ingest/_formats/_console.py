"""What the Python SDK's ConsoleSpanExporter prints, to records."""

from datetime import UTC, datetime, timedelta
from typing import Any

import msgspec
from msgspec import Struct, field

from evaltrace._records import Event, Record, Span
from evaltrace.ingest._formats._format import Format
from evaltrace.ingest._formats._ids import SPAN, TRACE, optional_id, required_id
from evaltrace.ingest._formats._json import without_nulls, wrong_shape
from evaltrace.ingest._formats._origins import shared_resource

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_KINDS = {"SpanKind.SERVER": 2, "SpanKind.CLIENT": 3, "SpanKind.PRODUCER": 4, "SpanKind.CONSUMER": 5}


class _Context(Struct):
    trace_id: str
    span_id: str


class _Part(Struct):
    """An event, the status or the resource."""

    name: str = ""
    timestamp: datetime = _EPOCH
    attributes: dict[str, Any] = {}
    status_code: str = ""
    description: str = ""


class _Span(Struct):
    context: _Context
    start_time: datetime
    end_time: datetime
    name: str = ""
    kind: str = ""
    parent_id: str = ""
    attributes: dict[str, Any] = {}
    events: list[_Part] = []
    status: _Part = field(default_factory=_Part)
    resource: _Part = field(default_factory=_Part)


def _nanoseconds(time: datetime) -> int:
    return max(0, (time.replace(tzinfo=time.tzinfo or UTC) - _EPOCH) // timedelta(microseconds=1) * 1000) % (1 << 64)


def from_span(document: Any) -> list[Record]:
    try:
        span = msgspec.convert(without_nulls(document), _Span)
    except msgspec.ValidationError as error:
        raise wrong_shape("console exporter output", error) from None
    return [
        Span(
            required_id(span.context.trace_id.removeprefix("0x"), TRACE),
            required_id(span.context.span_id.removeprefix("0x"), SPAN),
            optional_id(span.parent_id.removeprefix("0x"), SPAN),
            span.name,
            _nanoseconds(span.start_time),
            _nanoseconds(span.end_time),
            span.attributes,
            {"OK": 1, "ERROR": 2}.get(span.status.status_code, 0),
            span.status.description,
            tuple(Event(event.name, _nanoseconds(event.timestamp), event.attributes) for event in span.events),
            kind=_KINDS.get(span.kind, 1),
            resource=shared_resource(span.resource.attributes),
        )
    ]


FORMAT = Format(
    name="the console exporter's output",
    matches=lambda document: "context" in document and "start_time" in document,
    read=lambda document, _copies: [(from_span(document), False)],
)
