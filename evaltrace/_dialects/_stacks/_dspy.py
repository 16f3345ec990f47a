"""DSPy, as OpenInference records it."""

from evaltrace._content import optional_text, parse
from evaltrace._dialects._dialect import Dialect
from evaltrace._dialects._wrapping import quoted_result

_CALL = ".__call__"
_WORKINGS = ("history", "trajectory", "reasoning", "termination_reason")


def _words(text: str) -> str | None:
    """A module takes its fields under `input_args`, and gives them beside its workings."""
    if not isinstance(value := parse(text), dict):
        return None
    fields = [field for name, field in value.items() if name not in _WORKINGS]
    return optional_text(fields[0]) if len(fields) == 1 else None


DIALECT = Dialect(
    scopes=("*.dspy",),
    is_no_call=lambda span: span.name.removesuffix(_CALL) in ("submit", "finish"),  # ReAct answers with these.
    find_tool_name=lambda span: span.name.removesuffix(_CALL),
    unwrap_result=quoted_result,
    unwrap_words=_words,
)
