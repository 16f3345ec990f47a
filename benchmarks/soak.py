"""A million spans through the SDK, with runs that never end among them. Memory must level off.

python benchmarks/soak.py [--spans 1000000]
"""

import argparse
import multiprocessing
import os
import sys
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from opentelemetry import trace
from prometheus_client import CollectorRegistry

import evaltrace
from evaltrace._verify._receiver import Payload, Receiver

STEPS = 9
MAX_GROWTH = 1.05


class Counting(Receiver):
    spans = 0

    def answer(self, payload: Payload) -> tuple[int, dict[str, str], bytes]:
        self.spans += len(payload.records())
        return 200, {}, b""


def receive(pipe: Connection) -> None:
    with Counting() as receiver:
        pipe.send(receiver.url)
        pipe.recv()
        pipe.send(receiver.spans)


def resident_mb() -> float:
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 1e6


@evaltrace.tool
def lookup(order: int) -> dict[str, Any]:
    return {"order": order, "email": f"customer{order}@example.com", "notes": "in transit " * 40}


@evaltrace.agent
def support(number: int) -> None:
    for step in range(STEPS):
        lookup(number * STEPS + step)


def never_ends(number: int) -> None:
    root = trace.get_tracer("framework").start_span(
        "invoke_agent stuck", attributes={"gen_ai.operation.name": "invoke_agent"}
    )
    with trace.use_span(root):
        for step in range(STEPS + 1):
            lookup(number * STEPS + step)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--spans", type=int, default=1_000_000)
    runs = parser.parse_args().spans // (STEPS + 1)
    pipe, theirs = multiprocessing.Pipe()
    multiprocessing.get_context("spawn").Process(target=receive, args=(theirs,), daemon=True).start()
    registry = CollectorRegistry()
    contract = {"feature": "soak", "redaction": {"content": "redacted"}, "rubric": {"once": {"retry": {"max": 0}}}}
    evaltrace.configure(contract, exporters=[pipe.recv()], registry=registry)

    sizes = []
    for number in range(1, runs + 1):
        (support if number % 4 else never_ends)(number)
        if number % (runs // 10) == 0:
            sizes.append(resident_mb())
            print(f"{number * (STEPS + 1):>10,} spans  {sizes[-1]:>6.0f} MB", flush=True)
    evaltrace.flush(120)
    samples = [sample for family in registry.collect() for sample in family.samples]
    drops = {s.labels["reason"]: int(s.value) for s in samples if s.name == "evaltrace_dropped_total" and s.value}
    dropped = sum(drops.values())
    pipe.send("count")
    made, delivered, growth = runs * (STEPS + 1), pipe.recv(), max(sizes[5:]) / max(sizes[:5])
    print(f"made {made:,}, delivered {delivered:,}, counted as dropped {drops or 0}; one run in four never ended")
    print(f"peak memory of the second half: {growth:.2f}x that of the first (target: at most {MAX_GROWTH})")
    sys.exit(0 if made == delivered + dropped and growth <= MAX_GROWTH else 1)


if __name__ == "__main__":
    main()
