"""`content: none` fails closed on what instrumentors write."""

import gzip
import json
from pathlib import Path

import pytest
from support import shared

from evaltrace._judge import ConversationIndex
from evaltrace._records import Event, Log, Scope, Span
from evaltrace._review._queue import _items
from evaltrace._verify._copy import Copier
from evaltrace.contract import load
from evaltrace.grading import Grader
from evaltrace.ingest import read_records, read_runs
from evaltrace.redaction import Filter, Policy

UNKNOWN = [
    "crew_tasks", "smolagents.task", "message", "gen_ai.memory.records", "gen_ai.prompt.variable.city",
    "gen_ai.prompt.variable.name", "ai.response.files", "customer.name", "llm.order_id", "added.next.month.type",
]  # fmt: skip


def filtered(scope, attributes, **policy):
    span = Span(
        "1" * 32, "2" * 16, "", "work", 1, 2, attributes, events=(Event("note", 1, attributes),), scope=Scope(scope)
    )
    (clean,) = Filter(Policy(content="none", **policy)).records([span])
    assert clean.events[0].attributes.keys() <= clean.attributes.keys()
    return {key: value for key, value in clean.attributes.items() if key != "evaltrace.content_missing"}


@pytest.mark.parametrize(
    "scope",
    [
        "openinference.instrumentation.crewai",
        "autogen-core",
        "opentelemetry.instrumentation.qdrant",
        "acme.instrumentation",
    ],
)
def test_an_instrumentors_text_leaves_only_under_known_keys(scope):
    known = {"gen_ai.request.model": "gpt-4o", "gen_ai.tool.name": "lookup", "attempts": 3}
    assert filtered(scope, dict.fromkeys(UNKNOWN, "teapot") | {"tags": ["teapot"]} | known) == known


def test_keep_keys_lets_unknown_keys_through_and_no_content():
    given = {"acme.region": "eu", "acme.owner": "ada@example.com", "input.value": "teapot"}
    kept = filtered("autogen-core", given, keep_keys=["acme.*", "input.value"])
    assert (kept["acme.region"], kept["acme.owner"], "input.value" in kept) == ("eu", "[REDACTED:email]", False)


@pytest.mark.parametrize("scope", ["shop", "opentelemetry.instrumentation.flask"])
def test_the_apps_own_spans_keep_their_attributes(scope):
    assert filtered(scope, {"message": "hello", "cart.name": "gifts"}) == {"message": "hello", "cart.name": "gifts"}
    assert filtered(scope, {"gen_ai.memory.records": "teapot"}) == {}


def test_a_frameworks_log_lines_are_content():
    logs = [Log("", "", 1, 1, 9, body="teapot", scope=Scope(name)) for name in ("autogen_core.events", "shop")]
    assert [log.body for log in Filter(Policy(content="none")).records(logs)] == [None, "teapot"]


def test_no_recorded_stack_shows_the_users_words():
    files = [file for file in shared("data/stacks").glob("*.gz") if b"teapot" in gzip.decompress(file.read_bytes())]
    assert len(files) > 5
    for file in files:
        copy = b"".join(Copier(load({"feature": "shop"})).lines(read_records(file)))
        assert b"teapot" not in copy.lower(), file.name


@pytest.mark.parametrize("content", ["none", "redacted"])
def test_review_shows_a_transcripts_words_only_if_content_is_exported(content):
    chat = [{"role": "user", "content": "My teapot broke"}, {"role": "assistant", "content": "A new teapot is coming"}]
    Path("chat.json").write_text(json.dumps({"messages": chat}))
    contract = load({"feature": "shop", "redaction": {"content": content}})
    clean, files = Filter(contract.redaction), ["chat.json"]
    graded = Grader(contract).grade_all(read_runs(files, contract))
    (item,) = _items(graded, ConversationIndex(files, contract, clean), contract, clean, 1, set())
    assert ("teapot" in repr(item)) == (content == "redacted")
