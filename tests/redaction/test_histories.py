"""Conversations whose every model span repeats the history."""

import gzip
import json
import random
import re
from collections import Counter

import pytest
from opentelemetry import trace
from support import shared

import evaltrace
from evaltrace._dialects import _histories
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
    elif form != "flattened":
        body = {"model": "m", "messages": [history] if form == "prompts" else history, "user": "ada@example.com"}
        attributes = {"input.value": json.dumps(body), "gen_ai.system_instructions": json.dumps(history[:8])}
    else:
        keys = ("role", "content")
        attributes = {
            f"llm.input_messages.{n}.message.{k}": one[k] or "" for n, one in enumerate(history) for k in keys
        }
    return Span("1" * 32, "2" * 16, "", "chat", 1, 2, attributes)


def values_of(span):
    return {
        key: json.loads(text) if key.startswith(("gen_ai.", "input.")) else text
        for key, text in span.attributes.items()
    }


@pytest.mark.parametrize("content", ["redacted", "none"])
@pytest.mark.parametrize("form", ["json", "flattened", "request", "prompts"])
def test_what_is_remembered_of_messages_changes_no_result(chats, form, content, monkeypatch):
    monkeypatch.setattr(_seen, "MAX_BYTES", 40_000)
    error = Span("1" * 32, "3" * 16, "", "step", 1, 2, status_message=" ".join(str(one["content"]) for one in chats[0]))
    spans = [model_span(form, chat[:end]) for chat in chats[:6] for end in range(1, len(chat), 3)]

    def filtered():
        clean, counts = Filter(Policy(content=content, fields=FIELDS)), Counter()
        found = [clean.records([span, error], counts=counts) for span in spans]
        return [(values_of(span), other.status_message) for span, other in found], counts.keys()

    quick = filtered()
    monkeypatch.setattr(_histories, "MIN_HISTORY", 10**9)
    monkeypatch.setattr(_walker, "_MANY", 10**9)
    monkeypatch.setattr(_walker, "_SAID_ONCE", {key for span in spans for key in span.attributes})
    assert quick == filtered()


def test_a_requests_messages_go_whole_when_their_own_key_is_designated(chats):
    (span,) = Filter(Policy(content="redacted", fields=["messages"])).records([model_span("request", chats[0])])
    assert json.loads(span.attributes["input.value"])["messages"] == "[REDACTED:field]"


@pytest.mark.parametrize("separators", [(",", ":"), (", ", ": "), (" , ", ":")])
def test_a_history_is_split_alike_whatever_came_before_it(chats, separators):
    chat, edited = chats[0], [{"role": "user", "content": "x" * len(chats[0][0]["content"])}, *chats[0][1:]]
    nested = [*chat[:-1], chat[-1] | {"earlier": chat[:2]}]
    for history in (*(chat[:end] for end in range(12, len(chat) + 1)), edited, chat[2:], nested, chat):
        messages = _histories.messages_in(json.dumps(history, separators=separators))
        assert list(map(json.loads, messages)) == history
    assert _histories.messages_in(json.dumps(chat)[:-1] + ', {"role": }]') is None


def designated(value, fields, under=False):
    if isinstance(value, dict):
        for key, item in value.items():
            yield from designated(item, fields, under or key in fields)
    elif isinstance(value, list):
        for item in value:
            yield from designated(item, fields, under)
    elif under and isinstance(value, str):
        yield value


def shown_in(text, value):
    """As a word, in any case. A state such as IN or OH counts only as it is written."""
    flags = 0 if len(value) == 2 and value.isupper() else re.IGNORECASE
    return bool(re.search(rf"(?<![a-zA-Z0-9]){re.escape(value)}(?![a-zA-Z0-9])", text.replace("\\n", " "), flags))


def sampled_chats(count):
    found = []
    for file in sorted(shared("data/public").glob("tau*/*.json.gz")):
        runs = json.loads(gzip.decompress(file.read_bytes()))
        found += (
            [run["traj"][1:] for run in runs] if type(runs) is list else [r["messages"] for r in runs["simulations"]]
        )
    return random.Random(0).sample(found, min(count, len(found)))


def test_no_designated_value_leaves_in_a_turn_after_a_tool_showed_it(app):
    fields = [*FIELDS, "address", "date_of_birth", "full_name"]
    app.configure({"redaction": {"content": "redacted", "fields": fields}})
    show, repeated = evaltrace.tool(lambda: result, name="show"), set()
    for number, chat in enumerate(sampled_chats(24)):
        said, known = [], set()
        starts = [place for place, message in enumerate(chat) if message["role"] == "user"]
        for start, end in zip(starts, [*starts[1:], None], strict=True):
            app.receiver.payloads.clear()
            with evaltrace.capture(session=f"chat-{number}"):
                for message in chat[start:end]:
                    if message["role"] == "tool":
                        result = json.loads(message["content"]) if message["content"].startswith(("{", "[")) else None
                        known.update(designated(show(), fields))
                    elif message["content"]:
                        said.append({"role": message["role"], "content": message["content"]})
                        given = {"gen_ai.operation.name": "chat", "gen_ai.input.messages": json.dumps(said)}
                        trace.get_tracer("app").start_span("chat", attributes=given).end()
            content = ("gen_ai.input.messages", "gen_ai.tool.call.result")
            sent = " ".join(span.attributes.get(key, "") for span in app.spans() for key in content)
            assert [value for value in known if shown_in(sent, value)] == []
            repeated.update(value for value in known if shown_in(json.dumps(said), value))
    assert {2, 3, 5, 10} <= set(map(len, repeated))  # States, short names, zip codes and dates.


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Ms Li, or mia_li_3668, flies light", "Ms #, or mia_#_3668, flies light"),
        ("He lives in Gary, IN. He is Mr. He.", "He lives in Gary, #. He is Mr. #."),
    ],
)
def test_a_value_of_two_letters_goes_unless_it_is_the_everyday_word(text, expected):
    clean = Filter(Policy(fields=["last_name", "state"])).value([{"last_name": ["Li", "He"], "state": "IN"}, text])
    assert clean[1] == expected.replace("#", "[REDACTED:field]")
