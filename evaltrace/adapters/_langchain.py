"""LangChain and LangGraph."""

from typing import Any

from langchain_core.messages import ToolMessage

from evaltrace._errors import Denied
from evaltrace.adapters._guarded import announce, refusal
from evaltrace.sdk import GuardedCall, guard

try:
    from langchain.agents.middleware import AgentMiddleware
except ImportError:  # LangGraph can be used without it.
    AgentMiddleware = object  # type: ignore[assignment,misc]


def _record(running: GuardedCall, result: Any) -> Any:
    if isinstance(result, ToolMessage):
        running.result(result.content, failed=result.status == "error")
    return result


def _refused(call: dict[str, Any], denial: Denied) -> ToolMessage:
    return ToolMessage(refusal(denial), tool_call_id=call["id"], name=call["name"], status="error")


class LangChainGuard(AgentMiddleware):
    """Pass it in `create_agent(middleware=[...])`, or give a `ToolNode` its `wrap_tool_call` and `awrap_tool_call`."""

    def __init__(self, *, agent: str | None = None) -> None:
        self._agent = agent
        announce("langchain")

    def _guarded(self, request: Any) -> GuardedCall:
        call, config = request.tool_call, getattr(request.runtime, "config", None) or {}
        agent = self._agent or config.get("metadata", {}).get("lc_agent_name")
        return guard(call["name"], call["args"], call_id=call["id"], agent=agent)

    def wrap_tool_call(self, request: Any, handler: Any) -> Any:
        try:
            with self._guarded(request) as running:
                return _record(running, handler(request))
        except Denied as denial:
            return _refused(request.tool_call, denial)

    async def awrap_tool_call(self, request: Any, handler: Any) -> Any:
        try:
            with self._guarded(request) as running:
                return _record(running, await handler(request))
        except Denied as denial:
            return _refused(request.tool_call, denial)
