"""From a page to its cause: real Prometheus, Alertmanager and Jaeger."""

import contextlib
import json
import re
import subprocess
import threading
from base64 import b64encode
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote_plus

import pytest
import requests
from opentelemetry.exporter.zipkin.json import ZipkinExporter
from prometheus_support import alerting
from support import cli, eventually, free_port, program

import evaltrace
from evaltrace.contract import load

CONTRACT = """
feature: shop
monitoring: {alerts: {short_window: 4s, long_window: 6s}}
rubric: {one_credit: {limit: {step: credit, max: 1}, scope: session, hard: true}}
"""


@evaltrace.tool
def credit():
    pass


def two_turns():
    for _ in range(2):
        with evaltrace.capture(session="chat-1") as run:
            credit()
    return run.id


@pytest.fixture(autouse=True)
def contract():
    Path("contract.yaml").write_text(CONTRACT)


def answers(url):
    with contextlib.suppress(requests.RequestException):
        return requests.get(url, timeout=5).ok
    return False


@pytest.fixture
def jaeger():
    names = "collector.zipkin.host-port query.http-server.host-port query.grpc-server.host-port admin.http.host-port"
    names += " collector.grpc-server.host-port collector.http-server.host-port http-server.host-port"
    names += "".join(
        f" processor.{kind}.server-host-port" for kind in ("jaeger-binary", "jaeger-compact", "zipkin-compact")
    )
    addresses = {name: f"127.0.0.1:{free_port()}" for name in names.split()}
    command = [program("jaeger-all-in-one"), *(f"--{name}={address}" for name, address in addresses.items())]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        try:
            intake, query = (f"http://{address}" for address in list(addresses.values())[:2])
            eventually(lambda: answers(f"{query}/api/services"))
            yield f"{intake}/api/v2/spans", query
        finally:
            process.kill()


def test_a_page_leads_to_the_conversation_that_broke_the_rule(jaeger, tmp_path):
    (intake, query), port = jaeger, free_port()
    with alerting(load("contract.yaml"), tmp_path, port, f"{query}/trace/") as (prometheus, webhook):
        evaltrace.configure("contract.yaml", metrics_port=port, exporters=[ZipkinExporter(endpoint=intake)])
        eventually(lambda: prometheus.query("count_over_time(evaltrace_runs_total[1m]) >= 2"))
        two_turns()
        assert evaltrace.flush()
        page = eventually(lambda: [a for a in webhook.alerts if a["labels"]["alertname"] == "EvaltraceHardFailure"], 60)
    link = page[0]["annotations"]["trace_url"]
    done = cli("explain", link.rpartition("/")[2], "--from", link, "-c", "contract.yaml", "--json")
    assert done.returncode == 1, done.stderr
    (run,) = json.loads(done.stdout)["runs"]
    assert run["rules"]["one_credit"]["verdict"] == "fail"
    assert "when it ran" not in run["rules"]["one_credit"]["reason"]  # So the earlier turn was fetched.


def exported():
    evaltrace.configure("contract.yaml", exporters=["traces.jsonl"])
    lines = []
    for _ in range(2):
        with evaltrace.capture(session="chat-1") as run:
            credit()
        evaltrace.flush()
        lines.append((run.id.split("_")[1], Path("traces.jsonl").read_text().splitlines()[-1]))
    return dict(lines)


def test_a_turn_that_failed_live_does_not_pass_alone():
    trace_id, line = exported().popitem()
    Path("one.jsonl").write_text(line)
    done = cli("explain", trace_id, "one.jsonl", "-c", "contract.yaml")
    assert (done.returncode, "PASS" in done.stdout, "when it ran" in done.stdout) == (1, False, True)


def test_tempo_is_asked_for_the_trace_and_its_conversation(monkeypatch):
    traces = exported()

    class Tempo(BaseHTTPRequestHandler):
        def do_GET(self):
            body = traces.get(self.path.removeprefix("/api/traces/"), "").replace("resourceSpans", "batches")
            body = re.sub(r'(?<=Id":")[0-9a-f]+', lambda found: b64encode(bytes.fromhex(found[0])).decode(), body)
            if re.search(r'^/api/search\?q=\{ span\.[\w.]+ = "[^"]+" \}&start=\d+', unquote_plus(self.path)):
                body = json.dumps({"traces": [{"traceID": one.lstrip("0")} for one in traces]})
            self.send_response(401 if self.headers["X-Scope-OrgID"] != "prod" else 200 if body else 404)
            self.end_headers()
            self.wfile.write(body.encode())

    with ThreadingHTTPServer(("127.0.0.1", 0), Tempo) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        options = "--from", f"http://127.0.0.1:{server.server_port}", "-c", "contract.yaml"
        refused = cli("explain", list(traces)[1], *options)
        monkeypatch.setenv("EVALTRACE_TRACES_HEADERS", "X-Scope-OrgID=prod")
        found = cli("explain", list(traces)[1], *options)
        server.shutdown()
    assert (refused.returncode, "HTTP 401" in refused.stderr) == (2, True)
    assert (found.returncode, "when it ran" in found.stdout) == (1, False)
