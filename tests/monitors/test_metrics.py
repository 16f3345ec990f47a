import math
import re
import subprocess
import threading

import pytest
from monitors_support import Scrape, graded, ref, shop
from prometheus_client import REGISTRY, CollectorRegistry, Counter, generate_latest
from support import free_port, program

from evaltrace._errors import ContractError
from evaltrace.contract import load
from evaltrace.monitors._monitor import Monitor

OPENMETRICS = "application/openmetrics-text; version=1.0.0"


def observed(*runs, contract=None, exported=True, **options):
    monitor = Monitor(contract or shop(), **options)
    for run in runs:
        monitor.observe(run, exported=exported)
    return monitor


def test_a_run_is_counted_in_every_series():
    path = ("route", "ok", "returns"), ("lookup", "error", None), "issue_refund"
    run = graded(
        *path, failed=["no_refund"], answer="none", duration_seconds=1.5, input_tokens=100, output_tokens=20,
        cost_usd=0.01, scores={"helpfulness": 0.7}, signals={"escalation": 2}, slices={"risk": "critical"},
    )  # fmt: skip
    scrape = Scrape(observed(run, run, variant="canary"))
    assert scrape("runs_total") == scrape("runs_total", feature="shop", variant="canary", verdict="fail") == 2
    assert scrape("rule_verdicts_total", rule="no_refund", verdict="fail") == 2
    assert scrape("rule_verdicts_total", rule="short", verdict="pass") == 2
    assert scrape("steps_total", node="lookup", status="error") == scrape("steps_total", node="issue_refund") == 2
    assert scrape("edges_total", **{"from": "route", "to": "lookup", "when": "returns"}) == 2
    assert scrape("edges_total", **{"from": "lookup", "when": "error"}) == 2
    assert scrape("answers_total", evidence="none") == 2
    assert [scrape("run_duration_seconds_bucket", le=le) for le in ("1.41", "2.0", "+Inf")] == [0, 2, 2]
    sums = [scrape(f"run_{name}_sum") for name in ("duration_seconds", "steps", "tokens", "cost_usd", "score")]
    assert sums == [3, 6, 240, 0.02, 1.4]
    assert (scrape("signals_total", signal="escalation"), scrape("signal_runs_total", signal="escalation")) == (4, 2)
    assert scrape("slice_runs_total", slice="risk", value="critical", verdict="fail") == 2
    assert scrape("slice_score_points_total", value="critical", score="helpfulness") == 1.4


def test_known_series_start_at_zero_for_every_declared_variant():
    scrape = Scrape(observed())
    for variant in ("baseline", "canary", "shadow"):
        assert scrape("rule_verdicts_total", variant=variant, rule="no_refund", verdict="fail") == 0
        assert scrape("feedback_total", variant=variant, decision="overridden") == 0
        assert scrape("conversation_failures_total", variant=variant, stage="25", check="override_rate") == 0
    assert scrape("dropped_total", reason="literal") == scrape("redactions_total", detector="card") == 0
    assert scrape("redaction_probe_ok") is None  # No probe has run, so nothing is claimed.


def test_invented_names_make_one_other_series():
    def invented(n):
        name = f"made_up_{n}"
        return graded(
            (name, "ok", name), variant=name, stage=name, scores={name: 1}, signals={name: 1}, rules=[name],
            slices={"risk": name, name: name}, bundle={name: name, "model_name": name},
        )  # fmt: skip

    monitor = observed(*map(invented, range(1000)))
    before = len(Scrape(monitor).samples)
    for n in range(1000, 10_000):
        monitor.observe(invented(n), exported=True)
    scrape = Scrape(monitor)
    assert [(s.labels["variant"], s.value) for s in scrape.series("steps_total", node="other")] == [("other", 10_000)]
    assert len(scrape.samples) == before
    assert [line for line in scrape.text.splitlines() if "made_up" in line and "build_info" not in line] == []


def test_a_bundle_that_never_settles_stops_making_series():
    monitor, seen = observed(), set()
    for n in range(80):
        monitor.observe(graded(bundle={"model_version": f"v{n}"}), exported=False)
        seen.update(re.findall(r'model_version="(\w+)"', monitor.render()[0].decode()))
    assert len(seen) == 51
    assert "other" in seen


def test_what_users_supply_is_redacted_and_stays_text():
    bundle = {"model_name": 'a"b\\\n SYNTHETIC_CARD_SENTINEL', "9 odd-key": "ada@example.com \ud800", "feature": "x"}
    monitor = observed(graded("route"), bundle=bundle, variant="ada@example.com")
    (info,) = Scrape(monitor).series("build_info")
    assert info.labels["model_name"] == 'a"b\\  [REDACTED:literal]'
    assert (info.labels["feature"], info.labels["bundle_feature"]) == ("shop", "x")
    assert info.labels["contract"] == shop().hash
    assert not re.search("ada@|SENTINEL", Scrape(monitor).text)


@pytest.mark.parametrize("value", [math.nan, math.inf, -math.inf])
def test_a_number_that_is_none_spoils_no_sum(value):
    bad = graded(duration_seconds=value, cost_usd=value, scores={"helpfulness": value}, signals={"escalation": value})
    scrape = Scrape(observed(bad, graded(duration_seconds=1, cost_usd=-1)))
    assert all(math.isfinite(sample.value) for sample in scrape.samples)
    assert (scrape("runs_total"), scrape("run_duration_seconds_count"), scrape("run_cost_usd_count")) == (2, 1, 0)


def test_exemplars_point_only_at_exported_traces():
    kept = graded(duration_seconds=1, failed=["no_refund"])
    monitor = observed(kept)
    for n in range(500):
        monitor.observe(graded(duration_seconds=n / 100, failed=["no_refund"]), exported=False)
    text = monitor.render(OPENMETRICS)[0].decode()
    assert set(re.findall(r'trace_id="(\w+)"', text)) == {kept.run.trace_id}
    assert re.search(r'rule_verdicts_total{[^}]*"no_refund"[^}]*"fail"} 501.0 # {trace_id', text)
    assert Scrape(monitor)("runs_total") == 501


def test_feedback_and_slices_have_exemplars_of_exported_runs():
    kept, plain, unsent = graded(slices={"risk": "low"}, answer="none"), graded(), graded()
    monitor = observed(kept, plain)
    monitor.observe(unsent, exported=False)
    monitor.feedback(ref(kept), "overridden")
    monitor.queue_feedback(ref(plain), "edited")
    monitor.queue_feedback(ref(unsent), "edited")
    text = monitor.render(OPENMETRICS)[0].decode()
    found = set(re.findall(r'evaltrace_(\w+)_total{.* # {trace_id="(\w+)"', text))
    assert {(name, kept.run.trace_id) for name in ("feedback", "slice_feedback", "slice_runs", "slice_answers")} < found
    assert ("feedback", plain.run.trace_id) in found
    assert unsent.run.trace_id not in text


def test_nodes_are_counted_by_run_and_timed_and_the_last_trace_makes_no_new_series():
    runs = [graded("lookup", "lookup", "made_up", "also", failed=["no_refund"]) for _ in range(3)]
    monitor = observed(*runs[:2])
    before = Scrape(monitor)
    monitor.observe(runs[2], exported=True)
    scrape = Scrape(monitor)
    assert [scrape("node_runs_total", node=node) for node in ("lookup", "other", "route")] == [3, 3, 0]
    assert scrape("step_duration_seconds_count", node="lookup") == 6
    assert scrape("step_duration_seconds_bucket", node="lookup", le="0.005") == 6
    assert scrape("step_duration_seconds_sum", node="lookup") == pytest.approx(6e-9)
    *digits, _ = sorted(scrape.series("last_trace", fault="rule no_refund"), key=lambda s: s.labels["part"])
    assert "".join(f"{int(sample.value):x}"[1:] for sample in digits) == runs[2].run.trace_id
    assert len(scrape.samples) == len(before.samples)


def test_histograms_start_at_zero_for_a_variant_that_has_not_yet_run():
    scrape = Scrape(Monitor(shop()))  # Or else Prometheus would miss all that the canary did before its first scrape.
    assert [scrape(f"run_{name}_count", variant="canary") for name in ("duration_seconds", "score")] == [0, 0]


def test_a_threshold_becomes_a_bucket_bound():
    scrape = Scrape(observed(graded(duration_seconds=2.5), contract=shop(latency_budget="p95 <= 2500ms")))
    assert scrape("run_duration_seconds_bucket", le="2.5") == 1


def test_late_scores_judgments_and_pipeline_health():
    judge = {"model": "m", "url": "http://127.0.0.1:1/v1", "criteria": {"tone": "Is it polite?"}}
    run = graded(variant="canary")
    monitor = observed(run, contract=shop(judge=judge))
    monitor.score(run.run, "tone", 0.5)
    monitor.judged(run.run, "tone", "needs_review")
    monitor.redacted({"card": 2, "unheard of": 1})
    monitor.dropped("queue_full", 7)
    monitor.probe(False)
    monitor.unguarded(1)
    scrape = Scrape(monitor)
    assert scrape("run_score_sum", variant="canary", score="tone") == 0.5
    assert scrape("judgments_total", variant="canary", verdict="needs_review") == 1
    assert (scrape("redactions_total", detector="card"), scrape("redactions_total", detector="other")) == (2, 1)
    assert (scrape("dropped_total"), scrape("redaction_probe_ok"), scrape("unguarded_exporters")) == (7, 0, 1)


def test_strata_count_replayed_runs_apart_and_conversations_leave_them_out():
    contract = shop(rollout={"strata": {"critical": 3}})
    runs = [
        graded(slices={"risk": risk}, replayed=again) for risk, again in [("critical", 0), ("critical", 1), ("low", 0)]
    ]
    scrape = Scrape(observed(*runs, contract=contract))
    assert [scrape("stratum_runs_total", replayed=flag) for flag in ("true", "false")] == [1, 1]
    assert scrape("conversations_total") == 2


def test_threads_lose_no_count_while_scrapes_run():
    monitor = observed()

    def work():
        for n in range(1000):
            monitor.observe(run := graded("route"), exported=False)
            monitor.queue_feedback(ref(run), "accepted")
            if n % 250 == 0:
                monitor.render()

    threads = [threading.Thread(target=work) for _ in range(4)]
    [thread.start() for thread in threads]
    [thread.join() for thread in threads]
    scrape = Scrape(monitor)
    assert scrape("runs_total") == scrape("steps_total") == scrape("feedback_total") == 4000


def test_mounts_on_the_apps_registry_and_on_no_other():
    registry = CollectorRegistry()
    Counter("orders", "Orders.", registry=registry).inc()
    for runs in (1, 2):  # As when `configure` is called twice.
        monitor = observed(*[graded()] * runs, registry=registry)
        text = generate_latest(registry).decode()
        assert "orders_total 1.0" in text
        assert Scrape(text)("runs_total") == runs
        assert b"evaltrace" not in generate_latest(REGISTRY)
        monitor.close()
    assert b"evaltrace" not in generate_latest(registry)


def test_the_port_can_be_served_again_and_keeps_earlier_counts():
    port = free_port()
    for runs in (3, 1):
        monitor = observed(*[graded()] * runs)
        monitor.tick()
        monitor.serve(port)
        assert Scrape(port)("runs_total") == runs
        monitor.close()
        assert Scrape(monitor)("runs_total") == runs
    with pytest.raises(OSError, match="refused"):
        Scrape(port)


def test_promtool_finds_no_fault_in_a_full_scrape():
    contract = shop(monitoring={"drift": {"window_runs": 30}})
    fields = {"duration_seconds": 1, "scores": {"helpfulness": 1}, "slices": {"risk": "low"}, "answer": "supported"}
    runs = [graded(tool, **fields) for tool in ("route", "lookup") for _ in range(60)]
    monitor = observed(*runs, contract=contract, bundle={"modelName": "m"})
    monitor.probe(True)
    text = Scrape(monitor).text
    assert "evaltrace_drift_share{" in text
    done = subprocess.run([program("promtool"), "check", "metrics"], input=text, capture_output=True, text=True)
    assert (done.returncode, done.stdout + done.stderr) == (0, "")


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"slices": {"tenant": list(map(str, range(101)))}}, "the limit is 100"),
        ({"variants": ["two\nlines"]}, "one line"),
        ({"monitoring": {"alerts": {"short_window": "2h"}}}, "shorter than the long one"),
        ({"monitoring": {"alerts": {"disable": ["drift"]}}}, "Drift"),
        ({"monitoring": {"alerts": {"grafana_url": "{{ .Value }}"}}}, "braces"),
        ({"monitoring": {"drift": {"window": 5}}}, "window_runs"),
    ],
)
def test_bad_settings_are_refused(keys, message):
    with pytest.raises(ContractError, match=message):
        load({"feature": "x", **keys})
