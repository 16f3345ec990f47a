"""Conversations whose every model span repeats the history."""

import gzip
import json
from collections import Counter

import pytest
from opentelemetry import trace
from support import shared

import evaltrace
from evaltrace._records import Span
from evaltrace.redaction import Filter, Policy, _seen, _walker

FIELDS = ["dob", "address1", "zip", "first_name", "last_name"]


@pytest.fixture(scope="module")
def chats():
    rows = json.loads(gzip.decompress(shared("data/public/tau-bench/airline_gpt-4o.json.gz").read_bytes()))
    return [row["traj"][1:] for row in rows[::4]]


def model_span(form, history):
    if form == "json":
        attributes = {"gen_ai.input.messages": json.dumps(history)}
    else:
        keys = ("role", "content")
        attributes = {
            f"llm.input_messages.{n}.message.{k}": one[k] or "" for n, one in enumerate(history) for k in keys
        }
    return Span("1" * 32, "2" * 16, "", "chat", 1, 2, attributes)


def values_of(span):
    return {key: json.loads(text) if key == "gen_ai.input.messages" else text for key, text in span.attributes.items()}


@pytest.mark.parametrize("content", ["redacted", "none"])
@pytest.mark.parametrize("form", ["json", "flattened"])
def test_what_is_remembered_of_messages_changes_no_result(chats, form, content, monkeypatch):
    monkeypatch.setattr(_seen, "MAX_BYTES", 40_000)
    error = Span("1" * 32, "3" * 16, "", "step", 1, 2, status_message=" ".join(str(one["content"]) for one in chats[0]))
    spans = [model_span(form, chat[:end]) for chat in chats[:6] for end in range(1, len(chat), 3)]

    def filtered():
        clean, counts = Filter(Policy(content=content, fields=FIELDS)), Counter()
        found = [clean.records([span, error], counts=counts) for span in spans]
        return [(values_of(span), other.status_message) for span, other in found], counts.keys()

    quick = filtered()
    monkeypatch.setattr(_seen, "MIN_HISTORY", 10**9)
    monkeypatch.setattr(_walker, "_MANY", 10**9)
    assert quick == filtered()


def designated(value):
    if isinstance(value, dict):
        yield from (item for key, item in value.items() if key in FIELDS and isinstance(item, str))
    for item in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from designated(item)


def test_no_designated_value_leaves_in_a_turn_after_a_tool_showed_it(app, chats):
    app.configure({"redaction": {"content": "redacted", "fields": FIELDS}})
    show, repeated = evaltrace.tool(lambda: result, name="show"), 0
    for number, chat in enumerate(chats):
        said, known = [], set()
        starts = [place for place, message in enumerate(chat) if message["role"] == "user"]
        for start, end in zip(starts, [*starts[1:], None], strict=True):
            app.receiver.payloads.clear()
            with evaltrace.capture(session=f"chat-{number}"):
                for message in chat[start:end]:
                    if message["role"] == "tool":
                        result = json.loads(message["content"]) if message["content"].startswith(("{", "[")) else None
                        known.update(designated(show()))
                    elif message["content"]:
                        said.append({"role": message["role"], "content": message["content"]})
                        given = {"gen_ai.operation.name": "chat", "gen_ai.input.messages": json.dumps(said)}
                        trace.get_tracer("app").start_span("chat", attributes=given).end()
            sent = " ".join(str(text) for span in app.spans() for text in span.attributes.values())
            long_ones = [value for value in known if len(value) >= 8]
            repeated += sum(value in json.dumps(said) for value in long_ones)
            assert [value for value in long_ones if value.lower() in sent.lower()] == []
    assert repeated > 10
