"""The shape of OTLP/JSON, for msgspec to decode straight into. Unknown fields are ignored."""

import msgspec
from msgspec import Struct


class Message(Struct, rename="camel", gc=False):
    pass


class Value(Message):
    string_value: str | None = None
    int_value: int | None = None
    bool_value: bool | None = None
    double_value: float | None = None
    array_value: "Array | None" = None
    kvlist_value: "Pairs | None" = None
    bytes_value: str | None = None


class Pair(Message):
    key: str = ""
    value: Value = msgspec.field(default_factory=Value)


class Array(Message):
    values: tuple[Value, ...] = ()


class Pairs(Message):
    values: tuple[Pair, ...] = ()


class Event(Message):
    name: str = ""
    time_unix_nano: int = 0
    attributes: tuple[Pair, ...] = ()


class Link(Message):
    trace_id: str = ""
    span_id: str = ""
    trace_state: str = ""
    attributes: tuple[Pair, ...] = ()
    flags: int = 0


class Status(Struct, frozen=True, gc=False):
    code: int | str = 0
    message: str = ""


class Span(Message):
    trace_id: str = ""
    span_id: str = ""
    parent_span_id: str = ""
    name: str = ""
    kind: int | str = 0
    start_time_unix_nano: int = 0
    end_time_unix_nano: int = 0
    attributes: tuple[Pair, ...] = ()
    status: Status = Status()
    events: tuple[Event, ...] = ()
    links: tuple[Link, ...] = ()
    flags: int = 0
    trace_state: str = ""
    dropped_attributes_count: int = 0
    dropped_events_count: int = 0
    dropped_links_count: int = 0


class Log(Message):
    trace_id: str = ""
    span_id: str = ""
    time_unix_nano: int = 0
    observed_time_unix_nano: int = 0
    severity_number: int | str = 0
    severity_text: str = ""
    event_name: str = ""
    body: Value | None = None
    attributes: tuple[Pair, ...] = ()
    flags: int = 0
    dropped_attributes_count: int = 0


class Origin(Message):
    """A resource or a scope."""

    name: str = ""
    version: str = ""
    attributes: tuple[Pair, ...] = ()


class ByScope(Message):
    scope: Origin | None = None
    instrumentation_library: Origin | None = None
    spans: tuple[Span, ...] = ()
    log_records: tuple[Log, ...] = ()
    schema_url: str = ""


class ByResource(Message):
    resource: Origin | None = None
    scope_spans: tuple[ByScope, ...] = ()
    instrumentation_library_spans: tuple[ByScope, ...] = ()
    scope_logs: tuple[ByScope, ...] = ()
    schema_url: str = ""


class Request(Message):
    resource_spans: tuple[ByResource, ...] = ()
    batches: tuple[ByResource, ...] = ()  # Tempo's name for them.
    resource_logs: tuple[ByResource, ...] = ()
