"""The Agent Trajectory Interchange Format, which Harbor and Terminal-Bench write."""

from typing import Any

from evaltrace._content import dig, number
from evaltrace._dialects import Tokens
from evaltrace.ingest._formats._format import Format, mapping, objects
from evaltrace.ingest._formats._transcripts._run import whole
from evaltrace.ingest._formats._transcripts._transcript import Spent, Transcript, answering, asking

_ENDING_TOOLS = ("finish", "submit", "mark_task_complete")  # The run ends before they could be answered.


def _spent(metrics: dict[str, Any], prefix: str, model: Any) -> list[Spent]:
    keys = ("prompt_tokens", "completion_tokens", "cached_tokens")
    inputs, outputs, cached = (None if (n := number(metrics.get(prefix + key))) is None else int(n) for key in keys)
    if inputs is None and outputs is None:
        return []
    return [Spent(Tokens(inputs, outputs, cached or 0), model, summed=bool(prefix))]


def _subagents(results: list[dict[str, Any]], embedded: list[dict[str, Any]], found: Transcript) -> None:
    for result in results:
        for reference in objects(result.get("subagent_trajectory_ref"), "subagent_trajectory_ref"):
            wanted = reference.get("trajectory_id")
            if inner := next((one for one in embedded if wanted and one.get("trajectory_id") == wanted), None):
                embedded.remove(inner)
                _add(inner, found, spoken=False)
            else:
                found.gap = "a subagent's steps are in another file"


def _add(document: dict[str, Any], found: Transcript, *, spoken: bool = True) -> None:
    embedded = list(objects(document.get("subagent_trajectories"), "subagent_trajectories"))
    for step in objects(document.get("steps"), "steps"):
        source, text = step.get("source"), step.get("message") if spoken else None
        calls = [
            (call.get("tool_call_id"), call.get("function_name"), call.get("arguments"))
            for call in objects(step.get("tool_calls"), "tool_calls")
        ]
        results = objects(dig(step, "observation", "results"), "results")
        if source not in ("agent", "user", "system"):
            found.unread(source)
        found.messages.append(asking(calls, text) if calls else {"role": source, "content": text})
        _subagents(results, embedded, found)
        # One result without an id, such as a terminal's screen, stands for all the calls of its step.
        shared = [result for result in results if result.get("source_call_id") is None]
        found.messages += [answering(one["source_call_id"], one.get("content")) for one in results if one not in shared]
        for place, (call_id, name, _) in enumerate(calls):
            answered = call_id is not None and any(result.get("source_call_id") == call_id for result in results)
            if not answered and (shared or name in _ENDING_TOOLS):
                found.messages.append(
                    answering(call_id, dig(shared, place if len(shared) == len(calls) else -1, "content"))
                )
        if shared and not calls and source == "agent" and not any("subagent_trajectory_ref" in one for one in shared):
            found.gap = "a step has an observation, but does not say what was called"
        model = step.get("model_name") or dig(document, "agent", "model_name")
        found.spent += _spent(mapping(step.get("metrics")), "", model)
    for inner in embedded:
        _add(inner, found, spoken=False)


def _transcript(document: dict[str, Any]) -> Transcript:
    totals, model = mapping(document.get("final_metrics")), dig(document, "agent", "model_name")
    _add(document, found := Transcript(document))
    costs = [number(dig(step, "metrics", "cost_usd")) for step in document["steps"] if step.get("metrics")]
    summed = None if None in costs else sum(filter(None, costs))
    found.fields = {"model": model, "cost_usd": totals.get("total_cost_usd") or summed}
    stated = _spent(totals, "total_", model)
    if stated and (stated[0].tokens.input or 0) > sum(one.tokens.input or 0 for one in found.spent):
        found.spent = stated
    if document.get("continued_trajectory_ref"):
        found.gap = "the trajectory goes on in another file"
    return found


FORMAT = Format(
    name="ATIF trajectories",
    matches=lambda document: (
        str(document.get("schema_version")).startswith("ATIF") and document.get("steps") is not None
    ),
    read=lambda document, copies: [whole(_transcript(document), copies)],
)
