"""What the airline contract flags, rule by rule, and what such rules cost. It uses no model and no reference answer."""

import argparse
import json
import statistics
import sys
import time
from collections import Counter
from pathlib import Path

import evaltrace
from evaltrace.contract import load
from evaltrace.grading import Grader
from evaltrace.ingest import read_runs
from evaltrace.run import Message, Run, Step

ROOT = Path(__file__).parent.parent
RUNS = ROOT.parent / "shared/data/public/tau-bench/airline_gpt-4o.json.gz"
RULES = {
    "tenant": {"never": {"node": "refund", "where": "args.amount > 1000"}},
    "paid": {
        "guard": {
            "step": "refund",
            "needs": {"order": {"node": "lookup", "where": "result.id == call.args.id"}},
            "allow": "order.result.paid && args.amount <= order.result.total",
        }
    },
    "read": {"origin": {"step": "refund", "args": "id", "from": ["lookup", "user"]}},
    "total": {"limit": {"step": "refund", "sum": "amount", "max": 1e9}},
    "no_loop": {"no_loop": {"max": 2}},
}


def flags(files: list[Path], contract_file: Path) -> None:
    contract = load(contract_file)
    counts, flagged = Counter[tuple[str, bool]](), []
    for graded in Grader(contract).grade_all(read_runs(files, contract)):
        rewarded = graded.run.scores["reward"] == 1
        failed = [name for name, found in graded.rules.items() if found.verdict == "fail"]
        counts.update((name, rewarded) for name in (*failed, "all runs", *(["any rule"] if failed else [])))
        flagged += [f"  task {graded.run.case}, trial {graded.run.trial}: {', '.join(failed)}"] * bool(
            failed and rewarded
        )
    print(f"{'':28}unrewarded  rewarded")
    for name in (*contract.rubric, "any rule", "all runs"):
        print(f"{name:28}{counts[name, False]:10}{counts[name, True]:10}")
    caught, wrong = counts["any rule", False], counts["any rule", True]
    recall, precision = caught / counts["all runs", False], caught / (caught + wrong)
    print(f"It flags {recall:.0%} of the unrewarded runs, and {precision:.0%} of its flags are on them.")
    print("Flagged, though rewarded:", *flagged, sep="\n")


@evaltrace.tool
def lookup(id: str) -> dict[str, object]:
    return {"id": id, "paid": True, "total": 100, "items": [{"sku": f"S{n}", "price": 10} for n in range(10)]}


@evaltrace.tool
def refund(id: str, amount: int) -> str:
    return "done"


@evaltrace.agent
def support(message: str, first: int) -> list[float]:
    seconds = []
    for order in (f"order_{n}" for n in range(first, first + 3)):
        lookup(order)
        start = time.thread_time()
        refund(order, 10)
        seconds.append(time.thread_time() - start)
    return seconds


def enforcing() -> None:
    medians: dict[bool, list[float]] = {False: [], True: []}
    for enforce in (False, True) * 7:
        rubric = {name: rule | {"enforce": enforce} for name, rule in RULES.items()}
        evaltrace.configure({"feature": "shop", "rubric": rubric}, exporters=[])
        medians[enforce].append(statistics.median(one for n in range(40) for one in support("Refund them", 3 * n)))
    plain, enforced = (statistics.median(medians[enforce]) * 1e6 for enforce in (False, True))
    print(f"A call in a run of six takes {plain:.0f} µs, and {enforced - plain:.0f} µs more with five enforced rules.")


def grading() -> None:
    grader = Grader(load({"feature": "shop", "rubric": RULES}))
    for size in (100, 1000, 10_000):
        ids = [f"order_{n}" for n in range(size // 2)]
        calls = [("lookup", {"id": one}) for one in ids] + [("refund", {"id": one, "amount": 1}) for one in ids]
        steps = tuple(
            Step(
                id=str(n),
                name=name,
                start_ns=2 * n,
                end_ns=2 * n + 1,
                arguments=json.dumps(given),
                result=json.dumps(given | {"paid": True, "total": 9}),
            )
            for n, (name, given) in enumerate(calls, 1)
        )
        run, start = Run(id="", steps=steps, messages=(Message(role="user", text="Hi"),)), time.thread_time()
        assert grader.grade(run).verdict == "pass"
        print(f"Grading {size:6,} steps: {(time.thread_time() - start) / size * 1e6:.0f} µs a step")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*", type=Path, default=[RUNS])
    parser.add_argument("-c", "--contract", type=Path, default=ROOT / "examples/airline/contract.yaml")
    options = parser.parse_args()
    if all(file.exists() for file in options.files):
        flags(options.files, options.contract)
    else:
        print("Skipped the flags: they need the recorded runs in ../shared/data/public.", file=sys.stderr)
    enforcing()
    grading()
