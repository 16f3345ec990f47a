"""Starting, guarding, overloading and stopping `evaltrace serve`."""

import contextlib
import json
import random
import socket
from pathlib import Path

import pytest
import trustme
from backends import Backend, Counted
from serving import CONTRACT, JSON, run, serving
from support import cli, eventually, free_port

from evaltrace.exporters import Otlp
from evaltrace.exporters._grpc import _asked_delay_seconds


def test_a_backend_that_falls_behind_gets_senders_503_and_nothing_taken_is_lost():
    port, taken = free_port(), 0
    with serving("--forward", f"http://127.0.0.1:{port}", "--max-memory-mb", "4", "--drain-seconds", "120") as server:
        while (answer := server.post(run("lookup", **{f"n{n}": "x " * 25_000 for n in range(20)}))).ok:
            taken += 1
            assert taken < 100
        assert (answer.status_code, answer.headers["Retry-After"]) == (503, "2")
        assert [server.get(path).status_code for path in ("/readyz", "/healthz", "/metrics")] == [503, 200, 200]
        refusal = server.call(b"")
        assert (refusal.code().name, _asked_delay_seconds(refusal)) == ("UNAVAILABLE", 2)
        server.process.terminate()
        eventually(lambda: server.get("/readyz").json()["message"] == "shutting down.")
        with Backend(port=port) as backend:
            assert "Not all" not in server.stop()
    assert len(backend.records()) == 2 * taken


def test_sigterm_grades_and_delivers_what_is_held():
    with serving("--settle-seconds", "600", "--open-metrics", env={"EVALTRACE_TOKEN": "s3cret-token"}) as server:
        assert server.post(run("lookup")).status_code == 401
        assert server.post(run("lookup") + run("lookup")[:1], authorization="Bearer s3cret-token").ok
        assert server.get("/metrics").ok
        assert server.count("runs_total") == 0
        assert "Runs graded: 2. Spans received: 3.\n" in server.stop()
    graded = json.loads(cli("grade", ".evaltrace", "-c", "contract.yaml", "--json").stdout)
    assert sorted(one["verdict"] for one in graded["runs"]) == ["needs_review", "pass"]


def test_two_replicas_fed_by_trace_id_sum_to_one():
    chance = random.Random(5)
    spans = [
        span for _ in range(60) for span in run(*chance.choices(["lookup", "refund", "odd"], k=chance.randrange(4)))
    ]
    spans += chance.sample(spans, 30)
    chance.shuffle(spans)

    def totals(*servers):
        eventually(lambda: sum(one.count("runs_total") for one in servers) >= 60)
        found = {}
        for sample in (sample for one in servers for sample in one.samples()):
            is_own = sample.name.startswith(("evaltrace_serve_", "process_"))
            if sample.name.endswith(("_total", "_bucket", "_count")) and sample.value and not is_own:
                key = sample.name, tuple(sorted(sample.labels.items()))
                found[key] = found.get(key, 0) + sample.value
        return found

    with contextlib.ExitStack() as stack:
        alone, *pair = (stack.enter_context(serving("--no-forward")) for _ in range(3))
        assert alone.post(spans).ok
        for index, replica in enumerate(pair):
            assert replica.post([span for span in spans if int(span.trace_id, 16) % 2 == index]).ok
        assert totals(*pair) == totals(alone)
        assert alone.count("runs_total") == 60 > pair[0].count("runs_total") > 0


def test_a_token_and_tls_guard_both_ports():
    authority = trustme.CA()
    authority.cert_pem.write_to_path("ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path("both.pem")
    Path("token").write_text("s3cret-token\r\n", encoding="utf-8-sig")
    with serving("--token-file", "token", "--tls-cert", "both.pem", "--no-forward") as server:
        server.session.verify, server.session.trust_env = "ca.pem", False
        assert [server.get(path).status_code for path in ("/metrics", "/healthz", "/readyz")] == [401, 200, 200]
        assert server.post(b"{}", JSON, "/v1/feedback", authorization="Bearer é").status_code == 401
        for url in server.url, server.grpc_url.replace("https", "grpcs"):
            for token, delivered in ("wrong", False), ("s3cret-token", True):
                with Counted([Otlp(url, certificate="ca.pem", headers={"Authorization": f"Bearer {token}"})]) as outbox:
                    outbox.submit(run("lookup"))
                    assert outbox.flush(60) == delivered
        assert "Runs graded: 2." in server.stop()


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--host", "0.0.0.0"], "needs a token"),
        (["--forward", "localhost:4318"], "neither a URL nor a trace file"),
        (["--port", "BUSY", "--forward", "http://localhost:BUSY"], "where this server itself listens"),
        (["--port", "BUSY"], "Address already in use"),
        (["--port", "0", "--grpc-port", "BUSY"], "Check --host and --grpc-port"),
        (["--tls-cert", "contract.yaml"], "cannot load this certificate"),
    ],
)
def test_bad_settings_exit_2_with_the_cause(flags, words):
    Path("contract.yaml").write_text(CONTRACT)
    with socket.create_server(("127.0.0.1", 0)) as busy:
        done = cli(
            "serve", "-c", "contract.yaml", *(flag.replace("BUSY", str(busy.getsockname()[1])) for flag in flags)
        )
    assert (done.returncode, words in done.stderr) == (2, True), done.stderr
