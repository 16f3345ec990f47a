import json
import threading
from pathlib import Path

import pytest
from evidence_support import CONTRACT, as_json, endpoint, judged_by, spans, verdict, write_contract
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from prometheus_client import CollectorRegistry
from serving import serving
from support import eventually, run_python

import evaltrace
from evaltrace._errors import ContractError
from evaltrace._evidence._run_view import sampled
from evaltrace._pipeline import _judging
from evaltrace.run import Run, RunRef


@pytest.fixture
def server():
    with endpoint() as running:
        yield running


@evaltrace.agent
def librarian(question, answer="At ten."):
    evaltrace.output(answer)
    return evaltrace.run_id()


def configure(url, *, sample=1, contract=None, **options):
    """Returns a reader of metrics."""
    registry = CollectorRegistry()
    contract = CONTRACT | {"judge": judged_by(url, sample=sample, repeats=1)} | (contract or {})
    options = {"tracer_provider": TracerProvider()} | options
    evaltrace.configure(contract, registry=registry, exporters=[Path("out.jsonl")], **options)

    def total(name, **labels):
        samples = (sample for family in registry.collect() for sample in family.samples)
        return sum(s.value for s in samples if s.name == name and labels.items() <= s.labels.items())

    return total


def events():
    lines = map(json.loads, Path("out.jsonl").read_text().splitlines())
    logs = [
        log for line in lines for r in line.get("resourceLogs", ()) for s in r["scopeLogs"] for log in s["logRecords"]
    ]
    return {log["traceId"]: {a["key"]: next(iter(a["value"].values())) for a in log["attributes"]} for log in logs}


def test_only_the_stable_sample_is_judged(server):
    total = configure(server.url, sample=0.05)
    refs = [RunRef.parse(librarian("When?")) for _ in range(400)]
    assert evaltrace.flush(60)
    expected = {ref.trace_id for ref in refs if sampled(Run(id="", trace_id=ref.trace_id, span_id=ref.span_id), 0.05)}
    assert 0 < len(expected) < 60
    assert set(events()) == expected
    assert len(server.requests) == total("evaltrace_judgments_total", verdict="pass") == len(expected)


def test_results_become_metrics_and_events(server):
    total = configure(server.url)
    good, unsure = (RunRef.parse(librarian("When?", answer)).trace_id for answer in ("At ten.", "Ten, perhaps."))
    assert evaltrace.flush(60)
    assert events()[good]["gen_ai.evaluation.score.value"] == 1
    assert events()[unsure]["gen_ai.evaluation.score.label"] == "needs_review"
    assert "gen_ai.evaluation.score.value" not in events()[unsure]
    assert total("evaltrace_judgments_total", criterion="helpful", verdict="needs_review") == 1
    assert total("evaltrace_run_score_count", score="helpful") == 1
    write_contract(judge=judged_by(server.url))
    assert as_json("review", "out.jsonl", "--sample", 0)[1]["waiting"] == 1


@pytest.mark.parametrize("content", ["redacted", "none"])
def test_the_judge_gets_no_secret_and_its_reason_counts_as_content(server, content):
    server.answer = lambda _: verdict(5, reason="It quotes the hours.")
    provider = TracerProvider()
    configure(
        server.url, contract={"redaction": CONTRACT["redaction"] | {"content": content}}, tracer_provider=provider
    )

    @evaltrace.agent
    def deliver(question):
        attributes = {"address": "12 Elm Crescent", "gen_ai.input.messages": '[{"address": "9 Oak Terrace"}]'}
        provider.get_tracer("app").start_span("load", attributes=attributes).end()
        return "Sent to 12 Elm Crescent and 9 Oak Terrace."

    deliver("I am ada@example.com, SECRET_MARKER")
    assert evaltrace.flush(60)
    (sent,) = (request["raw"] for request in server.requests)
    assert b"Sent to" in sent
    assert not any(secret in sent for secret in (b"Elm", b"Oak", b"ada@", b"SECRET_MARKER"))
    assert ("It quotes the hours." in Path("out.jsonl").read_text()) == (content == "redacted")


def test_a_hanging_judge_holds_up_nothing_and_the_queue_is_bounded(server, monkeypatch):
    monkeypatch.setattr(_judging, "MAX_WAITING", 3)
    released = threading.Event()
    server.answer = lambda _: released.wait(60) and verdict(5)
    total = configure(server.url)
    for _ in range(20):
        librarian("When?")
    eventually(lambda: total("evaltrace_runs_total") == 20 and server.requests)
    assert not evaltrace.flush(0.1)
    released.set()
    evaltrace.flush(60)
    judged = total("evaltrace_judgments_total")
    assert 3 <= judged <= 3 + _judging.WORKERS
    assert judged + total("evaltrace_dropped_total", reason="judge_busy") == 20


def test_an_outage_is_counted_and_never_scored(server):
    server.answer = lambda _: (401, {}, "")
    total = configure(server.url)
    librarian("When?")
    evaltrace.flush(60)
    assert (total("evaltrace_judgments_total", verdict="needs_review"), total("evaltrace_run_score_count")) == (1, 0)
    assert [event["error.type"] for event in events().values()] == ["outage"]


def test_it_can_be_switched_off_or_pointed_elsewhere(server):
    with endpoint() as other:
        for judge in (False, other.url):
            configure(server.url, judge=judge)
            librarian("When?")
            assert evaltrace.flush(60)
        assert (len(server.requests), len(other.requests)) == (0, 1)


def test_its_own_model_is_refused(server):
    with pytest.raises(ContractError, match="may not judge itself"):
        configure(server.url, contract={"bundle": {"model_name": "judge-model"}})
    total = configure(server.url, bundle={"model_name": "judge-model"})
    librarian("When?")
    evaltrace.flush(60)
    assert (server.requests, total("evaltrace_judgments_total", verdict="needs_review")) == ([], 1)


def test_a_forked_worker_judges_its_own_runs_once(server):
    script = f"""
import os, evaltrace
evaltrace.configure({CONTRACT | {"judge": judged_by(server.url, sample=1, repeats=1)}!r}, exporters=[])
echo = evaltrace.agent(lambda text: text)
echo("from the parent")
assert evaltrace.flush(60)
if not os.fork():
    echo("from the child")
    os._exit(not evaltrace.flush(60))
raise SystemExit(os.wait()[1])
"""
    assert run_python("-c", script).returncode == 0
    assert [b"from the child" in request["raw"] for request in server.requests] == [False, True]


def test_serve_judges_what_it_receives(server):
    contract = CONTRACT | {"judge": judged_by(server.url, sample=1, repeats=1)}
    with serving(contract=json.dumps(contract)) as gateway:
        assert gateway.post(spans(1, "Write to ada@example.com.")).status_code == 200
        eventually(lambda: gateway.count("judgments_total", verdict="pass"), 60)
    (request,) = server.requests
    assert b"Write to [REDACTED:email]." in request["raw"]


@pytest.mark.parametrize("is_shared", [False, True])
def test_a_turn_is_judged_after_the_earlier_ones_and_without_their_designated_values(server, is_shared, request):
    store = request.getfixturevalue("valkey").url if is_shared else None
    configure(server.url, contract={"redaction": {"fields": ["address"]}}, store=store)
    with evaltrace.capture(session="visit", input="Where do I live?"):
        evaltrace.tool(lambda: {"branch": "Northgate"}, name="find_reader")()
        trace.get_current_span().set_attribute("address", "4 Weir Lane")
        evaltrace.output("In the north.")
    for session in ("visit", "another"):
        with evaltrace.capture(session=session, input=f"Is {'4 Weir Lane' if session == 'visit' else 'it'} near?"):
            evaltrace.output("At ten.")
        assert evaltrace.flush(60)
    (later,), (other,) = ([str(one) for one in server.requests if word in str(one)] for word in ("] near", "it near"))
    assert all(said in later for said in ("Where do I live?", "Northgate", "In the north."))
    assert "Weir" not in later
    assert "Northgate" not in other
