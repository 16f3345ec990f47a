"""OpenInference's instrumentors."""

import re
from typing import Any

from evaltrace._content import parse, text_of
from evaltrace._dialects._dialect import Arguments, Dialect, Role
from evaltrace._records import Span

_KIND = "openinference.span.kind"
_KINDS: dict[str, Role] = {
    "TOOL": "tool", "AGENT": "agent", "CHAIN": "chain", "LLM": "model", "EMBEDDING": "model", "RETRIEVER": "retriever",
}  # fmt: skip
_DOCUMENT = re.compile(r"retrieval\.documents\.(\d+)\.document\.(id|metadata|content)")


def _role(span: Span) -> Role | None:
    if _KIND not in span.attributes:
        return None
    # Any span with "agent" in its name is labelled AGENT, tools too.
    kind = str(span.attributes[_KIND]).upper()
    return "tool" if "tool.name" in span.attributes and kind != "LLM" else _KINDS.get(kind, "other")


def _arguments(key: str, text: str) -> Arguments | None:
    if key != "input.value" or text.startswith("{"):
        return None
    return Arguments(text if isinstance(parse(text), list) else text_of([text])[1:-1], bare=True)


def _documents(span: Span) -> list[Any] | None:
    numbered: dict[str, dict[str, Any]] = {}
    for key, value in span.attributes.items():
        if key.startswith("retrieval.") and (match := _DOCUMENT.fullmatch(key)):
            numbered.setdefault(match[1], {})[match[2]] = value
    return list(numbered.values()) or None


DIALECT = Dialect(
    kind_key=_KIND,
    kinds=_KINDS,
    tool_name=("tool.name",),
    call_id=("tool.id", "tool_call.id"),
    session=("session.id",),
    model=("llm.model_name",),
    input_tokens=("llm.token_count.prompt",),
    output_tokens=("llm.token_count.completion",),
    cost=("llm.cost.total",),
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
    marks=("input.value", "output.value", "retrieval.documents.0.document.id"),
    scopes=("openinference.*",),
    kind_is_late=True,
    role=_role,
    is_withheld=lambda _span, _key, text: text == "__REDACTED__",
    unwrap_arguments=_arguments,
    find_documents=_documents,
)  # fmt: skip
