"""One pass of the filter over spans and log records.

The fields come from the record types themselves, so one added there is filtered without a change here.
"""

import functools
import re
from collections.abc import Callable
from typing import Any, TypeVar

import msgspec
from msgspec.structs import replace

from evaltrace import _dialects, _names
from evaltrace._records import Attributes, Event, Link, Log, Record, Resource, Scope, Span
from evaltrace.redaction import _chunks
from evaltrace.redaction._memory import Memory
from evaltrace.redaction._record_rules import (
    CONVENTIONS,
    DEFINITIONS,
    LABELS,
    STRUCTURAL,
    TRUSTED,
    KeyKind,
    RecordRules,
)
from evaltrace.redaction._repeats import LEARNING, RepeatingPass
from evaltrace.redaction._rules import CACHED_LENGTH, remember
from evaltrace.redaction._values import ValuePass, unique

_R = TypeVar("_R", bound=msgspec.Struct)

_DROPPED = object()
_MANY = 24
_NUMBERS = (int, float, bool)
_HISTORIES = _dialects.HISTORY_KEYS
_SAID_ONCE = _dialects.PAYLOAD_KEYS - _HISTORIES | {_names.MESSAGES}
_FLAT = re.compile(r"(?:llm\.input_messages|gen_ai\.prompt)\.\d+\.[a-z_.\d]+")
_SHARED = (Resource, Scope)


@functools.cache
def _plan(kind: type[msgspec.Struct]) -> tuple[tuple[str, Callable[..., Any]], ...]:
    """Each field that can hold text, with the method that filters it. Ids are hex by construction."""
    return tuple(
        (field.name, getattr(RecordPass, f"_{field.name}_field", RecordPass.value))
        for field in msgspec.structs.fields(kind)
        if field.type is not int and field.name not in ("trace_id", "span_id", "parent_id")
    )


class RecordPass(RepeatingPass):
    def __init__(self, rules: RecordRules, memory: Memory, *, recall: bool) -> None:
        super().__init__(rules, memory, recall=recall)
        self._fixed = ValuePass(rules, memory, recall=False)
        self._fixed.counts = self.counts
        self._keep = True
        self._in_definition = False
        self._all_content = self._instrumented = False

    def record(self, record: Record) -> Record:
        self.lost = False
        try:
            self._keep = self.rules.keeps_content(record.trace_id)
            self._instrumented = not self._keep and _dialects.is_instrumented(record)
            result = self._struct(record) if isinstance(record, Span) else self._log(record)
        except Exception as error:
            result = _shape_of(record, self.failed(error))
        if self.lost and isinstance(result, Span):
            return replace(result, attributes={**result.attributes, _names.CONTENT_MISSING: True})
        return result

    def _struct(self, struct: _R) -> _R:
        changes = {}
        clean, shared = self.clean, self.rules.shared
        for name, method in _plan(type(struct)):
            old = getattr(struct, name)
            # Nearly every field is empty, or has been seen before.
            if not old or (old in clean if type(old) is str else type(old) in _SHARED and shared.get(old) is old):
                continue
            if (new := method(self, old)) is not old:
                changes[name] = new
        return replace(struct, **changes) if changes else struct

    def _log(self, log: Log) -> Log:
        self._all_content = _dialects.is_content_event(log.event_name or str(log.attributes.get("event.name", "")))
        try:
            if (self._all_content or self._instrumented) and not self._keep:
                self._drop(log.body)
                log = replace(log, body=None)
            return self._struct(log)
        finally:
            self._all_content = False

    def _drop(self, value: Any, key: str = "") -> None:
        # Content that is not exported still names the values to remove from what is, such as an error message.
        if self.recalled is None and type(value) is str and key not in _SAID_ONCE:
            self._repeated(value, LEARNING, is_history=key in _HISTORIES)
        elif self.recalled is None:
            self.learn_from(value)
        self.lost = True

    def learn_from(self, value: Any) -> None:
        if isinstance(value, str) and not self.rules.scanner.may_hold_fields(value):
            return
        ValuePass(self.rules, self.memory, recall=False).value(value)

    def _name_field(self, name: str) -> str:
        return self.text(name, name=True)

    def _attributes_field(self, attributes: Attributes) -> Attributes:
        is_long = len(attributes) > _MANY and not (self._all_content or self.memory.full)
        return self._flattened(attributes) if is_long else self._attributes(attributes)

    def _attributes(self, attributes: Attributes) -> Attributes:
        if _names.STREAMED in attributes and self._keep:
            attributes = _chunks.result_without_split_secrets(attributes, self)
        elif _names.STREAMED in attributes and self.recalled is None and self.rules.policy.fields:
            _chunks.result_without_split_secrets(attributes, ValuePass(self.rules, self.memory, recall=False))
        rules, is_first = self.rules, self.recalled is None
        settled = rules.settled[is_first, self._keep, self._instrumented, self._all_content]
        changes: dict[str, tuple[str, Any] | None] = {}
        for pair in attributes.items():
            key, value = pair
            is_small = len(value) <= CACHED_LENGTH if type(value) is str else type(value) in _NUMBERS
            if is_small and pair in settled:
                continue
            recurs = is_small and (value in rules.clean if type(value) is str else -100 < value < 100)
            new = self._attribute(key, value)
            if new is _DROPPED:
                changes[key] = None
            elif (new_key := key if key in self.clean else self._attribute_key(key)) is not key or new is not value:
                changes[key] = new_key, new
            elif recurs and (is_first or key in STRUCTURAL) and self._may_settle(key) and remember(settled, key):
                settled.add(pair)
        if not changes:
            return attributes
        result = attributes.copy()
        for key, change in changes.items():
            if change is None or change[0] is not key:
                del result[key]
            if change:
                result[change[0] if change[0] is key else unique(change[0], result)] = change[1]
        return result

    def _may_settle(self, key: str) -> bool:
        """A designated key keeps True and loses 1, which are equal in a set."""
        return not (self.rules.attribute_keys.get(key) or self._meet(key))[1]

    def _attribute(self, key: str, value: Any) -> Any:
        kind, detector = self.rules.attribute_keys.get(key) or self._meet(key)
        if key in self.rules.definitions and not self._in_definition:
            return self._definition(key, value)
        if not self._keep and (value := self._without_content(kind, detector, key, value)) is _DROPPED:
            return _DROPPED
        if kind == "trusted" and TRUSTED[key](value):
            return value
        if kind != "structural":
            if detector:
                return self.keyed(detector, key, value, 0)
            if type(value) is not str:
                return self.value(value)
            if len(value) <= CACHED_LENGTH or key in _SAID_ONCE or self.memory.full:
                return self.text(value)
            return self._repeated(value, self.recalled and self.recalled.identity, is_history=key in _HISTORIES)
        return self._fixed.text(value, name=True) if type(value) is str else self._fixed.value(value)

    def _meet(self, key: str) -> tuple[KeyKind, str | None]:
        rules = self.rules
        kind, detector = entry = rules.describe(key)
        if key.startswith(DEFINITIONS) and remember(rules.definitions, key):
            rules.definitions.add(key)
        if remember(rules.attribute_keys, key):
            rules.attribute_keys[key] = entry
        is_simple = _FLAT.fullmatch(key) and detector is None and self._attribute_key(key) is key
        if is_simple and remember(rules.simple_keys, key):
            rules.simple_keys[key] = kind == "content" or not _dialects.is_metadata(key)
        return entry

    def _flattened(self, attributes: Attributes) -> Attributes:
        """A history that is written as several attributes for each message."""
        simple = self.rules.simple_keys
        listed = {key: value for key, value in attributes.items() if key in simple and type(value) is str}
        rest = {key: value for key, value in attributes.items() if key not in listed}
        if not self._keep:
            dropped = [key for key in listed if simple[key]]
            if self.recalled is None:
                self._each(list(map(listed.get, dropped)), LEARNING)  # type: ignore[type-var]
            self.lost = self.lost or bool(dropped)
            listed = {key: value for key, value in listed.items() if not simple[key]}
        clean = self._each(list(listed.values()), self.recalled and self.recalled.identity)
        return dict(zip(listed, clean, strict=True)) | self._attributes(rest)

    def _definition(self, key: str, value: Any) -> Any:
        """A tool's definition is filtered as any text is, but its examples and descriptions are no one's values."""
        memory, self.memory, self._in_definition = self.memory, Memory(), True
        try:
            return self._attribute(key, value)
        finally:
            self.memory, self._in_definition = memory, False

    def _attribute_key(self, key: str) -> str:
        fixed = key in STRUCTURAL or (key.startswith(CONVENTIONS) and not key.startswith(LABELS))
        return (self._fixed if fixed else self).text(key, name=True)

    def _without_content(self, kind: KeyKind, detector: str | None, key: str, value: Any) -> Any:
        if isinstance(value, int | float) and key not in _dialects.PAYLOAD_KEYS:
            return value  # A count of tokens or messages.
        is_known = _dialects.is_metadata(key, instrumented=self._instrumented, in_event=self._all_content)
        if kind != "content" and (is_known or kind != "plain" or self.rules.is_kept(key)):
            return value
        lost = self.lost
        for part in value if key == _names.MESSAGES and type(value) is list else [{key: value} if detector else value]:
            self._drop(part, key)
        if kind == "content" or self._all_content:
            return _DROPPED
        self.lost = lost  # Grading reads no attribute that we do not know.
        return _DROPPED if (left := _dialects.remnant(key, value)) is None else left

    def _events_field(self, events: tuple[Event, ...]) -> tuple[Event, ...]:
        result = []
        for event in _chunks.events_without_split_secrets(events, self) if len(events) > 1 else events:
            self._all_content = _dialects.is_content_event(event.name)
            result.append(self._struct(event))
        self._all_content = False
        return _unless_unchanged(result, events)

    def _links_field(self, links: tuple[Link, ...]) -> tuple[Link, ...]:
        return _unless_unchanged([self._struct(link) for link in links], links)

    def _trace_state_field(self, state: str) -> str:
        # A marker is not a valid key here, so the whole member goes.
        if self.text(state, name=True) is state:
            return state
        members = [member for member in state.split(",") if self.text(member, name=True) is member]
        joined = ",".join(members)
        return joined if self.text(joined, name=True) is joined else ""

    def _resource_field(self, shared: Any) -> Any:
        cache = self.rules.shared
        if (result := cache.get(shared)) is None:
            # No run's values apply: one resource serves every run.
            once = RecordPass(self.rules, Memory(), recall=False)
            once._keep = self.rules.policy.content != "none"
            once.counts = once._fixed.counts = self.counts
            result = once._struct(shared)
            if len(cache) >= 512:
                cache.clear()
            if "filter_error" not in self.counts:
                cache[shared] = result
        return result

    _scope_field = _resource_field


def _unless_unchanged(new: list[_R], old: tuple[_R, ...]) -> tuple[_R, ...]:
    return old if all(a is b for a, b in zip(new, old, strict=True)) else tuple(new)


def _shape_of(record: Record, marker: str) -> Record:
    """What is left of a record when the filter itself has failed: its place in the trace, and no text."""
    if isinstance(record, Log):
        return Log(record.trace_id, record.span_id, record.time_ns, record.observed_ns, record.severity, body=marker)
    ids = record.trace_id, record.span_id, record.parent_id
    return Span(
        *ids, marker, record.start_ns, record.end_ns, status=record.status, kind=record.kind, flags=record.flags
    )
