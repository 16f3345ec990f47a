"""DSPy, as OpenInference records it."""

from evaltrace._dialects._dialect import Dialect

_CALL = ".__call__"

DIALECT = Dialect(
    scopes=("*.dspy",),
    is_no_call=lambda span: span.name.removesuffix(_CALL) in ("submit", "finish"),  # ReAct answers with these.
    find_tool_name=lambda span: span.name.removesuffix(_CALL),
)
