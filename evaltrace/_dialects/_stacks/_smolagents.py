"""smolagents, as OpenInference records it."""

from evaltrace._dialects._dialect import Dialect

DIALECT = Dialect(
    scopes=("*.smolagents",),
    own_calls=("final_answer", "python_interpreter"),
    is_no_call=lambda span: span.attributes.get("tool.name") == "final_answer",
)
