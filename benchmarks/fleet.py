"""What a shared store costs the app and the store, against the embedded one, on recorded tool calls in five-turn chats.

It starts its own valkey-server on loopback.

    python benchmarks/fleet.py [--rounds 5]
"""

import argparse
import itertools
import os
import signal
import socket
import statistics
import subprocess
import time
from collections import Counter
from collections.abc import Iterator
from typing import Any

import redis
from overhead import DATA, Call, recorded_runs

import evaltrace
from evaltrace import _yaml
from evaltrace._verify._receiver import Receiver
from evaltrace.sdk import _state

TURNS = 5
_chats = itertools.count()


def contracts() -> dict[str, dict[str, Any]]:
    airline = _yaml.load(DATA.parents[1] / "contracts/airline.yaml").data
    plain = {key: airline[key] for key in ("feature", "graph", "rubric")} | {"redaction": {"content": "redacted"}}
    session = {"once": {"limit": {"step": "send_certificate", "max": 1}, "scope": "session"}}
    return {
        "counting": plain,
        "session rules": plain | {"rubric": plain["rubric"] | session},
        "and designated fields": plain
        | {"rubric": plain["rubric"] | session, "redaction": {"content": "redacted", "fields": ["dob", "address1"]}},
    }


def play(runs: list[list[Call]]) -> None:
    answers: Iterator[Any] = (result for run in runs for _, _, result in run)
    names = {name for run in runs for name, _, _ in run}
    tools = {name: evaltrace.tool(lambda **_: next(answers), name=name) for name in names}
    first = next(_chats) * len(runs)
    for number, run in enumerate(runs):
        with evaltrace.capture(session=f"chat-{first + number // TURNS}"):
            for name, arguments, _ in run:
                tools[name](**arguments)


def measure(contract: dict[str, Any], store: str, runs: list[list[Call]], url: str) -> tuple[float, float]:
    """CPU seconds of the whole process, and of the caller's thread."""
    evaltrace.configure(contract, store=store, exporters=[url], metrics_port=0)
    whole, caller = time.process_time(), time.thread_time()
    play(runs)
    caller = time.thread_time() - caller
    assert evaltrace.flush(120)
    whole = time.process_time() - whole
    evaltrace.shutdown()
    return whole, caller


def store_seconds(client: redis.Redis) -> float:
    used: Any = client.info("cpu")
    return float(used["used_cpu_sys"] + used["used_cpu_user"])


def outage(command: list[str], url: str, fault: str) -> None:
    """Each conversation breaks a session rule in its second turn. The store is away for the middle third."""
    rule = {"limit": {"step": "credit", "max": 1}, "scope": "session"}
    credit, second_turns = evaltrace.tool(lambda: None, name="credit"), Counter[str]()
    server = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    try:
        time.sleep(0.5)
        evaltrace.configure({"feature": "outage", "rubric": {"once": rule}}, store=url, exporters=[])
        assert _state.runtime
        engine, chats, slowest = _state.runtime.engine, 3000, 0.0
        engine.subscribe(lambda graded: second_turns.update([graded.verdict] * (graded.run.case == "second")))
        for number in range(chats + 100):
            if number == chats // 3:
                server.send_signal(signal.SIGKILL if fault == "killed" else signal.SIGSTOP)
            elif number == 2 * chats // 3 and fault == "killed":
                server.wait()
                server = subprocess.Popen(command, stdout=subprocess.DEVNULL)
            elif number == 2 * chats // 3:
                server.send_signal(signal.SIGCONT)
            began = time.perf_counter()
            for case, chat in ("first", number), ("second", number - 100):
                if 0 <= chat < chats:
                    with evaltrace.capture(session=f"{fault}-{chat}", case=case):
                        credit()
            slowest = max(slowest, time.perf_counter() - began)
            time.sleep(0.003)
        evaltrace.flush(60)
        samples = [sample for family in engine.monitor.collect() for sample in family.samples]
        counted = sum(sample.value for sample in samples if sample.name == "evaltrace_runs_total")
        print(f"Store {fault}: {counted:.0f} of {2 * chats} runs counted; slowest request {slowest * 1000:.0f} ms;")
        print(f"  the turns that break the rule got {dict(second_turns)}")
        evaltrace.shutdown()
    finally:
        server.kill()
        server.wait()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    rounds = parser.parse_args().rounds
    runs = recorded_runs()[:600]
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    os.environ["EVALTRACE_DIGEST_KEY"] = "benchmark"
    command = ["valkey-server", "--bind", "127.0.0.1", "--port", str(port), "--save", ""]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as server, Receiver() as receiver:
        try:
            time.sleep(0.5)
            client: Any = redis.Redis(port=port)
            print(f"{len(runs)} runs of {sum(map(len, runs)) / len(runs):.1f} calls, median of {rounds} rounds")
            print(f"{'':24}{'all CPU':>9}{'caller':>8}{'runs/store CPU s':>18}{'store bytes/run':>17}")
            for name, contract in contracts().items():
                ratios, seconds, size = [], store_seconds(client), client.info("memory")["used_memory"]
                for _ in range(rounds):
                    alone, shared = (
                        measure(contract, url, runs, receiver.url) for url in ("", f"valkey://127.0.0.1:{port}")
                    )
                    ratios.append([b / a for a, b in zip(alone, shared, strict=True)])
                whole, caller = map(statistics.median, zip(*ratios, strict=True))
                count, size = rounds * len(runs), client.info("memory")["used_memory"] - size
                rate = count / (store_seconds(client) - seconds)
                print(f"{name:24}{whole:9.2f}{caller:8.2f}{rate:18,.0f}{size / count:17,.0f}")
        finally:
            server.terminate()
    for fault in "killed", "cut off":
        outage(command, f"valkey://127.0.0.1:{port}", fault)


if __name__ == "__main__":
    main()
