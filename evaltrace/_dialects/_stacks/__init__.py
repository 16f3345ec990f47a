"""One file for each framework or instrumentor."""

from evaltrace._dialects._stacks import (
    _adk,
    _autogen,
    _dspy,
    _evaltrace,
    _genai,
    _langfuse,
    _langgraph,
    _langsmith,
    _llamaindex,
    _mcp,
    _mlflow,
    _openai_agents,
    _openinference,
    _openllmetry,
    _pydantic_ai,
    _smolagents,
    _strands,
    _vercel,
)

# Where two have an answer for one span, the earlier one's is taken.
DIALECTS = (
    _evaltrace.DIALECT,
    _pydantic_ai.DIALECT,
    _adk.DIALECT,
    _openinference.DIALECT,
    _genai.DIALECT,
    _langgraph.DIALECT,
    _openllmetry.DIALECT,
    _openai_agents.DIALECT,
    _strands.DIALECT,
    _vercel.DIALECT,
    _autogen.DIALECT,
    _dspy.DIALECT,
    _langfuse.DIALECT,
    _langsmith.DIALECT,
    _llamaindex.DIALECT,
    _mcp.DIALECT,
    _mlflow.DIALECT,
    _smolagents.DIALECT,
)
