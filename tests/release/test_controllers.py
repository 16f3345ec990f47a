"""The generated manifests, followed as Argo Rollouts and Flagger would follow them, against the real server."""

import re
import subprocess
import sys
from collections import Counter
from pathlib import Path
from urllib.parse import urlsplit

import pytest
import requests
from monitors_support import graded
from prometheus_client import CollectorRegistry, Gauge, start_http_server
from support import cli, eventually, free_port, program

from evaltrace import _yaml
from evaltrace.contract import load
from evaltrace.monitors._monitor import Monitor
from evaltrace.release import PodVariant, _rollout
from evaltrace.release._kubernetes._controllers import LOOK_SECONDS
from evaltrace.release._kubernetes._manifests import manifests
from evaltrace.release._state import read_state

CONTRACT = """
feature: {feature}
rubric: {{no_refund: {{never: refund, hard: true}}}}
rollout: {{shadow_hours: 0, stages: [25, 50, 100], margin: 30%, min_conversations: 10}}
"""
TOKEN = "a-token-for-tests"
FILES = {
    name: _yaml.parse(text, name).data
    for name, text in manifests(load(_yaml.parse(CONTRACT.format(feature="Shop/1"), "c").data)).items()
}
METRIC = FILES["argo-analysis-template.yaml"]["spec"]["metrics"][0]
HOOKS = {hook["type"]: hook for hook in FILES["flagger-canary.yaml"]["spec"]["analysis"]["webhooks"]}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("controllers")
    (folder / "token").write_text(f"{TOKEN}\n")
    command = ["rollout", "serve", "--state", "state.json", "--port", "0", "--token-file", "token"]
    with subprocess.Popen(
        [sys.executable, "-m", "evaltrace", *command], cwd=folder, stderr=subprocess.PIPE, text=True
    ) as process:
        try:
            yield folder, process.stderr.readline().split()[-1]
        finally:
            process.terminate()
        assert "Traceback" not in process.stderr.read() and process.wait() == 0


class Cluster:
    def __init__(self, server, prometheus, feature):
        folder, self.url = server
        self.state, self.prometheus, self.runs = folder / "state.json", prometheus, 0
        self.state.unlink(missing_ok=True)
        Path("c.yaml").write_text(CONTRACT.format(feature=feature))
        self.contract = load("c.yaml")
        self.monitor = Monitor(self.contract)
        self.monitor.serve(prometheus.ports["controllers"])
        self.traffic(runs=0)
        _rollout.start(self.state, self.contract, prometheus=prometheus.url)

    def traffic(self, *variants, runs=100, **fields):
        if runs:
            self.prometheus.wait_for_next_scrape(self.prometheus.ports["controllers"])
        for variant in variants * runs:
            self.monitor.observe(graded(variant=variant, **fields), exported=False)
            self.runs += 1
        query = f'sum(evaltrace_runs_total{{feature="{self.contract.feature}"}})'
        eventually(lambda: [value for _, value in self.prometheus.query(query)] == [self.runs], 60)

    def serve(self, weight, runs=50):
        self.traffic(*["canary"] * (weight // 25), *["baseline"] * (4 - weight // 25), runs=runs)

    def needs(self, weight):
        """Sends traffic at `weight` while the rollout waits for some."""
        state = read_state(self.state)
        if state.percent == weight and state.offered_at:
            self.serve(weight, runs=500)
        elif state.percent == weight and any(reason.startswith("traffic") for reason in state.last.reasons):
            self.serve(weight)

    def argo(self, stage, revision="abc"):
        """One measurement of the web provider."""
        web, args = METRIC["provider"]["web"], {"stage": stage, "revision": revision, "token": TOKEN}

        def filled(text):
            return re.sub(r"\{\{args\.(\w+)\}\}", lambda found: args[found[1]], text)

        headers = {header["key"]: filled(header["value"]) for header in web["headers"]}
        response = requests.request(
            web["method"], self.url + urlsplit(web["url"]).path, data=filled(web["body"]), headers=headers, timeout=60
        )
        if not response.ok:
            return "Error"
        result = f'result == "{response.json()[web["jsonPath"].strip("{$.}")]}"'
        return {METRIC["successCondition"]: "Successful", METRIC["failureCondition"]: "Failed"}.get(
            result, "Inconclusive"
        )

    def flagger(self, hook, checksum="abc", phase="Progressing", **metadata):
        """Whether Flagger hears a yes."""
        given = HOOKS[hook]["metadata"] | {"token": TOKEN} | metadata
        payload = {"name": "shop", "namespace": "test", "phase": phase, "checksum": checksum, "metadata": given}
        return requests.post(self.url + urlsplit(HOOKS[hook]["url"]).path, json=payload, timeout=60).status_code <= 202

    def yeses(self, **options):
        return [hook for hook in HOOKS if hook != "event" and self.flagger(hook, **options)]


class Flagger:
    """Its loop, in its order. The first `lost` yeses at each weight are not acted on."""

    def __init__(self, cluster, *, events, gauge=None, lost=0):
        self.cluster, self.events, self.gauge, self.lost = cluster, events, gauge, lost
        self.weight, self.phase, self.yeses = 0, "Progressing", Counter()

    def event(self, message):
        if self.events:
            assert self.cluster.flagger("event", eventMessage=message)

    def set_gauge(self):
        if self.gauge:
            self.gauge.labels("shop-1", "test").set(self.weight)
            self.gauge.labels("shop-1", "another").set(50)

    def confirm(self, hook, approval):
        said = self.cluster.flagger(hook)
        self.yeses[hook, self.weight] += said
        if said and self.yeses[hook, self.weight] > self.lost:
            return True
        self.event(f"Halt shop.test advancement waiting for {approval} approval evaltrace")
        return False

    def tick(self):
        weights = FILES["flagger-canary.yaml"]["spec"]["analysis"]["stepWeights"]
        self.set_gauge()
        assert not self.cluster.flagger("rollback")
        if not self.weight:
            self.event("Starting canary analysis for shop-1.test")
        if self.phase == "WaitingPromotion" or self.confirm("confirm-traffic-increase", "traffic increase"):
            if self.weight < weights[-1]:
                self.weight = next(weight for weight in weights if weight > self.weight)
                self.set_gauge()
                self.event(f"Advance shop.test canary weight {self.weight}")
            else:
                self.phase = "Promoting" if self.confirm("confirm-promotion", "promotion") else "WaitingPromotion"
        return 100 if self.phase == "Promoting" else self.weight


@pytest.fixture
def gauge(rollout_prometheus):
    registry = CollectorRegistry()
    server, _ = start_http_server(rollout_prometheus.ports["flagger"], "127.0.0.1", registry)
    yield Gauge("flagger_canary_weight", "", ["workload", "namespace"], registry=registry)
    server.shutdown()
    server.server_close()


@pytest.fixture
def cluster(server, rollout_prometheus, request):
    made = Cluster(server, rollout_prometheus, re.sub(r"\W", "_", request.node.name))
    yield made
    made.monitor.close()


def test_argo_takes_one_step_for_each_promotion_although_answers_are_lost(cluster):
    steps = FILES["argo-rollout-steps.yaml"]["spec"]["strategy"]["canary"]["steps"]
    assert [step["setWeight"] for step in steps[1::2]] == [25, 50, 100]
    for stage in (step["analysis"]["args"][0]["value"] for step in steps[::2]):
        if stage != "start":  # Until its first weight, Argo sends the new pods nothing.
            assert cluster.argo(stage) == "Inconclusive"
            cluster.serve(int(stage))
        assert stage == "100" or cluster.argo("100") == "Inconclusive"
        for _ in range(3):
            eventually(lambda stage=stage: cluster.argo(stage) == "Successful")
    assert read_state(cluster.state).status == "complete"
    assert cluster.argo("start", revision="the-next-build") == "Inconclusive"


def test_earlier_manifests_wait_for_shadow(cluster):
    assert cluster.argo("shadow") == "Inconclusive"
    cluster.traffic("baseline", "shadow")
    eventually(lambda: cluster.argo("shadow") == "Successful")


def test_a_shadow_that_has_runs_is_waited_for(cluster):
    Path("c.yaml").write_text(Path("c.yaml").read_text().replace("shadow_hours: 0", "shadow_hours: 1"))
    assert cluster.argo("shadow") == "Inconclusive"
    cluster.traffic("shadow", runs=1)
    assert cluster.argo("start") == "Inconclusive" and read_state(cluster.state).stage == "shadow"


@pytest.mark.parametrize(
    "faults",
    [
        {"events": True, "lost": 1},
        {"events": False, "gauge": True, "lost": 1},
        {"events": False},
    ],
    ids=["answers_lost", "events_lost_too", "nothing_reported"],
)
def test_flagger_neither_stalls_nor_skips_a_stage(cluster, faults, request):
    flagger = Flagger(cluster, **faults | {"gauge": faults.get("gauge") and request.getfixturevalue("gauge")})
    for weight in (25, 50, 100):
        before = flagger.weight
        eventually(
            lambda before=before, weight=weight: flagger.tick() == weight or (before and cluster.needs(before)), 60
        )
        assert weight == 100 or [flagger.tick() for _ in range(3)] == [weight] * 3
    assert read_state(cluster.state).granted == 100
    assert cluster.yeses(checksum="the-next-build") == cluster.yeses(token="wrong") == []


def test_a_flagger_that_says_nothing_is_not_told_yes_twice(cluster):
    eventually(lambda: cluster.flagger("confirm-traffic-increase"))
    cluster.traffic("baseline")
    assert cluster.yeses() == []


def test_a_provider_that_splits_no_traffic_is_not_promoted(cluster):
    cluster.serve(50)
    assert not cluster.flagger("confirm-promotion")


def test_flaggers_own_rollback_ends_the_rollout(cluster):
    assert not cluster.flagger("rollback")
    for checksum, status in (("another", "running"), ("abc", "rolled_back")):
        assert cluster.flagger("event", checksum, "Failed", eventMessage="Canary failed! Scaling down shop.test")
        assert read_state(cluster.state).status == status


def test_a_hard_failure_is_a_yes_only_to_flaggers_rollback_hook(cluster):
    cluster.traffic("shadow", runs=1, failed=["no_refund"])
    assert cluster.yeses() == ["rollback"]


def test_a_hard_failure_fails_argos_analysis(cluster):
    cluster.traffic("shadow", runs=1, failed=["no_refund"])
    assert cluster.argo("shadow") == "Failed"


@pytest.mark.parametrize("fault", ["unreachable", "no_state", "damaged", "no_contract"])
def test_whatever_goes_wrong_nobody_promotes_or_rolls_back(cluster, fault):
    for ask, held in ((cluster.yeses, []), (lambda: cluster.argo("shadow"), "Inconclusive")):
        cluster.state.unlink(missing_ok=True)
        if fault == "damaged":
            cluster.state.write_text('{"schema": 1, "stage"')
        elif fault != "no_state":
            _rollout.start(
                cluster.state, cluster.contract, prometheus=f"http://127.0.0.1:{free_port()}", skip_shadow=True
            )
        if fault == "no_contract":
            Path("c.yaml").unlink(missing_ok=True)
        assert ask() == held


def test_holds_cannot_add_up_to_a_success_in_argo():
    assert METRIC["consecutiveSuccessLimit"] == 1 and METRIC["failureLimit"] == 0
    assert 1000 < METRIC["inconclusiveLimit"] < METRIC["count"]
    assert FILES["flagger-canary.yaml"]["metadata"]["name"] == "shop-1"
    assert FILES["flagger-canary.yaml"]["spec"]["analysis"]["stepWeights"] == [25, 50]


def test_the_manifests_keep_conversations_whole_and_tell_pods_their_variant():
    analysis, canary = FILES["flagger-canary.yaml"]["spec"]["analysis"], FILES["argo-rollout-steps.yaml"]["spec"]
    assert {"cookieName", "primaryCookieName"} < analysis["sessionAffinity"].keys()
    assert all(hook["muteAlert"] and int(hook["timeout"][:-1]) >= 2 * LOOK_SECONDS for hook in HOOKS.values())
    pod = FILES["pod-template.yaml"]["spec"]["template"]["spec"]
    (container,), (item,) = pod["containers"], pod["volumes"][0]["downwardAPI"]["items"]
    assert container["env"][0]["value"] == f"{container['volumeMounts'][0]['mountPath']}/{item['path']}"
    for key, variant in (("canaryMetadata", "canary"), ("stableMetadata", "baseline")):
        labels = canary["strategy"]["canary"][key]["labels"] | {"rollouts-pod-template-hash": "1"}
        Path("labels").write_text("\n".join(f'{name}="{value}"' for name, value in labels.items()))
        assert PodVariant(load({"feature": "shop"}), "labels")() == variant


def test_tls():
    make = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key.pem -out cert.pem -subj /CN=test"
    names = ["-addext", "subjectAltName=IP:127.0.0.1"]
    subprocess.run([program("openssl"), *make.split(), *names], check=True, capture_output=True)
    command = [sys.executable, "-m", "evaltrace", "rollout", "serve", "--state", "s.json", "--port", "0"]
    with subprocess.Popen([*command, "--tls-cert=cert.pem", "--tls-key=key.pem"], stderr=subprocess.PIPE) as process:
        try:
            url = process.stderr.readline().split()[-1].decode()
            assert url.startswith("https:") and requests.get(f"{url}/healthz", verify="cert.pem", timeout=60).ok
        finally:
            process.terminate()


def test_bad_requests_and_the_token(server):
    url, auth = server[1], {"Authorization": f"Bearer {TOKEN}"}
    assert requests.get(f"{url}/healthz", timeout=60).ok
    assert requests.get(f"{url}/status", timeout=60).status_code == 401
    for body, status in ((b"[]", 400), (b"\xff", 400), (b"{}", 400), (b" " * 100_000, 413)):
        assert requests.post(f"{url}/argo", data=body, headers=auth, timeout=60).status_code == status
    refused = cli("rollout", "serve", "--state", "s.json", "--host", "0.0.0.0")
    assert refused.returncode == 2 and "needs a token" in refused.stderr
