"""Each way in which traces reach the grader. Every function gives {root span id: {rule: verdict}}."""

import json
import random
from pathlib import Path

import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.id_generator import RandomIdGenerator
from replicas import replicas
from serving import serving
from support import cli, eventually

import evaltrace
from evaltrace import _names
from evaltrace._records import STATUS_ERROR, Span
from evaltrace._verify._copy import Copier
from evaltrace._verify._receiver import Receiver
from evaltrace.contract import load
from evaltrace.exporters._json import encode_line
from evaltrace.grading import Grader
from evaltrace.ingest import read_records, read_runs


def on_roots(records):
    """The verdicts that a live entrance wrote on the spans that it exported."""
    return {
        span.span_id: {
            event.attributes["gen_ai.evaluation.name"]: event.attributes["gen_ai.evaluation.score.label"]
            for event in span.events
            if event.name == _names.EVALUATION_EVENT
        }
        for span in records
        if isinstance(span, Span) and _names.VERDICT in span.attributes
    }


def save(traces, name):
    Path(name).write_bytes(b"".join(map(encode_line, traces)))
    return name


def from_file(path, contract="contract.yaml"):
    loaded = load(contract)
    found = Grader(loaded).grade_all(read_runs(path, loaded, on_problem=pytest.fail))
    return {one.run.span_id: {rule: said.verdict for rule, said in one.rules.items()} for one in found}


def from_command(path, contract="contract.yaml"):
    runs = json.loads(cli("grade", path, "-c", contract, "--json").stdout)["runs"]
    return {run["id"].split("_")[2]: {rule: said["verdict"] for rule, said in run["rules"].items()} for run in runs}


def redacted(path, name, contract="contract.yaml"):
    done = cli("redact", path, "-c", contract)
    assert done.returncode == 0, done.stderr
    Path(name).write_text(done.stdout)
    return name


def copied(path, name, contract="contract.yaml"):
    """What `redact` writes, without starting a process."""
    Path(name).write_bytes(b"".join(Copier(load(contract)).lines(read_records(path))))
    return name


class _GivenIds(RandomIdGenerator):
    span = None

    def generate_trace_id(self):
        return int(self.span.trace_id, 16)

    def generate_span_id(self):
        return int(self.span.span_id, 16)


def replay(spans, provider):
    """Makes the spans again with the OpenTelemetry API, as a framework would."""
    live = {}
    moments = [(s.start_ns, 1, -s.end_ns, s) for s in spans] + [(s.end_ns, 0, -s.start_ns, s) for s in spans]
    for time_ns, starts, _, span in sorted(moments, key=lambda moment: moment[:3]):
        if not starts:
            live[span.span_id].end(time_ns)
            continue
        provider.id_generator.span = span
        parent = trace.set_span_in_context(live.get(span.parent_id, trace.INVALID_SPAN))
        tracer = provider.get_tracer(span.scope.name or "app")
        made = live[span.span_id] = tracer.start_span(span.name, parent, attributes=span.attributes, start_time=time_ns)
        for event in span.events:
            made.add_event(event.name, event.attributes, event.time_ns)
        if span.status == STATUS_ERROR:
            made.set_status(trace.StatusCode.ERROR, span.status_message)


def through_sdk(traces, contract="contract.yaml", **options):
    """The exported records."""
    provider = TracerProvider(id_generator=_GivenIds(), shutdown_on_exit=False)
    with Receiver() as receiver:
        evaltrace.configure(contract, tracer_provider=provider, exporters=[receiver.url], **options)
        for spans in traces:
            replay(spans, provider)
        assert evaltrace.shutdown(30)
        return receiver.records()


def through_serve(traces, contract="contract.yaml"):
    """The forwarded records."""
    with Receiver() as receiver, serving("--forward", receiver.url, contract=Path(contract).read_text()) as server:
        for spans in traces:
            assert server.post(list(spans)).status_code == 200
        eventually(lambda: len(receiver.records()) >= sum(map(len, traces)))
        server.stop()
        return receiver.records()


def through_replicas(traces, store, seed, contract="contract.yaml", batch=100):
    """What three servers forward and how many runs they count, when each span goes to any of them, in any order."""
    chance, spans = random.Random(seed), [span for trace in traces for span in trace]
    chance.shuffle(spans)
    with replicas(store, contract) as fleet:
        for start in range(0, len(spans), batch):
            fleet.post(chance.randrange(3), spans[start : start + batch])
        fleet.go_idle()
        return fleet.forwarded(), fleet.count("runs_total")
