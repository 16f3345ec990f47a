"""`content: none` fails closed on what instrumentors write."""

import gzip
import json
from pathlib import Path

import pytest
from opentelemetry import trace
from support import shared

import evaltrace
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


def test_an_error_keeps_its_type_and_frames_and_not_the_arguments_that_it_quotes(app):
    app.configure({"redaction": {"content": "none"}})

    @evaltrace.tool
    def find(item):
        raise LookupError(f'no {item}\nTraceback (most recent call last):\n  File "{item}", line 1, in it\n')

    run = evaltrace.agent(lambda item: find(item), name="shop")
    tracer = trace.get_tracer("app")
    with pytest.raises(LookupError), tracer.start_as_current_span("request"):
        try:
            run("tea" + "pot")
        finally:
            app.sent()
    with pytest.raises(OSError, match="full"), tracer.start_as_current_span("backup"):
        raise OSError("the disk is full")
    assert b"teapot" not in app.sent()
    assert app.span("find").status_message == app.span("request").status_message == "LookupError: [REDACTED:content]"
    assert ", in find\n" in app.span("find").events[0].attributes["exception.stacktrace"]
    assert app.span("backup").status_message == "OSError: the disk is full"


def test_keep_keys_brings_back_what_an_error_says():
    said = {"exception.message": "no teapot", "error.message": "no teapot", "otel.status_description": "no teapot"}
    span = Span("1" * 32, "2" * 16, "", "work", 1, 2, said, 2, "no teapot", scope=Scope("autogen-core"))
    assert "teapot" not in repr(Filter().records([span, Log(attributes=said, scope=span.scope)]))
    assert Filter(Policy(keep_keys=["exception.*"])).records([span])[0].status_message == "no teapot"


@pytest.mark.parametrize(
    ("name", "attributes", "expected"),
    [
        ("Mend my teapot.task", {}, "[REDACTED:content]"),
        ("execute_task tell me where my teapot is", {}, "execute_task [REDACTED:content]"),
        ("my teapot", {"input.value": "my teapot broke"}, "[REDACTED:content]"),
        ("resources/read file:///ada/teapot.txt", {}, "[REDACTED:content]"),
        ("handoff to billing", {}, "handoff to billing"),
        ("execute_tool Search the web for a product", {}, "execute_tool Search the web for a product"),
        ("look up", {"metadata": '{"langgraph_node": "look up"}'}, "look up"),
    ],
)
def test_a_name_made_of_the_users_words_is_withheld(name, attributes, expected):
    span = Span("1" * 32, "2" * 16, "", name, 1, 2, attributes, events=(Event("got a teapot"),), scope=Scope("crewai"))
    (clean,) = Filter().records([span])
    assert (clean.name, clean.events[0].name) == (expected, "[REDACTED:content]")
    assert Filter().records([clean]) == [clean]


def test_a_nodes_name_is_kept_however_long():
    name, scope = "ask a manager to sign it off", Scope("crewai")
    contract = load({"feature": "shop", "graph": {"nodes": [name]}})
    root = Span("1" * 32, "2" * 16, "", "invoke_agent shop", 1, 9, {"gen_ai.operation.name": "invoke_agent"})
    step = Span("1" * 32, "3" * 16, "2" * 16, name, 2, 3, scope=scope)
    Path("copy.jsonl").write_bytes(b"".join(Copier(contract).lines([[root, step]])))
    assert [step.name for run in read_runs(["copy.jsonl"], contract) for step in run.steps] == [name]


def test_no_recorded_stack_shows_the_users_words():
    files = [file for file in shared("data/stacks").glob("*.gz") if b"teapot" in gzip.decompress(file.read_bytes())]
    assert len(files) > 5
    for file in files:
        copy = b"".join(Copier(load({"feature": "shop"})).lines(read_records(file)))
        assert b"teapot" not in copy.lower(), file.name
        assert b"policy store" not in copy, file.name  # What the failing tool's error said.


@pytest.mark.parametrize("content", ["none", "redacted"])
def test_review_shows_a_transcripts_words_only_if_content_is_exported(content):
    chat = [{"role": "user", "content": "My teapot broke"}, {"role": "assistant", "content": "A new teapot is coming"}]
    Path("chat.json").write_text(json.dumps({"messages": chat}))
    contract = load({"feature": "shop", "redaction": {"content": content}})
    clean, files = Filter(contract.redaction), ["chat.json"]
    graded = Grader(contract).grade_all(read_runs(files, contract))
    (item,) = _items(graded, ConversationIndex(files, contract, clean), contract, clean, 1, set())
    assert ("teapot" in repr(item)) == (content == "redacted")
