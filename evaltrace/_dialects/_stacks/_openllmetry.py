"""OpenLLMetry's instrumentors and decorators."""

from typing import Any

from evaltrace._content import optional_text, parse, text_of
from evaltrace._dialects._dialect import Arguments, Dialect, Result
from evaltrace._dialects._flattened import Flattened, numbered
from evaltrace._dialects._wrapping import keyword_arguments

_PROPERTY = "traceloop.association.properties"
_SAYS_KIND = frozenset(("llm.request.type", "traceloop.span.kind", "gen_ai.operation.name", "gen_ai.tool.name"))


def _arguments(key: str, text: str) -> Arguments | None:
    if not isinstance(value := parse(text), dict):
        return None
    if "input_str" in value or ("inputs" in value and "kwargs" in value):
        if (inputs := value.get("inputs")) is not None:
            return Arguments(text_of(inputs))
        return Arguments(text_of([value.get("input_str")])[1:-1], bare=True)
    return keyword_arguments(key, text)


def _result(_key: str, text: str) -> Result | None:
    value = parse(text) if text.startswith("{") else None
    wrapped = isinstance(value, dict) and value.keys() == {"output", "kwargs"}
    return Result(optional_text(value["output"])) if value and wrapped else None


def _message(fields: dict[str, Any]) -> dict[str, Any]:
    """The form that it had before it took up the GenAI conventions."""
    content = fields.get("content")
    blocks = parse(content) if isinstance(content, str) and content.startswith('[{"') else None
    content = blocks if isinstance(blocks, list) and all("type" in str(block) for block in blocks) else content
    return {"role": "assistant"} | fields | {"content": content, "tool_calls": numbered(fields.get("tool_calls"))}


DIALECT = Dialect(
    kind_key="traceloop.span.kind",
    kinds={"tool": "tool", "agent": "agent", "workflow": "agent", "task": "other"},
    live_names=("*.workflow", "*.agent"),
    tool_name=("traceloop.entity.name",),
    call_id=(f"{_PROPERTY}.lc_tool_call_id",),
    session=(f"{_PROPERTY}.thread_id",),
    model=(f"{_PROPERTY}.ls_model_name",),
    finish_reason=("gen_ai.completion.0.finish_reason",),
    tools_offered=("llm.request.functions.0.name",),
    arguments=("traceloop.entity.input",),
    result=("traceloop.entity.output",),
    input=("traceloop.entity.input", "gen_ai.task.input"),
    output=("traceloop.entity.output", "gen_ai.task.output", "gen_ai.completion.0.content"),
    documents=("traceloop.entity.output", "gen_ai.task.output"),
    namespaces=("traceloop.",),
    drops_error_flag=("opentelemetry.instrumentation.anthropic*", "opentelemetry.instrumentation.bedrock*"),
    marks=("traceloop.entity.name", "llm.request.type", "gen_ai.prompt.0.role", "gen_ai.completion.0.role"),
    role=lambda span: "model" if span.attributes.keys() & _SAYS_KIND == {"llm.request.type"} else None,
    unwrap_arguments=_arguments,
    unwrap_result=_result,
    history=lambda span: Flattened(span.attributes, "gen_ai.prompt.", _message),
    reply=lambda span: Flattened(span.attributes, "gen_ai.completion.", _message),
)
