"""Reloading and watching `serve`, and metrics for a process that cannot be scraped."""

import signal
from pathlib import Path

from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from serving import CONTRACT, run, serving
from support import eventually

import evaltrace
from evaltrace._verify._receiver import Receiver


def test_sighup_reloads_a_good_contract_and_keeps_the_old_for_a_bad_one():
    with Receiver() as receiver, serving("--forward", receiver.url) as server:

        def send(runs):
            server.post(run("lookup", "wipe", note="NEW_SECRET"))
            eventually(lambda: server.count("runs_total") == runs)

        send(1)
        Path("contract.yaml").write_text(CONTRACT + "  broken: {nevr: x}\n")
        server.process.send_signal(signal.SIGHUP)
        eventually(lambda: server.count("serve_reload_ok") == 0)
        send(2)
        Path("contract.yaml").write_text(
            CONTRACT.replace("SYNTHETIC_CARD_SENTINEL", "NEW_SECRET").replace("never: refund", "never: lookup")
        )
        server.process.send_signal(signal.SIGHUP)
        eventually(lambda: server.count("serve_reload_ok") == 1)
        send(3)
        assert [server.count("runs_total", verdict=verdict) for verdict in ("pass", "fail")] == [2, 1]
        assert server.post(b"\xff").status_code == 400
        assert [server.count("serve_requests_total", code=code) for code in ("200", "400")] == [3, 1]
        assert server.count("serve_spans_total") == 9
        assert any(sample.name == "process_resident_memory_bytes" for sample in server.samples())
        said = server.stop()
        assert receiver.raw().count(b"NEW_SECRET") == 4
    assert 'unknown key "nevr"' in said


def test_metrics_are_pushed_by_otlp_at_a_flush(app, monkeypatch):
    monkeypatch.setenv("OTEL_METRICS_EXPORTER", "otlp")
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", app.receiver.url)
    app.configure()
    for _ in range(3):
        with evaltrace.capture():
            pass
    assert evaltrace.flush()
    last = [payload for payload in app.receiver.payloads if payload.path == "/v1/metrics"][-1]
    (resource,) = ExportMetricsServiceRequest.FromString(last.body).resource_metrics
    metrics = {metric.name: metric for metric in resource.scope_metrics[0].metrics}
    assert sum(point.as_double for point in metrics["evaltrace_runs"].sum.data_points) == 3
    points = metrics["evaltrace_run_duration_seconds"].histogram.data_points
    assert sum(sum(point.bucket_counts) for point in points) == sum(point.count for point in points) == 3
    assert "service.instance.id" in [pair.key for pair in resource.resource.attributes]


def test_a_feedback_span_carries_its_runs_slices(app):
    app.configure({"slices": {"plan": ["free", "pro"]}})
    with evaltrace.capture(slices={"plan": "pro"}) as captured:
        pass
    evaltrace.feedback(captured.id, "overridden")
    assert app.span("evaltrace.feedback").attributes["evaltrace.slice.plan"] == "pro"
