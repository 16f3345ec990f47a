"""What a platform recorded of a span, as attributes in the GenAI conventions."""

import ast
import contextlib
from typing import Any

from msgspec.structs import replace

from evaltrace import _dialects
from evaltrace import _names as names
from evaltrace._content import dig, number, optional_text, text_of, value_of
from evaltrace._dialects import Tokens, is_content, reply_messages, request_messages
from evaltrace._records import STATUS_ERROR, Attributes, Record, Resource, Span
from evaltrace.ingest._formats._ids import SPAN
from evaltrace.ingest._formats._spans._fields import some_id, with_numbers

_EXPORTED = "evaltrace.exported_from"
# Notes on a span until its trace is whole: a kind that is not known, and the ids of its children.
UNREAD, CHILDREN = "evaltrace.unread", "evaltrace.children"
_CHAIN = {"openinference.span.kind": "CHAIN"}  # The conventions have no word for what is a run only if outermost.
_OPERATIONS = {
    "agent": "invoke_agent", "tool": "execute_tool", "model": "chat", "embedding": "embeddings",
    "retriever": "retrieval",
}  # fmt: skip
# Of the attributes that a platform kept from OpenTelemetry, the filter knows the content in these.
_KNOWN = (
    "gen_ai.", "llm.", "openinference.", "tool.", "traceloop.", "ai.", "evaltrace.", "session.id", "pydantic_ai.",
    "gcp.vertex.", "error.type", "operation.cost", "mcp.",
)  # fmt: skip
_MAX_LITERAL = 100_000


def exported_from(platform: str) -> Resource:
    return Resource({_EXPORTED: platform})


def is_exported(record: Record) -> bool:
    return _EXPORTED in record.resource.attributes


def _value(given: Any) -> Any:
    """A platform stores JSON as text, and LangChain gives it a tool's arguments as Python prints them."""
    for _ in range(2):
        given = value_of(given) if isinstance(given, str) and given.startswith(("{", "[", '"')) else given
    if isinstance(given, str) and given.startswith("{'") and len(given) < _MAX_LITERAL:
        with contextlib.suppress(ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
            return ast.literal_eval(given)
    return given


def _arguments(given: Any) -> Any:
    """None where names were lost, since a rule would take the argument that it names for absent."""
    if not isinstance(given, dict):
        return given if given is None or isinstance(given, list) else text_of([given])[1:-1]
    if given.get("type") == "tool_call" and "args" in given:
        return given["args"]
    if "kwargs" in given and given.keys() <= {"args", "kwargs"} and isinstance(named := given["kwargs"], dict):
        unnamed = given.get("args")
        if not unnamed:
            return named
        return _arguments(unnamed[0]) if isinstance(unnamed, list) and len(unnamed) == 1 and not named else None
    return given


def _tool(given: Any, result: Any) -> Attributes:
    call_id = dig(given, "id") if dig(given, "type") == "tool_call" else None
    found = {names.ARGUMENTS: optional_text(_arguments(given)), names.RESULT: optional_text(result)}
    is_wrapped = _dialects.is_message(result) and any(
        dig(result, *path, "tool_call_id") for path in ((), ("kwargs",), ("data",))
    )
    if is_wrapped and (answers := _dialects.read_entry(result).answers):
        call_id = answers[0].id
        found |= {names.RESULT: answers[0].result, names.STATUS: "error" if answers[0].failed else None}
    return found | {names.CALL_ID: optional_text(call_id)}


def _model(given: Any, reply: Any) -> Attributes:
    # Langfuse lists the tools on offer as messages from them.
    asked = [one for one in request_messages(given) if dig(one, "role") != "tool" or not _defines_a_tool(one)]
    found = {"gen_ai.input.messages": asked, "gen_ai.output.messages": reply_messages(reply)}
    return {key: text_of(messages) for key, messages in found.items() if messages}


def _defines_a_tool(message: dict[str, Any]) -> bool:
    content = message.get("content")
    return "tool_call_id" not in message and bool(dig(content, "function", "name") or dig(content, "input_schema"))


def described(kind: str, name: str, given: Any, result: Any) -> Attributes:
    """`kind` is one of agent, chain, tool, model, embedding and retriever, or else anything."""
    given, result = _value(given), _value(result)
    found: Attributes = {names.OPERATION: _OPERATIONS.get(kind)} | (_CHAIN if kind == "chain" else {})
    if kind == "tool":
        found |= {names.TOOL_NAME: name} | _tool(given, result)
    elif kind == "model":
        found |= _model(given, result)
    elif kind == "retriever":
        found["gen_ai.retrieval.documents"] = optional_text(result)
    elif kind != "embedding":
        found |= {"input.value": optional_text(given), "output.value": optional_text(result)}
        found[names.AGENT_NAME] = name if kind == "agent" else None
    return {key: value for key, value in found.items() if value is not None}


def spent(model: Any, tokens: Tokens | None, cost: Any, provider: Any = None) -> Attributes:
    inputs, outputs, read, written = tokens if tokens and any(tokens) else Tokens(None, None)
    found = {
        names.MODEL: model if isinstance(model, str) else None,
        "gen_ai.provider.name": provider if isinstance(provider, str) else None,
        names.INPUT_TOKENS: inputs,
        names.OUTPUT_TOKENS: outputs,
        "gen_ai.usage.cache_read.input_tokens": read or None,
        "gen_ai.usage.cache_creation.input_tokens": written or None,
        "gen_ai.usage.cost": number(cost) or None,
    }
    return {key: value for key, value in found.items() if value is not None}


def with_original(span: Span, original: Attributes) -> Span:
    """A platform that was sent OpenTelemetry keeps the attributes, and their dialect knows better what they mean."""
    known = with_numbers(
        {k: v for k, v in original.items() if v is not None and (k.startswith(_KNOWN) or is_content(k))}
    )
    if not known:
        return span
    own, added = replace(span, attributes=known), dict(span.attributes)
    if (role := _dialects.role(own)) in ("tool", "agent", "retriever"):
        added.pop("openinference.span.kind", None)
        if role == "tool":
            added[names.OPERATION] = None
            added[names.TOOL_NAME] = None
            added |= {names.ARGUMENTS: None} if _dialects.arguments(own).text is not None else {}
            added |= {names.RESULT: None} if _dialects.result(own).text is not None else {}
    for side in ("input", "output"):
        if f"gen_ai.{side}.messages" in added:  # The same content, taken out of the API's wrapping.
            known.pop(f"{side}.value", None)
    # The platform's count has the cached tokens in it, whatever the original's had.
    counts = {key: value for key, value in added.items() if key.startswith("gen_ai.usage.")}
    return replace(span, attributes={k: v for k, v in added.items() if v is not None} | known | counts)


def rooted(records: list[Record], attributes: Attributes | None = None, name: str = "trace") -> list[Record]:
    """To a platform a trace is one run, though it may have several spans at its top and none above them."""
    spans = {record.span_id: record for record in records if type(record) is Span}
    tops = [span for span in spans.values() if not span.parent_id]
    if len(tops) == 1 and (len(spans) == 1 or _dialects.role(tops[0]) in ("agent", "chain")):
        (top,) = tops
        own = attributes or {}
        if _dialects.role(top) not in ("agent", "chain"):
            own = {key: value for key, value in own.items() if not is_content(key)}
        return [replace(top, attributes=own | top.attributes) if one is top else one for one in records]
    if not tops:
        return records
    first, root_id = tops[0], some_id(f"root of {tops[0].trace_id}", SPAN)
    start, end = min(span.start_ns for span in spans.values()), max(span.end_ns for span in spans.values())
    status = STATUS_ERROR if len(tops) == 1 and first.status == STATUS_ERROR else 0
    root = Span(first.trace_id, root_id, "", name, start, end, _CHAIN | (attributes or {}), status)
    under = (replace(one, parent_id=root_id) if type(one) is Span and not one.parent_id else one for one in records)
    return [*under, replace(root, resource=first.resource)]
