"""LangChain and LangGraph, as OpenInference and OpenLLMetry record them."""

import contextlib
import sys
from typing import Any, Literal

from evaltrace._content import dig, optional_text, parse
from evaltrace._dialects._chat import words
from evaltrace._dialects._dialect import Dialect, Result
from evaltrace._records import Span

_APPROVING = (True, "approve", "approved", "accept", "yes", "y")


def _metadata(span: Span) -> dict[str, Any]:
    """OpenInference keeps LangGraph's facts in one JSON attribute."""
    value = span.attributes.get("metadata")
    value = parse(value) if isinstance(value, str) else value
    return value if isinstance(value, dict) else {}


def _current_span() -> Any:
    if instrumentor := sys.modules.get("openinference.instrumentation.langchain"):
        with contextlib.suppress(Exception):  # It raises until LangChain itself has been imported.
            return instrumentor.get_current_span()
    return None


def _result(_key: str, text: str) -> Result | None:
    """A tool's result comes wrapped in a `ToolMessage`."""
    if not (text.startswith("{") and isinstance(value := parse(text), dict)):
        return None
    message = value.get("data") if value.get("type") == "tool" else dig(value, "output", "kwargs")
    if not (isinstance(message, dict) and "content" in message):
        return None
    content = words(message["content"]) or optional_text(message["content"])
    return Result(content, "error" if message.get("status") == "error" else "ok")


def _resumption(span: Span) -> Literal["yes", "approved"] | None:
    """A run that goes on from a pause has a `Command` as its input."""
    found = optional_text(span.attributes.get("input.value") or span.attributes.get("traceloop.entity.input"))
    if not found or '"resume"' not in found[:200]:
        return None
    command = parse(found)
    command = dig(command, "inputs") or command
    if not isinstance(command, dict) or "goto" not in command or command.get("resume") is None:
        return None
    decision = command["resume"]
    decisions = decision.get("decisions", [decision]) if isinstance(decision, dict) else decision
    said = [
        one.get("type", one.get("approved")) if isinstance(one, dict) else one
        for one in (decisions if isinstance(decisions, list) else [decisions])
    ]
    agreed = said and all((word.lower() if isinstance(word, str) else word) in _APPROVING for word in said)
    return "approved" if agreed else "yes"


DIALECT = Dialect(
    pauses=("GraphInterrupt", "NodeInterrupt"),
    steers=("ParentCommand",),
    exhausted=("GraphRecursionError",),
    contexts=("ToolRuntime",),
    current_span=_current_span,
    marks=("metadata", "openinference.span.kind", "traceloop.span.kind", "traceloop.entity.name"),
    is_inner=lambda span: "langgraph_node" in _metadata(span),
    find_agent=lambda span: _metadata(span).get("lc_agent_name"),
    find_call_id=lambda span: _metadata(span).get("lc_tool_call_id"),
    unwrap_result=_result,
    resumption=_resumption,
)
