"""The Vercel AI SDK, with `experimental_telemetry`."""

from typing import Any

from evaltrace._content import value_of
from evaltrace._dialects._dialect import Dialect, Role
from evaltrace._dialects._wrapping import quoted_result
from evaltrace._records import Span

_FUNCTIONS = {"generateText": "doGenerate", "streamText": "doStream", "generateObject": "doGenerate",
              "streamObject": "doStream"}  # fmt: skip
_KINDS: dict[str, Role] = {
    "ai.toolCall": "tool",
    "ai.embed.doEmbed": "model",
    "ai.embedMany.doEmbed": "model",
    **{f"ai.{function}": "agent" for function in _FUNCTIONS},
    **{f"ai.{function}.{request}": "model" for function, request in _FUNCTIONS.items()},
}
_CACHE_READ = "ai.usage.inputTokenDetails.cacheReadTokens"


def _cache_is_beside(span: Span) -> bool:
    """Before version 6, which added the details, it passed on each provider's own count."""
    attributes = span.attributes
    old = "ai.usage.cachedInputTokens" in attributes and _CACHE_READ not in attributes
    return old and any(word in str(attributes.get("ai.model.provider")) for word in ("anthropic", "bedrock"))


def _reply(span: Span) -> list[Any] | None:
    text, calls = span.attributes.get("ai.response.text"), span.attributes.get("ai.response.toolCalls")
    calls = value_of(calls) if isinstance(calls, str) else calls
    return [{"role": "assistant", "content": text, "toolCalls": calls}] if text or calls else None


DIALECT = Dialect(
    kind_key="ai.operationId",
    kinds=_KINDS,
    tool_name=("ai.toolCall.name",),
    agent_name=("ai.telemetry.functionId",),
    call_id=("ai.toolCall.id",),
    session=("ai.telemetry.metadata.sessionId",),
    model=("ai.model.id",),
    input_tokens=("ai.usage.inputTokens", "ai.usage.promptTokens"),
    output_tokens=("ai.usage.outputTokens", "ai.usage.completionTokens"),
    finish_reason=("ai.response.finishReason",),
    cache_read_tokens=(_CACHE_READ, "ai.usage.cachedInputTokens"),
    cache_write_tokens=("ai.usage.inputTokenDetails.cacheWriteTokens",),
    total_tokens=("ai.usage.totalTokens",),
    provider=("ai.model.provider",),
    cache_is_beside=_cache_is_beside,
    arguments=("ai.toolCall.args",),
    result=("ai.toolCall.result",),
    input=("ai.prompt.messages", "ai.prompt"),
    output=("ai.response.text", "ai.response.object"),
    namespaces=("ai.",),
    content_events=("ai.",),
    unwrap_result=quoted_result,
    reply=_reply,
)
