"""`grade --json`: one document, with one run to a line."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

from evaltrace.contract import Contract
from evaltrace.report._grade._spool import Spool
from evaltrace.report._grade._summary import Summary
from evaltrace.run import Graded, Step

SCHEMA = 1
# A group takes the first of these that one of its rules has.
_PRECEDENCE = ("fail", "needs_review", "not_run", "pass", "not_applicable")

_encode = json.JSONEncoder(allow_nan=False, check_circular=False).encode


def _step(step: Step) -> dict[str, Any]:
    found = {"id": step.id, "name": step.name, "status": step.status, "kind": step.kind}
    if step.outcome or step.error or step.parent:
        found |= {key: value for key in ("outcome", "error", "parent") if (value := getattr(step, key))}
    return found


def rule_groups(contract: Contract) -> dict[str, str]:
    return {rule_id: rule.group for rule_id, rule in contract.rubric.items() if rule.group}


def run_document(safe: Graded, group_of: Mapping[str, str]) -> dict[str, Any]:
    """`safe` has been through `cleaned`."""
    run = safe.run
    groups: dict[str, str] = {}
    for rule, group in group_of.items():
        if rule in safe.rules:
            groups[group] = min(safe.rules[rule].verdict, groups.get(group, _PRECEDENCE[-1]), key=_PRECEDENCE.index)
    return {
        "id": run.id,
        "trace_id": run.trace_id,
        "case": run.case,
        "trial": run.trial,
        "session": run.session,
        "variant": run.variant,
        "source": run.source,
        "verdict": safe.verdict,
        "completeness": run.completeness,
        "gap": run.gap,
        "status": run.status,
        "stop_reason": run.stop_reason,
        "answer": run.answer,
        "duration_seconds": run.duration_seconds,
        "input_tokens": run.input_tokens,
        "output_tokens": run.output_tokens,
        "tokens": run.tokens,
        "cost_usd": run.cost_usd,
        "cost_estimated": run.cost_estimated,
        "scores": run.scores,
        "slices": run.slices,
        "bundle": run.bundle,
        "steps": [_step(step) for step in run.steps],
        "rules": {
            rule: {"verdict": found.verdict, "reason": found.reason, "spans": found.spans}
            for rule, found in safe.rules.items()
        },
        "groups": groups,
    }


def _totals(summary: Summary) -> dict[str, Any]:
    return {
        "schema": SCHEMA,
        "feature": summary.feature,
        "contract": summary.contract_hash,
        "verdict": summary.verdict,
        "summary": {
            "runs": summary.runs,
            **summary.verdicts,
            "steps": summary.steps,
            "failed_steps": summary.failed_steps,
        },
        "rules": {rule.id: {"hard": rule.hard, "group": rule.group, **rule.counts} for rule in summary.rules},
        "scores": {
            name: {key: {"runs": total.runs[key], "mean": round(mean, 12)} for key, mean in sorted(total.means.items())}
            for name, total in summary.scores.items()
        },
        "coverage": {
            name: {"covered": kind.covered, "total": kind.total, "percent": kind.percent, "missing": kind.missing}
            for name, kind in summary.coverage.items()
        },
        "fail_under": {
            name: {"floor": floor, "met": bool(summary.runs) and name not in summary.shortfalls}
            for name, floor in summary.floors.items()
        },
        "problems": summary.problems,
        "notices": summary.notices,
    }


class JsonReport:
    """Nothing is given out before the last run is read, so bad input never leaves half a document."""

    def __init__(self, group_of: Mapping[str, str]) -> None:
        self._group_of, self._runs, self._separator = group_of, Spool(), "\n"

    def add(self, safe: Graded) -> None:
        self._runs.write(f"{self._separator}    {_encode(run_document(safe, self._group_of))}".encode())
        self._separator = ",\n"

    def chunks(self, summary: Summary) -> Iterator[bytes]:
        head = json.dumps(_totals(summary), indent=2).removesuffix("\n}")
        edges = ",".join(f"\n    {_encode(edge)}" for edge in summary.observed_edges)
        yield f'{head},\n  "observed_edges": [{edges}\n  ],\n  "runs": ['.encode()
        yield from self._runs.drain()
        yield b"\n  ]\n}\n"
