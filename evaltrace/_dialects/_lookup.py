"""What a span is and how it ended, in whichever dialect."""

import functools
import re
from collections.abc import Callable, Iterable
from typing import Any, Literal

from evaltrace import _names as names
from evaltrace._content import MARKER, optional_text
from evaltrace._dialects._dialect import Decision, Dialect, Keys, Role, Team
from evaltrace._dialects._stacks import DIALECTS
from evaltrace._dialects._tables import dialects_of, matcher, merged
from evaltrace._records import STATUS_ERROR, Event, Span
from evaltrace.run import Status

OPERATIONS: dict[object, Role] = {
    "execute_tool": "tool", "invoke_agent": "agent", "invoke_workflow": "agent", "execute_task": "other",
    "chat": "model", "generate_content": "model", "text_completion": "model", "embeddings": "model",
    "retrieval": "retriever", "vector_db_retrieve": "retriever",
}  # fmt: skip
_OURS: dict[str, Role] = {names.FEEDBACK: "ignored", names.APPROVAL: "approval"}
_MODEL_KEYS = (names.MODEL, names.INPUT_TOKENS, names.COST_USD)
_STATUSES: dict[object, Status] = {"ok": "ok", "error": "error", "denied": "denied", "pending": "pending"}
_ERROR_NAME = re.compile(r"([A-Z]\w{0,60}(?:Error|Exception|Interrupt|Exceeded|Timeout))[(:]")
_METHOD = re.compile(r"(?<=.)\.(?:a?run|a?forward|__call__)$")  # An instrumentor names a span after what it wraps.
_CALL_KEY = re.compile(
    r"(?P<name>(?:^|[._])(?:tool(?:[._]?call)?|function[._]?call)[._]?(?:name|id|args|arguments|input)$)"
    r"|(?P<kind>(?:kind|type|operation)$)",
    re.IGNORECASE,
)
_CALL_KIND = re.compile(
    r'"?(?:(?:call|run|use|invoke)[._-]?)?(?:tool|function[._-]?call)(?:[._-]?(?:call|use|execution))?"?', re.IGNORECASE
)
_CALL_NAME = re.compile(
    r"\btools?[ ._/-]?(?:call|use|execution)\b|\b(?:call|run|invoke)[ ._-]?tool\b|^tool[:.]", re.IGNORECASE
)

PAUSES, EXHAUSTED = frozenset(merged("pauses")), merged("exhausted")
_STEERS = frozenset(merged("steers"))
_TOOL_NAMES, _CALL_IDS, _MODELS, _SESSIONS = map(merged, ("tool_name", "call_id", "model", "session"))
_AGENT_NAMES = merged("agent_name")
SESSION_KEYS = frozenset(_SESSIONS)
_is_agent_name = matcher(merged("agent_names"))


def role(span: Span) -> Role:
    attributes = span.attributes
    if span.name in _OURS:
        return _OURS[span.name]
    if names.STEP in attributes:
        return "step"
    try:
        found = OPERATIONS.get(attributes.get(names.OPERATION)) or _other_role(span)
    except TypeError:  # A list or a mapping where a word belongs.
        return "other"
    if found == "tool":
        for dialect in dialects_of(span):
            if dialect.is_no_call(span):
                return "other"
    return found


def _other_role(span: Span) -> Role:
    attributes = span.attributes
    for dialect in dialects_of(span):
        if found := dialect.role(span) or dialect.kinds.get(attributes.get(dialect.kind_key, "")):
            return found
    if names.OPERATION in attributes:
        return "unread" if _CALL_KIND.fullmatch(str(attributes[names.OPERATION])) else "other"
    if names.TOOL_NAME in attributes or span.name.startswith("execute_tool "):
        return "tool"
    if _is_agent_name(span.name):
        return "agent"
    if not attributes.keys().isdisjoint(_MODEL_KEYS):
        return "model"
    return "unread" if _looks_like_a_call(span) else "other"


@functools.lru_cache(4096)
def _key_hint(key: str) -> str | None:
    return found.lastgroup if (found := _CALL_KEY.search(key)) else None


def _looks_like_a_call(span: Span) -> bool:
    for key, value in span.attributes.items():
        hint = _key_hint(key)
        if hint == "name" or (hint == "kind" and isinstance(value, str) and _CALL_KIND.fullmatch(value)):
            return True
    return names.UNREAD in span.attributes or bool(_CALL_NAME.search(span.name))


def first_of(span: Span, keys: Keys) -> Any:
    attributes = span.attributes
    for key in keys:
        if found := attributes.get(key):
            return found
    return None


def name_of(span: Span) -> str:
    """The span's name without the operation that a convention put before it."""
    operation, _, rest = span.name.partition(" ")
    return (
        rest if rest and (operation in OPERATIONS or operation == span.attributes.get(names.OPERATION)) else span.name
    )


def tool_name(span: Span) -> str:
    found = first_of(span, _TOOL_NAMES) or next(
        filter(None, (one.find_tool_name(span) for one in dialects_of(span))), None
    )
    return optional_text(found) or name_of(span)


def declared_name(span: Span, name: str) -> str:
    return next(filter(None, (dialect.declared_name(name) for dialect in dialects_of(span))), name)


def agent_name(span: Span) -> str | None:
    """Of an agent's span. A workflow is no agent."""
    if found := first_of(span, _AGENT_NAMES):
        return optional_text(found)
    is_workflow = span.attributes.get(names.OPERATION) == "invoke_workflow" or span.name == "invoke_agent"
    return None if is_workflow else _METHOD.sub("", name_of(span))


def caller(span: Span) -> str | None:
    """The agent that a tool's own span names."""
    found = (dialect.find_agent(span) for dialect in dialects_of(span))
    return optional_text(span.attributes.get(names.AGENT_NAME) or next(filter(None, found), None))


def is_prefixed(name: str, declared: str) -> bool:
    """A client may put its server's name before a tool's."""
    return name.endswith(declared) and name[: -len(declared) or None].endswith(("_", "-", ".", ":", "/"))


def relays_calls(span: Span) -> bool:
    return any(dialect.relays_calls for dialect in dialects_of(span))


def traces_calls(span: Span) -> bool:
    return any(dialect.traces_calls for dialect in dialects_of(span)) and role(span) == "agent"


def own_calls(spans: Iterable[Span]) -> Callable[[str], object]:
    """A test for the names with which the frameworks of these spans answer."""
    return matcher(tuple({name: None for span in spans for one in dialects_of(span) for name in one.own_calls}))


def team(span: Span) -> Team | None:
    return next(filter(None, (dialect.team(span) for dialect in dialects_of(span))), None)


def call_id(span: Span) -> str | None:
    given = first_of(span, _CALL_IDS) or next(filter(None, (one.find_call_id(span) for one in dialects_of(span))), None)
    found = optional_text(given)
    return found if found and MARKER not in found and found != "<not specified>" else None


def session(span: Span) -> str | None:
    return optional_text(first_of(span, _SESSIONS))


def model_name(span: Span) -> str | None:
    for key in _MODELS:
        if (found := span.attributes.get(key)) and found != "unknown":
            return found if type(found) is str else None
    return None


def error_type(span: Span) -> str | None:
    if found := span.attributes.get(names.ERROR_TYPE):
        return optional_text(found)
    for event in reversed(span.events):
        if event.name == "exception" and (found := event.attributes.get("exception.type")):
            return optional_text(found)
    named = _ERROR_NAME.match(span.status_message)
    return named[1] if named else None


def declared_status(span: Span) -> Status | None:
    value = span.attributes.get(names.STATUS)
    return _STATUSES.get(value) if isinstance(value, str) else None


def span_status(span: Span) -> Status:
    """How the span ended, going by what redaction leaves."""
    attributes = span.attributes
    if span.status == STATUS_ERROR or span.events or names.ERROR_TYPE in attributes:
        raised = (error_type(span) or "").rpartition(".")[2]
        if raised in PAUSES or raised in _STEERS:
            return "pending" if raised in PAUSES else "ok"
    for dialect in dialects_of(span):
        if found := dialect.status(span):
            return found
    return "error" if span.status == STATUS_ERROR or attributes.get(names.ERROR_TYPE) else "ok"


def seems_paused(span: Span) -> bool | None:
    """None unless its dialect shows a pause only by what the span lacks."""
    return next((found for one in dialects_of(span) if (found := one.seems_paused(span)) is not None), None)


def never_ran(span: Span) -> bool:
    return any(dialect.never_ran(span) for dialect in dialects_of(span))


def is_inner(span: Span) -> bool:
    return any(dialect.is_inner(span) for dialect in dialects_of(span))


def root_hides_crash(span: Span) -> bool:
    return any(dialect.root_hides_crash for dialect in dialects_of(span))


def hiding_pauses(span: Span) -> Dialect | None:
    """The span's dialect, if in it only content shows a pause."""
    return next((dialect for dialect in dialects_of(span) if dialect.pause_is_content), None)


def deferred(span: Span) -> list[tuple[str, str]]:
    return [call for dialect in dialects_of(span) for call in dialect.deferred(span) or ()]


def resumption(span: Span) -> Literal["yes", "approved"] | None:
    """Whether the run continues an earlier one. "approved", if it also records that a person agreed."""
    for dialect in dialects_of(span):
        if found := dialect.resumption(span):
            return found
    return None


def decision(event: Event) -> Decision | None:
    return next(filter(None, (dialect.decision(event) for dialect in DIALECTS)), None)
