"""OpenInference's instrumentors."""

import re
from typing import Any

from evaltrace._content import dig, parse, text_of
from evaltrace._dialects._dialect import Arguments, Dialect, Role
from evaltrace._dialects._flattened import Flattened, numbered
from evaltrace._dialects._wrapping import keyword_arguments
from evaltrace._records import Span

_KIND = "openinference.span.kind"
_KINDS: dict[str, Role] = {
    "TOOL": "tool", "AGENT": "agent", "CHAIN": "chain", "LLM": "model", "EMBEDDING": "model", "RETRIEVER": "retriever",
}  # fmt: skip
_CLIENTS = ("openai", "anthropic", "bedrock", "google_genai", "vertexai", "litellm", "mistralai", "groq", "portkey")
_OFFERS = re.compile(r'"(?:tools|functions|prompt)"')  # A stored prompt may bring tools.
_DOCUMENT = re.compile(r"retrieval\.documents\.(\d+)\.document\.(id|metadata|content)")


def _role(span: Span) -> Role | None:
    if _KIND not in span.attributes:
        return None
    # Any span with "agent" in its name is labelled AGENT, tools too.
    kind = str(span.attributes[_KIND]).upper()
    return "tool" if "tool.name" in span.attributes and kind != "LLM" else _KINDS.get(kind, "other")


def _stops_for_calls(span: Span) -> bool:
    """OpenAI's Responses API and Gemini have no finish reason for calls, and some instrumentors record none."""
    client, request = span.scope.name.rpartition(".")[2], span.attributes.get("input.value")
    if client not in _CLIENTS or str(span.attributes.get(_KIND)).upper() != "LLM":
        return False
    is_whole = isinstance(request, str) and request.endswith("}") and '"model"' in request
    if client == "openai" and is_whole and not _OFFERS.search(str(request)):
        return False
    is_vague = client in ("google_genai", "vertexai") or (client == "openai" and span.name == "Response")
    return is_vague or "llm.finish_reason" not in span.attributes


def _arguments(key: str, text: str) -> Arguments | None:
    if key != "input.value":
        return None
    if text.startswith("{"):
        return keyword_arguments(key, text)
    return Arguments(text if isinstance(parse(text), list) else text_of([text])[1:-1], bare=True)


def _documents(span: Span) -> list[Any] | None:
    found: dict[str, dict[str, Any]] = {}
    for key, value in span.attributes.items():
        if key.startswith("retrieval.") and (match := _DOCUMENT.fullmatch(key)):
            found.setdefault(match[1], {})[match[2]] = value
    return list(found.values()) or None


def _message(item: dict[str, Any]) -> dict[str, Any]:
    fields = item["message"] if isinstance(item.get("message"), dict) else {}
    texts = (dig(part, "message_content", "text") for part in numbered(fields.get("contents")))
    calls = [call.get("tool_call") for call in numbered(fields.get("tool_calls"))]
    if name := fields.get("function_call_name"):
        calls.append({"name": name, "arguments": fields.get("function_call_arguments_json")})
    # Anthropic's results stand in a message of the user's.
    role = "tool" if fields.get("tool_call_id") and not calls else fields.get("role") or "other"
    return fields | {
        "role": role,
        "content": fields.get("content") or [*filter(None, texts)] or None,
        "tool_calls": calls,
    }


DIALECT = Dialect(
    kind_key=_KIND,
    kinds=_KINDS,
    tool_name=("tool.name",),
    agent_name=("agent.name", "graph.node.name", "graph.node.id"),
    call_id=("tool.id", "tool_call.id"),
    session=("session.id",),
    model=("llm.model_name",),
    input_tokens=("llm.token_count.prompt",),
    output_tokens=("llm.token_count.completion",),
    cache_read_tokens=("llm.token_count.prompt_details.cache_read",),
    cache_write_tokens=("llm.token_count.prompt_details.cache_write",),
    total_tokens=("llm.token_count.total",),
    cost=("llm.cost.total",),
    finish_reason=("llm.finish_reason",),
    tools_offered=("llm.tools.0.tool.json_schema",),
    cost_parts=("llm.cost.prompt", "llm.cost.completion"),
    provider=("llm.provider", "llm.system"),
    arguments=("input.value",),
    result=("output.value",),
    input=("input.value",),
    output=("output.value",),
    documents=("output.value",),
    content_keys=("llm.invocation_parameters", "llm.function_call", "tool.parameters"),
    content_prefixes=("tool.parameters.",),
    namespaces=(
        "llm.", "input.", "output.", "message.", "tool.", "tool_call.", "retrieval.", "document.", "reranker.",
        "embedding.",
    ),
    content_events=("llm.", "new_token"),
    drops_error_flag=("openinference.instrumentation.anthropic*", "openinference.instrumentation.bedrock*"),
    marks=("input.value", "output.value", "retrieval.documents.0.document.id"),
    scopes=("openinference.*",),
    kind_is_late=True,
    role=_role,
    is_withheld=lambda _span, _key, text: text == "__REDACTED__",
    unwrap_arguments=_arguments,
    history=lambda span: Flattened(span.attributes, "llm.input_messages.", _message),
    reply=lambda span: Flattened(span.attributes, "llm.output_messages.", _message),
    stops_for_calls=_stops_for_calls,
    find_documents=_documents,
)  # fmt: skip
