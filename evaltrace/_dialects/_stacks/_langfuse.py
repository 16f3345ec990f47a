"""Langfuse's SDK."""

from evaltrace._dialects._dialect import Dialect
from evaltrace._dialects._wrapping import keyword_arguments, unquoted

_OF = "langfuse.observation"


def _words(text: str) -> str | None:
    given = keyword_arguments("", text)
    return given and given.text and (unquoted(given.text) or given.text)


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
    unwrap_words=_words,
)  # fmt: skip
