"""OTLP requests, as JSON or protobuf, to records."""

import base64
from collections.abc import Callable
from typing import Any, Literal

import msgspec

from evaltrace._errors import InputError
from evaltrace._records import Attributes, Event, Link, Log, Record, Resource, Scope, Span
from evaltrace.ingest._formats import _otlp_json as wire
from evaltrace.ingest._formats._format import SPAN_KINDS, Format
from evaltrace.ingest._formats._ids import SPAN, TRACE, optional_id, required_id
from evaltrace.ingest._formats._json import MAX_DEPTH, documents, too_deep, without_nulls, wrong_shape
from evaltrace.ingest._formats._origins import shared_resource, shared_scope

_KEYS = ("resourceSpans", "batches", "resourceLogs", "resourceMetrics")
_STATUSES = {"OK": 1, "ERROR": 2}
_SEVERITIES = {
    f"{name}{step + 1 if step else ''}": 4 * level + step + 1
    for level, name in enumerate(("TRACE", "DEBUG", "INFO", "WARN", "ERROR", "FATAL"))
    for step in range(4)
}


# Not strict, since 64-bit integers come as strings.
_decode: Callable[[bytes], wire.Request] = msgspec.json.Decoder(wire.Request, strict=False).decode


def _in_range(times: int, counts: int = 0) -> None:
    """Each argument is several numbers joined by `|`. One that does not fit its field could not be exported."""
    if times >> 64 or counts >> 32:
        raise InputError("a time, count or flag is out of range.", "Times are nanoseconds since 1970.")


def _value(value: wire.Value, depth: int = 0) -> Any:
    if value.int_value is not None:
        return value.int_value if -(1 << 63) <= value.int_value < 1 << 63 else str(value.int_value)
    if depth > MAX_DEPTH:
        raise too_deep()
    if value.array_value is not None:
        return [_value(item, depth + 1) for item in value.array_value.values]
    if value.kvlist_value is not None:
        return {pair.key: _value(pair.value, depth + 1) for pair in value.kvlist_value.values}
    if value.bytes_value is not None:
        try:
            return base64.b64decode(value.bytes_value.replace("-", "+").replace("_", "/") + "==")
        except ValueError:
            raise InputError("a `bytesValue` is not base64.", "Export it again.") from None
    if value.string_value is not None:
        return value.string_value
    return value.double_value if value.bool_value is None else value.bool_value


def _attributes(pairs: tuple[wire.Pair, ...]) -> Attributes:
    found = {}
    for pair in pairs:
        found[pair.key] = pair.value.string_value or _value(pair.value)
    return found


def _enum(value: int | str, names: dict[str, int]) -> int:
    """The protocol asks for numbers. Tempo writes names."""
    if isinstance(value, str):
        value = int(value) if value.isdecimal() and len(value) < 9 else names.get(value.upper().rpartition("_")[2], 0)
    return value if 0 <= value < 1 << 31 else 0


def _event(event: wire.Event) -> Event:
    _in_range(event.time_unix_nano)
    return Event(event.name, event.time_unix_nano, _attributes(event.attributes))


def _link(link: wire.Link) -> Link:
    _in_range(0, link.flags)
    ids = optional_id(link.trace_id, TRACE), optional_id(link.span_id, SPAN)
    return Link(*ids, link.trace_state, _attributes(link.attributes), link.flags)


def _spans(spans: tuple[wire.Span, ...], resource: Resource, scope: Scope) -> list[Record]:
    found: list[Record] = []
    written, trace_id, parents = None, "", {"": ""}
    for span in spans:
        if span.trace_id != written:
            written, trace_id = span.trace_id, required_id(span.trace_id, TRACE)
        if span.parent_span_id not in parents:
            parents[span.parent_span_id] = optional_id(span.parent_span_id, SPAN)
        start, end, status, kind = span.start_time_unix_nano, span.end_time_unix_nano, span.status, span.kind
        counts = span.flags | span.dropped_attributes_count | span.dropped_events_count | span.dropped_links_count
        if (start | end) >> 64 or counts:
            _in_range(start | end, counts)
        found.append(
            Span(
                trace_id,
                required_id(span.span_id, SPAN),
                parents[span.parent_span_id],
                span.name,
                start,
                end,
                _attributes(span.attributes),
                0 if status.code == 0 else _enum(status.code, _STATUSES),
                status.message,
                tuple(map(_event, span.events)) if span.events else (),
                tuple(map(_link, span.links)) if span.links else (),
                1 if kind == 1 else _enum(kind, SPAN_KINDS),
                span.flags,
                span.trace_state,
                span.dropped_attributes_count,
                span.dropped_events_count,
                span.dropped_links_count,
                resource,
                scope,
            )
        )
    return found


def _log(log: wire.Log, resource: Resource, scope: Scope) -> Log:
    _in_range(log.time_unix_nano | log.observed_time_unix_nano, log.flags | log.dropped_attributes_count)
    return Log(
        optional_id(log.trace_id, TRACE),
        optional_id(log.span_id, SPAN),
        log.time_unix_nano,
        log.observed_time_unix_nano,
        _enum(log.severity_number, _SEVERITIES),
        log.severity_text,
        log.event_name,
        log.body and _value(log.body),
        _attributes(log.attributes),
        log.flags,
        log.dropped_attributes_count,
        resource,
        scope,
    )


def _records(request: wire.Request) -> list[Record]:
    records: list[Record] = []
    for group in request.resource_spans + request.batches + request.resource_logs:
        origin = group.resource
        resource = shared_resource(_attributes(origin.attributes) if origin else {}, group.schema_url)
        for part in group.scope_spans + group.instrumentation_library_spans + group.scope_logs:
            origin = part.scope or part.instrumentation_library or wire.Origin()
            scope = shared_scope(origin.name, origin.version, _attributes(origin.attributes), part.schema_url)
            records += _spans(part.spans, resource, scope)
            records += [_log(log, resource, scope) for log in part.log_records] if part.log_records else ()
    return records


def from_object(document: Any) -> list[Record]:
    """For a request that is parsed already."""
    try:
        return _records(msgspec.convert(without_nulls(document), wire.Request, strict=False))
    except msgspec.ValidationError as error:
        raise wrong_shape("OTLP", error) from None
    except RecursionError:
        raise too_deep() from None


def try_json(data: bytes) -> list[Record] | None:
    """The fast way. None if the data needs a closer look."""
    try:
        request = _decode(data)
    except (msgspec.MsgspecError, ValueError, RecursionError):
        return None
    return _records(request)


def decode_json(data: bytes) -> list[Record]:
    """The spans and log records of one OTLP/JSON request."""
    records = try_json(data)
    return [record for document in documents(data) for record in from_object(document)] if records is None else records


def decode_protobuf(data: bytes, signal: Literal["traces", "logs"] = "traces") -> list[Record]:
    from evaltrace.ingest._formats import _otlp_protobuf

    return _otlp_protobuf.decode_logs(data) if signal == "logs" else _otlp_protobuf.decode_traces(data)


FORMAT = Format(
    name="OTLP (JSON, JSON lines or protobuf)",
    matches=lambda document: not document or any(key in document for key in _KEYS),
    read=lambda document, _copies: [(from_object(document), False)],
)
