"""LangSmith's runs, one by one or with their children inside them."""

from collections.abc import Iterator
from typing import Any

from evaltrace import _names as names
from evaltrace._content import dig, optional_text, text_of, value_of
from evaltrace._dialects import Tokens, first, read_tokens
from evaltrace._records import STATUS_ERROR, Attributes, Record, Span
from evaltrace.ingest._formats._format import Format, listed, mapping, objects
from evaltrace.ingest._formats._ids import SPAN, TRACE
from evaltrace.ingest._formats._origins import shared_scope
from evaltrace.ingest._formats._spans._fields import nanoseconds, needed_id, some_id
from evaltrace.ingest._formats._spans._genai import CHILDREN, UNREAD, described, exported_from, spent

_RESOURCE = exported_from("langsmith")
_KINDS = {
    "chain": "chain", "tool": "tool", "llm": "model", "embedding": "embedding", "retriever": "retriever", "prompt": "",
    "parser": "", "agent": "agent",
}  # fmt: skip


def _unwrapped(value: Any, key: str) -> Any:
    """A run's inputs and outputs must be objects, so anything else is put under one key."""
    value = value_of(value) if isinstance(value, str) else value
    return value[key] if isinstance(value, dict) and value.keys() == {key} else value


def _tokens(run: dict[str, Any], outputs: Any) -> Tokens | None:
    own = run | {"input_token_details": run.get("prompt_token_details")}
    reply = dig(outputs, "generations", 0, 0, "message") or dig(outputs, "generations", 0, "message")
    places = [own, dig(outputs, "usage_metadata"), dig(reply, "kwargs", "usage_metadata"), dig(outputs, "usage")]
    places += [dig(run, "extra", "metadata", "usage_metadata"), dig(outputs, "llm_output", "token_usage")]
    return next((tokens for tokens in map(read_tokens, places) if tokens and any(tokens)), None)


def _attributes(run: dict[str, Any]) -> Attributes:
    kind, extra = _KINDS.get(text_of(run.get("run_type")).lower()), mapping(run.get("extra"))
    metadata, inputs, outputs = (
        mapping(extra.get("metadata")),
        run.get("inputs"),
        _unwrapped(run.get("outputs"), "output"),
    )
    found = described(kind or "", text_of(run.get("name") or ""), _unwrapped(inputs, "input"), outputs)
    if kind in ("model", "embedding"):  # A chain's counts are the sums of its children's.
        model = metadata.get("ls_model_name") or first(mapping(extra.get("invocation_params")), "model", "model_name")
        found |= spent(model, _tokens(run, outputs), run.get("total_cost"), metadata.get("ls_provider"))
    # A run's own `session_id` names its project.
    if session := optional_text(first(metadata, "thread_id", "session_id", "conversation_id")):
        found[names.SESSION] = session
    if kind == "tool" and (call_id := optional_text(extra.get("tool_call_id"))):
        found.setdefault(names.CALL_ID, call_id)
    if kind is None:
        found[UNREAD] = text_of(run.get("run_type"))
    return found


def _spans(run: dict[str, Any], trace_id: Any, parent_id: Any) -> Iterator[Record]:
    parent_id = run.get("parent_run_id") or parent_id
    ordered = str(run.get("dotted_order") or "").partition(".")[0].partition("Z")[2]
    trace_id = run.get("trace_id") or trace_id or ordered or parent_id or run.get("id")
    error, attributes = optional_text(run.get("error")) or "", _attributes(run)
    if children := listed(run.get("direct_child_run_ids")) or listed(run.get("child_run_ids")):
        attributes[CHILDREN] = [some_id(child, SPAN) for child in children]
    yield Span(
        needed_id(trace_id, TRACE),
        needed_id(run.get("id"), SPAN),
        some_id(parent_id, SPAN),
        text_of(run.get("name") or ""),
        nanoseconds(run.get("start_time")),
        nanoseconds(run.get("end_time")),
        attributes,
        STATUS_ERROR if error or run.get("status") == "error" else 0,
        error,
        resource=_RESOURCE,
        scope=shared_scope("langsmith", "", {}),
    )
    for child in objects(run.get("child_runs"), "child_runs"):
        yield from _spans(child, trace_id, run["id"])


FORMAT = Format(
    name="LangSmith",
    matches=lambda run: "run_type" in run and "id" in run and "start_time" in run,
    read=lambda run, _copies: [(list(_spans(run, None, None)), False)],
)
