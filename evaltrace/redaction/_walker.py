"""One pass of the filter over spans and log records.

The fields come from the record types themselves, so one added there is filtered without a change here.
"""

import fnmatch
import functools
import re
from collections.abc import Callable
from typing import Any, Literal, TypeVar

import msgspec
from msgspec.structs import replace

from evaltrace import _dialects, _names
from evaltrace._digest import is_digest
from evaltrace._records import Attributes, Event, Link, Log, Record, Resource, Scope, Span
from evaltrace.redaction import _chunks
from evaltrace.redaction._hits import to_bytes, to_text
from evaltrace.redaction._memory import Memory
from evaltrace.redaction._policy import Policy
from evaltrace.redaction._rules import Rules, remember
from evaltrace.redaction._seen import CLEAN, Outcome, Seen, messages_in
from evaltrace.redaction._values import ValuePass, unique

_S = TypeVar("_S", str, bytes)
_R = TypeVar("_R", bound=msgspec.Struct)

_CHECK = re.compile(r"[a-z0-9_]{1,32}=[a-z_]{1,16}")
_SPEAKER = re.compile(r"(?:user|assistant|system)@\d{1,15}")
_RUN_ID = re.compile(r"r1_[0-9a-f]{32}_[0-9a-f]{16}(?:_[a-z2-7]+)?")


def _is_count(value: Any) -> bool:
    return type(value) is int and 0 <= value < 10**9


# What grading rests on. In these forms they cannot hold a secret, though a pattern might match them by chance.
_TRUSTED: dict[str, Callable[[Any], bool]] = {
    **dict.fromkeys((_names.DIGEST, _names.IDEMPOTENCY_KEY, _names.EXECUTOR, _names.SESSION_DIGEST), is_digest),
    **dict.fromkeys(
        (_names.STEP_COUNT, _names.TURN, _names.TRIAL, _names.INPUT_TOKENS, _names.OUTPUT_TOKENS), _is_count
    ),
    _names.APPROVAL_EXPIRES: lambda value: type(value) is int and 10**18 <= value < 3 * 10**18,
    _names.RUN_ID: lambda value: isinstance(value, str) and bool(_RUN_ID.fullmatch(value)),
    _names.SPEAKERS: lambda value: isinstance(value, list | tuple) and all(_SPEAKER.fullmatch(str(v)) for v in value),
    _names.CHECKS: lambda value: isinstance(value, list | tuple) and all(_CHECK.fullmatch(str(v)) for v in value),
}
# These say what a span is. A designated field whose value happens to be "error" must not erase them.
_STRUCTURAL = frozenset(
    (
        _names.OPERATION, _names.TOOL_NAME, _names.AGENT_NAME, _names.STEP, _names.STATUS, _names.OUTCOME,
        _names.ANSWER, _names.VERDICT, _names.STOP_REASON, _names.FEATURE, _names.VARIANT, _names.STAGE,
        _names.APPROVAL_TOOL, _names.APPROVAL_CONSENT, _names.DECISION, _names.SCHEMA_VERSION, _names.ERROR_TYPE,
        _names.MODEL, "exception.type", "gen_ai.evaluation.name", "gen_ai.evaluation.score.label",
        *_dialects.STRUCTURAL_KEYS,
    )
)  # fmt: skip
# In these keys "name" or "address" is the convention's word, not a field of the user's.
_CONVENTIONS = (
    "gen_ai.", "evaltrace.", "openinference.", "llm.", "tool.", "service.", "telemetry.", "otel.", "exception.",
    "error.", "server.", "network.", "session.id",
)  # fmt: skip
_DEFINITIONS = (
    "gen_ai.tool.definitions", "gen_ai.tool.description", "gen_ai.tool.json_schema", "llm.tools.",
    "llm.request.functions.", "tool.description", "tool.json_schema", "ai.prompt.tools", "model_request_parameters",
)  # fmt: skip
_LABELS = (_names.SLICE_PREFIX, _names.BUNDLE_PREFIX, _names.SCORE_PREFIX, _names.SIGNAL_PREFIX)


_Key = Literal["plain", "content", "trusted", "structural"]
_DROPPED, _LEARNING = object(), object()
_MANY = 24
_HISTORIES = _dialects.HISTORY_KEYS
_FLAT = re.compile(r"(?:llm\.input_messages|gen_ai\.prompt)\.\d+\.[a-z_.\d]+")
_SHARED = (Resource, Scope)


class RecordRules(Rules):
    def __init__(self, policy: Policy) -> None:
        super().__init__(policy)
        self.attribute_keys: dict[str, tuple[_Key, str | None]] = {}
        self.is_kept = re.compile("|".join(map(fnmatch.translate, policy.keep_keys)) or "(?!)").match
        self.seen = Seen()
        self.simple_keys: dict[str, bool] = {}  # Of flattened messages: whether each holds content.
        self.definitions: set[str] = set()  # Keys that hold a tool's definition.
        self.settled: set[tuple[str, str]] = set()  # Structural attributes that are clean in any run.
        self.shared: dict[Resource | Scope, Resource | Scope] = {}

    def describe(self, key: str) -> tuple[_Key, str | None]:
        """What kind of attribute this is, and the detector that its name calls for."""
        if key in _TRUSTED or key in _STRUCTURAL:
            return "trusted" if key in _TRUSTED else "structural", None
        own = any(key == name or key.startswith(f"{name}.") for name in self.policy.content_keys)
        kind: _Key = "content" if own or _dialects.is_content(key) else "plain"
        by_part = key.startswith(_LABELS) or not key.startswith(_CONVENTIONS)
        return kind, self.scanner.fields.classify(key, by_part=by_part)

    def keeps_content(self, trace_id: str) -> bool:
        if self.policy.content == "none":
            return False
        # These digits are random in every id scheme, and the ratio sampler reads others.
        return (
            self.policy.content_sample == 1
            or int(trace_id[8:16] or "ffffffff", 16) < self.policy.content_sample * 2**32
        )


@functools.cache
def _plan(kind: type[msgspec.Struct]) -> tuple[tuple[str, Callable[..., Any]], ...]:
    """Each field that can hold text, with the method that filters it. Ids are hex by construction."""
    return tuple(
        (field.name, getattr(RecordPass, f"_{field.name}_field", RecordPass.value))
        for field in msgspec.structs.fields(kind)
        if field.type is not int and field.name not in ("trace_id", "span_id", "parent_id")
    )


class RecordPass(ValuePass):
    rules: RecordRules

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

    def _drop(self, value: Any) -> None:
        # Content that is not exported still names the values to remove from what is, such as an error message.
        if self.recalled is None and type(value) is str and (history := messages_in(value)):
            self._each(history, _LEARNING)
        elif self.recalled is None:
            self.learn_from(value)
        self.lost = True

    def learn_from(self, value: Any) -> None:
        learner = ValuePass(self.rules, self.memory, recall=False)
        if not isinstance(value, str) or self.rules.scanner.may_hold_fields(value):
            learner.value(value)

    def _name_field(self, name: str) -> str:
        return self.text(name, name=True)

    def _attributes_field(self, attributes: Attributes) -> Attributes:
        is_long = len(attributes) > _MANY and not (self._all_content or self.memory.full)
        return self._flattened(attributes) if is_long else self._attributes(attributes)

    def _attributes(self, attributes: Attributes) -> Attributes:
        if _names.STREAMED in attributes and self._keep:
            attributes = _chunks.result_without_split_secrets(attributes, self)
        settled = () if self._all_content else self.rules.settled
        changes: dict[str, tuple[str, Any] | None] = {}
        for pair in attributes.items():
            key, value = pair
            if type(value) is str and len(value) < 80 and pair in settled:
                continue
            new = self._attribute(key, value)
            if new is _DROPPED:
                changes[key] = None
            elif (new_key := key if key in self.clean else self._attribute_key(key)) is not key or new is not value:
                changes[key] = new_key, new
        if not changes:
            return attributes
        result = attributes.copy()
        for key, change in changes.items():
            if change is None or change[0] is not key:
                del result[key]
            if change:
                result[change[0] if change[0] is key else unique(change[0], result)] = change[1]
        return result

    def _attribute(self, key: str, value: Any) -> Any:
        kind, detector = self.rules.attribute_keys.get(key) or self._meet(key)
        if key in self.rules.definitions and not self._in_definition:
            return self._definition(key, value)
        if not self._keep and (value := self._without_content(kind, detector, key, value)) is _DROPPED:
            return _DROPPED
        if kind == "trusted" and _TRUSTED[key](value):
            return value
        if kind != "structural":
            if detector:
                return self.keyed(detector, key, value, 0)
            if type(value) is not str:
                return self.value(value)
            return self._history(value) if kind == "content" and key in _HISTORIES else self.text(value)
        if type(value) is not str:
            return self._fixed.value(value)
        new = self._fixed.text(value, name=True)
        if new is value and key in self.rules.clean and remember(self.rules.settled, value):
            self.rules.settled.add((key, value))
        return new

    def _meet(self, key: str) -> tuple[_Key, str | None]:
        rules = self.rules
        kind, detector = entry = rules.describe(key)
        if key.startswith(_DEFINITIONS) and remember(rules.definitions, key):
            rules.definitions.add(key)
        if remember(rules.attribute_keys, key):
            rules.attribute_keys[key] = entry
        is_simple = _FLAT.fullmatch(key) and detector is None and self._attribute_key(key) is key
        if is_simple and remember(rules.simple_keys, key):
            rules.simple_keys[key] = kind == "content" or not _dialects.is_metadata(key)
        return entry

    def _history(self, text: str) -> str:
        if (messages := messages_in(text)) is None or self.memory.full:
            return self.text(text)
        clean = self._each(messages, self.recalled and self.recalled.identity)
        return text if clean is messages else to_text(b"[%b]" % b",".join(clean))

    def _each(self, texts: list[_S], values: object) -> list[_S]:
        """Filters the texts that are new, and repeats for the others what it did before."""
        outcomes = list(map(self.rules.seen.table(values).get, texts))
        result, counts = texts, self.counts
        for place, known in [pair for pair in enumerate(outcomes) if pair[1] is not CLEAN]:
            clean, removed, learnt = known or self._first_time(texts[place], values)
            for detector, count in removed:
                counts[detector] = counts.get(detector, 0) + count
            for value in learnt:
                self.memory.add(*value)
            if clean is not None:
                result = texts.copy() if result is texts else result
                result[place] = clean  # type: ignore[assignment]
        return result

    def _first_time(self, given: str | bytes, values: object) -> Outcome:
        seen = self.rules.seen
        if (outcome := seen.table(values).get(given) or seen.older(values, given)) is None:
            text = given if isinstance(given, str) else to_text(given)
            walk = ValuePass(self.rules, self.recalled or Memory(), recall=self.recalled is not None)
            is_idle = values is _LEARNING and not self.rules.scanner.may_hold_fields(text)
            clean = text if is_idle else walk.text(text)
            learnt = () if self.recalled else tuple(walk.memory.values())
            if values is _LEARNING or clean is text:
                outcome = Outcome(None, (), learnt) if learnt else CLEAN
            else:
                written = (
                    clean if isinstance(given, str) else msgspec.json.encode(clean) if walk.lost else to_bytes(clean)
                )
                outcome = Outcome(written, tuple(walk.counts.items()), learnt)
            if walk.lost:
                self.lost = True
                return outcome
        seen.keep(values, given, outcome)
        return outcome

    def _flattened(self, attributes: Attributes) -> Attributes:
        """A history that is written as several attributes for each message."""
        simple = self.rules.simple_keys
        listed = {key: value for key, value in attributes.items() if key in simple and type(value) is str}
        rest = {key: value for key, value in attributes.items() if key not in listed}
        if not self._keep:
            dropped = [key for key in listed if simple[key]]
            if self.recalled is None:
                self._each(list(map(listed.get, dropped)), _LEARNING)  # type: ignore[type-var]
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
        fixed = key in _STRUCTURAL or (key.startswith(_CONVENTIONS) and not key.startswith(_LABELS))
        return (self._fixed if fixed else self).text(key, name=True)

    def _without_content(self, kind: _Key, detector: str | None, key: str, value: Any) -> Any:
        if isinstance(value, int | float) and key not in _dialects.PAYLOAD_KEYS:
            return value  # A count of tokens or messages.
        is_known = _dialects.is_metadata(key, instrumented=self._instrumented, in_event=self._all_content)
        if kind != "content" and (is_known or kind != "plain" or self.rules.is_kept(key)):
            return value
        lost = self.lost
        self._drop({key: value} if detector else value)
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
