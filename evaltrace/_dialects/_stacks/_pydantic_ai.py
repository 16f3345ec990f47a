"""pydantic-ai, and the Logfire keys that it writes."""

from evaltrace import _names
from evaltrace._content import dig, flag, optional_text, parse
from evaltrace._dialects._dialect import Decision, Dialect
from evaltrace._records import Event, Span

_DEFERRAL, _FAILURE_STAGE = "pydantic_ai.tool.deferral.name", "pydantic_ai.tool.failure_stage"
_RESUMED_AT = "pydantic_ai.new_message_index"


def _deferred(span: Span) -> list[tuple[str, str]]:
    """A paused run ends with the calls that wait for approval as its result."""
    found = span.attributes.get("final_result")
    value = parse(found) if isinstance(found, str) and found.startswith('{"calls"') else None
    calls = [call for key in ("calls", "approvals") if isinstance(one := dig(value, key), list) for call in one]
    return [
        (call["tool_name"], optional_text(call.get("tool_call_id")) or "")
        for call in calls
        if isinstance(dig(call, "tool_name"), str)
    ]


def _decision(event: Event) -> Decision | None:
    if event.name != "pydantic_ai.approval.decision":
        return None
    get = event.attributes.get
    tool, call_id = optional_text(get(_names.TOOL_NAME)) or "", optional_text(get(_names.CALL_ID))
    return Decision(tool, call_id, flag(get("pydantic_ai.approval.approved")))


DIALECT = Dialect(
    agent_names=("agent run",),
    input_tokens=("gen_ai.aggregated_usage.input_tokens",),
    output_tokens=("gen_ai.aggregated_usage.output_tokens",),
    cost=("operation.cost",),
    arguments=("tool_arguments",),
    result=("tool_response",),
    output=("final_result",),
    content_keys=(
        "all_messages_events", "events", "model_request_parameters", "request_data", "response_data", "logfire.msg",
    ),
    namespaces=("pydantic_ai.",),
    pauses=("ApprovalRequired", "CallDeferred"),
    exhausted=("UsageLimitExceeded",),
    contexts=("RunContext",),
    marks=("logfire.msg", "final_result", _DEFERRAL, _FAILURE_STAGE, _RESUMED_AT),
    scopes=("pydantic-ai",),
    traces_calls=True,
    own_calls=("final_result", "final_result_*"),
    # An output function is traced as a tool.
    is_no_call=lambda span: str(span.attributes.get("logfire.msg")).startswith("running output function"),
    status=lambda span: "pending" if _DEFERRAL in span.attributes else None,
    never_ran=lambda span: span.attributes.get(_FAILURE_STAGE) == "validation",
    deferred=_deferred,
    resumption=lambda span: "yes" if span.attributes.get(_RESUMED_AT) else None,
    decision=_decision,
)  # fmt: skip
