"""What a span is and how it ended, in each dialect."""

import math
import re
from typing import Any, Literal

from evaltrace import _names as names
from evaltrace._content import MARKER, parse, text_of
from evaltrace._records import STATUS_ERROR, Span
from evaltrace.run import Status

Role = Literal["agent", "chain", "tool", "step", "model", "retriever", "approval", "other", "ignored"]

KIND = "openinference.span.kind"
ADK_SCOPE = "gcp.vertex.agent"
_OUTPUT_FUNCTION = "running output function"

_OPERATIONS: dict[object, Role] = {
    "execute_tool": "tool", "invoke_agent": "agent", "invoke_workflow": "agent", "execute_task": "other",
    "chat": "model", "generate_content": "model", "text_completion": "model", "embeddings": "model",
    "retrieval": "retriever", "vector_db_retrieve": "retriever",
}  # fmt: skip
_KINDS: dict[object, Role] = {
    "TOOL": "tool", "AGENT": "agent", "CHAIN": "chain", "LLM": "model", "EMBEDDING": "model", "RETRIEVER": "retriever",
    "tool": "tool", "agent": "agent", "workflow": "agent", "task": "other",  # OpenLLMetry's.
}  # fmt: skip
_OURS: dict[str, Role] = {names.FEEDBACK: "ignored", names.APPROVAL: "approval"}
_MODEL_KEYS = (names.MODEL, "llm.request.type", names.INPUT_TOKENS, names.COST_USD)
_STATUSES: dict[object, Status] = {"ok": "ok", "error": "error", "denied": "denied", "pending": "pending"}
# Exceptions with which frameworks pause a run, or steer it.
_SIGNALS: dict[str, Status] = {
    "GraphInterrupt": "pending", "NodeInterrupt": "pending", "ApprovalRequired": "pending", "CallDeferred": "pending",
    "InterruptException": "pending", "ParentCommand": "ok",
}  # fmt: skip
_ERROR_NAME = re.compile(r"([A-Z]\w{0,60}(?:Error|Exception|Interrupt|Exceeded|Timeout))[(:]")


def role(span: Span) -> Role:
    """A "chain" is a workflow only if it is outermost and does an agent's work."""
    attributes = span.attributes
    if span.name in _OURS:
        return _OURS[span.name]
    if names.STEP in attributes:
        return "step"
    try:
        found = _OPERATIONS.get(attributes.get(names.OPERATION)) or _other_role(span)
    except TypeError:  # A list or a mapping where a word belongs.
        return "other"
    if found == "tool" and (span.name == "execute_tool (merged)" or "logfire.msg" in attributes):
        # ADK sums up parallel calls in a span of their own, and pydantic-ai traces an output function as a tool.
        return "tool" if str(attributes.get("logfire.msg", _OUTPUT_FUNCTION))[:23] != _OUTPUT_FUNCTION else "other"
    return found


def _other_role(span: Span) -> Role:
    attributes = span.attributes
    if KIND in attributes:
        # Any span with "agent" in its name is labelled AGENT, tools too.
        kind = str(attributes[KIND]).upper()
        return "tool" if "tool.name" in attributes and kind != "LLM" else _KINDS.get(kind, "other")
    if found := _KINDS.get(attributes.get("traceloop.span.kind")):
        return found
    if names.OPERATION in attributes:
        return "other"
    if names.TOOL_NAME in attributes or span.name.startswith("execute_tool "):
        return "tool"
    if span.name.startswith(("invoke_agent ", "invoke_workflow ", "agent_run [")) or span.name == "agent run":
        return "agent"
    return "other" if attributes.keys().isdisjoint(_MODEL_KEYS) else "model"


def text(value: Any) -> str | None:
    return value if value is None or type(value) is str else text_of(value)


def number(value: Any) -> float | None:
    if isinstance(value, str):
        value = parse(value)
    return value if isinstance(value, int | float) and abs(value) < 1e300 and math.isfinite(value) else None


def flag(value: Any) -> bool:
    return value is not None and (value is True or value in ("true", "True"))


def metadata(span: Span) -> dict[str, Any]:
    """OpenInference keeps LangGraph's facts in one JSON attribute."""
    value = span.attributes.get("metadata")
    value = parse(value) if isinstance(value, str) else value
    return value if isinstance(value, dict) else {}


def name_of(span: Span) -> str:
    """The span's name without the operation that a convention put before it."""
    operation, _, rest = span.name.partition(" ")
    return (
        rest if rest and (operation in _OPERATIONS or operation == span.attributes.get(names.OPERATION)) else span.name
    )


def tool_name(span: Span) -> str:
    attributes = span.attributes
    found = attributes.get(names.TOOL_NAME) or attributes.get("tool.name") or attributes.get("traceloop.entity.name")
    return text(found) or name_of(span)


def call_id(span: Span) -> str | None:
    attributes = span.attributes
    found = attributes.get(names.CALL_ID) or attributes.get("traceloop.association.properties.lc_tool_call_id")
    if found is None and KIND in attributes:
        found = attributes.get("tool.id") or attributes.get("tool_call.id") or metadata(span).get("lc_tool_call_id")
    found = text(found)
    return found if found and MARKER not in found and found != "<not specified>" else None


def error_type(span: Span) -> str | None:
    if found := span.attributes.get(names.ERROR_TYPE):
        return text(found)
    for event in reversed(span.events):
        if event.name == "exception" and (found := event.attributes.get("exception.type")):
            return text(found)
    named = _ERROR_NAME.match(span.status_message)
    return named[1] if named else None


def declared_status(span: Span) -> Status | None:
    value = span.attributes.get(names.STATUS)
    return _STATUSES.get(value) if isinstance(value, str) else None


def span_status(span: Span) -> Status:
    """How the span ended, going by what redaction leaves."""
    attributes = span.attributes
    raised = span.status == STATUS_ERROR or span.events or names.ERROR_TYPE in attributes
    if raised and (signal := _SIGNALS.get((error_type(span) or "").rpartition(".")[2])):
        return signal
    if "pydantic_ai.tool.deferral.name" in attributes:
        return "pending"
    failed = (
        span.status == STATUS_ERROR
        or attributes.get(names.ERROR_TYPE)
        or attributes.get("gen_ai.tool.status") == "error"
    )
    return "error" if failed else "ok"


def pauses_silently(span: Span) -> bool:
    """Strands and OpenAI Agents show a pause only by what the span lacks."""
    return span.scope.name.startswith("strands") or span.scope.name.endswith("openai_agents")


def seems_paused(span: Span) -> bool:
    attributes = span.attributes
    if span.scope.name.startswith("strands"):
        return "gen_ai.tool.status" not in attributes and "tool.status" not in attributes
    return pauses_silently(span) and "input.value" in attributes and "output.value" not in attributes


def _first_count(attributes: dict[str, Any], keys: tuple[str, ...]) -> int | None:
    for key in keys:
        if key in attributes:
            value = attributes[key]
            count = value if type(value) is int else number(value)
            if count is not None and count >= 0:
                return int(count)
    return None


_INPUT_TOKENS = (
    names.INPUT_TOKENS, "llm.token_count.prompt", "gen_ai.usage.prompt_tokens", "gen_ai.aggregated_usage.input_tokens",
)  # fmt: skip
_OUTPUT_TOKENS = (
    names.OUTPUT_TOKENS, "llm.token_count.completion", "gen_ai.usage.completion_tokens",
    "gen_ai.aggregated_usage.output_tokens",
)  # fmt: skip
_COSTS = (names.COST_USD, "operation.cost", "llm.cost.total", "gen_ai.usage.cost")


def usage(span: Span) -> tuple[int | None, int | None, float | None]:
    """Input tokens, output tokens and cost in USD."""
    attributes, cost = span.attributes, None
    for key in _COSTS:
        if key in attributes and (value := number(attributes[key])) is not None and value >= 0:
            cost = value
            break
    inputs, outputs = attributes.get(names.INPUT_TOKENS), attributes.get(names.OUTPUT_TOKENS)
    if type(inputs) is int and type(outputs) is int and inputs | outputs >= 0:
        return inputs, outputs, cost
    return _first_count(attributes, _INPUT_TOKENS), _first_count(attributes, _OUTPUT_TOKENS), cost


_MODEL_NAMES = (names.MODEL, "llm.model_name", "traceloop.association.properties.ls_model_name")


def model_name(span: Span) -> str | None:
    for key in _MODEL_NAMES:
        if (found := span.attributes.get(key)) and found != "unknown":
            return found if type(found) is str else None
    return None


_SESSIONS = (names.SESSION, "session.id", "traceloop.association.properties.thread_id", "gcp.vertex.agent.session_id")
SESSION_KEYS = frozenset(_SESSIONS)


def session(span: Span) -> str | None:
    for key in _SESSIONS:
        if found := span.attributes.get(key):
            return text(found)
    return None
