"""The Helm chart, rendered by Helm and validated by a real API server."""

import base64
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import requests
from ruamel.yaml import YAML
from support import ROOT, eventually, free_port, program

FULL = [
    "--set=serve.replicas=3,store.url=valkey://valkey:6379,serve.forward={http://tempo:4318},serve.tlsSecret=tls",
    "--set=rollout.enabled=true,rollout.serviceName=evaltrace-shop,rollout.prometheus=http://prometheus:9090",
    "--set=rollout.tlsSecret=tls,monitoring.serviceMonitor=true,monitoring.labels.release=stack",
    f"--set-file=monitoring.rules={ROOT}/monitors/rules.yaml",
    f"--set-file=monitoring.dashboard={next((ROOT / 'monitors/grafana/dashboards').iterdir())}",
]


def helm(*flags):
    required = (
        "--set=image.repository=evaltrace,existingSecret=keys",
        f"--set-file=contracts.main={ROOT}/fixtures/contract.yaml",
    )
    command = [program("helm"), "template", "evaltrace", ROOT / "deploy/helm/evaltrace", *required, *flags]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def rendered(*flags):
    done = helm(*flags)
    assert done.returncode == 0, done.stderr
    return [one for one in YAML(typ="safe").load_all(done.stdout) if one]


@pytest.fixture
def kubectl():
    etcd, peer, port = (free_port() for _ in range(3))
    subprocess.run(["openssl", "genrsa", "-out", "account.key", "2048"], check=True, capture_output=True)
    Path("tokens.csv").write_text("token,admin,1,system:masters\n")
    store = f"--listen-client-urls=http://127.0.0.1:{etcd} --advertise-client-urls=http://127.0.0.1:{etcd}"
    store += f" --listen-peer-urls=http://127.0.0.1:{peer} --unsafe-no-fsync"
    server = f"""--etcd-servers=http://127.0.0.1:{etcd} --bind-address=127.0.0.1 --secure-port={port} --cert-dir=certs
        --advertise-address=127.0.0.1 --endpoint-reconciler-type=none --token-auth-file=tokens.csv
        --service-account-key-file=account.key --service-account-signing-key-file=account.key
        --service-account-issuer=test --service-cluster-ip-range=10.0.0.0/24"""
    commands = [program("etcd"), *store.split()], [program("kube-apiserver"), *server.split()]
    processes = [
        subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) for command in commands
    ]
    base = f"--server=https://127.0.0.1:{port} --token=token --insecure-skip-tls-verify"
    base += f" --cache-dir=cache --kubeconfig={os.devnull}"

    def call(words, objects=()):
        text = "\n---\n".join(map(json.dumps, objects))
        return subprocess.run(
            [program("kubectl"), *base.split(), *words.split()], input=text, capture_output=True, text=True, check=False
        )

    try:
        eventually(lambda: call("get namespace default").returncode == 0, 120)
        yield call
    finally:
        for process in processes:
            process.kill()
            process.wait()


def test_an_api_server_accepts_the_objects_and_their_pods_are_restricted(kubectl):
    assert kubectl("label namespace default pod-security.kubernetes.io/warn=restricted").returncode == 0
    check = "create --dry-run=server --validate=strict --warnings-as-errors -f -"
    for flags in [], ["--set=serve.replicas=2,serve.routedByTraceId=true"], FULL:
        objects = [one for one in rendered(*flags) if "coreos" not in one["apiVersion"]]
        done = kubectl(check, objects)
        assert (done.returncode, done.stdout.count("created")) == (0, len(objects)), done.stderr
    deployment = next(one for one in objects if one["kind"] == "Deployment")
    del deployment["spec"]["template"]["spec"]["securityContext"]
    assert "restricted" in kubectl(check, [deployment]).stderr


def test_the_rules_and_the_dashboard_are_the_generated_ones():
    objects = {one["kind"]: one for one in rendered(*FULL)}
    assert objects["PrometheusRule"]["spec"] == YAML(typ="safe").load(ROOT / "monitors/rules.yaml")
    Path("rules.json").write_text(json.dumps(objects["PrometheusRule"]["spec"]))
    subprocess.run([program("promtool"), "check", "rules", "rules.json"], check=True, capture_output=True)
    assert json.loads(objects["ConfigMap"]["data"]["evaltrace.json"])["panels"]
    service = next(
        one for one in rendered(*FULL) if one["kind"] == "Service" and one["metadata"]["name"] == "evaltrace"
    )
    assert objects["ServiceMonitor"]["spec"]["selector"]["matchLabels"] == service["metadata"]["labels"]


def test_serve_starts_with_the_charts_arguments_and_answers_its_probes():
    rules = rf"--set-file=files.shopflow_rules\.py={ROOT}/fixtures/shopflow_rules.py"
    objects, port = {one["kind"]: one for one in rendered(rules)}, free_port()
    for name, data in objects["Secret"]["data"].items():
        Path(name).write_bytes(base64.b64decode(data))
    (container,) = objects["Deployment"]["spec"]["template"]["spec"]["containers"]
    given = [word.replace("/etc/evaltrace/", "").replace("0.0.0.0", "127.0.0.1") for word in container["args"]]
    command = [sys.executable, "-m", "evaltrace", *given, f"--port={port}", "--no-grpc"]
    with subprocess.Popen(command, env=os.environ | {"EVALTRACE_TOKEN": "t"}, stdout=subprocess.PIPE) as process:
        try:
            assert b"serving" in process.stdout.readline()
            for probe in "startupProbe", "livenessProbe", "readinessProbe":
                assert requests.get(f"http://127.0.0.1:{port}{container[probe]['httpGet']['path']}", timeout=10).ok
        finally:
            process.kill()


def test_replicas_that_would_split_runs_are_refused():
    assert "Several replicas would each see part of a run" in helm("--set=serve.replicas=2").stderr
