"""Real exports: other people's beside the project, and our own in samples/."""

import json
import random
from collections import Counter
from pathlib import Path

import pytest
from grading_support import contract_of, grade_file, path, saved, write
from support import shared

from evaltrace.contract import load
from evaltrace.grading import Coverage
from evaltrace.ingest import read_runs
from evaltrace.ingest._assembly._assemble import assemble
from evaltrace.ingest._files import read_records

SAMPLES = Path(__file__).parent / "samples"
FRAMEWORKS = ["pydantic_ai", "langgraph_openinference", "openai_agents_openinference"]
ANY = contract_of()


def recording(name):
    return shared(f"data/frameworks/{name}.jsonl.gz") if name in FRAMEWORKS else SAMPLES / f"{name}.pb.gz"


def test_tau_bench_gives_the_independent_counts():
    contract = load(shared("contracts/airline.yaml"))
    graded = grade_file(shared("data/public/tau-bench/airline_gpt-4o.json.gz"), contract)
    coverage = Coverage(contract)
    for one in graded:
        coverage.add(one)
    assert Counter(step.status for one in graded for step in one.run.steps) == {"ok": 556, "error": 21}
    failures = [(name, one.run) for one in graded for name, rule in one.rules.items() if rule.verdict == "fail"]
    assert Counter(name for name, _ in failures) == {"identify_first": 14, "no_blind_retry": 3, "bounded": 1}
    assert sum(run.scores["reward"] for name, run in failures if name == "identify_first") == 7
    assert coverage.kinds()["node"].missing == ("update_reservation_passengers",)
    pairs = {(edge["from"], edge["to"]) for edge in coverage.observed_edges()}
    assert len({pair for pair in pairs if pair[0] != "start" and pair[1] != "end"}) == 65
    assert len({one.run.id for one in graded}) == 100


def test_tau2_leaves_out_the_users_calls_and_an_unpriced_cost():
    base, tuned = (
        list(read_runs(shared(f"data/public/tau2-bench/telecom_gpt-4.1{suffix}.json.gz"), ANY))
        for suffix in ("", "-sft")
    )
    assert [sum(len(run.steps) for run in runs) for runs in (base, tuned)] == [105, 442]
    assert [sum(run.scores["reward"] for run in runs) for runs in (base, tuned)] == [6, 14]
    assert (base[0].cost_usd, base[0].stop_reason, base[0].bundle) == (0.082148, "user_stop", {"model_name": "gpt-4.1"})
    assert {run.cost_usd for run in tuned} == {None}


@pytest.mark.parametrize("name", FRAMEWORKS)
def test_each_trace_gives_the_tools_that_really_ran(name):
    runs = {run.trace_id: run for run in read_runs(recording(name), ANY)}
    traces = json.loads(shared("data/frameworks/expected.json").read_text())[name]["traces"]
    assert len(runs) == len(traces)
    for expected in traces:
        run = runs[expected["trace_id"]]
        ran = [[step.name, step.status] for step in run.steps if step.ran]
        order = sorted if expected["scenario"] == "parallel" else list
        assert order(ran) == order(expected["tools_really_run"])
        assert run.status == {"crash": "error", "approval_pause": "pending"}.get(expected["scenario"], "ok")
        assert run.completeness == "assumed"


def test_protobuf_and_json_give_equal_runs():
    files = shared("data/frameworks/pydantic_ai.pb"), recording("pydantic_ai")
    a, b = ([(run.id, run.steps, run.tokens, run.output) for run in read_runs(file, ANY)] for file in files)
    assert a == b


@pytest.mark.parametrize(
    ("name", "tools", "tokens"),
    [
        ("helm", ["helm_list_releases"], 3906),
        ("helm_2", [], 1865),
        ("tempo_export_with_batches", ["helm_list_releases"], 4777),
    ],
)
def test_jaeger_and_tempo_exports_count_wrapped_model_calls_once(name, tools, tokens):
    (run,) = read_runs(shared(f"data/public/agentevals/{name}.json.gz"), ANY)
    assert (run.name, path(run), run.tokens, run.completeness) == ("helm_agent", tools, tokens, "assumed")


@pytest.mark.parametrize("name", ["strands", "openllmetry", "adk"])
def test_a_retry_a_pause_and_a_resume(name):
    retried, paused, resumed = runs = list(read_runs(recording(name), ANY))
    assert path(retried) == ["policy_lookup:error", "policy_lookup"]
    assert path(paused) == ["policy_lookup", "policy_lookup", "handoff_request:pending"]
    assert path(resumed) == ["handoff_request"]
    assert [(run.status, run.tokens, run.session) for run in runs] == [
        ("ok", 180, "one"), ("pending", 120, "two"), ("ok", 60, "two"),
    ]  # fmt: skip
    assert json.loads(resumed.steps[0].arguments) == {"reason": "damage", "urgent": True}
    assert "Policy on refund." in retried.steps[1].result
    assert paused.steps[-1].call_id == resumed.steps[0].call_id == "c5"
    assert (retried.input, retried.output.strip()) == ("Can I get a refund?", "Refunds take 30 days.")


def test_adk_without_content_cannot_show_a_pause():
    retried, paused, _ = grade_file(recording("adk_without_content"), contract_of({"never": "handoff_request"}))
    assert (retried.verdict, paused.verdict) == ("pass", "needs_review")


RUBRIC = {
    "retry": {"retry": {"max": 0, "errors": "TimeoutError"}},
    "topic": {"require": {"node": "policy_lookup", "args": {"topic": "refund"}}},
    "ticket": {"never": {"result": {"$contains": "jo.madeup@example.com"}}},
    "asked": {"approval": "handoff_request", "scope": "session"},
    "keyed": {"idempotent": "handoff_request"},
    "shape": {"schema": {"args": {"required": ["topic"], "properties": {"topic": {}}}, "output": {"maxLength": 30}}},
    "tokens": {"budget": {"tokens": 170}},
    "private": "no_sensitive",
    "grounded": "evidence",
    "ends": "terminates",
    "undone": "recovers",
}


@pytest.mark.parametrize("content", ["none", "redacted"])
@pytest.mark.parametrize("name", [*FRAMEWORKS, "strands", "openllmetry", "adk"])
def test_a_saved_file_regrades_to_the_live_verdicts_in_any_order(name, content):
    contract = contract_of(rubric=RUBRIC)
    spans = [span for trace in read_records(recording(name)) for span in saved(trace, contract, content)]
    spans += spans[::3]
    random.Random(1).shuffle(spans)

    def facts(files):
        return [
            (one.run.id, path(one.run), one.run.status, one.run.tokens, {k: v.verdict for k, v in one.rules.items()})
            for one in grade_file(files, contract)
        ]

    assert facts([write(spans[::2], "a.jsonl"), write(spans[1::2], "b.jsonl")]) == facts(recording(name))


@pytest.mark.parametrize("name", [*FRAMEWORKS, "strands", "openllmetry", "adk"])
def test_losing_any_span_above_a_call_makes_the_run_incomplete(name):
    spans = next(read_records(recording(name)))
    (whole,), by_id = assemble(spans, ANY), {span.span_id: span for span in spans}
    lost = by_id[whole.steps[-1].id]
    while lost := by_id.get(lost.parent_id):
        runs = assemble([span for span in spans if span is not lost], ANY)
        assert [path(run) for run in runs] == [path(whole)], lost.name
        # The outer of two wrappers holds nothing that the inner lacks.
        harmless = not lost.parent_id and runs[0].tokens == whole.tokens
        assert runs[0].completeness == "incomplete" or harmless, lost.name


def test_the_vercel_ai_sdk_shows_its_calls():
    (graded,) = grade_file(shared("data/stacks/vercel_ai.jsonl.gz"), load(shared("contracts/stacks.yaml")))
    assert [(step.name, step.status) for step in graded.run.steps] == [
        ("lookup_customer", "ok"), ("policy_lookup", "error"), ("policy_lookup", "ok"), ("issue_refund", "ok"),
    ]  # fmt: skip
    assert [rule.verdict for rule in graded.rules.values()] == ["fail", "fail"]
    assert (graded.run.input_tokens, graded.run.output_tokens) == (500, 50)
