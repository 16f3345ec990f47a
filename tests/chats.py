"""Tool loops as a model's instrumentor records them: no tool spans, and the whole history on every model span."""

import itertools
import json
import secrets

from evaltrace import _names
from evaltrace._records import Scope, Span

MODEL = Scope("some.instrumentor")
_clock = itertools.count(1_700_000_000 * 10**9, 10**7)


def user(text):
    return {"role": "user", "content": text}


def says(text):
    return {"role": "assistant", "content": text}


def asks(*calls):
    """Each call is (id, name, arguments)."""
    listed = [{"id": i, "function": {"name": name, "arguments": json.dumps(given)}} for i, name, given in calls]
    return {"role": "assistant", "tool_calls": listed}


def answer(call_id, result="ok"):
    return {"role": "tool", "tool_call_id": call_id, "content": result}


def loop(messages, *, history=(), agent=True, content=True, clock=_clock, ids=secrets.token_hex, **labels):
    """The traces of one turn, with a model span for each message of the assistant. Without an agent each is alone."""
    trace_id, root, start, spans = ids(16), ids(8), next(clock), []
    for place, message in enumerate(messages):
        if message["role"] == "assistant":
            attributes = {
                _names.OPERATION: "chat",
                _names.INPUT_TOKENS: 100,
                _names.OUTPUT_TOKENS: 10,
                "gen_ai.response.finish_reasons": ["tool_calls" if "tool_calls" in message else "stop"],
            }
            if content:
                attributes["gen_ai.input.messages"] = json.dumps([*history, *messages[:place]])
                attributes["gen_ai.output.messages"] = json.dumps([message])
            where = (trace_id, ids(8), root) if agent else (ids(16), ids(8), "")
            spans.append(
                Span(*where, "chat", next(clock), next(clock), attributes | ({} if agent else labels), scope=MODEL)
            )
    if not agent:
        return [[span] for span in spans]
    top = Span(trace_id, root, "", "invoke_agent shop", start, next(clock), {_names.OPERATION: "invoke_agent"} | labels)
    return [[*spans, top]]
