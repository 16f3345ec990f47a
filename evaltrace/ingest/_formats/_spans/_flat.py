"""One object for each span, as Phoenix, the console exporter, databases and several frameworks write them."""

import re
from collections.abc import Iterator
from typing import Any

from evaltrace._content import dig, number, optional_text, value_of
from evaltrace._dialects import PAYLOAD_KEYS, first, seems_a_call
from evaltrace._records import STATUS_ERROR, STATUS_OK, Attributes, Event, Span
from evaltrace.ingest._formats._format import SPAN_KINDS, Format, listed, mapping
from evaltrace.ingest._formats._ids import SPAN, TRACE
from evaltrace.ingest._formats._origins import shared_resource, shared_scope
from evaltrace.ingest._formats._spans._fields import by_plain_key, nanoseconds, needed_id, some_id, with_numbers

_KIND = "openinference.span.kind"
_KINDS = SPAN_KINDS | {"UNSPECIFIED": 1, "UNKNOWN": 1}
_STARTS = ("starttimeunixnano", "starttimens", "starttime", "starttimestamp", "startedat", "start", "timestamp")
_ENDS = ("endtimeunixnano", "endtimens", "endtime", "endtimestamp", "endedat", "end")
_DURATIONS = {"durationns": 1, "durationnano": 1, "durationms": 10**6, "latencyms": 10**6}
# Phoenix nests attributes at their dots. These hold JSON, which is no part of the key.
_WHOLE = re.compile(r"(?:^|\.)(?:metadata|parameters|invocation_parameters|json_schema|arguments|variables|messages)$")
_NUMBERED = ("llm.", "retrieval.", "reranker.", "embedding.")


def _fields(row: dict[str, Any]) -> dict[str, Any]:
    fields = by_plain_key(row)
    context = by_plain_key(mapping(first(fields, "context", "spancontext")))
    for key in ("traceid", "spanid"):
        fields[key] = first(fields, f"context{key}", key) or context.get(key)
    return fields


def _matches(row: dict[str, Any]) -> bool:
    if "messages" in row or "role" in row:
        return False
    fields = _fields(row)
    if fields["traceid"] is None or fields["spanid"] is None or first(fields, *_STARTS) is None:
        return False
    # With its facts somewhere other than in attributes, a call would pass for a span of no kind.
    described = any(key.startswith(("attributes", "spanattributes")) for key in fields)
    return described or _category(fields) is not None or not ("spandata" in fields or seems_a_call(row))


def _category(fields: dict[str, Any]) -> str | None:
    """Phoenix has OpenInference's kind where others have OpenTelemetry's."""
    given = (
        re.split(r"[._]", str(fields[key]).upper())[-1] for key in ("spankind", "spantype", "kind") if key in fields
    )
    return next((kind for kind in given if kind not in _KINDS and kind.isalpha() and kind != "SPAN"), None)


def _any_value(value: Any) -> Any:
    """OTLP's wrapping of a value in its type."""
    if not (isinstance(value, dict) and len(value) == 1):
        return value
    ((kind, inner),) = by_plain_key(value).items() or [("", "")]
    if kind == "arrayvalue":
        return [_any_value(item) for item in listed(dig(inner, "values"))]
    if kind == "kvlistvalue":
        return _pairs(dig(inner, "values"))
    return number(inner) if kind == "intvalue" else inner if kind.endswith("value") or not kind else value


def _pairs(given: Any) -> Attributes:
    given = value_of(given) if isinstance(given, str) else given
    if isinstance(given, list):
        return {str(pair["key"]): _any_value(pair.get("value")) for pair in given if dig(pair, "key")}
    return mapping(given)


def _flattened(key: str, value: Any) -> Iterator[tuple[str, Any]]:
    nests = key not in PAYLOAD_KEYS and not _WHOLE.search(key)
    if isinstance(value, dict) and nests:
        for name, inner in value.items():
            yield from _flattened(f"{key}.{name}", inner)
    elif nests and key.startswith(_NUMBERED) and isinstance(dig(value, 0), dict):
        for place, inner in enumerate(value):
            yield from _flattened(f"{key}.{place}", inner)
    elif value is not None and value == value:
        yield key, value


def _attributes(row: dict[str, Any], fields: dict[str, Any]) -> Attributes:
    columns = {key.removeprefix("attributes."): value for key, value in row.items() if key.startswith("attributes.")}
    given = _pairs(first(fields, "attributes", "spanattributes")) | columns
    found = dict(pair for key, value in given.items() for pair in _flattened(key, value))
    if category := _category(fields):
        found.setdefault(_KIND, category)
        found |= {f"{key}.value": fields[key] for key in ("input", "output") if key in fields}
    return with_numbers(found)


def _time(fields: dict[str, Any], keys: tuple[str, ...]) -> int:
    key = next((key for key in keys if key in fields), "")
    return nanoseconds(fields.get(key), 1 if key.endswith(("nano", "ns")) else None)


def _status(fields: dict[str, Any]) -> tuple[int, str]:
    given = fields.get("status")
    inner = by_plain_key(given) if isinstance(given, dict) else {"code": given}
    code = str(first(inner, "code", "statuscode") or first(fields, "statuscode", "statusstatuscode", "otelstatuscode"))
    code = code.upper()
    status = STATUS_ERROR if number(code) == 2 or code.endswith(("ERROR", "FAILED")) else 0
    message = first(inner, "message", "description") or first(fields, "statusmessage", "otelstatusmessage")
    return status or (STATUS_OK if number(code) == 1 or code.endswith("OK") else 0), optional_text(message) or ""


def _event(given: Any) -> Event:
    fields = by_plain_key(mapping(given))
    name = optional_text(first(fields, "name", "eventname")) or ""
    return Event(name, _time(fields, ("timeunixnano", "timestamp", "time")), _pairs(fields.get("attributes")))


def _parent(fields: dict[str, Any]) -> Any:
    found = first(fields, "parentspanid", "parentid", "parent", "parentspancontext")
    return by_plain_key(found).get("spanid") if isinstance(found, dict) else found


def span_of(row: dict[str, Any]) -> Span:
    fields = _fields(row)
    start, end = _time(fields, _STARTS), _time(fields, _ENDS)
    # ClickHouse's table has a `Duration` in nanoseconds.
    for key, unit in (_DURATIONS | ({"duration": 1} if "Duration" in row else {})).items():
        if not end and key in fields:
            end = start + nanoseconds(fields[key], unit)
    scope = first(fields, "scope", "instrumentationscope", "instrumentationlibrary")
    scope_name = dig(scope, "name") or first(fields, "scopename", "otelscopename") or (isinstance(scope, str) and scope)
    resource = _pairs(dig(fields, "resource", "attributes") or first(fields, "resourceattributes"))
    kind = first(fields, "kind", "spankind")
    return Span(
        needed_id(fields["traceid"], TRACE),
        needed_id(fields["spanid"], SPAN),
        some_id(_parent(fields), SPAN),
        optional_text(first(fields, "name", "spanname", "operationname")) or "",
        start,
        end,
        _attributes(row, fields),
        *_status(fields),
        tuple(map(_event, listed(first(fields, "events", "spanevents", "otelevents")))),
        kind=kind if kind in range(1, 6) else _KINDS.get(re.split(r"[._]", str(kind).upper())[-1], 1),
        resource=shared_resource(resource),
        scope=shared_scope(str(scope_name or ""), str(dig(scope, "version") or ""), {}),
    )


FORMAT = Format(
    name="lists of spans (Phoenix, the console exporter)",
    matches=_matches,
    read=lambda row, _copies: [([span_of(row)], False)],
)
