"""Langfuse's SDK."""

from evaltrace._dialects._dialect import Dialect
from evaltrace._dialects._wrapping import keyword_arguments

_OF = "langfuse.observation"

DIALECT = Dialect(
    kind_key=f"{_OF}.type",
    kinds={
        "tool": "tool", "agent": "agent", "chain": "chain", "generation": "model", "embedding": "model",
        "retriever": "retriever",
    },
    session=("langfuse.session.id",),
    model=(f"{_OF}.model.name",),
    arguments=(f"{_OF}.input",),
    result=(f"{_OF}.output",),
    input=(f"{_OF}.input",),
    output=(f"{_OF}.output",),
    documents=(f"{_OF}.output",),
    namespaces=("langfuse.",),
    scopes=("langfuse*",),
    kind_is_late=True,
    status=lambda span: "error" if span.attributes.get(f"{_OF}.level") == "ERROR" else None,
    unwrap_arguments=keyword_arguments,
)  # fmt: skip
