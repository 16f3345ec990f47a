"""Under `content: none` an instrumentor's text leaves only under a key that is known to hold no content."""

import functools
import re
from typing import Any

import msgspec

from evaltrace import _names
from evaltrace._dialects._tables import KIND_KEYS, matcher, merged
from evaltrace._records import Record, Span

_SCOPES = (
    *merged("scopes"), "openinference*", "opentelemetry.util.genai*", "traceloop*", "openlit*", "langsmith*",
    "mlflow*", "autogen*", "agent_framework*", "semantic_kernel*", "pydantic?ai*", "crewai*", "haystack*", "litellm*",
    "langfuse*",
    "llama_index*", "langchain*", "smolagents*", "strands*", "gcp.vertex*", "com.anthropic*", "fastmcp*", "mcp*", "ai",
)  # fmt: skip
_INSTRUMENTED = re.compile(
    r"instrument.*(?:openai|anthropic|bedrock|vertex|gen_?ai|generativeai|cohere|mistral|ollama|groq|together|watsonx"
    r"|langchain|llama|haystack|crewai|agent|mcp|chroma|pinecone|qdrant|weaviate|milvus|lancedb|marqo|mem0)"
)
_OWN = ("gen_ai.", "llm.", "ai.", "db.vector.")
_KINDS = frozenset(KIND_KEYS) - {_names.OPERATION}
_FACTS = frozenset(
    (*KIND_KEYS, *merged("tool_name", "agent_name", "call_id", "session", "model", "finish_reason", "provider"))
)
_MARKS = frozenset(merged("marks"))
_METADATA = re.compile(
    r"""(?:evaltrace|code|thread|server|network|service|deployment|telemetry)\..*
    |exception\.(?:type|escaped|message|stacktrace)|error\.(?:type|code)|(?:otel|rpc|jsonrpc)\.(?!.*(?:message|description)).*
    |http\.(?:request\.method|method|route|scheme)|url\.(?:scheme|template)|(?:end)?user\.id|session\.id|event\.name
    |db\.(?:system|operation|namespace|name|collection)(?:\.name|\.id)?
    |messaging\.(?:system|destination|operation|message\.type)(?:\.name|\.type)?
    |gen_ai\.(?:system|(?:provider|operation|workflow|evaluation|prompt)\.name|evaluation\.score\.label|output\.type
        |(?:agent|agent\.call|conversation|data_source)\.id|agent\.version|tool\.(?:type|status)|usage\..*|openai\.api_(?:base|version)
        |(?:request|response)\.(?:id|model|finish_reasons?|encoding_formats|service_tier|reasoning[._]effort))
    |(?:gen_ai\.(?:prompt|completion)\.\d+|llm\.(?:in|out)put_messages\.\d+\.message)\.(?:role|finish_reason|tool_call_id
        |tool_calls\.\d+\.(?:tool_call\.)?(?:id|(?:function\.)?name)|contents\.\d+\.message_content\.type)
    |llm\.(?:system|request\.type)|(?:in|out)put\.mime_type|embedding\.model_name|reranker\.model_name
    |retrieval\.documents\.\d+\.document\.id|graph\.node\.(?:id|name|parent_id)|(?:operation|resource)\.name
    |ai\.(?:operationId|model\.(?:id|provider)|response\.(?:id|model|timestamp)|telemetry\.functionId)
    |mcp\.(?:method\.name|protocol\.version|session\.id)|fastmcp\.(?:(?:component|provider)\.type|component\.key|server\.name)
    |(?:crew|task)_(?:id|key)|agno\.(?:agent|team|run)(?:\.id)?|(?:sender|recipient)_agent_(?:class|type)
    |haystack\.component\.(?:name|type|fully_qualified_type)|pydantic_ai\.tool\.(?:retry\.cause|deferral\.name)
    |traceloop\.(?:workflow\.name|entity\.(?:name|path))|logfire\.span_type|langfuse\.observation\.level
    |anthropic\.message\.stop_reason""",
    re.VERBOSE,
)
_IN_EVENTS = frozenset(("role", "id", "finish_reason"))
_FRAMEWORKS_OWN = ("langgraph_", "ls_", "lc_", "checkpoint_", "thread_id", "session_id", "conversation_id")


@functools.lru_cache(1024)
def _is_instrumentor(scope: str) -> bool:
    return bool(matcher(_SCOPES)(scope) or _INSTRUMENTED.search(scope))


def is_instrumented(record: Record) -> bool:
    """It comes from the instrumentor of an agent, a model or a vector store, and not from the app."""
    if _is_instrumentor(scope := record.scope.name):
        return True
    if not isinstance(record, Span):
        return False
    return not _KINDS.isdisjoint(record.attributes) or (
        "instrument" in scope and any(key.startswith(_OWN) for key in record.attributes)
    )


@functools.lru_cache(8192)
def is_metadata(key: str, *, instrumented: bool = True, in_event: bool = False) -> bool:
    """An app's own span keeps all but the keys of the conventions for models."""
    if not (instrumented or in_event or key.startswith(_OWN)):
        return True
    return key in _FACTS or (in_event and key in _IN_EVENTS) or bool(_METADATA.fullmatch(key))


def remnant(key: str, value: Any) -> str | None:
    """What is kept of an unknown attribute, because reading the span depends on it."""
    if key != "metadata" or not isinstance(value, str):
        return "" if key in _MARKS else None
    try:
        given = msgspec.json.decode(value, type=dict[str, Any])
    except (msgspec.MsgspecError, RecursionError, UnicodeError):
        return None
    return msgspec.json.encode(
        {name: item for name, item in given.items() if name.startswith(_FRAMEWORKS_OWN)}
    ).decode()
