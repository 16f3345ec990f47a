"""pydantic-ai."""

from typing import Any

from pydantic_ai.capabilities import AbstractCapability

from evaltrace._errors import Denied
from evaltrace.adapters._guarded import announce, refusal
from evaltrace.sdk import guard


class PydanticAiGuard(AbstractCapability[Any]):
    """Pass it in an agent's `capabilities`. It guards every tool of the agent, those of its toolsets too."""

    def __init__(self) -> None:
        announce("pydantic-ai")

    async def wrap_tool_execute(self, ctx: Any, *, call: Any, tool_def: Any, args: Any, handler: Any) -> Any:
        try:
            agent = getattr(ctx.agent, "name", None)
            with guard(call.tool_name, args, call_id=call.tool_call_id, agent=agent) as running:
                running.result(result := await handler(args))
                return result
        except Denied as denial:
            return refusal(denial)
