"""Arguments, results, questions and answers, taken out of each dialect's wrapping."""

from typing import Any

from evaltrace import _names as names
from evaltrace._content import MALFORMED, parse, text_of
from evaltrace._dialects._lookup import ADK_SCOPE, KIND, text
from evaltrace._dialects._messages import words
from evaltrace._records import Span
from evaltrace.run import Status

_ADK_RESULT = "gcp.vertex.agent.tool_response"
_HIDDEN = "__REDACTED__"  # OpenInference's own mask.
_ARGUMENTS = (
    names.ARGUMENTS,
    "input.value",
    "gcp.vertex.agent.tool_call_args",
    "traceloop.entity.input",
    "tool_arguments",
)
_RESULTS = (names.RESULT, "output.value", _ADK_RESULT, "traceloop.entity.output", "tool_response")
_INPUTS = (
    names.INPUT, "input.value", "gen_ai.input.messages", "traceloop.entity.input", "gen_ai.task.input",
    "gcp.vertex.agent.llm_request",
)  # fmt: skip
_OUTPUTS = (
    names.OUTPUT, "final_result", "output.value", "gen_ai.output.messages", "traceloop.entity.output",
    "gen_ai.task.output", "gcp.vertex.agent.llm_response", "gen_ai.completion.0.content",
)  # fmt: skip
_SPOKEN = frozenset(_INPUTS + _OUTPUTS)
_APPROVING = (True, "approve", "approved", "accept", "yes", "y")


def _first(span: Span, keys: tuple[str, ...]) -> tuple[str, str | None]:
    attributes = span.attributes
    for key in keys:
        if key in attributes and not attributes.get(names.CONTENT_MISSING):
            value = text(attributes[key])
            # With content switched off, ADK writes {} for everything.
            if value != _HIDDEN and not (value == "{}" == attributes.get(_ADK_RESULT, "{}") and key.startswith("gcp.")):
                return key, value
    return "", None


def _event(span: Span, name: str, key: str) -> str | None:
    if not span.events or span.attributes.get(names.CONTENT_MISSING):
        return None
    return next((text(event.attributes.get(key)) for event in reversed(span.events) if event.name == name), None)


def _dig(value: Any, *path: str | int) -> Any:
    for part in path:
        try:
            value = None if isinstance(value, str) else value[part]
        except (LookupError, TypeError):
            return None
    return value


def _is_traceloop(span: Span) -> bool:
    return "traceloop.span.kind" in span.attributes or "traceloop.entity.name" in span.attributes


def arguments(span: Span) -> tuple[str | None, bool]:
    """The arguments as JSON text, and whether they are one value without its name."""
    key, found = _first(span, _ARGUMENTS)
    if found is None:
        # Strands, in its older and its newer form.
        details = parse(_event(span, "gen_ai.client.inference.operation.details", "gen_ai.input.messages") or "")
        found = _event(span, "gen_ai.tool.message", "content") or text(_dig(details, 0, "parts", 0, "arguments"))
    elif key == "input.value" and not found.startswith("{"):
        return found if isinstance(parse(found), list) else text_of([found])[1:-1], True
    elif _is_traceloop(span) and isinstance(value := parse(found), dict):
        if "input_str" in value or ("inputs" in value and "kwargs" in value):
            inputs = value.get("inputs")
            return (text_of(inputs), False) if inputs is not None else (text_of([value.get("input_str")])[1:-1], True)
        if value.keys() == {"args", "kwargs"} and not value["args"]:
            found = text_of(value["kwargs"])
    return found, False


def _adk_status(value: dict[str, Any]) -> Status:
    error = value.get("error")
    if isinstance(error, str) and error.startswith("This tool call requires confirmation"):
        return "pending"
    if error == "This tool call is rejected.":
        return "denied"
    return "error" if error or value.get("isError") is True or value.get("status") == "error" else "ok"


def result(span: Span) -> tuple[str | None, Status]:
    """The result, and the status that it alone shows: some frameworks turn a failure into a message."""
    key, found = _first(span, _RESULTS)
    if found is None:
        found = _event(span, "gen_ai.choice", "message")
        for event in span.events:
            if "gen_ai.output.messages" in event.attributes and not span.attributes.get(names.CONTENT_MISSING):
                found = text(
                    _dig(parse(text(event.attributes["gen_ai.output.messages"]) or ""), 0, "parts", 0, "response")
                )
        return (found and (words(parse(found)) if found.startswith("[") else None)) or found, "ok"
    adk = key == _ADK_RESULT or span.scope.name == ADK_SCOPE
    if not found.startswith("{") or not (key != names.RESULT or adk or _is_traceloop(span)):
        return found, "ok"
    value = parse(found)
    if not isinstance(value, dict):
        return found, "ok"
    if adk:
        return found, _adk_status(value)
    message = value.get("data") if value.get("type") == "tool" else _dig(value, "output", "kwargs")
    if isinstance(message, dict) and "content" in message:
        return words(message["content"]) or text(message["content"]), "error" if message.get(
            "status"
        ) == "error" else "ok"
    return text(value["output"]) if _is_traceloop(span) and value.keys() == {"output", "kwargs"} else found, "ok"


def _message(item: Any) -> tuple[str, Any]:
    if isinstance(item, list) and len(item) == 2:
        return str(item[0]), item[1]
    if not isinstance(item, dict):
        return "", None
    body = next((item[key] for key in ("data", "kwargs") if isinstance(item.get(key), dict)), item)
    return str(body.get("role") or body.get("type") or item.get("type")), body.get("content", body.get("parts"))


def _said(found: str, roles: tuple[str, ...]) -> str | None:
    """What one side said last, if this is a list of messages or a state that holds one. Otherwise the text itself."""
    value = parse(found) if found.startswith(("{", "[")) else MALFORMED
    if isinstance(value, dict):
        paths = (("messages",), ("outputs", "messages"), ("inputs", "messages"), ("contents",))
        lists = [_dig(value, *path) for path in paths] + [[value.get("content")]]
        value = next((one for one in lists if isinstance(one, list) and one and isinstance(one[-1], dict | list)), None)
    messages = [_message(item) for item in value] if isinstance(value, list) else []
    if not any(role in ("user", "human", "assistant", "ai", "model") for role, _ in messages):
        return found
    return next((said for role, content in reversed(messages) if role in roles and (said := words(content))), None)


def has_words(span: Span) -> bool:
    """A quick test of whether `question` or `answer` could find anything."""
    return bool(span.events) or not _SPOKEN.isdisjoint(span.attributes)


def question(span: Span) -> str | None:
    key, found = _first(span, _INPUTS)
    if key == names.INPUT:
        return found
    if found is None:
        found = _event(span, "gen_ai.user.message", "content")
        return (found and (words(parse(found)) if found.startswith("[") else None)) or found
    return _said(found, ("user", "human"))


def answer(span: Span) -> str | None:
    key, found = _first(span, _OUTPUTS)
    if key in (names.OUTPUT, "final_result"):
        return found
    if found is None:
        found = _event(span, "gen_ai.choice", "message")
        return words(parse(found)) if found and found.startswith("[{") else found
    return _said(found, ("assistant", "ai", "model"))


def deferred(span: Span) -> list[dict[str, Any]]:
    """pydantic-ai ends a paused run with the calls that wait for approval as its result."""
    found = span.attributes.get("final_result")
    value = parse(found) if isinstance(found, str) and found.startswith('{"calls"') else None
    lists = [_dig(value, key) for key in ("calls", "approvals")]
    calls = [call for one in lists if isinstance(one, list) for call in one]
    return [call for call in calls if isinstance(call, dict) and isinstance(call.get("tool_name"), str)]


def resumption(span: Span) -> str | None:
    """ "yes" if the run continues an earlier one, and "approved" if it also records that a person agreed."""
    if span.attributes.get("pydantic_ai.new_message_index"):
        return "yes"
    found = text(span.attributes.get("input.value" if KIND in span.attributes else "traceloop.entity.input"))
    if not found or '"resume"' not in found[:200]:
        return None
    command = parse(found)  # LangGraph's `Command`.
    command = _dig(command, "inputs") or command
    if not isinstance(command, dict) or "goto" not in command or command.get("resume") is None:
        return None
    decision = command["resume"]
    decisions = decision.get("decisions", [decision]) if isinstance(decision, dict) else decision
    found_words = [
        one.get("type", one.get("approved")) if isinstance(one, dict) else one
        for one in (decisions if isinstance(decisions, list) else [decisions])
    ]
    agreed = found_words and all((w.lower() if isinstance(w, str) else w) in _APPROVING for w in found_words)
    return "approved" if agreed else "yes"
