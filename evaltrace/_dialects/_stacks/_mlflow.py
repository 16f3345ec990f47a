"""MLflow Tracing. It writes every attribute as JSON, so a word comes in quotes."""

from evaltrace._dialects._dialect import Dialect, Role
from evaltrace._dialects._wrapping import quoted_result, unquoted

_KINDS: dict[str, Role] = {
    "TOOL": "tool", "AGENT": "agent", "WORKFLOW": "agent", "CHAIN": "chain", "LLM": "model", "CHAT_MODEL": "model",
    "EMBEDDING": "model", "RETRIEVER": "retriever",
}  # fmt: skip

DIALECT = Dialect(
    kind_key="mlflow.spanType",
    kinds=_KINDS | {f'"{kind}"': role for kind, role in _KINDS.items()},
    tools_offered=("mlflow.chat.tools",),
    arguments=("mlflow.spanInputs",),
    result=("mlflow.spanOutputs",),
    input=("mlflow.spanInputs",),
    output=("mlflow.spanOutputs",),
    documents=("mlflow.spanOutputs",),
    namespaces=("mlflow.",),
    scopes=("mlflow*",),
    kind_is_late=True,
    unwrap_result=quoted_result,
    unwrap_words=unquoted,
)
