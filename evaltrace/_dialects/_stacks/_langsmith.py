"""LangSmith's OpenTelemetry export."""

from evaltrace._dialects._dialect import Dialect

DIALECT = Dialect(
    kind_key="langsmith.span.kind",
    kinds={"tool": "tool", "chain": "chain", "llm": "model", "embedding": "model", "retriever": "retriever"},
    session=("langsmith.metadata.session_id", "langsmith.metadata.thread_id"),
    arguments=("gen_ai.prompt",),
    result=("gen_ai.completion",),
    input=("gen_ai.prompt",),
    output=("gen_ai.completion",),
    namespaces=("langsmith.",),
)
