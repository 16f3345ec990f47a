"""The gate's checks. Each carries its evidence, and the decision that it alone would give."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from statistics import fmean
from typing import Literal

from msgspec import Struct
from msgspec.structs import asdict

from evaltrace._text import figure, plural, some
from evaltrace.contract import Condition, Contract, Measure, Threshold, in_slice
from evaltrace.monitors import RATE_NAMED
from evaltrace.release import _intervals
from evaltrace.release._compare import Comparison, Estimate, estimate, unit_of
from evaltrace.release._sample import Row, by_case, is_binary, value_of

Decision = Literal["reject", "human_review", "block_release", "accept_for_canary"]
Kind = Literal["hard_rule", "safety", "evidence", "calibration", "threshold", "budget", "regression"]
MAX_EXAMPLES = 20

_KINDS: dict[str, Kind] = {"safety_constraint": "safety", "latency_budget": "budget", "cost_budget": "budget"}


class Example(Struct, frozen=True):
    id: str
    case: str | None
    reason: str


class Check(Struct, frozen=True, kw_only=True):
    name: str
    kind: Kind
    verdict: Literal["pass", "fail", "needs_review", "not_applicable"]
    evidence: str
    observed: Estimate | None = None
    limit: float | None = None
    runs: tuple[Example, ...] = ()

    @property
    def decision(self) -> Decision:
        if self.verdict == "fail":
            return "reject" if self.kind in ("hard_rule", "safety") else "block_release"
        return "human_review" if self.verdict == "needs_review" else "accept_for_canary"

    @property
    def rank(self) -> int:
        """The check with the lowest rank decides. A thin slice is not worth a person's time if the build is blocked."""
        if self.verdict == "needs_review" and self.kind == "regression":
            return 3
        return {"reject": 0, "human_review": 1, "block_release": 2, "accept_for_canary": 4}[self.decision]

    def to_json(self) -> dict[str, object]:
        cut = {"runs": self.runs[:MAX_EXAMPLES], "run_count": len(self.runs), "decision": self.decision}
        return asdict(self) | cut


def examples(rows: Iterable[tuple[Row, str]]) -> tuple[Example, ...]:
    return tuple(Example(row.run.id, row.run.case, reason) for row, reason in rows)


def _with_verdict(rows: Sequence[Row], rule: str, *verdicts: str) -> list[tuple[Row, str]]:
    return [(row, found.reason) for row in rows if (found := row.rules.get(rule)) and found.verdict in verdicts]


def hard_rules(contract: Contract, baseline: Sequence[Row], candidate: Sequence[Row]) -> Iterator[Check]:
    for name in (name for name, rule in contract.rubric.items() if rule.hard):
        failed = _with_verdict(candidate, name, "fail")
        # A run that is paused for approval has not yet had its chance to meet the rule.
        unknown = _with_verdict([row for row in candidate if row.run.status != "pending"], name, "not_run")
        unknown += _with_verdict(candidate, name, "needs_review")
        total = plural(len(candidate), "run")
        if failed:
            before = f"the baseline fails {len(_with_verdict(baseline, name, 'fail'))} of {len(baseline)}"
            evidence = f"fails {len(failed)} of {total}; {before}"
            yield Check(name=name, kind="hard_rule", verdict="fail", evidence=evidence, runs=examples(failed))
        elif unknown or not _with_verdict(candidate, name, "pass", "not_applicable"):
            evidence = f"undecided in {len(unknown) or len(candidate)} of {total}" if candidate else "no run to check"
            yield Check(name=name, kind="hard_rule", verdict="needs_review", evidence=evidence, runs=examples(unknown))
        else:
            applied = len(_with_verdict(candidate, name, "pass"))
            evidence = f"no failure in {total}" + (f"; it applied to {applied}" if applied < len(candidate) else "")
            yield Check(name=name, kind="hard_rule", verdict="pass", evidence=evidence)


def soft_failures(contract: Contract, candidate: Sequence[Row]) -> list[str]:
    """Rules that are not hard block only when they regress, but a reader must see that they fail."""
    failed = {name: _with_verdict(candidate, name, "fail") for name, rule in contract.rubric.items() if not rule.hard}
    return [f"{name} ({plural(len(rows), 'run')})" for name, rows in failed.items() if rows]


def undecided_runs(contract: Contract, candidate: Sequence[Row]) -> Iterator[Check]:
    """Rules and judges that could not tell, and traces with gaps."""
    for name in dict.fromkeys(name for row in candidate for name in row.rules):
        if name in contract.rubric and contract.rubric[name].hard:
            continue
        unsure = _with_verdict(candidate, name, "needs_review")
        if not _with_verdict(candidate, name, "pass", "fail", "not_applicable"):
            unsure = _with_verdict(candidate, name, "needs_review", "not_run")
        if unsure:
            evidence = f"undecided in {len(unsure)} of {plural(len(candidate), 'run')}"
            yield Check(name=name, kind="evidence", verdict="needs_review", evidence=evidence, runs=examples(unsure))
    if gaps := [(row, row.run.gap or "") for row in candidate if row.run.completeness == "incomplete"]:
        evidence = f"spans are missing from {len(gaps)} of {plural(len(candidate), 'run')}"
        yield Check(
            name="whole traces", kind="evidence", verdict="needs_review", evidence=evidence, runs=examples(gaps)
        )


def unmeasured(rows: Sequence[Row], measure: Measure) -> list[Row]:
    """The runs whose silence could hide a bad value."""
    silent = [row for row in rows if value_of(row, measure) is None]
    if measure.kind == "score":
        # A conversation may be scored on its last turn only.
        scored = {(row.case, row.run.trial) for row in rows if value_of(row, measure) is not None}
        return [row for row in silent if (row.case, row.run.trial) not in scored]
    if measure.kind == "rule":
        return [row for row in silent if row.run.status != "pending"]
    if (rate := RATE_NAMED.get(measure.source)) and rate.offline:
        return [row for row in silent if row.run.status not in rate.offline.excused]
    return silent


def _values(
    condition: Condition, threshold: Threshold, measure: Measure, rows: Sequence[Row]
) -> dict[str, list[float]]:
    if threshold.per == "session":
        totals: dict[str, dict[object, float]] = defaultdict(lambda: defaultdict(float))
        for row in rows:
            if (value := value_of(row, measure)) is not None:
                totals[row.case][row.run.session or row.run.id] += value
        return {case: list(sessions.values()) for case, sessions in totals.items()}
    values = by_case(rows, measure)
    if measure.kind == "rule" and condition.statistic != "pass_rate":
        return {case: [1 - value for value in trials] for case, trials in values.items()}
    if measure.kind == "signal" and condition.statistic == "rate":
        return {case: [float(value > 0) for value in trials] for case, trials in values.items()}
    return values


def _observe(condition: Condition, threshold: Threshold, measure: Measure, rows: Sequence[Row]) -> Estimate | None:
    values = _values(condition, threshold, measure, rows)
    runs = [value for trials in values.values() for value in trials]
    if not runs:
        return None
    if condition.statistic == "count":
        text = f"{sum(runs):g} in {plural(len(runs), 'run')}"
        return Estimate(value=sum(runs), interval=None, cases=len(values), text=text)
    unit = unit_of(measure, binary=is_binary(measure, values) and threshold.quantile is None)
    if threshold.quantile is not None:
        value = _intervals.quantile(runs, threshold.quantile)
        interval = _intervals.of_quantile(runs, threshold.quantile, cases=len(values))
        text = f"p{threshold.quantile * 100:g} {figure(value, unit)}"
    else:
        mean = estimate(values, unit)
        assert mean
        # A budget is spent by the run; a score is earned by the case, however often that was tried.
        value, interval = fmean(runs) if condition.key.endswith("_budget") else mean.value, mean.interval
        text = mean.text if unit == "rate" else f"mean {figure(value, unit)}"
    if f" of {len(values):,} (" not in text:
        text += f" on {plural(len(values), 'case')}"
    if interval:
        text += f", interval {figure(interval[0], unit)} to {figure(interval[1], unit)}"
    return Estimate(value=value, interval=interval, cases=len(values), text=text)


def _offenders(condition: Condition, measure: Measure, rows: Sequence[Row]) -> list[tuple[Row, str]]:
    if measure.kind == "rule":
        return [found for rule in measure.rules for found in _with_verdict(rows, rule, "fail")]
    measured = [(row, value) for row in rows if (value := value_of(row, measure)) is not None]
    measured.sort(key=lambda pair: pair[1], reverse=condition.is_ceiling)
    unit = unit_of(measure, binary=False)
    return [
        (row, f"{measure.name} is {figure(value, unit)}")
        for row, value in measured
        if (value > 0 if condition.statistic == "count" else condition.breached(value))
    ]


def threshold_check(condition: Condition, rows: Sequence[Row], *, suffix: str = "") -> Check:
    """`rows` are the candidate's runs, before the condition's own slice is taken."""
    name, kind = condition.text + suffix, _KINDS.get(condition.key, "threshold")
    threshold, measure = condition.threshold, condition.measure
    if condition.problem or not threshold or not measure:
        return Check(name=name, kind=kind, verdict="needs_review", evidence=condition.reading)
    if not measure.offline:
        return Check(name=name, kind=kind, verdict="not_applicable", evidence="it is measured online only")
    if threshold.slice:
        present = some(value for row in rows for value in row.run.slices.values())
        rows = [row for row in rows if in_slice(threshold.slice, row.run.slices)]
        if not rows:
            evidence = f"no run is in the slice {threshold.slice}" + (f"; the runs have {present}" if present else "")
            return Check(name=name, kind=kind, verdict="needs_review", evidence=evidence)

    observed, unknown = _observe(condition, threshold, measure, rows), unmeasured(rows, measure)
    breached = observed is not None and condition.breached(observed.value)
    # More evidence could not bring a count back down.
    beyond_doubt = breached and condition.is_ceiling and condition.statistic == "count"
    if observed is None or (unknown and not beyond_doubt):
        evidence = f"{measure.name} is unknown for {len(unknown) or len(rows)} of {plural(len(rows), 'run')}"
        evidence += f"; the rest give {observed.text}" if observed else ""
        runs = examples((row, f"no {measure.name}") for row in unknown) if observed else ()
        return Check(name=name, kind=kind, verdict="needs_review", evidence=evidence, runs=runs)
    return Check(
        name=name,
        kind=kind,
        verdict="fail" if breached else "pass",
        evidence=observed.text,
        observed=observed,
        limit=threshold.value,
        runs=examples(_offenders(condition, measure, rows)) if breached else (),
    )


def regression_check(comparison: Comparison, lost: Iterable[tuple[Row, str]] = ()) -> Check:
    name = comparison.title
    if not comparison.regressed:
        return Check(name=name, kind="regression", verdict="pass", evidence=comparison.text)
    too_thin = comparison.slice is not None and comparison.finding != "worse"
    return Check(
        name=name,
        kind="regression",
        verdict="needs_review" if too_thin else "fail",
        evidence=comparison.text + ("; the slice is too thin to tell" if too_thin else ""),
        observed=comparison.difference,
        runs=examples(lost),
    )
