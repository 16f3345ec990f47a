"""A transcript as the spans of one run, so that it is graded, redacted and saved like any trace."""

import hashlib
from typing import Any

from evaltrace import _names as names
from evaltrace._content import number, text_of
from evaltrace._dialects import estimate
from evaltrace._records import STATUS_ERROR, Attributes, Scope, Span
from evaltrace.grading import PARTIAL
from evaltrace.ingest._assembly._messages import as_attributes
from evaltrace.ingest._formats._format import Copies, Piece
from evaltrace.ingest._formats._transcripts._conversation import Asked, Conversation
from evaltrace.ingest._formats._transcripts._transcript import Spent, Transcript
from evaltrace.run import Message

_SCOPE = Scope(names.TRANSCRIPT_SCOPE)
_TICK = 1_000_000
_LABELS = {
    names.CASE: ("case", "case_id", "task_id"),
    names.TRIAL: ("trial",),
    names.STOP_REASON: ("termination_reason",),
    names.VARIANT: ("variant",),
    f"{names.BUNDLE_PREFIX}model_name": ("model",),
}


def _usage(spent: list[Spent], model: Any, recorded: float | None) -> Attributes:
    inputs, outputs = ([n for one in spent if (n := one.tokens[place]) is not None] for place in (0, 1))
    found: Attributes = {
        names.INPUT_TOKENS: sum(inputs) if inputs else None,
        names.OUTPUT_TOKENS: sum(outputs) if outputs else None,
    }
    if len(inputs) < len(spent):
        found[names.CHECKS] = [f"{PARTIAL}=tokens"]
    # A model with no price list is recorded as costing 0.
    if recorded:
        return found | {names.COST_USD: recorded}
    costs = [estimate(one.model or model, one.tokens, summed=one.summed) for one in spent if any(one.tokens)]
    return found | {names.ESTIMATED_COST: sum(filter(None, costs)) if costs and None not in costs else None}


def _label(value: Any) -> str | None:
    # A table library writes the case 12 as 12.0.
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return str(value) if isinstance(value, str | int | float) and value == value else None


def _gap(transcript: Transcript, talk: Conversation) -> str | None:
    lost = next((f"the transcript has no result for {one.call.name}" for one in talk.calls if not one.answer), None)
    silent = None if talk.calls or talk.output else "the transcript has no message from the agent"
    return talk.unread or transcript.gap or lost or talk.gap or silent


def _root(transcript: Transcript, talk: Conversation) -> Attributes:
    item, spent = transcript.fields, transcript.spent or talk.spent
    rewarded = item.get("reward_info") if isinstance(item.get("reward_info"), dict) else item
    attributes: Attributes = {
        names.OPERATION: "invoke_agent",
        names.UNTIMED: True,
        names.DURATION: number(item.get("duration")),
        names.INPUT: talk.input,
        names.OUTPUT: talk.output,
        names.INCOMPLETE: _gap(transcript, talk),
        **_usage(spent, item.get("model"), number(item.get("agent_cost", item.get("cost_usd")))),
        f"{names.SCORE_PREFIX}reward": number((rewarded or {}).get("reward")),
    }
    fields = {"model": talk.model} | {key: value for key, value in item.items() if value is not None}
    for name, keys in _LABELS.items():
        attributes[name] = next(filter(None, (_label(fields.get(key)) for key in keys)), None)
    for key, prefix in (("scores", names.SCORE_PREFIX), ("slices", names.SLICE_PREFIX)):
        if isinstance(item.get(key), dict):
            attributes |= {prefix + name: v for name, v in item[key].items() if isinstance(v, str | int | float)}
    said = [Message(role=role, text=text, time_ns=2 * turn * _TICK) for turn, role, text in talk.said]
    attributes |= as_attributes(said, _TICK)
    return {key: value for key, value in attributes.items() if value is not None}


def _call(asked: Asked, number: int, root: Span, last_turn: int) -> Span:
    call, answer = asked.call, asked.answer
    attributes = {names.OPERATION: "execute_tool", names.TOOL_NAME: call.name}
    if call.arguments is not None:
        attributes[names.ARGUMENTS] = call.arguments
    if call.id:
        attributes[names.CALL_ID] = call.id
    if answer and answer.result is not None:
        attributes[names.RESULT] = answer.result
    if not answer and (asked.turn == last_turn or call.waits):
        attributes[names.STATUS] = "pending"
    elif answer and answer.denied:
        attributes[names.STATUS] = "denied"
    start = 2 * asked.turn * _TICK
    # Ids ascend, so the calls of one message are listed as they were written.
    span_id, status = f"{root.span_id[:10]}{number:06x}", STATUS_ERROR if answer and answer.failed else 0
    name = f"execute_tool {call.name}"
    return Span(root.trace_id, span_id, root.span_id, name, start, start + _TICK, attributes, status, scope=_SCOPE)


def whole(transcript: Transcript, copies: Copies) -> Piece:
    """A run's id comes from its content, so it is the same wherever the file lies and however it is laid out."""
    talk = Conversation(transcript.messages, transcript.answer_tools)
    content = hashlib.sha256(text_of(transcript.source).encode(errors="replace")).digest()[:12]
    copies[content] += 1
    ids = hashlib.sha256(content + str(copies[content]).encode()).hexdigest()
    end, status = 2 * (talk.turn + 1) * _TICK, STATUS_ERROR if transcript.failed else 0
    attributes = _root(transcript, talk)
    root = Span(ids[:32], f"{ids[32:42]}ffffff", "", "invoke_agent", _TICK, end, attributes, status, scope=_SCOPE)
    return [root, *(_call(call, n, root, talk.turn) for n, call in enumerate(talk.calls, 1))], True
