"""Which attributes and events hold prompts, arguments and results, in the dialects we know."""

import re

from evaltrace import _names

_EXACT = frozenset(
    (
        _names.INPUT, _names.OUTPUT, "final_result", "all_messages_events", "events", "tool_arguments", "tool_response",
        "model_request_parameters", "request_data", "response_data", "system_prompt", "llm.invocation_parameters",
        "llm.function_call", "tool.parameters", "gcp.vertex.agent.llm_request", "gcp.vertex.agent.llm_response",
        "gcp.vertex.agent.tool_response", "ai.response.object", "mcp.response.value",
        "logfire.msg", "input", "output", "gen_ai.choice",
    )
)  # fmt: skip
_FLATTENED = (f"{_names.ARGUMENTS}.", f"{_names.RESULT}.", "tool.parameters.")
_NAMESPACES = (
    "gen_ai.", "llm.", "ai.", "input.", "output.", "message.", "tool.", "tool_call.", "retrieval.", "document.",
    "reranker.", "embedding.", "traceloop.", "pydantic_ai.", "gcp.vertex.", "langfuse.", "langsmith.", "mlflow.",
    "crewai.", "mcp.", "db.query.result", "db.query.embeddings", "braintrust.", "lk.", "haystack.",
)  # fmt: skip
# Within those namespaces any of these words marks content, so that a key added next month is covered too.
_CONTENT_WORD = re.compile(
    r"(?:^|[._]|(?<=[a-z])(?=[A-Z]))(?i:prompts?|completions?|messages?|contents?|arguments?|args|inputs?|outputs?"
    r"|results?|instructions?|text|query|documents?|choices|definitions|functions|tools|calls|values?|data|embeddings?"
    r"|reasoning|variables)(?![a-z])"
)
_DESCRIBES = re.compile(r"(?:^|[._])(?:id|mime_type|type|role|name|finish_reasons?|version|effort|language)$")
_EVENTS = ("gen_ai.", "llm.", "ai.", "db.query.", "db.search.", "new_token")


def is_content(key: str) -> bool:
    if key in _EXACT or key.startswith(_FLATTENED):
        return True
    return key.startswith(_NAMESPACES) and bool(_CONTENT_WORD.search(key)) and not _DESCRIBES.search(key)


def is_content_event(name: str) -> bool:
    """Everything in such an event is content, but for what `describes_content`."""
    return name.startswith(_EVENTS) and name != _names.EVALUATION_EVENT


def describes_content(key: str) -> bool:
    return bool(_DESCRIBES.search(key)) or key in ("gen_ai.system", _names.MODEL, "gen_ai.response.model")
