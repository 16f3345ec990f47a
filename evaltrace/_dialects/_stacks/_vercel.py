"""The Vercel AI SDK, with `experimental_telemetry`."""

from typing import Any

from evaltrace._content import value_of
from evaltrace._dialects._dialect import Dialect, Role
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
    arguments=("ai.toolCall.args",),
    result=("ai.toolCall.result",),
    input=("ai.prompt.messages", "ai.prompt"),
    output=("ai.response.text", "ai.response.object"),
    namespaces=("ai.",),
    content_events=("ai.",),
    reply=_reply,
)
