"""From the OpenTelemetry SDK's objects to our records, and the SDK's length limits on either side of the filter."""

from collections.abc import Mapping
from typing import Any

from msgspec.structs import replace
from opentelemetry.sdk.trace import ReadableSpan

from evaltrace import _names
from evaltrace._records import NO_RESOURCE, NO_SCOPE, Attributes, Event, Link, Log, Record, Resource, Scope, Span
from evaltrace.redaction import Cut
from evaltrace.sdk._otel._lazy_span import LazySpan
from evaltrace.sdk._otel._private import attributes_of, may_have_events_or_links

SAMPLED = 0x01
_REMOTENESS_KNOWN, _REMOTE = 0x100, 0x200
_CACHED = 256


class Converter:
    """Any thread may use it. `limits`: the lengths at which the provider cuts values before we see them."""

    def __init__(self, limits: frozenset[int] = frozenset(), service_name: str | None = None) -> None:
        self._limits, self._service_name = limits, service_name
        self._shared: dict[int, tuple[Any, Any]] = {}  # By id; holding the object keeps the id its own.

    def _values(self, attributes: Mapping[str, Any] | None) -> Attributes:
        values = dict(attributes or ())
        return {key: self._marked(value) for key, value in values.items()} if self._limits else values

    def _marked(self, value: Any) -> Any:
        if isinstance(value, str | bytes):
            if len(value) not in self._limits:
                return value
            return Cut(value) if isinstance(value, str) else Cut()
        if isinstance(value, Mapping):
            return self._values(value)
        return tuple(map(self._marked, value)) if isinstance(value, list | tuple) else value

    def _remembered(self, source: Any, made: Any) -> Any:
        if len(self._shared) >= _CACHED:
            self._shared.clear()
        self._shared[id(source)] = source, made
        return made

    def resource(self, source: Any) -> Resource:
        if known := self._shared.get(id(source)):
            return known[1]  # type: ignore[no-any-return]
        if source is None:
            return NO_RESOURCE
        values = dict(source.attributes)
        if self._service_name and str(values.get("service.name", "")).startswith("unknown_service"):
            values["service.name"] = self._service_name
        return self._remembered(source, Resource(values, source.schema_url or ""))  # type: ignore[no-any-return]

    def _scope(self, source: Any) -> Scope:
        if known := self._shared.get(id(source)):
            return known[1]  # type: ignore[no-any-return]
        if source is None:
            return NO_SCOPE
        made = Scope(
            str(source.name), str(source.version or ""), dict(source.attributes or ()), source.schema_url or ""
        )
        return self._remembered(source, made)  # type: ignore[no-any-return]

    def span(self, source: ReadableSpan, added: Attributes | None = None, events: tuple[Event, ...] = ()) -> Span:
        context: Any = source.context
        parent = source.parent
        if type(source) is LazySpan:
            return self._bare(source, context, parent, added)
        status = source.status
        extras = may_have_events_or_links(source)
        attributes = self._values(attributes_of(source)) if self._limits else attributes_of(source)
        message = status.description or ""
        if events:
            details = events[0].attributes
            message = f"{details['exception.type']}: {details['exception.message']}"
        if extras and (own := source.events):
            events = (*(Event(str(e.name), e.timestamp, self._values(e.attributes)) for e in own), *events)
        links = tuple(map(self._link, source.links)) if extras else ()
        if self._limits and _holds_cut([attributes, *(event.attributes for event in events)]):
            attributes[_names.CONTENT_MISSING] = True
        if added:
            attributes.update(added)
        return Span(
            context.trace_id.to_bytes(16).hex(),
            context.span_id.to_bytes(8).hex(),
            parent.span_id.to_bytes(8).hex() if parent else "",
            str(source.name),
            source.start_time or 0,
            source.end_time or 0,
            attributes,
            status.status_code._value_,
            message,
            events,
            links,
            source.kind._value_ + 1,
            context.trace_flags | _REMOTENESS_KNOWN | (_REMOTE if parent and parent.is_remote else 0),
            state.to_header() if (state := context.trace_state) else "",
            source.dropped_attributes,
            source.dropped_events if extras else 0,
            source.dropped_links if extras else 0,
            self.resource(source.resource),
            self._scope(source.instrumentation_scope),
        )

    def _bare(self, source: Any, context: Any, parent: Any, added: Attributes | None) -> Span:
        return Span(
            context.trace_id.to_bytes(16).hex(),
            context.span_id.to_bytes(8).hex(),
            parent.span_id.to_bytes(8).hex(),
            source.name,
            source.start_time,
            source.end_time,
            dict(added or ()),
            flags=context.trace_flags | _REMOTENESS_KNOWN,
            resource=self.resource(source.resource),
            scope=self._scope(source.instrumentation_scope),
        )

    def _link(self, link: Any) -> Link:
        context = link.context
        flags = context.trace_flags | _REMOTENESS_KNOWN | (_REMOTE if context.is_remote else 0)
        state = context.trace_state.to_header() if context.trace_state else ""
        return Link(f"{context.trace_id:032x}", f"{context.span_id:016x}", state, self._values(link.attributes), flags)

    def log(self, source: Any) -> Log:
        record = source.log_record
        return Log(
            f"{record.trace_id:032x}" if record.trace_id else "",
            f"{record.span_id:016x}" if record.span_id else "",
            record.timestamp or 0,
            record.observed_timestamp or 0,
            getattr(record.severity_number, "value", 0),
            str(record.severity_text or ""),
            str(record.event_name or ""),
            record.body,
            self._values(record.attributes),
            int(record.trace_flags or 0),
            source.dropped_attributes,
            self.resource(source.resource),
            self._scope(source.instrumentation_scope),
        )


def _holds_cut(value: Any) -> bool:
    if isinstance(value, dict | list | tuple):
        return any(map(_holds_cut, value.values() if isinstance(value, dict) else value))
    return isinstance(value, Cut)


def _shortened(value: Any, limit: int) -> Any:
    if isinstance(value, str | bytes):
        return value[:limit]
    if isinstance(value, dict):
        return {key: _shortened(item, limit) for key, item in value.items()}
    return [_shortened(item, limit) for item in value] if isinstance(value, list | tuple) else value


def within_limit(record: Record, limit: int) -> Record:
    """Applies the length limit after redaction, when a cut can no longer leave half a secret."""

    def values(attributes: Attributes) -> Attributes:
        # What grading rests on is short, and useless if cut.
        kept = ("evaltrace.", _names.OPERATION, _names.TOOL_NAME)
        cut = {k: v if k.startswith(kept) and k not in (_names.INPUT, _names.OUTPUT) else _shortened(v, limit)
               for k, v in attributes.items()}  # fmt: skip
        shorter = any(isinstance(v, str) and len(cut[k]) < len(v) for k, v in attributes.items())
        return cut | {_names.CONTENT_MISSING: True} if shorter and isinstance(record, Span) else cut

    if isinstance(record, Log):
        return replace(record, attributes=values(record.attributes))
    events = tuple(replace(event, attributes=_shortened(event.attributes, limit)) for event in record.events)
    links = tuple(replace(link, attributes=_shortened(link.attributes, limit)) for link in record.links)
    return replace(record, attributes=values(record.attributes), events=events, links=links)
