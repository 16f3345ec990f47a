"""Under `content: none`: the text outside attributes that may quote a prompt or an argument.

That is what an error says, and the name of a span or event where an instrumentor makes it from the user's words.
"""

import functools
import re
from collections.abc import Sequence

from msgspec.structs import replace

from evaltrace import _dialects
from evaltrace._records import Attributes, Event, Record, Span
from evaltrace.redaction._hits import marker
from evaltrace.redaction._record_rules import RecordRules
from evaltrace.redaction._rules import remember

_WITHHELD = marker("content")
_MESSAGE, _STACK = "exception.message", "exception.stacktrace"
# Python writes the frames before the message, which may itself hold a traceback.
_FRAMES = re.compile(r"Traceback \(most recent call last\):\n(?:  [^\n]*+\n)*+")
_FRAME = re.compile(r'(?m)^(?:Traceback .*|  File "[^"\n]*", line \d+, in [\w<>.]+)\n')
_IDENTIFIER = re.compile(r"(?:(?:execute|invoke|create)_\w+ |chat )?(?!.*://)[!-~]*")
_MAX_WORDS, _MAX_UNSPACED = 4, 24
_CREWAI_TASK = ".task"  # OpenLLMetry puts the task's description before this.


@functools.lru_cache(4096)
def _is_identifier(name: str) -> bool:
    return bool(_IDENTIFIER.fullmatch(name))


def _quotes_content(span: Span) -> bool:
    words = _dialects.name_of(span)
    if (role := _dialects.role(span)) in ("tool", "unread") or (role == "agent" and not words.endswith(_CREWAI_TASK)):
        return False  # Grading goes by these names.
    given = span.attributes
    kept = [value if _dialects.is_metadata(key) else _dialects.remnant(key, value) for key, value in given.items()]
    if words in kept or span.name in kept or any(f'"{words}"' in one for one in kept if isinstance(one, str)):
        return False
    is_long = len(words.split()) > _MAX_WORDS or (not words.isascii() and len(words) > _MAX_UNSPACED)
    return is_long or "://" in words or words.endswith(_CREWAI_TASK) or words in str(list(given.values()))


class Quoting:
    def __init__(self, rules: RecordRules) -> None:
        self._rules = rules
        # An agent's exception is recorded again by the app's spans above it, which may end in a later batch.
        self._failed_traces: set[str] = set()

    def withheld(self, records: Sequence[Record], removed: list[object]) -> Sequence[Record]:
        """The records without that text, which is added to `removed`."""
        places = [
            place
            for place, one in enumerate(records)
            if _STACK in one.attributes
            or _MESSAGE in one.attributes
            or (type(one) is Span and (one.status_message or one.events or not _is_identifier(one.name)))
            if not self._rules.keeps_content(one.trace_id)
        ]
        if not places:
            return records
        result = list(records)
        agents = {place for place in places if _is_agents(records[place])}
        for record in map(records.__getitem__, agents):
            if record.trace_id and _has_error_text(record) and remember(self._failed_traces, record.trace_id):
                self._failed_traces.add(record.trace_id)
        for place in places:
            record = records[place]
            if _has_error_text(record) and (place in agents or record.trace_id in self._failed_traces):
                record = self._without_error_text(record, removed)
            result[place] = _without_names(record) if type(record) is Span and place in agents else record
        return result

    def _without_error_text(self, record: Record, removed: list[object]) -> Record:
        is_kept = self._rules.is_kept

        def cleared(attributes: Attributes) -> Attributes:
            given = {key: attributes[key] for key in (_MESSAGE, _STACK) if key in attributes and not is_kept(key)}
            removed.extend(given.values())
            return attributes | {key: _frames(text) if key == _STACK else _WITHHELD for key, text in given.items()}

        record = replace(record, attributes=cleared(record.attributes))
        if not isinstance(record, Span):
            return record
        if record.status_message and not is_kept(_MESSAGE):
            removed.append(record.status_message)
            kind = _dialects.error_type(record)
            record = replace(record, status_message=f"{kind}: {_WITHHELD}" if kind else _WITHHELD)
        return replace(record, events=tuple(replace(one, attributes=cleared(one.attributes)) for one in record.events))


def _is_agents(record: Record) -> bool:
    is_ours = record.scope.name.partition(".")[0] == "evaltrace"
    return is_ours or _dialects.is_instrumented(record) or (type(record) is Span and _dialects.role(record) != "other")


def _has_error_text(record: Record) -> bool:
    parts: tuple[Record | Event, ...] = (record, *record.events) if isinstance(record, Span) else (record,)
    said = (key in part.attributes for part in parts for key in (_MESSAGE, _STACK))
    return bool(getattr(record, "status_message", "")) or any(said)


def _frames(stack: object) -> str:
    """Without their source lines, since a model may have written the code."""
    frames = _FRAMES.match(stack) if isinstance(stack, str) else None
    return "".join(_FRAME.findall(frames[0]) if frames else ()) + _WITHHELD


def _without_names(span: Span) -> Span:
    if not _dialects.is_instrumented(span):
        return span
    if not all(_is_identifier(event.name) for event in span.events):
        events = (one if _is_identifier(one.name) else replace(one, name=_WITHHELD) for one in span.events)
        span = replace(span, events=tuple(events))
    if _is_identifier(span.name) or not _quotes_content(span):
        return span
    return replace(span, name=span.name.removesuffix(_dialects.name_of(span)) + _WITHHELD)
