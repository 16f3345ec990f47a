"""MLflow's traces, as `Trace.to_json` and its page give them, in versions 2 and 3."""

from collections.abc import Iterator
from typing import Any

from msgspec.structs import replace

from evaltrace import _names as names
from evaltrace._content import dig, optional_text, text_of, value_of
from evaltrace._dialects import first, read_tokens
from evaltrace._records import Record, Span
from evaltrace.ingest._formats._format import Copies, Format, OtherJson, Piece, mapping, objects
from evaltrace.ingest._formats._spans._flat import span_of
from evaltrace.ingest._formats._spans._genai import described, exported_from, rooted, spent, with_original

_RESOURCE = exported_from("mlflow")
_TYPE = "mlflow.spanType"
# Any other type is free text of the app's, and the default is UNKNOWN.
_KINDS = {
    "AGENT": "agent", "TOOL": "tool", "LLM": "model", "CHAT_MODEL": "model", "EMBEDDING": "embedding",
    "RETRIEVER": "retriever",
}  # fmt: skip


def _span(row: dict[str, Any]) -> Span:
    # Every attribute is JSON text.
    given = {key: value_of(v) if isinstance(v, str) else v for key, v in mapping(row.get("attributes")).items()}
    span, kind = span_of(row | {"attributes": {}}), _KINDS.get(text_of(given.get(_TYPE)).upper(), "chain")
    inputs, outputs = given.get("mlflow.spanInputs"), given.get("mlflow.spanOutputs")
    attributes = described(kind, span.name, inputs, outputs)
    if kind in ("model", "embedding"):
        tokens = read_tokens(given.get("mlflow.chat.tokenUsage") or dig(outputs, "usage"))
        model = first(given, "mlflow.llm.model", "model") or dig(inputs, "model")
        attributes |= spent(
            model, tokens, dig(given, "mlflow.llm.cost", "total_cost"), given.get("mlflow.llm.provider")
        )
    original = {key: value for key, value in given.items() if not key.startswith("mlflow.")}
    return with_original(replace(span, attributes=attributes, resource=_RESOURCE), original)


def _is_span(row: dict[str, Any]) -> bool:
    attributes = row.get("attributes")
    return isinstance(attributes, dict) and _TYPE in attributes and "name" in row


def _matches(document: dict[str, Any]) -> bool:
    info = document.get("info")
    is_trace = isinstance(info, dict) and ("trace_id" in info or "request_id" in info) and "data" in document
    # `search_traces` gives a table, with the whole trace in a column.
    is_row = isinstance(document.get("trace"), str) and "spans" in document
    return is_trace or is_row or _is_span(document) or _is_span(mapping(dig(document, "spans", 0)))


def _read(document: dict[str, Any], _copies: Copies) -> Iterator[Piece]:
    if _is_span(document):
        yield [_span(document)], False
        return
    document = mapping(document.get("trace")) or document
    info = mapping(document.get("info")) or document
    if not (rows := objects(dig(document, "data", "spans") or document.get("spans"), "spans")):
        raise OtherJson("this MLflow trace has no spans.", "Export it with them.")
    spans: list[Record] = [_span(row) for row in rows]
    session = optional_text(mapping(first(info, "trace_metadata", "request_metadata")).get("mlflow.trace.session"))
    yield rooted(spans, {names.SESSION: session} if session else {}), False


FORMAT = Format(name="MLflow", matches=_matches, read=_read)
