"""Telling the kinds of JSON document apart by what they hold."""

import re
from collections.abc import Iterator
from typing import Any

from evaltrace._content import dig
from evaltrace._dialects import is_message
from evaltrace._errors import InputError
from evaltrace.ingest._formats import _jaeger, _otlp
from evaltrace.ingest._formats._format import Copies, LogFormat, OtherJson, Piece, Unknown
from evaltrace.ingest._formats._spans import _flat, _langfuse, _langsmith, _mlflow, _zipkin
from evaltrace.ingest._formats._transcripts import _atif, _chat, _claude_code, _codex, _inspect, _responses, _swe_agent

# The first that matches a document reads it.
FORMATS = (
    _otlp.FORMAT,
    _jaeger.FORMAT,
    _mlflow.FORMAT,
    _langfuse.FORMAT,
    _langsmith.FORMAT,
    _zipkin.FORMAT,
    _flat.FORMAT,
    _inspect.FORMAT,
    _atif.FORMAT,
    _swe_agent.FORMAT,
    _chat.FORMAT,
)
_MESSAGES = LogFormat(name="", matches=is_message, read=lambda lines, copies: pieces({"messages": lines}, copies))
# A line that one of these matches is kept, with the lines like it, until the file or the list ends.
LOGS = (_claude_code.LOG, _codex.LOG, _MESSAGES, _responses.LOG)
KNOWN = f"These are read: {'; '.join(one.name for one in (*FORMATS, *LOGS) if one.name)}."

# Query APIs wrap their answers, and so do benchmarks.
_WRAPPERS = (
    "simulations", "data", "trace", "traces", "result", "results", "runs", "spans", "observations", "samples",
    "loglines", "items",
)  # fmt: skip
_FIELD_NAME = re.compile(r"[a-z_$][A-Za-z_]{0,23}")
_MAX_KEYS, _MAX_STRANGE_LINES = 8, 100


def unknown(document: Any) -> OtherJson:
    """Keys may be content too, so only a few are shown, and only if they are spelt like the names of fields."""
    if isinstance(document, dict):
        keys = list(filter(_FIELD_NAME.fullmatch, document))[:_MAX_KEYS] if len(document) <= 5 * _MAX_KEYS else []
        more = " and others" if len(keys) < len(document) else ""
        found = f"an object with the keys {', '.join(keys)}{more}" if keys else "an object with no key that is known"
    else:
        found = "text" if isinstance(document, str) else "a plain value"
    return OtherJson(f"this JSON holds no traces or transcripts: found {found}.", KNOWN)


def _log_of(line: Any) -> LogFormat | None:
    return next((log for log in LOGS if log.matches(line)), None) if isinstance(line, dict) else None


def _is_item(line: Any) -> bool:
    """Perhaps one of a kind that we do not know."""
    return isinstance(dig(line, "type"), str) and not any(one.matches(line) for one in FORMATS)


class Lines:
    """Reads the documents of one file, or the items of one list."""

    def __init__(self, copies: Copies) -> None:
        self._copies = copies
        self._logs: dict[LogFormat, list[Any]] = {}
        self._open: list[Any] | None = None  # The log that the latest line went to.
        self._early: list[Any] = []  # Items that came before any line showed what kind of log this is.
        self.has_read = False  # Once a line has been ours, so is the file, and it must not be passed over.
        self.kept = 0

    def add(self, line: Any) -> Iterator[Piece]:
        if log := _log_of(line):
            if log is not _MESSAGES or self._open is None or self._open is self._logs.get(_responses.LOG):
                self._open = self._logs.setdefault(log, [])
            self._open += [*self._early, line]
            self._early, self.has_read = [], True
        elif self._open is not None and _is_item(line):
            self._open.append(line)
        elif not self.has_read and len(self._early) < _MAX_STRANGE_LINES and _is_item(line) and not _wrapper(line):
            self._early.append(line)
        elif self._early:
            raise unknown(self._early[0])
        else:
            yield from pieces(line, self._copies)
            self.has_read = True
            return
        self.kept += 1

    def finish(self) -> Iterator[Piece]:
        if self._early:
            raise unknown(self._early[0])
        for log, lines in self._logs.items():
            yield from log.read(lines, self._copies)


def _items(items: list[Any], copies: Copies, model: Any) -> Iterator[Piece]:
    if items and _log_of(items[0]) is _MESSAGES:
        yield from _MESSAGES.read(items, copies)
        return
    lines = Lines(copies)
    for number, item in enumerate(items, 1):
        try:
            yield from lines.add({"model": model} | item if model and isinstance(item, dict) else item)
        except InputError as error:
            if isinstance(error, Unknown) and not lines.has_read:
                raise
            place = ", ".join(filter(None, [f"run {number}", str(error.place or "")]))
            raise InputError(error.cause, error.fix, place=place) from None
    yield from lines.finish()


def _wrapper(document: dict[str, Any]) -> str | None:
    return next((key for key in _WRAPPERS if isinstance(document.get(key), list | dict)), None)


def pieces(document: Any, copies: Copies) -> Iterator[Piece]:
    if isinstance(document, list):
        yield from _items(document, copies, None)
    elif not isinstance(document, dict):
        raise unknown(document)
    elif found := next((one for one in FORMATS if one.matches(document)), None):
        yield from found.read(document, copies)
    elif key := _wrapper(document):
        inner, model = document[key], dig(document, "info", "agent_info", "llm")
        if (
            key == "spans"
            and isinstance(inner, list)
            and (trace_id := document.get("trace_id") or document.get("traceId"))
        ):
            inner = [{"trace_id": trace_id} | one if isinstance(one, dict) else one for one in inner]
        yield from (_items(inner, copies, model) if isinstance(inner, list) else pieces(inner, copies))
    elif document.get("format") != "evaltrace.manifest":  # It lies beside the traces that `evaltrace run` writes.
        raise unknown(document)
