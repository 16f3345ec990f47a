"""The OpenAI Agents SDK, as OpenInference records it."""

from evaltrace._dialects._dialect import Dialect

DIALECT = Dialect(
    exhausted=("MaxTurnsExceeded",),
    contexts=("RunContextWrapper", "ToolContext"),
    scopes=("*openai_agents",),
    traces_calls=True,
    own_calls=("transfer_to_*",),  # A handoff has a span under another name.
    root_hides_crash=True,
    seems_paused=lambda span: "input.value" in span.attributes and "output.value" not in span.attributes,
)
