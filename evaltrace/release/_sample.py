"""One side of a comparison: graded runs, cut down to what the gate reads."""

import bisect
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from statistics import fmean

from msgspec import Struct
from msgspec.structs import replace

from evaltrace.contract import Measure, in_slice
from evaltrace.monitors import RATE_NAMED, RATES
from evaltrace.run import Graded, Run, Verdict

CRITICAL = "critical"
_LENGTHS = (200, 2000)  # Characters that part short, medium and long inputs.


class Row(Struct, frozen=True, kw_only=True):
    run: Run  # Without its steps and content.
    rules: Mapping[str, Verdict]
    verdict: str
    case: str  # Its cluster: the case, or else the conversation, or else the run itself.
    calls: Mapping[tuple[str, str], int]  # By node and status.
    repeated: int | None  # Calls that repeat a successful one, with equal arguments.
    observed: Mapping[str, str]  # Slices that follow from what the run did.

    @property
    def critical(self) -> bool:
        return in_slice(CRITICAL, self.run.slices)


def _repeated(run: Run) -> int | None:
    calls = [
        (step.name, step.digest or step.arguments) for step in run.steps if (step.kind, step.status) == ("tool", "ok")
    ]
    return None if any(arguments is None for _, arguments in calls) else len(calls) - len(set(calls))


def _observed(run: Run) -> dict[str, str]:
    errors = [step.error or "" for step in run.steps if step.status == "error"]
    found = {"tools": "timeout" if any("timeout" in e.lower() for e in errors) else "failure" if errors else "success"}
    if run.answer is not None:
        found["retrieval"] = "hit" if run.retrieved else "miss"
    if run.input:
        found["input_length"] = ("short", "medium", "long")[bisect.bisect(_LENGTHS, len(run.input))]
    if any(word in step.name.lower() for step in run.steps for word in ("handoff", "escalat", "human")):
        found["escalation"] = "yes"
    return found


def to_row(graded: Graded) -> Row:
    run = graded.run
    return Row(
        run=replace(run, steps=(), input=None, output=None, retrieved=(), cited=(), approvals=()),
        rules=graded.rules,
        verdict=graded.verdict,
        case=run.case if run.case is not None else run.session or run.id,
        calls=Counter((step.name, step.status) for step in run.steps),
        repeated=_repeated(run),
        observed=_observed(run),
    )


_BUILT_IN: dict[str, Callable[[Row], float | None]] = {
    "latency": lambda row: row.run.duration_seconds,
    "cost": lambda row: row.run.cost_usd,
    "tokens": lambda row: row.run.tokens,
    "steps": lambda row: sum(row.calls.values()),
    "repeated_calls": lambda row: row.repeated,
    **{rate.name: rate.offline.counts for rate in RATES if rate.offline},
}


def value_of(row: Row, measure: Measure) -> float | None:
    """For rules: 1 unless one failed. None: the run does not say."""
    value: float | None
    if measure.kind == "rule":
        found = {row.rules[rule].verdict if rule in row.rules else "not_run" for rule in measure.rules}
        return 0.0 if "fail" in found else None if found & {"needs_review", "not_run"} else 1.0
    if measure.kind == "signal":
        value = row.run.signals.get(measure.source, 0)
    elif measure.kind == "score":
        value = row.run.scores.get(measure.source, None if measure.declared else row.run.signals.get(measure.source))
    else:
        value = _BUILT_IN[measure.source](row)
    # Beyond 1e100 a variance overflows, and no real measure is that large.
    return float(value) if value is not None and math.isfinite(value) and abs(value) < 1e100 else None


def by_case(rows: Iterable[Row], measure: Measure) -> dict[str, list[float]]:
    values: dict[str, list[float]] = defaultdict(list)
    for row in rows:
        if (value := value_of(row, measure)) is not None:
            values[row.case].append(value)
    return dict(values)


def case_means(values: Mapping[str, Sequence[float]]) -> list[float]:
    return [fmean(trials) for trials in values.values()]


def is_binary(measure: Measure, *samples: Mapping[str, Sequence[float]]) -> bool:
    if measure.kind == "builtin":
        return measure.source in RATE_NAMED
    return all(value in (0, 1) for sample in samples for trials in sample.values() for value in trials)


def headline(rows: Sequence[Row]) -> Sequence[Row]:
    """Critical cases stand apart, so that easy ones cannot cover for them."""
    return [row for row in rows if not row.critical] or rows
