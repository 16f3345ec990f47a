"""Langfuse: a trace from its API or its page, and observations from its API, its tables and its blob exports."""

from collections.abc import Iterator
from typing import Any

from evaltrace import _names as names
from evaltrace._content import dig, number, optional_text, text_of
from evaltrace._dialects import Tokens, first
from evaltrace._records import STATUS_ERROR, Record, Span
from evaltrace.ingest._formats._format import Copies, Format, OtherJson, Piece, listed, mapping, objects
from evaltrace.ingest._formats._ids import SPAN, TRACE
from evaltrace.ingest._formats._origins import shared_scope
from evaltrace.ingest._formats._spans._fields import by_plain_key, nanoseconds, needed_id, some_id
from evaltrace.ingest._formats._spans._genai import UNREAD, described, exported_from, rooted, spent, with_original

_RESOURCE = exported_from("langfuse")
_KINDS = {
    "AGENT": "agent", "TOOL": "tool", "GENERATION": "model", "EMBEDDING": "embedding", "RETRIEVER": "retriever",
    "CHAIN": "chain", "SPAN": "chain", "EVENT": "", "EVALUATOR": "", "GUARDRAIL": "",
}  # fmt: skip
_TRACE_MARKS = ("projectId", "project_id", "htmlPath", "bookmarked")


def is_observation(row: dict[str, Any]) -> bool:
    kind = row.get("type")
    if not (isinstance(kind, str) and kind.isupper() and "id" in row):
        return False
    return {"traceid", "starttime"} <= by_plain_key(row).keys()


def _tokens(fields: dict[str, Any]) -> Tokens:
    """Each kind of token, such as `input_cached_tokens`, is counted apart from `input` and `output`."""
    usage = mapping(fields.get("usagedetails")) or mapping(fields.get("usage"))
    usage = usage or {"input": first(fields, "inputusage", "prompttokens"),
                      "output": first(fields, "outputusage", "completiontokens")}  # fmt: skip
    counts = {key.lower(): int(count) for key, value in usage.items() if (count := number(value)) and count > 0}
    counts = {key: count for key, count in counts.items() if "cost" not in key}
    total = counts.pop("total", 0) or counts.pop("total_tokens", 0)
    outputs = sum(n for key, n in counts.items() if any(word in key for word in ("output", "completion", "reasoning")))
    inputs = sum(counts.values()) - outputs
    if total and inputs + outputs > total:  # The instrumentor sent details that are within the counts.
        outputs = first(counts, "output", "completion_tokens", "output_tokens") or 0
        inputs = max(total - outputs, 0)
    cached = {key: count for key, count in counts.items() if "cache" in key}
    written = sum(count for key, count in cached.items() if "creation" in key or "write" in key)
    read = min(sum(cached.values()) - written, inputs)
    return Tokens(inputs or (0 if outputs else total), outputs, read, min(written, inputs - read))


def _span(row: dict[str, Any]) -> Span:
    fields, given = by_plain_key(row), text_of(row.get("type"))
    kind, name, metadata = _KINDS.get(given, ""), text_of(fields.get("name", "")), mapping(fields.get("metadata"))
    attributes = described(kind, name, fields.get("input"), fields.get("output"))
    if kind in ("model", "embedding"):
        cost = dig(mapping(fields.get("costdetails")), "total") or first(fields, "calculatedtotalcost", "totalcost")
        attributes |= spent(first(fields, "model", "providedmodelname"), _tokens(fields), cost)
    if session := optional_text(fields.get("sessionid")):
        attributes[names.SESSION] = session
    if given not in _KINDS:
        attributes[UNREAD] = given
    start, failed = nanoseconds(fields.get("starttime")), fields.get("level") == "ERROR"
    span = Span(
        needed_id(fields.get("traceid"), TRACE),
        needed_id(fields.get("id"), SPAN),
        some_id(fields.get("parentobservationid"), SPAN),
        name,
        start,
        start if given == "EVENT" else nanoseconds(fields.get("endtime")),
        attributes,
        STATUS_ERROR if failed else 0,
        text_of(fields.get("statusmessage", "")) if failed else "",
        resource=_RESOURCE,
        scope=shared_scope(text_of(dig(mapping(metadata.get("scope")), "name") or "langfuse"), "", {}),
    )
    flat = {key.removeprefix("attributes."): value for key, value in metadata.items() if key.startswith("attributes.")}
    return with_original(span, mapping(metadata.get("attributes")) | flat)


def _trace(document: dict[str, Any]) -> dict[str, Any]:
    return mapping(document.get("trace")) or document


def _matches(document: dict[str, Any]) -> bool:
    trace, observation = _trace(document), dig(document, "observations", 0)
    is_trace = "id" in trace and "timestamp" in trace and any(key in trace for key in _TRACE_MARKS)
    return is_observation(document) or is_observation(mapping(observation)) or (is_trace and "messages" not in trace)


def _read(document: dict[str, Any], _copies: Copies) -> Iterator[Piece]:
    if is_observation(document):
        yield [_span(document)], False
        return
    trace = _trace(document)
    # A download from the page lists them twice, and only the outer list has their content.
    rows = document.get("observations") or trace.get("observations")
    if not isinstance(dig(rows, 0), dict):
        if rows == [] and "observations" in trace:
            return
        cause = "this is a Langfuse trace or score without its observations, which hold the calls."
        raise OtherJson(cause, "Export the observations, or fetch each trace by its id.")
    spans: list[Record] = [_span({"traceId": trace.get("id")} | row) for row in objects(rows, "observations")]
    attributes = described("", "", trace.get("input"), trace.get("output"))
    if session := optional_text(first(trace, "sessionId", "session_id")):
        attributes[names.SESSION] = session
    for score in map(mapping, listed(trace.get("scores"))):
        if (value := number(score.get("value"))) is not None and not score.get("observationId"):
            attributes[f"{names.SCORE_PREFIX}{score.get('name')}"] = value
    is_one = len({span.trace_id for span in spans}) == 1
    yield rooted(spans, attributes, text_of(trace.get("name") or "trace")) if is_one else spans, False


FORMAT = Format(name="Langfuse", matches=_matches, read=_read)
