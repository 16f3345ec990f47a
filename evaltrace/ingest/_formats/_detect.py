"""Telling the kinds of JSON document apart by what they hold."""

from collections.abc import Iterator
from typing import Any

from evaltrace._dialects import is_message
from evaltrace._errors import InputError
from evaltrace.ingest._formats import _console, _jaeger, _otlp, _transcripts
from evaltrace.ingest._formats._format import Copies, Piece

# The first that matches a document reads it.
FORMATS = (
    _otlp.FORMAT,
    _jaeger.FORMAT,
    _console.FORMAT,
    _transcripts.FORMAT,
)
KNOWN = f"Give {', '.join(one.name for one in FORMATS[:-1])}, or {FORMATS[-1].name}."

# Tempo's and Jaeger's query APIs wrap their answers, and so do benchmarks.
_WRAPPERS = ("simulations", "data", "trace", "traces", "result", "results", "runs")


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


def _items(items: list[Any], copies: Copies, model: Any) -> Iterator[Piece]:
    if items and is_message(items[0]):
        yield from pieces({"messages": items}, copies)
        return
    for number, item in enumerate(items, 1):
        try:
            yield from pieces({"model": model} | item if model and isinstance(item, dict) else item, copies)
        except InputError as error:
            if number == 1 and isinstance(error, Unknown):
                raise
            place = ", ".join(filter(None, [f"run {number}", str(error.place or "")]))
            raise InputError(error.cause, error.fix, place=place) from None


def pieces(document: Any, copies: Copies) -> Iterator[Piece]:
    if isinstance(document, list):
        yield from _items(document, copies, None)
    elif not isinstance(document, dict):
        raise unknown()
    elif found := next((one for one in FORMATS if one.matches(document)), None):
        yield from found.read(document, copies)
    elif key := next((key for key in _WRAPPERS if isinstance(document.get(key), list | dict)), None):
        inner = document[key]
        yield from (_items(inner, copies, _model(document)) if isinstance(inner, list) else pieces(inner, copies))
    elif document.get("format") != "evaltrace.manifest":  # It lies beside the traces that `evaltrace run` writes.
        raise unknown()
