"""Runs of a process that has shown no tool. One with no steps and no model's messages may have called anything."""

import sys

from msgspec.structs import replace

from evaltrace import _diagnostics, _names
from evaltrace._records import Record, Span
from evaltrace.run import Run

_MODEL_CLIENTS = (
    "openai", "anthropic", "google.genai", "google.generativeai", "vertexai", "litellm", "mistralai", "groq", "cohere",
    "ollama", "langchain_core",
)  # fmt: skip
_GAP = "nothing under it was traced, and its process has no traced tool; decorate the tools, or trace the model"


def unwatched(records: list[Record], runs: list[Run]) -> tuple[list[Record], list[Run]]:
    """They are incomplete where a model's client is loaded. Elsewhere the agent may be a stand-in, so it only warns."""
    idle = {run.span_id for run in runs if not run.steps}
    ours = (one for one in records if one.span_id in idle and type(one) is Span and one.scope.name == _names.SCOPE)
    if not (ids := {root.span_id for root in ours if _names.CALLS_READ not in root.attributes}):
        return records, runs
    _diagnostics.warn("a run has no steps and this process has no traced tool, so rules about calls see nothing")
    if not any(map(sys.modules.__contains__, _MODEL_CLIENTS)):
        return records, runs
    mark = {_names.INCOMPLETE: _GAP}
    return (
        [replace(s, attributes=mark | s.attributes) if s.span_id in ids and type(s) is Span else s for s in records],
        [replace(run, completeness="incomplete", gap=run.gap or _GAP) if run.span_id in ids else run for run in runs],
    )
