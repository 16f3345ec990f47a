"""Telling the kinds of JSON document apart by what they hold."""

from collections.abc import Iterator
from typing import Any

from evaltrace._dialects import is_message
from evaltrace._errors import InputError
from evaltrace._records import Record
from evaltrace.ingest._formats import _console, _jaeger, _otlp
from evaltrace.ingest._formats._transcripts import MESSAGE_KEYS, Transcripts

KNOWN = "Give OTLP (JSON, JSON lines or protobuf), a Jaeger or Tempo export, or chat transcripts."
_OTLP_KEYS = ("resourceSpans", "batches", "resourceLogs", "resourceMetrics")
# Tempo's and Jaeger's query APIs wrap their answers, and so do benchmarks.
_WRAPPERS = ("simulations", "data", "trace", "traces", "result", "results", "runs")

Piece = tuple[list[Record], bool]
"""Records, and whether they are surely a whole trace."""


class Unknown(InputError):
    """A file that is of no kind we read."""


class OtherJson(Unknown):
    """Sound JSON about something else."""


def unknown() -> OtherJson:
    return OtherJson("this JSON holds no traces or transcripts.", KNOWN)


def _model(document: dict[str, Any]) -> Any:
    found: Any = document
    for key in ("info", "agent_info", "llm"):
        found = found.get(key) if isinstance(found, dict) else None
    return found


def _items(items: list[Any], transcripts: Transcripts, model: Any) -> Iterator[Piece]:
    if items and is_message(items[0]):
        yield transcripts.spans({"messages": items}), True
        return
    for number, item in enumerate(items, 1):
        try:
            yield from pieces({"model": model} | item if model and isinstance(item, dict) else item, transcripts)
        except InputError as error:
            if number == 1 and isinstance(error, Unknown):
                raise
            place = ", ".join(filter(None, [f"run {number}", str(error.place or "")]))
            raise InputError(error.cause, error.fix, place=place) from None


def pieces(document: Any, transcripts: Transcripts) -> Iterator[Piece]:
    if isinstance(document, list):
        yield from _items(document, transcripts, None)
    elif not isinstance(document, dict):
        raise unknown()
    elif not document or any(key in document for key in _OTLP_KEYS):
        yield _otlp.from_object(document), False
    elif "spans" in document and ("processes" in document or "traceID" in document):
        yield _jaeger.from_trace(document), False
    elif "context" in document and "start_time" in document:
        yield _console.from_span(document), False
    elif any(key in document for key in MESSAGE_KEYS):
        yield transcripts.spans(document), True
    elif key := next((key for key in _WRAPPERS if isinstance(document.get(key), list | dict)), None):
        inner = document[key]
        yield from (
            _items(inner, transcripts, _model(document)) if isinstance(inner, list) else pieces(inner, transcripts)
        )
    elif document.get("format") != "evaltrace.manifest":  # It lies beside the traces that `evaltrace run` writes.
        raise unknown()
