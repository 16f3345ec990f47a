"""How many spans does `evaltrace serve` take in, redact, grade, count and forward per second of CPU?

    python benchmarks/serve.py [--runs 10000] [--content-bytes 300] [--protocol http/protobuf] [--histories 20]

The server is a real process, held to one core, and its CPU time is read from the kernel. Each run has ten spans, with
personal data in one. A figure is printed only if every run was counted and every span reached the backend, redacted.
With --histories the load is that many conversations of model calls from overhead.py, under `content: none`. Linux only.
"""

import argparse
import itertools
import json
import os
import random
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import requests
from overhead import conversations, size_of

from evaltrace import _names as names
from evaltrace._records import Resource, Span
from evaltrace._verify._receiver import Receiver
from evaltrace.exporters import Otlp
from evaltrace.exporters._destinations import resolve
from evaltrace.exporters._outbox import Outbox

CONTRACT = """
feature: shop
redaction: {content: redacted, literals: [SYNTHETIC_CARD_SENTINEL]}
graph:
  nodes: {identify: {tier: read}, search: {tier: read}, details: {tier: read}, book: {tier: execute}}
rubric:
  known_tools: {declared: nodes, hard: true}
  no_refund: {never: refund, hard: true}
  identify_first: {before: {first: identify, then: {tier: execute}}}
  no_blind_retry: {retry: {max: 0}}
  bounded: {budget: {steps: 20}}
"""
STEPS = ("chat", "identify", "chat", "search", "details", "details", "chat", "book", "chat")
WORDS = ["order", "parcel", "returned", "within", "days", "of", "the", "delivery", "blue", "jacket", "is", "sent"]
RESOURCE = Resource({"service.name": "shop"})


def make_run(chance: random.Random, content_bytes: int) -> list[Span]:
    trace, root, now = chance.randbytes(16).hex(), chance.randbytes(8).hex(), time.time_ns()
    spans = []
    for index, step in enumerate(STEPS):
        if step == "chat":
            name, values = "chat model", {names.OPERATION: "chat", names.MODEL: "model"}
            values |= {names.INPUT_TOKENS: chance.randrange(2000), names.OUTPUT_TOKENS: chance.randrange(200)}
        else:
            text = " ".join(chance.choices(WORDS, k=content_bytes // 5))[:content_bytes]
            asked = {"email": f"user{chance.randrange(10**6)}@example.com"} if index == 1 else {"item": chance.random()}
            name, values = f"execute_tool {step}", {names.OPERATION: "execute_tool", names.TOOL_NAME: step}
            values |= {names.CALL_ID: f"call_{chance.randbytes(8).hex()}", names.ARGUMENTS: json.dumps(asked)}
            values[names.RESULT] = json.dumps({"text": text})
        start = now + (index + 1) * 1000
        spans.append(Span(trace, chance.randbytes(8).hex(), root, name, start, start + 900, values, resource=RESOURCE))
    values = {names.OPERATION: "invoke_agent", names.AGENT_NAME: "shop"}
    return [*spans, Span(trace, root, "", "invoke_agent shop", now, now + 20_000, values, resource=RESOURCE)]


def make_turn(chance: random.Random, calls: list[dict[str, str]]) -> list[Span]:
    trace, root, now = chance.randbytes(16).hex(), chance.randbytes(8).hex(), time.time_ns()
    spans = [
        Span(trace, chance.randbytes(8).hex(), root, "chat", at, at + 900, values, resource=RESOURCE)
        for at, values in zip(itertools.count(now, 1000), calls)
    ]
    values = {names.OPERATION: "invoke_agent", names.AGENT_NAME: "shop"}
    return [*spans, Span(trace, root, "", "invoke_agent shop", now, spans[-1].end_ns, values, resource=RESOURCE)]


def cpu_seconds(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def counted(url: str) -> float:
    return sum(map(float, re.findall(r"^evaltrace_runs_total\S* (\S+)", requests.get(f"{url}/metrics").text, re.M)))


def main(runs: int, content_bytes: int, protocol: str, histories: int) -> int:
    chance = random.Random(1)
    turns = [turn for salt in range(histories) for turn in conversations("GenAI, 100 KB", salt)[0]]
    made = [make_turn(chance, turn) for turn in turns] or [make_run(chance, content_bytes) for _ in range(runs)]
    runs, spans = len(made), [span for run in made for span in run]
    contract = CONTRACT.replace("content: redacted", "content: none") if histories else CONTRACT
    batch = 64 if histories else 512  # OpenTelemetry's SDKs send up to 512, and long histories need fewer.
    with tempfile.TemporaryDirectory() as folder, Receiver() as backend:
        Path(folder, "contract.yaml").write_text(contract)
        flags = ["-c", "contract.yaml", "--port", "0", "--grpc-port", "0", "--forward", backend.url]
        core = {max(os.sched_getaffinity(0))}
        command = ["taskset", "-c", str(*core), sys.executable, "-m", "evaltrace", "serve", *flags]
        with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, text=True) as server:
            try:
                url, grpc_url = re.findall(r"OTLP/\w+ +(\S+)", "".join(server.stdout.readline() for _ in range(4)))
                target = Otlp(grpc_url if protocol == "grpc" else url, protocol=protocol)
                sender = Outbox(resolve([target]), holds_literal=lambda _: False, on_drop=print)
                before = cpu_seconds(server.pid)
                for start in range(0, len(spans), batch):
                    sender.submit(spans[start : start + batch])
                    assert sender.flush(60)
                deadline = time.monotonic() + 120
                while counted(url) < runs and time.monotonic() < deadline:
                    time.sleep(1)
                total, used = counted(url), cpu_seconds(server.pid) - before
                peak_kb = int(re.findall(r"VmHWM:\s+(\d+)", Path(f"/proc/{server.pid}/status").read_text())[0])
            finally:
                server.terminate()
                server.communicate()
    arrived = sum(one.scope.name != names.INFERRED_SCOPE for payload in backend.payloads for one in payload.records())
    if (total, arrived) != (runs, len(spans)) or b"@example.com" in backend.raw():
        print(f"FAILED: {total:.0f} of {runs} runs counted, {arrived} of {len(spans)} spans forwarded, or a leak")
        return 1
    load = "histories" if histories else f"{content_bytes}-byte results"
    megabytes = f" and {sum(size_of(call) for turn in turns for call in turn) / 1e6 / used:,.0f} MB" if turns else ""
    print(f"{protocol}, {load}: {len(spans):,} spans in {used:.1f} s of CPU")
    print(f"{len(spans) / used:,.0f} spans{megabytes} per CPU second; peak memory {peak_kb // 1024} MB")
    return 0


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--runs", type=int, default=10_000)
    parser.add_argument("--content-bytes", type=int, default=300)
    parser.add_argument("--protocol", default="http/protobuf", choices=["http/protobuf", "http/json", "grpc"])
    parser.add_argument("--histories", type=int, default=0)
    sys.exit(main(**vars(parser.parse_args())))
