"""Strands Agents. Its content is in events, as the GenAI conventions once had it."""

from evaltrace import _names
from evaltrace._dialects._dialect import Dialect

_STATUS = "gen_ai.tool.status"

DIALECT = Dialect(
    pauses=("InterruptException",),
    contexts=("ToolContext",),
    marks=(_STATUS,),
    scopes=("strands*",),
    traces_calls=True,
    status=lambda span: "error" if span.attributes.get(_STATUS) == "error" else None,
    seems_paused=lambda span: span.attributes.keys().isdisjoint((_STATUS, "tool.status", _names.RESULT)),
)
