"""`evaltrace.guard` around the tools of a framework. A denied call does not run, and the model is told why."""

from typing import TYPE_CHECKING

from evaltrace._lazy import lazy_names

if TYPE_CHECKING:
    from evaltrace.adapters._langchain import LangChainGuard
    from evaltrace.adapters._mcp import guard_mcp
    from evaltrace.adapters._openai_agents import guard_openai_agent
    from evaltrace.adapters._pydantic_ai import PydanticAiGuard
else:
    __getattr__ = lazy_names(
        __name__,
        {
            "_langchain": "LangChainGuard",
            "_mcp": "guard_mcp",
            "_openai_agents": "guard_openai_agent",
            "_pydantic_ai": "PydanticAiGuard",
        },
    )

__all__ = ["LangChainGuard", "PydanticAiGuard", "guard_mcp", "guard_openai_agent"]
