"""A transcript as the spans of one run, so that it is graded, redacted and saved like any trace."""

import hashlib
from typing import Any

from evaltrace import _names as names
from evaltrace._content import number, text_of
from evaltrace._dialects import is_message
from evaltrace._errors import InputError
from evaltrace._records import STATUS_ERROR, Attributes, Record, Scope, Span
from evaltrace.ingest._assembly._messages import as_attributes
from evaltrace.ingest._formats._conversation import Asked, Conversation
from evaltrace.ingest._formats._format import Copies, Format
from evaltrace.run import Message

MESSAGE_KEYS = ("messages", "traj", "trajectory", "conversation")

_SCOPE = Scope(names.TRANSCRIPT_SCOPE)
_TICK = 1_000_000
_LABELS = {
    names.CASE: ("case", "case_id", "task_id"),
    names.TRIAL: ("trial",),
    names.STOP_REASON: ("termination_reason",),
    names.VARIANT: ("variant",),
    f"{names.BUNDLE_PREFIX}model_name": ("model",),
}


def messages_of(item: Any) -> Any:
    return next((item[key] for key in MESSAGE_KEYS if key in item), None) if isinstance(item, dict) else None


def _reply(item: dict[str, Any], messages: list[Any]) -> list[Any]:
    """A logged request has the model's reply beside its messages."""
    response = item["response"] if isinstance(item.get("response"), dict) else item
    choices = response.get("choices")
    if isinstance(choices, list) and choices and isinstance(choices[0], dict):
        response = choices[0].get("message")
    return [response] if response is not item and is_message(response) and [response] != messages[-1:] else []


def _tokens(usage: list[dict[str, Any]], *keys: str) -> float | None:
    counts = [count for one in usage for key in keys if (count := number(one.get(key))) is not None]
    return int(sum(counts)) if counts else None


def _label(value: Any) -> str | None:
    # A table library writes the case 12 as 12.0.
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return str(value) if isinstance(value, str | int | float) and value == value else None


def _root(item: dict[str, Any], talk: Conversation) -> Attributes:
    usage = [item["usage"]] if isinstance(item.get("usage"), dict) else talk.usage
    rewarded = item.get("reward_info") if isinstance(item.get("reward_info"), dict) else item
    attributes: Attributes = {
        names.OPERATION: "invoke_agent",
        names.UNTIMED: True,
        names.DURATION: number(item.get("duration")),
        names.INPUT: talk.input,
        names.OUTPUT: talk.output,
        names.INPUT_TOKENS: _tokens(usage, "prompt_tokens", "input_tokens"),
        names.OUTPUT_TOKENS: _tokens(usage, "completion_tokens", "output_tokens"),
        # A model with no price list is recorded as costing 0.
        names.COST_USD: number(item.get("agent_cost", item.get("cost_usd"))) or None,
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
    if lost := next((asked.call for asked in talk.calls if not asked.answer), None):
        attributes[names.INCOMPLETE] = f"the transcript has no result for {lost.name}"
    elif talk.gap:
        attributes[names.INCOMPLETE] = talk.gap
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
    if not answer and asked.turn == last_turn:
        attributes[names.STATUS] = "pending"
    start = 2 * asked.turn * _TICK
    # Ids ascend, so the calls of one message are listed as they were written.
    span_id, status = f"{root.span_id[:10]}{number:06x}", STATUS_ERROR if answer and answer.failed else 0
    name = f"execute_tool {call.name}"
    return Span(root.trace_id, span_id, root.span_id, name, start, start + _TICK, attributes, status, scope=_SCOPE)


def spans(item: dict[str, Any], copies: Copies) -> list[Record]:
    """A run's id comes from its content, so it is the same wherever the file lies and however it is laid out."""
    messages = messages_of(item)
    if not isinstance(messages, list):
        raise InputError("its messages are not a list.", 'Write them as [{"role": ..., "content": ...}, ...].')
    talk = Conversation([*messages, *_reply(item, messages)])
    content = hashlib.sha256(text_of(item).encode(errors="replace")).digest()[:12]
    copies[content] += 1
    ids = hashlib.sha256(content + str(copies[content]).encode()).hexdigest()
    attributes = _root(item, talk)
    if not (talk.calls or talk.output):
        attributes[names.INCOMPLETE] = "the transcript has no message from the agent"
    end = 2 * (talk.turn + 1) * _TICK
    root = Span(ids[:32], f"{ids[32:42]}ffffff", "", "invoke_agent", _TICK, end, attributes, scope=_SCOPE)
    return [root, *(_call(call, n, root, talk.turn) for n, call in enumerate(talk.calls, 1))]


FORMAT = Format(
    name="chat transcripts",
    matches=lambda document: any(key in document for key in MESSAGE_KEYS),
    read=lambda document, copies: [(spans(document, copies), True)],
)
