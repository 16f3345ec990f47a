"""OpenLLMetry's instrumentors and decorators."""

from evaltrace._content import optional_text, parse, text_of
from evaltrace._dialects._dialect import Arguments, Dialect, Result

_PROPERTY = "traceloop.association.properties"
_SAYS_KIND = frozenset(("llm.request.type", "traceloop.span.kind", "gen_ai.operation.name", "gen_ai.tool.name"))


def _arguments(_key: str, text: str) -> Arguments | None:
    if not isinstance(value := parse(text), dict):
        return None
    if "input_str" in value or ("inputs" in value and "kwargs" in value):
        if (inputs := value.get("inputs")) is not None:
            return Arguments(text_of(inputs))
        return Arguments(text_of([value.get("input_str")])[1:-1], bare=True)
    return Arguments(text_of(value["kwargs"])) if value.keys() == {"args", "kwargs"} and not value["args"] else None


def _result(_key: str, text: str) -> Result | None:
    value = parse(text) if text.startswith("{") else None
    wrapped = isinstance(value, dict) and value.keys() == {"output", "kwargs"}
    return Result(optional_text(value["output"])) if value and wrapped else None


DIALECT = Dialect(
    kind_key="traceloop.span.kind",
    kinds={"tool": "tool", "agent": "agent", "workflow": "agent", "task": "other"},
    live_names=("*.workflow", "*.agent"),
    tool_name=("traceloop.entity.name",),
    call_id=(f"{_PROPERTY}.lc_tool_call_id",),
    session=(f"{_PROPERTY}.thread_id",),
    model=(f"{_PROPERTY}.ls_model_name",),
    arguments=("traceloop.entity.input",),
    result=("traceloop.entity.output",),
    input=("traceloop.entity.input", "gen_ai.task.input"),
    output=("traceloop.entity.output", "gen_ai.task.output", "gen_ai.completion.0.content"),
    documents=("traceloop.entity.output", "gen_ai.task.output"),
    namespaces=("traceloop.",),
    marks=("traceloop.entity.name", "llm.request.type"),
    role=lambda span: "model" if span.attributes.keys() & _SAYS_KIND == {"llm.request.type"} else None,
    unwrap_arguments=_arguments,
    unwrap_result=_result,
)
