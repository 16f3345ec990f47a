"""Zipkin's JSON, in versions 2 and 1."""

from typing import Any

from evaltrace._content import dig, text_of
from evaltrace._records import STATUS_ERROR, Event, Span
from evaltrace.ingest._formats._format import SPAN_KINDS, Format, listed, mapping
from evaltrace.ingest._formats._ids import SPAN, TRACE
from evaltrace.ingest._formats._origins import shared_resource
from evaltrace.ingest._formats._spans._fields import nanoseconds, needed_id, some_id, with_numbers
from evaltrace.ingest._formats._tags import take, take_scope, take_status

_MARKS = ("localEndpoint", "tags", "duration", "binaryAnnotations", "annotations", "parentId")


def _matches(row: dict[str, Any]) -> bool:
    is_other = "startTime" in row or "attributes" in row or "messages" in row or isinstance(row.get("tags"), list)
    return "traceId" in row and "id" in row and not is_other and any(key in row for key in _MARKS)


def _event(annotation: Any) -> Event:
    """OpenTelemetry's exporters pack an event's attributes into the text, each in a way of its own."""
    text, time = text_of(dig(annotation, "value")), nanoseconds(dig(annotation, "timestamp"), 1000)
    if len(packed := mapping(text) or mapping(f"{{{text}}}")) == 1:
        ((name, attributes),) = packed.items()
        return Event(name, time, mapping(attributes))
    name, _, rest = text.partition("|")
    return Event(name, time, mapping(rest.rpartition("|")[0]))


def _span(row: dict[str, Any]) -> Span:
    older = {str(dig(one, "key")): dig(one, "value") for one in listed(row.get("binaryAnnotations"))}
    tags = with_numbers(older | mapping(row.get("tags")))

    failed = str(tags.get("error", "false")).lower() != "false"  # Its value is the message, and may be empty.
    status, message = take_status(tags, failed=failed), take(tags, "otel.status_description", "error")
    span_id, parent_id = needed_id(row["id"], SPAN), some_id(row.get("parentId"), SPAN)
    if row.get("shared"):  # The server's half of a call has the id of the client's.
        span_id, parent_id = some_id(f"shared {span_id}", SPAN), span_id
    start, service = nanoseconds(row.get("timestamp"), 1000), dig(row, "localEndpoint", "serviceName")
    return Span(
        needed_id(row["traceId"], TRACE),
        span_id,
        parent_id,
        text_of(row.get("name") or ""),
        start,
        0 if row.get("duration") is None else start + nanoseconds(row["duration"], 1000),
        tags,
        status,
        message if status == STATUS_ERROR else "",
        tuple(map(_event, listed(row.get("annotations")))),
        kind=SPAN_KINDS.get(str(row.get("kind")), 1),
        resource=shared_resource({"service.name": service} if service else {}),
        scope=take_scope(tags),
    )


FORMAT = Format(name="Zipkin", matches=_matches, read=lambda row, _copies: [([_span(row)], False)])
