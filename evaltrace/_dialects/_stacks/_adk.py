"""Google's Agent Development Kit."""

from evaltrace._content import parse
from evaltrace._dialects._dialect import Dialect, Result
from evaltrace._records import Span

_PREFIX = "gcp.vertex.agent"
_RESULT = f"{_PREFIX}.tool_response"


def _is_withheld(span: Span, key: str, text: str) -> bool:
    """With content switched off, it writes {} for everything."""
    return text == "{}" == span.attributes.get(_RESULT, "{}") and key.startswith(_PREFIX)


def _result(_key: str, text: str) -> Result | None:
    if not (text.startswith("{") and isinstance(value := parse(text), dict)):
        return None
    error = value.get("error")
    if isinstance(error, str) and error.startswith("This tool call requires confirmation"):
        return Result(text, "pending")
    if error == "This tool call is rejected.":
        return Result(text, "denied")
    return Result(text, "error" if error or value.get("isError") is True or value.get("status") == "error" else "ok")


DIALECT = Dialect(
    agent_names=("agent_run [[]*",),
    session=(f"{_PREFIX}.session_id",),
    arguments=(f"{_PREFIX}.tool_call_args",),
    result=(_RESULT,),
    input=(f"{_PREFIX}.llm_request",),
    output=(f"{_PREFIX}.llm_response",),
    namespaces=("gcp.vertex.",),
    exhausted=("LlmCallsLimitExceededError",),
    contexts=("ToolContext",),
    marks=(_RESULT, f"{_PREFIX}.tool_call_args", f"{_PREFIX}.llm_request", f"{_PREFIX}.llm_response"),
    scopes=(_PREFIX,),
    traces_calls=True,
    own_calls=("adk_request_*",),
    pause_is_content=True,
    ending_tools=("exit_loop", "set_model_response", "transfer_to_agent"),
    label="ADK",
    is_no_call=lambda span: span.name == "execute_tool (merged)",  # It sums up parallel calls.
    is_withheld=_is_withheld,
    unwrap_result=_result,
)
