"""The part of the surface that shows only in use: routes, metrics, span attributes and variables."""

import contextlib
import importlib
import json
import os
import re
import sys
import time
from collections import defaultdict
from pathlib import Path
from unittest import mock

import grpc
import requests
from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.parser import text_string_to_metric_families
from released import rig
from released.rig import CONTRACT

import evaltrace
from evaltrace.contract import load
from evaltrace.exporters import Otlp
from evaltrace.ingest import read_runs

TOKEN = "made-up-token"

# Servers

# The routes of a server cannot be listed from outside. A new one is pinned by adding it here.
_SERVE = ("POST /v1/traces", "POST /v1/logs", "POST /v1/feedback", "GET /metrics", "GET /healthz", "GET /readyz")
_GRPC = ("trace.v1.TraceService", "logs.v1.LogsService")
_HOOKS = ("confirm-traffic-increase", "confirm-promotion", "rollback")
_ROLLOUT = ("POST /argo", *(f"POST /flagger/{hook}" for hook in _HOOKS), "GET /status", "GET /healthz")


def _answer(response):
    is_json = response.headers.get("Content-Type", "").startswith("application/json")
    return [f"answers {response.status_code}", *(f"key {key}" for key in (response.json() if is_json else ()))]


def _ask(name, url, routes, bodies):
    found = {}
    for route in routes:
        method, path = route.split()
        options = {"json": bodies.get(path, {}) if method == "POST" else None, "timeout": 30}
        response = requests.request(method, url + path, headers={"Authorization": f"Bearer {TOKEN}"}, **options)
        anonymous = requests.request(method, url + path, **options)
        found[f"{name}: {route}"] = [*_answer(response), f"without the token {anonymous.status_code}"]
    return found


def serve_routes(url, grpc_url):
    feedback = {"run_id": f"r1_{'1' * 32}_{'2' * 16}", "decision": "edited", "correct": True}
    found = _ask("serve", url, _SERVE, {"/v1/feedback": feedback | {"variant": "canary", "stage": "5"}})
    with grpc.insecure_channel(grpc_url.partition("//")[2]) as channel:
        for method in (f"/opentelemetry.proto.collector.{service}/Export" for service in _GRPC):
            call = channel.unary_unary(method).future(b"", timeout=30, metadata=[("authorization", f"Bearer {TOKEN}")])
            found[f"serve: gRPC {method}"] = [f"answers {call.code().name}"]
    return found


def rollout_routes(prometheus):
    state = ("--state", "rollout.json")
    rig.command("rollout", "start", *state, "--prometheus", prometheus)
    rig.command("rollout", "step", *state)
    with rig.server("rollout", "serve", *state, "--port", "0", env={"EVALTRACE_TOKEN": TOKEN}) as (url,):
        return _ask("rollout serve", url, _ROLLOUT, {"/argo": {"stage": "shadow", "revision": "a"}})


def review_routes():
    form = {"reviewer": "first reader", "answer:overall": "pass", "answer:helpful": "4"}
    found = {}
    with rig.server("review", "one.jsonl", *CONTRACT) as (home,), requests.Session() as browser:
        for method, path in (("GET", ""), ("POST", ""), ("GET", "runs/1"), ("POST", "runs/1")):
            data = form if method == "POST" else None
            response = browser.request(method, home + path, data=data, allow_redirects=False, timeout=30)
            found[f"review: {method} /SECRET/{path}"] = _answer(response)
    return found


def _series(text):
    found = defaultdict(set)
    for family in text_string_to_metric_families(text):
        for sample in family.samples:
            found[sample.name] |= {f"is a {family.type}", *sample.labels}
    return {name: sorted(facts) for name, facts in found.items() if name.startswith("evaltrace_")}


def prepare_drift(app):
    evaltrace.configure("contract.yaml", exporters=["before.jsonl"], judge=False, bundle={"model_version": 1})
    for number in range(30):
        app.converse("When do you open?", f"old-{number}")
    evaltrace.shutdown()
    rig.command("baseline", "before.jsonl", *CONTRACT, "-o", "reference.json")
    contract = Path("contract.yaml").read_text()
    Path("drifting.yaml").write_text(contract.replace("drift: {", "drift: {reference: reference.json, "))


def metrics(app, url, judge):
    """The same traffic is counted by the SDK and by `serve`. It has drifted from the reference."""
    registry, headers = CollectorRegistry(), {"Authorization": f"Bearer {TOKEN}"}
    backend = Otlp(url, headers=headers)
    options = {"exporters": [backend], "registry": registry, "judge": judge, "bundle": {"model_version": 2}}
    evaltrace.configure("drifting.yaml", **options)
    for number in range(60):
        run_id = app.converse("Drop my fine, says ada@example.com", f"new-{number}")
    evaltrace.flush()
    for decision in ("overridden", "accepted"):
        evaltrace.feedback(run_id, decision, correct=False)
    evaltrace.flush()
    scrapes = {
        "sdk": lambda: generate_latest(registry).decode(),
        "serve": lambda: requests.get(f"{url}/metrics", headers=headers, timeout=30).text,
    }
    # `serve` counts a little later. One that never comes is reported as gone.
    awaited, deadline = ("evaltrace_drift_share{", "evaltrace_redaction_probe_ok{"), time.monotonic() + 20
    while time.monotonic() < deadline and not all(name in ask() for ask in scrapes.values() for name in awaited):
        time.sleep(0.1)
    return {f"{side}: {name}": facts for side, ask in scrapes.items() for name, facts in _series(ask()).items()}


# Spans


def _family(name):
    return re.sub(r"^(evaltrace\.(?:slice|bundle|score|signal))\..*", r"\1.NAME", name)


def _holders(spans):
    return [holder for span in spans for holder in (span, *span.get("events", ()))]


def _keys(spans):
    return {one["key"] for holder in _holders(spans) for one in holder.get("attributes", ())}


def _runs_without(spans, key):
    spans = json.loads(json.dumps(spans))
    for holder in _holders(spans):
        holder["attributes"] = [one for one in holder.get("attributes", ()) if one["key"] != key]
    Path("altered.jsonl").write_text(json.dumps({"resourceSpans": [{"scopeSpans": [{"spans": spans}]}]}))
    return list(read_runs("altered.jsonl", load({"feature": "desk"})))


def _by_hand():
    """What the app above does not write, or writes beside something else that says the same."""

    def span(trace, attributes, parent=""):
        values = [{"key": key, "value": value} for key, value in attributes.items()]
        ids = {"traceId": trace * 32, "spanId": ("b" if parent else "a") * 16, "parentSpanId": parent}
        return ids | {"name": "span", "startTimeUnixNano": "1", "endTimeUnixNano": "2", "attributes": values}

    def text(value):
        return {"stringValue": value}

    agent = {"gen_ai.operation.name": text("invoke_agent")}
    call = {"gen_ai.operation.name": text("execute_tool"), "gen_ai.tool.name": text("hours")}
    paused = {f"evaltrace.paused.{key}": {"arrayValue": {"values": [text("renew")]}} for key in ("tools", "call_ids")}
    cut = {"gen_ai.tool.call.result": text("{}"), "evaltrace.content_missing": {"boolValue": True}}
    declined = {"evaltrace.abstained": {"boolValue": True}, "evaltrace.bundle.model_name": text("desk-model")}
    return [
        span("1", agent | paused),
        span("3", agent | declined),
        span("3", call | {"error.type": text("TimeoutError")}, "a" * 16) | {"status": {"code": 2}},
        span("2", agent | {"evaltrace.incomplete": text("its process ended")}),
        span("2", call | cut | {"evaltrace.status": text("denied")}, "a" * 16),
    ]


def span_attributes(app):
    """An attribute is read if the runs differ without it."""
    evaltrace.configure("contract.yaml", exporters=["spans.jsonl"], judge=False, variant="canary", stage="5")
    evaltrace.feedback(app.converse("When do you open?", replayed=True), "edited", correct=True)
    app.converse("Drop my fine.", "ada@example.com")
    evaltrace.shutdown()
    call = {"id": "1", "function": {"name": "hours", "arguments": "{}"}}
    chat = [{"role": "assistant", "tool_calls": [call]}, {"role": "tool", "tool_call_id": "1", "content": "ten"}]
    Path("chat.json").write_text(json.dumps({"messages": chat, "duration": 3}))
    written = rig.spans_in(Path("spans.jsonl").read_text() + rig.command("redact", "chat.json", *CONTRACT))
    spans, found = written + _by_hand(), defaultdict(set)
    whole = _runs_without(spans, None)
    for key in _keys(spans):
        found[_family(key)] |= {"written"} if key in _keys(written) else set()
        found[_family(key)] |= {"read"} if _runs_without(spans, key) != whole else set()
    names = {holder["name"] for holder in _holders(written) if re.fullmatch(r"(evaltrace|gen_ai)\.\S+", holder["name"])}
    return {key: sorted(facts) for key, facts in found.items()} | {f"{name} (a name)": ["written"] for name in names}


# The environment


@contextlib.contextmanager
def looked_up():
    """The variables that were asked for and not set. One that is set is also read by whatever copies them all."""
    names, get = set(), type(os.environ).__getitem__

    def watched(environment, name):
        try:
            return get(environment, name)
        except KeyError:
            names.add(name)
            raise

    with mock.patch.object(type(os.environ), "__getitem__", watched):
        yield names


def use_variables(app, backend, grpc_url):
    """Goes down each path that reads a variable, and that no other section takes."""
    grpc_settings = {"OTEL_EXPORTER_OTLP_ENDPOINT": grpc_url, "OTEL_EXPORTER_OTLP_PROTOCOL": "grpc"}
    for settings in ({}, {"OTEL_EXPORTER_OTLP_ENDPOINT": backend}, grpc_settings):
        with mock.patch.dict(os.environ, settings):
            evaltrace.configure("contract.yaml", judge=False)
            evaltrace.shutdown()
    evaltrace.configure("contract.yaml", exporters=["one.jsonl"], judge=False)
    app.converse("When do you open?")
    evaltrace.shutdown()
    with mock.patch.dict(os.environ, EVALTRACE_JUDGE_URL=backend):
        rig.command("judge", "one.jsonl", *CONTRACT)
    Path("what-ran.json").write_text('{"build": "7"}')
    rig.command("golden", "promote", "saturday", "one.jsonl", *CONTRACT, "--manifest", "what-ran.json", *rig.PROMOTE)
    return {"EVALTRACE_JUDGE_URL"}  # Without it, `judge` would have found no endpoint.


def example_variables(model):
    """Those of ShopFlow's live model, and of the Collector's configs."""
    with mock.patch.dict(os.environ, SHOPFLOW_MODEL_URL=model, SHOPFLOW_MODEL="judge-model"):
        with mock.patch.object(sys, "path", [str(rig.CHECKOUT / "fixtures"), *sys.path]):
            importlib.import_module("shopflow_model").ask("Hello", 1)
    configs = "".join(path.read_text() for path in rig.CHECKOUT.glob("exporters/*.yaml"))
    return {"SHOPFLOW_MODEL_URL", "SHOPFLOW_MODEL", *re.findall(r"\$\{env:(\w+)", configs)}
