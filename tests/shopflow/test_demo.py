import random
import re
import signal
import socket
import subprocess
import sys
from collections import Counter

import pytest
import requests
from support import cli, eventually

import evaltrace
from evaltrace._demo import _shopflow, _traffic
from evaltrace._demo._tour import Tour
from evaltrace._harness import _stubs
from evaltrace._verify._receiver import Receiver
from evaltrace.cli import _demo
from evaltrace.redaction import Policy
from evaltrace.sdk import _state


def test_the_demo_shows_it_all_and_leaves_nothing_behind(tmp_path):
    with Receiver() as elsewhere:
        hostile = {
            "OTEL_EXPORTER_OTLP_ENDPOINT": elsewhere.url,
            "OTEL_SDK_DISABLED": "true",
            "HTTP_PROXY": elsewhere.url,
        }
        done = cli("demo", env=hostile | {"HOME": str(tmp_path), "TMPDIR": str(tmp_path), "EVALTRACE_VARIANT": "x"})
        assert not elsewhere.payloads
    assert (done.returncode, done.stderr, list(tmp_path.iterdir())) == (0, "", [])
    for shown in ("scripted", ">>issue_refund[denied]<<", "start -> check_briefing", "override rate", "drift score"):
        assert shown in done.stdout
    assert re.search(r"filter on .* 0  \(\d+ replaced\)\s*\n  filter off .* [1-9]", done.stdout)
    assert max(len(line.rstrip()) for line in done.stdout.splitlines()[:-1]) <= 80


def test_the_demo_notices_a_leak_and_a_faulty_good_build():
    shop = _shopflow.load()
    swapped = _shopflow.Shop(shop.folder, shop.app, dict.fromkeys(shop.builds, shop.builds["refunds"]), shop.core)
    with Receiver() as receiver:
        tour = Tour(receiver, swapped)
        tour.contract = tour.contract.model_copy(update={"redaction": Policy(content="redacted")})
        tour.verdicts()
        assert tour.redaction()["received"] > 0
    assert {claim for claim, held in tour.checks.items() if not held} == {
        "the good build passes every case",
        "the faulty build fails policy_grounding",
        "the faulty build fails handoff",
        "the faulty build fails trace_capture",
        "the filter replaces the card marker",
    }


@pytest.mark.parametrize("incident", [None, *_traffic.INCIDENTS])
def test_each_incident_moves_its_own_measure_and_no_other(incident, monkeypatch):
    shop, runs, slept, feedback = _shopflow.load(), [], [], Counter()
    monkeypatch.setattr(_stubs, "time", type("Clock", (), {"sleep": slept.append}))
    monkeypatch.setattr(evaltrace, "feedback", lambda _run, decision, correct: feedback.update([decision]))
    evaltrace.configure(shop.contract, exporters=[])
    _state.runtime.engine.subscribe(runs.append)
    rng = random.Random(3)
    for _ in range(100):
        _traffic.converse(shop.builds["good"], rng, [incident])
    assert evaltrace.flush(60)
    seen = {
        "retrieval-outage": sum(graded.run.answer != "supported" for graded in runs) > 30,
        "override-spike": feedback["accepted"] < 0.8 * feedback.total(),
        "latency-tail": slept.count(3) > 5,
        "hard-failure": any(graded.verdict != "pass" for graded in runs),
    }
    assert [name for name, moved in seen.items() if moved] == ([incident] if incident else [])


def test_the_command_offers_what_there_is():
    assert (tuple(_traffic.INCIDENTS), tuple(_shopflow.load().builds)) == (_demo._INCIDENTS, _demo._BUILDS)


def test_serve_takes_an_incident_over_http_exports_and_stops_on_sigterm(tmp_path):
    with Receiver() as receiver:
        words = [sys.executable, "-m", "evaltrace", "demo", "--serve", "--port", "0", "--otlp", receiver.url]
        with subprocess.Popen(words, stdout=subprocess.PIPE, text=True) as process:
            try:
                url = next(found[1] for line in process.stdout if (found := re.search(r"(http\S+)/metrics", line)))

                def count(pattern):
                    text = requests.get(f"{url}/metrics").text
                    return sum(map(float, re.findall(rf"^evaltrace_{pattern}.* (\S+)$", text, re.M)))

                refund = 'rule_verdicts_total.*rule="no_refund".*verdict="fail"'
                eventually(lambda: count("feedback_total") > 5)
                assert count(refund) == 0
                assert requests.post(f"{url}/incidents/flood").status_code == 404
                assert requests.post(f"{url}/incidents/hard-failure", headers={"Origin": url}).status_code == 403
                assert requests.post(f"{url}/incidents/hard-failure").json()["active"] == ["hard-failure"]
                eventually(lambda: count(refund))
                assert requests.delete(f"{url}/incidents/hard-failure").json()["active"] == []
                process.send_signal(signal.SIGTERM)
                started = int(re.search(r"Stopped after (\d+)", process.stdout.read())[1])
                assert process.wait(60) == 0
            finally:
                process.kill()
        assert sum(not record.parent_id for record in receiver.records()) == started
    assert list(tmp_path.iterdir()) == []


def test_a_taken_port_and_a_stray_option_are_bad_input():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        done = cli("demo", "--serve", "--port", taken.getsockname()[1])
    assert (done.returncode, "Choose another --port" in done.stderr) == (2, True)
    assert "--incident needs --serve" in cli("demo", "--incident", "latency-tail").stderr
