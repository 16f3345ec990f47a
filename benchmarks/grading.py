"""How many ten-span runs are graded per CPU second, beside pydantic-evals on the same spans?

    python benchmarks/grading.py [--runs 2000]        (needs the `bench` dependency group)

A run is an agent span, four model calls and five tool calls; in every tenth a call fails and is retried. Each side
starts from its own span objects in memory, builds its tree and applies four checks. pydantic-evals' evaluators are
called directly, without its dataset runner. The best of nine interleaved rounds counts.
"""

import argparse
import json
import tempfile
import time
from datetime import UTC, datetime
from pathlib import Path

from evaltrace._records import STATUS_ERROR, Scope, Span
from evaltrace.contract import load
from evaltrace.exporters._json import encode_line
from evaltrace.grading import Grader
from evaltrace.ingest import read_runs
from evaltrace.ingest._assembly._assemble import assemble

TOOLS = ["get_user", "get_order", "policy_lookup", "policy_lookup", "handoff_request"]
SCOPE = Scope("benchmark")
CONTRACT = {
    "feature": "benchmark",
    "graph": {"nodes": {name: {"tier": "read"} for name in TOOLS} | {"handoff_request": {"tier": "propose"}}},
    "rubric": {
        "known": {"declared": "nodes"},
        "identify_first": {"before": {"first": "get_user", "then": {"tier": "propose"}}},
        "few_retries": {"retry": {"max": 1}},
        "bounded": {"budget": {"steps": 20}},
    },
}


def make_run(number: int, result_bytes: int = 200) -> list[Span]:
    trace_id, start = f"{number + 1:032x}", 1_750_000_000 * 10**9 + number * 10**9

    def span(place: int, name: str, attributes: dict[str, object], status: int = 0) -> Span:
        times = start + place * 10**7, start + place * 10**7 + 10**6
        ids = trace_id, f"{number * 16 + place + 1:016x}", f"{number * 16 + 1:016x}"
        return Span(*ids, name, *times, attributes, status, scope=SCOPE)

    spans = []
    for place, name in enumerate(TOOLS):
        call = {
            "gen_ai.operation.name": "execute_tool",
            "gen_ai.tool.name": name,
            "gen_ai.tool.call.id": f"call_{number}_{place}",
            "gen_ai.tool.call.arguments": json.dumps({"id": number, "topic": "refund"}),
            "gen_ai.tool.call.result": f"{number} ".ljust(result_bytes, "x"),
        }
        spans.append(span(2 * place + 1, f"execute_tool {name}", call, STATUS_ERROR * (place == 2 and not number % 10)))
    chat = {"gen_ai.operation.name": "chat", "gen_ai.request.model": "scripted"}
    chat |= {"gen_ai.usage.input_tokens": 500, "gen_ai.usage.output_tokens": 40}
    spans += [span(2 * place, "chat scripted", dict(chat)) for place in range(1, 5)]
    agent = {"gen_ai.operation.name": "invoke_agent", "gen_ai.conversation.id": f"s{number}"}
    root = Span(trace_id, spans[0].parent_id, "", "invoke_agent support", start, start + 10**8, agent, scope=SCOPE)
    return [*spans, root]


def peer(traces: list[list[Span]]):
    from pydantic_evals.evaluators import EvaluatorContext, agentic
    from pydantic_evals.otel.span_tree import SpanNode, SpanTree

    evaluators = [
        agentic.ToolCorrectness(TOOLS, include_failed=True),
        agentic.TrajectoryMatch(["get_user", "handoff_request"]),
        agentic.MaxToolCalls(20),
        agentic.MaxModelRequests(20),
    ]

    def node(span: Span) -> SpanNode:
        return SpanNode(
            name=span.name,
            trace_id=int(span.trace_id, 16),
            span_id=int(span.span_id, 16),
            parent_span_id=int(span.parent_id, 16) if span.parent_id else None,
            start_timestamp=datetime.fromtimestamp(span.start_ns / 1e9, UTC),
            end_timestamp=datetime.fromtimestamp(span.end_ns / 1e9, UTC),
            attributes=span.attributes,
            status="error" if span.status == STATUS_ERROR else "unset",
        )

    nodes = [[node(span) for span in spans] for spans in traces]
    blank = {"name": None, "inputs": None, "metadata": None, "expected_output": None, "output": None, "duration": 0}

    def grade() -> int:
        passed = 0
        for spans in nodes:
            tree = SpanTree()
            tree.add_spans(spans)
            context = EvaluatorContext(**blank, _span_tree=tree, attributes={}, metrics={})
            passed += all([evaluator.evaluate(context).value for evaluator in evaluators])  # noqa: C419
        return passed

    return grade


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=2000)
    runs = parser.parse_args().runs
    contract = load(CONTRACT)
    grader, traces = Grader(contract), [make_run(number) for number in range(runs)]

    def passes(found) -> int:
        return sum(graded.verdict == "pass" for graded in grader.grade_all(found))

    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "runs.jsonl")
        file.write_bytes(b"".join(encode_line(spans).rstrip() + b"\n" for spans in traces))
        assembled = list(read_runs(file, contract))
        sides = {
            "pydantic-evals, from spans": peer(traces),
            "evaltrace, from spans": lambda: passes(run for spans in traces for run in assemble(spans, contract)),
            "evaltrace, from runs": lambda: passes(assembled),
            "evaltrace, from a JSON lines file": lambda: passes(read_runs(file, contract)),
        }
        best = dict.fromkeys(sides, 0.0)
        for _ in range(9):
            for name, work in sides.items():
                began = time.process_time()
                passed = work()
                best[name] = max(best[name], runs / (time.process_time() - began))
                if passed != runs:
                    raise SystemExit(f"{name}: only {passed} of {runs} runs passed")
    for name, rate in best.items():
        print(f"{name:36}{rate:>9,.0f} runs per CPU second   {rate / next(iter(best.values())):.2f} x")


if __name__ == "__main__":
    main()
