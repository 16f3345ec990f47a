"""Rollouts over several instances, with counts from real monitors in a real Prometheus."""

import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
import requests
from monitors_support import Scrape, graded, ref, shop
from release_support import T0, at, contract
from rollout_fleets import LAST_SECOND, terms
from valkey_support import Valkey

import evaltrace
from evaltrace import InputError
from evaltrace._conversations._valkey import ValkeyStore
from evaltrace.monitors import Monitor
from evaltrace.release import _rollout
from evaltrace.release._kubernetes import _controllers, _pod
from evaltrace.release._state import read_state, write_state
from evaltrace.run import RunRef

STATE = "state.json"


@pytest.fixture
def look(rollout_prometheus):
    def looked(feature, **state):
        _rollout.start(STATE, terms(feature), prometheus=rollout_prometheus.url, skip_shadow=True, now=T0)
        write_state(STATE, read_state(STATE).but(**state))
        return _rollout.step(STATE, contract=terms(feature), now=T0 + LAST_SECOND).last

    return looked


@pytest.mark.parametrize(
    ("feature", "decision", "reasons"),
    [
        ("sticky", "promote", ["failure_rate"]),
        ("sticky_worse", "rollback", ["failure_rate"]),
        ("round_robin", "hold", ["of baseline reached several instances", "turns on the canary", "in doubt"]),
        ("slow_turns", "hold", ["of baseline lack an earlier turn"]),
        ("by_request", "hold", ["also met the baseline"]),
        ("unlabelled", "promote", ["override_rate: 0 of"]),
        ("by_conversation", "rollback", ["failure_rate"]),
        ("by_user", "promote", ["users seen", "failure_rate: 0 of"]),
        ("by_user_unnamed", "hold", ["Call label(user=)"]),
    ],
)
def test_decisions(look, feature, decision, reasons):
    entry = look(feature)
    assert entry.decision == decision and all(reason in " ".join(entry.reasons) for reason in reasons), entry


def test_a_stage_starts_again_once_its_routing_is_mended(look):
    assert look("round_robin") and read_state(STATE).misrouted
    Path(STATE).unlink()
    entry, state = look("sticky_worse", misrouted=True), read_state(STATE)
    assert entry.decision == "hold" and "starts again" in entry.reasons[-1]
    assert (state.misrouted, state.stage_started) == (False, T0 + LAST_SECOND)


def test_a_user_is_new_once_however_often_they_come(monkeypatch):
    now, monitor = [time.time()], Monitor(shop(rollout={"unit": "user"}))
    monkeypatch.setattr(time, "time", lambda: now[0])
    for _ in range(50):
        monitor.observe(graded(user="ada@example.com"), exported=False)
        monitor.tick()
        now[0] += 100
    scrape = Scrape(monitor)
    ended = {s.labels["previous"]: s.value for s in scrape.series("outcomes_total", event="ended")}
    assert ended == {"new_user": 1, "64": 49}
    assert len(monitor._publisher.store.select("field", "firsts")) <= 33


def test_with_a_store_a_user_is_new_once_in_the_fleet_and_feedback_has_an_age_anywhere():
    with Valkey() as server:
        pods = [Monitor(shop(rollout={"unit": "user"}), store=ValkeyStore(server.url, b"key", 0)) for _ in range(2)]
        runs = [graded(user="ada@example.com", start_ns=time.time_ns() - 100 * 10**9) for _ in range(40)]
        for n, run in enumerate(runs):
            pods[n % 2].observe(run, exported=False)
            pods[n % 2].tick()
        pods[1].feedback(ref(runs[0]), "overridden")
        scrapes = [Scrape(pod) for pod in pods]
        assert sum(scrape("outcomes_total", event="ended") for scrape in scrapes) == 40
        assert [scrape("outcomes_total", event="ended", previous="new_user") for scrape in scrapes] == [1, None]
        assert scrapes[1]("outcomes_total", event="failed", age="128", previous="new_user") == 1
        assert "ada@" not in server.dump()[0]


def test_feedback_on_an_unknown_run_has_no_age():
    monitor = Monitor(shop())
    monitor.feedback(RunRef("a" * 32, "b" * 16), "overridden")
    assert [s.labels["age"] for s in Scrape(monitor).series("outcomes_total", event="failed")] == ["unknown"]


class Gateway(ThreadingHTTPServer):
    """In front of Prometheus, as Mimir's would be. It redirects each request once."""

    request_queue_size = 64

    def __init__(self, upstream):
        self.seen, self.delay_seconds, gateway = [], 0, self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                gateway.seen.append((self.headers["Authorization"], self.headers["X-Scope-OrgID"]))
                if self.path.startswith("/old"):
                    self.send_response(307)
                    self.send_header("Location", self.path.removeprefix("/old"))
                    self.end_headers()
                    return
                time.sleep(gateway.delay_seconds)
                answer = requests.get(upstream + self.path, timeout=30)
                self.send_response(answer.status_code)
                self.end_headers()
                self.wfile.write(answer.content)

            def log_message(self, *_):
                pass

        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"

    def handle_error(self, *_):
        """A look that has given up closes its connection."""


@pytest.fixture
def gateway(rollout_prometheus):
    with Gateway(rollout_prometheus.url) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server
        server.shutdown()


def test_the_tenant_and_the_token_are_sent_whatever_netrc_holds(gateway, monkeypatch):
    Path("netrc").write_text("default login someone password invented")
    monkeypatch.setenv("NETRC", "netrc")
    monkeypatch.setenv("EVALTRACE_PROMETHEUS_TOKEN", "a-token")
    monkeypatch.setenv("EVALTRACE_PROMETHEUS_TENANT", "team-a")
    _rollout.start(STATE, contract("healthy"), prometheus=f"{gateway.url}/old", skip_shadow=True, now=at(0))
    assert _rollout.step(STATE, contract=contract("healthy"), now=at(10)).last.decision == "promote"
    assert set(gateway.seen) == {("Bearer a-token", "team-a")}
    monkeypatch.setenv("EVALTRACE_PROMETHEUS_TENANT", "team\nb")
    with pytest.raises(InputError, match="EVALTRACE_PROMETHEUS_TENANT"):
        _rollout.step(STATE, contract=contract("healthy"), now=at(20))


def test_a_look_takes_a_few_round_trips_however_much_is_watched(gateway):
    limits = [f"error_rate > {percent}%" for percent in range(10, 18)]
    watchful, gateway.delay_seconds = contract("healthy", rollback_condition=limits), 0.4
    _rollout.start(STATE, watchful, prometheus=gateway.url, skip_shadow=True, now=at(0))
    began = time.monotonic()
    assert _rollout.step(STATE, contract=watchful, now=at(50)).last.decision == "promote"
    assert time.monotonic() - began < len(gateway.seen) * gateway.delay_seconds / 2


def test_a_slow_prometheus_gets_a_hold_before_the_controller_gives_up(gateway, monkeypatch):
    monkeypatch.setattr(_controllers, "LOOK_SECONDS", 0.3)
    Path("c.yaml").write_text("feature: healthy")
    _rollout.start(STATE, evaltrace.contract.load("c.yaml"), prometheus=gateway.url, skip_shadow=True)
    gateway.delay_seconds, began = 3, time.monotonic()
    answer = _controllers.Controller(STATE, None).argo("5", "abc")
    assert answer == ("hold", ("data: Prometheus did not answer in time",)) and time.monotonic() - began < 2.5


def test_a_pod_follows_its_labels_through_promotion(monkeypatch):
    @evaltrace.agent
    def support():
        return RunRef.parse(evaltrace.run_id()).variant

    monkeypatch.setattr(_pod, "_FRESH_SECONDS", 0)
    monkeypatch.setenv("EVALTRACE_POD_LABELS", "labels")
    monkeypatch.setenv("EVALTRACE_VARIANT", "left-over")
    with pytest.raises(InputError, match="labels"):
        evaltrace.configure({"feature": "shop"}, exporters=[])
    Path("labels").write_text('app="shop"')
    evaltrace.configure({"feature": "shop", "rollout": {"baseline": "stable"}}, exporters=[])
    for labels, variant in [
        ('app="shop"', "canary"),
        ('app="shop-primary"\npod-template-hash="1"', "stable"),
        ('app="shop"\nrollouts-pod-template-hash="1"', "stable"),
        ('evaltrace/variant="canary"\nrollouts-pod-template-hash="2"', "canary"),
        ("", "canary"),
        ('evaltrace/variant="baseline"\nrollouts-pod-template-hash="2"', "stable"),
    ]:
        Path("labels").write_text(labels)
        assert support() == variant
