"""The OpenAI Agents SDK."""

import copy
from typing import Any, TypeVar

from agents import Agent, FunctionTool

from evaltrace._content import parse
from evaltrace._errors import Denied
from evaltrace.adapters._guarded import announce, refusal
from evaltrace.sdk import guard

_Agent = TypeVar("_Agent", bound=Agent[Any])
_FAILED = "An error occurred while running the tool"  # The SDK turns an exception into this result.


def _guard_tool(tool: FunctionTool, agent: str) -> FunctionTool:
    invoke = tool.on_invoke_tool

    async def guarded_invoke(context: Any, arguments: str) -> Any:
        if not isinstance(given := parse(arguments or "{}"), dict):
            return f"Error: {tool.name} was not run: its arguments are not a JSON object"
        try:
            with guard(tool.name, given, call_id=context.tool_call_id, agent=agent) as running:
                result = await invoke(context, arguments)
                running.result(result, failed=isinstance(result, str) and result.startswith(_FAILED))
                return result
        except Denied as denial:
            return refusal(denial)

    # Another agent may hold the same tool.
    own = copy.copy(tool)
    own.on_invoke_tool = guarded_invoke
    return own


def guard_openai_agent(agent: _Agent) -> _Agent:
    """Guards the function tools of this agent, those of its MCP servers too, and returns it. Guard each agent once."""
    listed = agent.get_all_tools

    async def get_all_tools(*given: Any, **options: Any) -> list[Any]:
        return [
            _guard_tool(one, agent.name) if isinstance(one, FunctionTool) else one
            for one in await listed(*given, **options)
        ]

    agent.get_all_tools = get_all_tools  # type: ignore[method-assign]
    announce("openai-agents")
    return agent
