"""What a run records, and how it is graded and counted in process."""

import asyncio
import contextlib
import json
import threading

import pytest
from opentelemetry import trace
from sdk_support import LITERAL
from support import cli, eventually

import evaltrace
from evaltrace.contract import load
from evaltrace.grading._grader import Grader
from evaltrace.ingest._files import read_runs
from evaltrace.sdk import _state
from evaltrace.sdk._collect import _tracker, _worker

RUBRIC = {
    "no_refund": {"never": "refund", "hard": True},
    "no_big_lookup": {"never": {"node": "lookup", "args": {"topic": "ada@example.com"}}},
    "once": {"retry": {"max": 0}},
    "grounded": {"evidence": {}},
}


@evaltrace.tool(schema_version="v2")
def lookup(topic):
    if topic.startswith("down"):
        raise TimeoutError(f"no answer for {topic}")
    evaltrace.retrieved(["policy-1"])
    return {"id": "policy-1"}


@evaltrace.tool
def refund():
    raise RuntimeError("the bank said no")


@evaltrace.agent
def support(*topics, cited="policy-1"):
    for topic in topics:
        try:
            refund() if topic == "refund" else lookup(topic)
        except (TimeoutError, RuntimeError):
            continue
    evaltrace.cite(cited)
    return evaltrace.run_id()


def failed(graded):
    return sorted(name for name, rule in graded.rules.items() if rule.verdict == "fail")


def test_a_run_is_exported_with_the_genai_conventions_and_its_verdicts(app):
    app.configure({"rubric": RUBRIC}, variant="canary", bundle={"model_name": "m-1"})
    support("returns")
    root, tool = app.span("support"), app.span("lookup")
    assert (root.name, tool.name, tool.parent_id) == ("invoke_agent support", "execute_tool lookup", root.span_id)
    assert root.resource.attributes["service.name"] == "test"
    assert tool.attributes["gen_ai.tool.call.arguments"] == '{"topic":"returns"}'
    assert tool.attributes["evaltrace.schema_version"] == "v2"
    expected = {"evaltrace.verdict": "pass", "evaltrace.variant": "canary", "evaltrace.bundle.model_name": "m-1"}
    assert root.attributes.items() >= expected.items()
    assert [event.name for event in root.events] == ["gen_ai.evaluation.result"] * len(RUBRIC)
    assert root.events[0].attributes["gen_ai.evaluation.score.label"] == "pass"


def test_labels_scores_and_usage_reach_the_run(app):
    app.configure()
    with evaltrace.capture(
        input="hi", session="s-1", case="12", trial=2, slices={"plan": "pro"}, variant="canary"
    ) as run:
        with evaltrace.step("route") as route:
            route.outcome("returns")
        for _ in range(2):
            evaltrace.usage(model="m", input_tokens=10, output_tokens=1, cost_usd=0.25)
            evaltrace.signal("escalations")
        evaltrace.score("helpfulness", 0.9)
        evaltrace.abstain()
        evaltrace.stop("max_steps")
        evaltrace.output("sorry")
    (seen,) = [graded.run for graded in app.runs()]
    assert (seen.id, seen.session, seen.case, seen.trial, seen.variant) == (run.id, "s-1", "12", 2, "canary")
    assert (seen.tokens, seen.cost_usd, seen.scores, seen.signals) == (
        22,
        0.5,
        {"helpfulness": 0.9},
        {"escalations": 2},
    )
    assert (seen.answer, seen.stop_reason, seen.output, seen.slices) == (
        "abstained",
        "max_steps",
        "sorry",
        {"plan": "pro"},
    )
    assert seen.input == "hi"
    assert [(step.name, step.outcome) for step in seen.steps] == [("route", "returns")]


def test_a_bad_label_is_a_warning_and_no_more(app, caplog):
    app.configure()
    evaltrace.cite(["a"])
    with evaltrace.capture(sesion="x"):
        evaltrace.score("s", float("nan"))
        evaltrace.retrieved(None)
    evaltrace.feedback("not an id", "accepted")
    for said in (
        "cite() was called outside a run",
        "'sesion'",
        "score() was ignored",
        "retrieved() was",
        "not a run id",
    ):
        assert said in caplog.text
    assert [graded.run.scores for graded in app.runs()] == [{}]


@pytest.mark.parametrize("content", ["none", "redacted"])
def test_a_saved_file_regrades_to_the_live_verdicts(app, tmp_path, content):
    contract = {"feature": "test", "rubric": RUBRIC, "redaction": {"content": content}}
    app.configure(contract, exporters=[tmp_path / "t.jsonl"])
    support("returns")
    support("refund", "returns")
    support("ada@example.com")
    support("kim@example.com")
    # These two pairs look alike once they are redacted, and only one is a retry.
    support("down a@example.com", "down a@example.com", "returns")
    support("down a@example.com", "down b@example.com", "returns")
    support("returns", cited="made-up")
    live = app.runs()
    assert list(map(failed, live)) == [[], ["no_refund"], ["no_big_lookup"], [], ["once"], [], ["grounded"]]
    loaded = load(contract)
    saved = Grader(loaded).grade_all(read_runs([tmp_path / "t.jsonl"], loaded))

    def verdicts(results):
        return {g.run.id: (g.run.completeness, {k: v.verdict for k, v in g.rules.items()}) for g in results}

    assert verdicts(saved) == verdicts(live)


def test_with_no_destination_files_are_written_that_grade_reads(app, tmp_path):
    (tmp_path / "c.yaml").write_text("feature: f\nrubric:\n  no_refund: {never: refund}\n")
    evaltrace.configure("c.yaml")
    support("refund")
    assert evaltrace.flush()
    done = cli("grade", ".evaltrace", "-c", "c.yaml", "--json")
    assert (done.returncode, [run["verdict"] for run in json.loads(done.stdout)["runs"]]) == (1, ["fail"])


@pytest.mark.parametrize("follow_threads", [True, False])
def test_a_forbidden_tool_called_from_a_plain_thread_fails_a_run(app, follow_threads):
    @evaltrace.agent
    def main():
        (thread := threading.Thread(target=lambda: pytest.raises(RuntimeError, refund))).start()
        thread.join()

    app.configure({"rubric": {"no_refund": RUBRIC["no_refund"]}}, follow_threads=follow_threads)
    main()
    assert [graded.verdict for graded in app.runs()] == (["fail"] if follow_threads else ["fail", "pass"])


def test_a_run_waits_for_a_step_that_outlives_its_root(app):
    @evaltrace.tool
    async def slow(release):
        await release.wait()

    async def main():
        release = asyncio.Event()
        with evaltrace.capture():
            task = asyncio.create_task(slow(release))
            await asyncio.sleep(0)
        assert evaltrace.flush()
        assert not app.graded
        release.set()
        await task

    app.configure()
    asyncio.run(main())
    assert app.path() == [("slow", "ok")]
    assert app.span("run").attributes["evaltrace.steps"] == 1


def test_an_undecorated_frameworks_spans_are_graded_under_a_long_lived_span(app):
    app.configure({"rubric": {"no_refund": RUBRIC["no_refund"]}})
    tracer = trace.get_tracer("framework")
    with tracer.start_as_current_span("consume queue"):
        for tool in ("refund", "lookup"):
            with tracer.start_as_current_span("bot", attributes={"gen_ai.operation.name": "invoke_agent"}):
                tracer.start_span(
                    "t", attributes={"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": tool}
                ).end()
                run_id = evaltrace.run_id()
        assert [graded.verdict for graded in app.runs()] == ["fail", "pass"]
    assert app.runs()[-1].run.id == run_id


def test_a_designated_value_is_removed_across_the_run_and_the_request_above_it(app):
    @evaltrace.tool
    def ship(address):
        with tracer.start_as_current_span("POST", attributes={"body": f"to {address}"}):
            pass
        assert b"POST" in app.sent()  # Exported while the call that names the value is still open.
        raise LookupError(f"unknown street {address}")

    app.configure({"redaction": {"fields": ["address"], "keep_keys": ["exception.*"]}})
    tracer = trace.get_tracer("http")
    with pytest.raises(LookupError), tracer.start_as_current_span("request"):
        evaltrace.agent(lambda: ship("12 Elm Street"), name="bot")()
    assert app.span("request").status_message.endswith("unknown street [REDACTED:field]")
    assert b"Elm" not in app.sent()


def test_feedback_is_a_span_in_the_runs_trace_and_counts_once_for_its_variant(app):
    app.configure(variant="canary")
    run_id = support("returns")
    app.configure(variant="baseline")
    evaltrace.feedback(run_id, "overridden", correct=False)
    evaltrace.feedback(run_id, "accepted")
    root, feedback = app.span("support"), [span for span in app.spans() if span.name == "evaltrace.feedback"]
    assert {(span.trace_id, span.parent_id) for span in feedback} == {(root.trace_id, root.span_id)}
    assert app.metric("evaltrace_feedback_total") == 1
    assert app.metric("evaltrace_feedback_total", variant="canary", decision="overridden") == 1


def test_sampling_changes_what_is_exported_and_not_what_is_counted(app, monkeypatch):
    monkeypatch.setenv("OTEL_TRACES_SAMPLER", "always_off")
    monkeypatch.setattr(_worker, "_FAILURES_PER_SECOND", 0)
    app.configure({"rubric": {"no_refund": RUBRIC["no_refund"]}})
    for topic in ["returns"] * 50 + ["refund"] * 30:
        support(topic)
    assert (app.metric("evaltrace_runs_total"), app.metric("evaltrace_runs_total", verdict="fail")) == (80, 30)
    assert sorted(span.name for span in app.spans()) == ["execute_tool refund"] * 20 + ["invoke_agent support"] * 20


def test_no_label_or_exemplar_holds_a_secret(app):
    app.configure(bundle={"model_name": LITERAL})
    with evaltrace.capture(variant="ada@example.com", slices={"plan": LITERAL}, stage=LITERAL), evaltrace.step(LITERAL):
        evaltrace.score(LITERAL, 1)
    assert app.metric("evaltrace_runs_total") == 1
    text = _state.runtime.engine.monitor.render("application/openmetrics-text")[0] + app.sent()
    assert b"trace_id=" in text
    assert LITERAL.encode() not in text
    assert b"ada@" not in text


def test_a_long_run_is_exported_as_it_goes_and_graded_whole(app, monkeypatch):
    monkeypatch.setattr(_worker, "HOLD_SECONDS", 0)
    app.configure({"rubric": {"once": RUBRIC["once"]}})
    with evaltrace.capture():
        pytest.raises(TimeoutError, lookup, "down")
        eventually(app.receiver.records)
        pytest.raises(TimeoutError, lookup, "down")
    assert [failed(graded) for graded in app.runs()] == [["once"]]
    assert len(app.spans()) == 3


@pytest.mark.parametrize("limit", ["IDLE_SECONDS", "MAX_OPEN_GROUPS", "MAX_GROUP_SPANS"])
def test_a_run_that_was_given_up_on_never_passes(app, monkeypatch, limit):
    app.configure()
    with evaltrace.capture():
        monkeypatch.setattr(_worker, limit, 0)
        lookup("returns")
        eventually(app.spans)
        eventually(lambda: _state.runtime.tracker.bytes == 0)
        monkeypatch.undo()
    assert [graded.verdict for graded in app.runs()] == ["needs_review"]
    assert len(app.spans()) == 2
    tracker = _state.runtime.tracker
    assert (tracker.groups, tracker.live, tracker.bytes) == ({}, {}, 0)


def test_when_the_pipeline_is_stuck_spans_are_dropped_counted_and_told_of(app, monkeypatch):
    monkeypatch.setattr(_tracker, "MAX_BYTES", 50_000)
    app.configure()
    release, stuck = threading.Event(), threading.Event()
    _state.runtime.engine.subscribe(lambda graded: stuck.set() or release.wait())
    support("returns")
    assert stuck.wait(30)
    for _ in range(99):
        support("returns")
    assert _state.runtime.tracker.bytes <= 50_000
    assert not evaltrace.flush(0.05)
    release.set()
    delivered = len(app.spans())
    assert delivered < 200
    assert delivered + app.metric("evaltrace_dropped_total", reason="memory") == 200
    assert all(len(graded.run.steps) == 1 for graded in app.graded if graded.verdict == "pass")


def test_flush_is_false_when_the_backend_is_away(app):
    app.configure()
    app.receiver.answer = lambda payload: (503, {}, b"")
    support("returns")
    assert not evaltrace.flush(0.3)
    del app.receiver.answer
    assert len(app.spans()) == 2


@pytest.mark.parametrize(
    ("result", "has_failed"),
    [
        ("Error: no such user", True),
        ({"error": "no such user"}, True),
        ({"error": None, "user": 7}, False),
        ("Error codes are listed in the manual", False),
    ],
)
def test_a_tool_that_returns_its_error_has_failed(app, result, has_failed):
    app.configure({"rubric": {"identify_first": {"before": {"first": "identify", "then": "refund"}, "enforce": True}}})
    with evaltrace.capture():
        evaltrace.tool(lambda: result, name="identify")()
        with pytest.raises(evaltrace.Denied) if has_failed else contextlib.nullcontext():
            evaltrace.tool(lambda: "sent", name="refund")()
    (graded,) = app.runs()
    assert [step.status for step in graded.run.steps] == (["error", "denied"] if has_failed else ["ok", "ok"])
