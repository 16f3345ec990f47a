"""ShopFlow through the SDK, watched by real Prometheus and Alertmanager with the generated files.

The baseline stays healthy throughout, and the canary has one incident after another.
"""

import contextlib
import itertools
import json
import math
import random
import re
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from prometheus_support import alerting
from support import eventually, free_port

import evaltrace
from evaltrace._demo import _shopflow
from evaltrace._demo._traffic import converse
from evaltrace.contract import load
from evaltrace.contract._monitoring import Monitoring

SETTINGS = {"alerts": {"short_window": "4s", "long_window": "6s", "min_runs": 30}, "drift": {"window_runs": 60}}
# The same customers come round again, so a slow machine that plays for longer meets no unlucky streak.
CUSTOMERS = 30


@pytest.fixture
def clock(monkeypatch):
    """In a thread that sets `clock.now`, time passes only by sleeping. A busy machine would be real drift."""
    clock, real_now, real_sleep = threading.local(), time.time_ns, time.sleep

    def now():
        if not hasattr(clock, "now"):
            return real_now()
        clock.now += 1000
        return clock.now

    def sleep(seconds):
        if not hasattr(clock, "now"):
            return real_sleep(seconds)
        clock.now += round(seconds * 1e9)
        return None

    monkeypatch.setattr("time.time_ns", now)
    monkeypatch.setattr("opentelemetry.sdk.trace.time_ns", now)
    monkeypatch.setattr("time.sleep", sleep)
    return clock


@contextlib.contextmanager
def traffic(incidents, clock):
    stop, build = threading.Event(), _shopflow.load().builds["good"]

    def play():
        began = time.monotonic()
        for number in itertools.count():
            if stop.wait(max(0, began + number / 40 - time.monotonic())):
                return
            variant, active = ("canary", set(incidents)) if number % 2 else ("baseline", ())
            clock.now = round(time.time() * 1e9)
            converse(build, random.Random(number // 2 % CUSTOMERS), active, 0.2, variant=variant)
            if number % 40 == 39:  # On a busy machine, a backlog would put off every alert.
                evaltrace.flush(60)

    with ThreadPoolExecutor(1) as pool:
        player = pool.submit(play)
        try:
            yield
        finally:
            stop.set()
            player.result()


def check_dashboard(prometheus):
    (file,) = Path("grafana/dashboards").iterdir()
    targets = [(p["title"], t) for p in json.loads(file.read_text())["panels"] for t in p.get("targets", [])]
    assert len(targets) > 20
    targets += [("Deploys", {"expr": json.loads(file.read_text())["annotations"]["list"][0]["expr"]})]
    for title, target in targets:
        expr = target["expr"].replace("$__rate_interval", "6s").replace("$__range", "1h")
        expr = re.sub(r"\$(cluster|namespace|variant|slice|value)\b", ".*", expr)
        # On a busy machine a scrape may time out, which empties every gauge until the next.
        eventually(lambda expr=expr: any(not math.isnan(value) for _, value in prometheus.query(expr)))
        if target.get("exemplar") and "duration" in title:
            assert prometheus.get("/api/v1/query_exemplars", query=expr)["data"][0]["exemplars"][0]["labels"][
                "trace_id"
            ]


def spans_of(annotations):
    """The exported spans of the trace that an alert links to."""
    trace_id = re.fullmatch("http://localhost/([0-9a-f]{32})", annotations["trace_url"])[1]
    evaltrace.flush(60)
    batches = [json.loads(line) for line in Path("traces.jsonl").read_text().splitlines() if trace_id in line]
    scopes = [scope for batch in batches for resource in batch["resourceSpans"] for scope in resource["scopeSpans"]]
    return [span for scope in scopes for span in scope["spans"] if span["traceId"] == trace_id]


def test_healthy_traffic_fires_nothing_and_each_incident_reaches_the_webhook(tmp_path, clock):
    contract = load(_shopflow.load().contract).model_copy(update={"monitoring": Monitoring.model_validate(SETTINGS)})
    port, incidents = free_port(), set()
    with contextlib.ExitStack() as stack:
        prometheus, webhook = stack.enter_context(alerting(contract, tmp_path, port, "http://localhost/"))
        evaltrace.configure(contract, metrics_port=port, exporters=[tmp_path / "traces.jsonl"], judge=False)
        stack.enter_context(traffic(incidents, clock))

        def delivered(name, receiver, **labels):
            wanted = {"alertname": f"Evaltrace{name}", "variant": "canary", **labels}.items()
            alert = eventually(lambda: next((a for a in webhook.alerts if wanted <= a["labels"].items()), None), 90)
            assert (alert["receiver"], alert["labels"]["owner"]) == (receiver, "Support Platform")
            assert alert["annotations"]["dashboard_url"].endswith("/d/evaltrace-shopflow_support?var-variant=canary")
            return alert["annotations"]

        # Silence counts only once the traffic guards have been open for a long window.
        guards_open = "count_over_time((evaltrace:feedback:long >= 30)[5m:1s]) >= 6"
        eventually(lambda: webhook.alerts or len(prometheus.query(guards_open)) == 2, 120)
        assert webhook.alerts == []
        eventually(lambda: len(prometheus.query('evaltrace_drift_detected{signal="duration"} == 0')) == 2)
        assert prometheus.query('count_over_time(ALERTS{alertstate="firing"}[5m])') == []
        check_dashboard(prometheus)

        incidents.add("override-spike")
        page = delivered("RollbackCondition", "page", condition="override_rate > 0.2")
        assert "is met, at" in page["summary"]
        assert f"Instance 127.0.0.1:{port} has 100%." in page["cause"]
        assert any(span["name"] == "evaltrace.feedback" for span in spans_of(page))
        delivered("OverrideRate", "ticket")

        incidents ^= {"override-spike", "latency-tail"}
        cause = delivered("LatencyBudget", "ticket")["cause"]
        assert re.search(r"Slice \w+=\w+ has the highest mean, .* Node policy_lookup has", cause)
        assert "times the usual p95 of" in delivered("LatencyRegression", "ticket")["summary"]

        incidents ^= {"latency-tail", "retrieval-outage"}
        delivered("RollbackCondition", "page", condition="no_evidence_rate > 0.3")
        assert "of runs in the last" in delivered("Drift", "ticket", signal="edges")["summary"]

        incidents ^= {"retrieval-outage", "hard-failure"}
        page = delivered("HardFailure", "page", rule="no_refund")
        assert page["summary"] == "The hard rule no_refund failed."
        assert re.search("Slice intent=damage has .* Instance .* Node issue_refund has 100%", page["cause"])
        assert any("issue_refund" in span["name"] for span in spans_of(page))
        found = prometheus.get("/api/v1/query_exemplars", query='evaltrace_rule_verdicts_total{rule="no_refund"}')
        evaltrace.flush(60)
        assert found["data"][0]["exemplars"][0]["labels"]["trace_id"] in Path("traces.jsonl").read_text()
        check_dashboard(prometheus)

        assert [alert["labels"] for alert in webhook.alerts if alert["labels"].get("variant") != "canary"] == []
        assert {
            rule["health"] for group in prometheus.get("/api/v1/rules")["data"]["groups"] for rule in group["rules"]
        } == {"ok"}
        assert not [a for a in webhook.alerts if "error expanding" in str(a["annotations"])]
