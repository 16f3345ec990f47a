"""OTLP protobuf to records."""

import contextlib
from collections.abc import Iterator
from typing import Any

from google.protobuf.message import DecodeError
from opentelemetry.proto.logs.v1.logs_pb2 import LogsData
from opentelemetry.proto.trace.v1.trace_pb2 import TracesData

from evaltrace._errors import InputError
from evaltrace._records import Attributes, Event, Link, Log, Record, Resource, Scope, Span
from evaltrace.ingest._formats._bad_text import with_valid_text
from evaltrace.ingest._formats._ids import SPAN, TRACE, bad_id
from evaltrace.ingest._formats._origins import shared_resource, shared_scope


def _value(value: Any) -> Any:
    kind = value.WhichOneof("value")
    if kind == "array_value":
        return [_value(item) for item in value.array_value.values]
    if kind == "kvlist_value":
        return _attributes(value.kvlist_value.values)
    return getattr(value, kind) if kind else None


def _attributes(pairs: Any) -> Attributes:
    return {pair.key: (value := pair.value).string_value or _value(value) for pair in pairs}


def _id(raw: bytes, digits: int, *, required: bool = False) -> str:
    if len(text := raw.hex()) == digits and any(raw):
        return text
    if required or any(raw):
        raise bad_id(digits)
    return ""


def _link(link: Any) -> Link:
    ids = _id(link.trace_id, TRACE), _id(link.span_id, SPAN)
    return Link(*ids, link.trace_state, _attributes(link.attributes), link.flags)


def _span(span: Any, resource: Resource, scope: Scope) -> Span:
    status, events, links = span.status, span.events, span.links
    return Span(
        _id(span.trace_id, TRACE, required=True),
        _id(span.span_id, SPAN, required=True),
        _id(span.parent_span_id, SPAN),
        span.name,
        span.start_time_unix_nano,
        span.end_time_unix_nano,
        _attributes(span.attributes),
        status.code,
        status.message,
        tuple([Event(e.name, e.time_unix_nano, _attributes(e.attributes)) for e in events]) if events else (),
        tuple(map(_link, links)) if links else (),
        span.kind,
        span.flags,
        span.trace_state,
        span.dropped_attributes_count,
        span.dropped_events_count,
        span.dropped_links_count,
        resource,
        scope,
    )


def _log(log: Any, resource: Resource, scope: Scope) -> Log:
    return Log(
        trace_id=_id(log.trace_id, TRACE),
        span_id=_id(log.span_id, SPAN),
        time_ns=log.time_unix_nano,
        observed_ns=log.observed_time_unix_nano,
        severity=log.severity_number,
        severity_text=log.severity_text,
        event_name=log.event_name,
        body=_value(log.body),
        attributes=_attributes(log.attributes),
        flags=log.flags,
        dropped_attributes=log.dropped_attributes_count,
        resource=resource,
        scope=scope,
    )


def _parse(kind: Any, data: bytes) -> Any:
    try:
        with contextlib.suppress(DecodeError):
            return kind.FromString(data)
        return kind.FromString(with_valid_text(kind, data))
    except DecodeError:
        raise InputError("the OTLP protobuf is cut off, damaged or nested too deep.", "Export it again.") from None


def _by_scope(groups: Any, field: str) -> Iterator[tuple[Any, Resource, Scope]]:
    for group in groups:
        resource = shared_resource(_attributes(group.resource.attributes), group.schema_url)
        for part in getattr(group, field):
            scope = part.scope
            yield (
                part,
                resource,
                shared_scope(scope.name, scope.version, _attributes(scope.attributes), part.schema_url),
            )


def decode_traces(data: bytes) -> list[Record]:
    parts = _by_scope(_parse(TracesData, data).resource_spans, "scope_spans")
    return [_span(span, resource, scope) for part, resource, scope in parts for span in part.spans]


def decode_logs(data: bytes) -> list[Record]:
    parts = _by_scope(_parse(LogsData, data).resource_logs, "scope_logs")
    return [_log(log, resource, scope) for part, resource, scope in parts for log in part.log_records]
