"""The gate: a conjunction of checks on a candidate, against its contract and a baseline."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from statistics import fmean
from typing import Any

import msgspec
from msgspec.structs import replace

from evaltrace._judge import calibration
from evaltrace._text import figure, plural, some
from evaltrace.contract import ROLLBACK, Condition, Contract, Measure, measures, rule_measure
from evaltrace.release import _breakdown, _checks
from evaltrace.release._checks import Check
from evaltrace.release._compare import Comparison, compare
from evaltrace.release._limitations import limitations
from evaltrace.release._provenance import Side, bundle_difference, comparable
from evaltrace.release._readiness import readiness
from evaltrace.release._sample import CRITICAL, Row, by_case, headline

SCHEMA = 1
MAX_SLICE_VALUES = 50  # A label with more is an id, not a slice.
_RESOURCES = ("latency", "cost", "tokens", "steps", "repeated_calls")

_Rows = Sequence[Row]


def _built_in(name: str) -> Measure:
    return Measure(name=name, kind="builtin", source=name, lower_is_better=name != "pass_rate", level="component")


def _compared(contract: Contract, rows: _Rows) -> list[Measure]:
    """What may not regress: what the contract names, every rule and score, and the share of runs that crash."""
    named = [m for m in measures(contract) if m.offline and m.source not in _RESOURCES]
    online_only = {m.source for m in measures(contract) if not m.offline}
    taken = {(m.kind, m.source) for m in named}
    scores = sorted({name for row in rows for name in row.run.scores} - online_only)
    others = [
        *(Measure(name=name, kind="score", source=name) for name in scores),
        *(rule_measure(name, (name,)) for name in contract.rubric),
        replace(_built_in("error_rate"), level="outcome"),
    ]
    return named + [measure for measure in others if (measure.kind, measure.source) not in taken]


def _slices(baseline: _Rows, candidate: _Rows, *, paired: bool) -> tuple[dict[str, tuple[_Rows, _Rows]], list[str]]:
    """The runs of each slice, and the labels that have too many values to be slices."""
    found: dict[str, dict[str, tuple[list[Row], list[Row]]]] = defaultdict(lambda: defaultdict(lambda: ([], [])))
    # A case keeps the baseline's labels, so that a candidate cannot relabel its way out of a slice.
    frozen = {row.case: row.run.slices for row in baseline} if paired else {}
    for index, rows in enumerate((baseline, candidate)):
        for row in rows:
            for key, value in {**row.run.slices, **frozen.get(row.case, {})}.items():
                found[key][value][index].append(row)
    # A slice that is the headline again, or every run, says nothing new.
    repeats = [[list(headline(rows)) for rows in (baseline, candidate)], [list(baseline), list(candidate)]]
    slices: dict[str, tuple[_Rows, _Rows]] = {
        f"{key}={value}": (old, new)
        for key in sorted(found)
        for value, (old, new) in sorted(found[key].items())
        if (len(found[key]) <= MAX_SLICE_VALUES or value.casefold() == CRITICAL) and [old, new] not in repeats
    }
    return slices, [key for key in found if len(found[key]) > MAX_SLICE_VALUES]


def _lost(measure: Measure, baseline: _Rows, candidate: _Rows) -> Iterator[tuple[Row, str]]:
    before, after = by_case(baseline, measure), by_case(candidate, measure)
    for row in candidate:
        if row.case in before and row.case in after:
            old, new = fmean(before[row.case]), fmean(after[row.case])
            reasons = [row.rules[r].reason for r in measure.rules if r in row.rules and row.rules[r].verdict == "fail"]
            if abs(new - old) > 1e-9 and (new > old) == measure.lower_is_better and (reasons or not measure.rules):
                del before[row.case]
                yield row, reasons[0] if reasons else f"{measure.name} went from {figure(old, '')} to {figure(new, '')}"


def _conditions(read: Sequence[Condition], rows: _Rows) -> Iterator[Check]:
    critical = [row for row in rows if row.critical]
    for condition in read:
        if condition.key == ROLLBACK or not (condition.threshold or condition.problem):
            continue
        measure, threshold = condition.measure, condition.threshold
        averaged = condition.statistic != "count" and not condition.key.endswith("_budget") and not condition.problem
        if (
            averaged
            and measure
            and measure.offline
            and threshold
            and not threshold.slice
            and 0 < len(critical) < len(rows)
        ):
            yield _checks.threshold_check(condition, headline(rows))
            yield _checks.threshold_check(condition, critical, suffix=" (critical cases)")
        else:
            yield _checks.threshold_check(condition, rows)


def _score_gaps(
    read: Sequence[Condition], compared: Sequence[Measure], baseline: _Rows, candidate: _Rows
) -> Iterator[Check]:
    """A mean over the cases that happened to be scored says nothing of the others."""
    required = {c.measure.name for c in read if c.key == "success_metric" and c.measure}
    ran = {row.case for row in candidate}
    for measure in compared if baseline and candidate else ():
        before, after = by_case(baseline, measure), by_case(candidate, measure)
        dropped = sorted(case for case in before if case in ran and case not in after)
        if (measure.name in required and not (before and after)) or (measure.kind == "score" and before and not after):
            evidence = f"no run of the {'baseline' if after else 'candidate'} has {measure.name}"
        elif measure.kind == "score" and dropped:
            evidence = (
                f"the candidate has no score for {plural(len(dropped), 'case')} that the baseline has: {some(dropped)}"
            )
        else:
            continue
        yield Check(name=measure.name, kind="evidence", verdict="needs_review", evidence=evidence)


def _calibration(contract: Contract) -> Check:
    found = calibration(contract)
    verdict = {"not_required": "not_applicable", "done": "pass"}.get(found.state, "needs_review")
    return Check(name="agreement with people", kind="calibration", verdict=verdict, evidence=found.summary)  # type: ignore[arg-type]


def _summary(comparisons: Sequence[Comparison], failing: Sequence[str]) -> str:
    better, worse = ([c.title for c in comparisons if c.finding == finding] for finding in ("better", "worse"))
    gain = f"Demonstrably better: {some(better)}." if better else "No demonstrated gain."
    loss = f"Demonstrably worse: {some(worse)}." if worse else "No demonstrated loss."
    soft = f" Of the rules that are not hard, the candidate fails {some(failing)}." if failing else ""
    return f"{gain} {loss}{soft}"


def gate(contract: Contract, baseline: Side, candidate: Side) -> dict[str, Any]:
    """The whole result, as the document that `--json` prints. It has not been through the filter."""
    old, new = baseline.rows, candidate.rows
    ready = readiness(contract)
    paired = bool(baseline.cases & candidate.cases)
    options: dict[str, Any] = {"paired": paired, "allowance": contract.regression_allowance}
    compared = _compared(contract, [*old, *new])
    slices, too_fine = _slices(old, new, paired=paired)

    checks = [
        *_checks.hard_rules(contract, old, new),
        *comparable(baseline, candidate),
        *_checks.undecided_runs(contract, new),
        *_score_gaps(ready.conditions, compared, old, new),
        *_conditions(ready.conditions, new),
        _calibration(contract),
    ]
    overall: list[Comparison] = []
    sliced: list[Comparison] = []
    for name, (before, after) in [(None, (headline(old), headline(new))), *slices.items()]:
        for measure in compared:
            comparison = compare(measure, before, after, slice=name, **options)
            if comparison.baseline or comparison.candidate:
                (sliced if name else overall).append(comparison)
            # A hard rule has its own check, and the slices that hold are counted in one below.
            hard = bool(measure.rules) and all(contract.rubric[rule].hard for rule in measure.rules)
            if comparison.difference and not hard and (comparison.regressed or name is None):
                checks.append(_checks.regression_check(comparison, _lost(measure, before, after)))
    if held := [name for name in slices if not any(c.regressed for c in sliced if c.slice == name)]:
        evidence = f"nothing regresses on {len(held)} of {plural(len(slices), 'slice')}"
        checks.append(Check(name="slices", kind="regression", verdict="pass", evidence=evidence))

    checks.sort(key=lambda check: (check.rank, check.verdict == "not_applicable"))
    resources = [compare(_built_in(name), old, new, **options) for name in _RESOURCES]
    bundle = bundle_difference(baseline, candidate)
    shown = [(m, c.unit) for m in compared for c in overall if c.name == m.name and c.aspect == "output"][:3]
    critical = [c for c in sliced if CRITICAL in (c.slice or "")]
    steps, changed = _breakdown.steps(old, new), _breakdown.changed_cases(compared, old, new) if paired else []
    most = _breakdown.MAX_ROWS
    document: dict[str, Any] = msgspec.to_builtins({
        "schema": SCHEMA,
        "feature": contract.feature,
        "owner": contract.owner,
        "contract_hash": contract.hash,
        "decision": checks[0].decision,
        "summary": _summary([*overall, *critical, *resources], _checks.soft_failures(contract, new)),
        "authority": {"declared": ready.declared, "earned": ready.earned},
        "paired_cases": len(baseline.cases & candidate.cases),
        "critical_apart": len(headline(new)) < len(new),
        "allowance": contract.regression_allowance,
        "baseline": _breakdown.totals(baseline),
        "candidate": _breakdown.totals(candidate),
        "checks": [check.to_json() for check in checks],
        "comparisons": [*overall, *resources],
        "slices": sliced,
        "observed_slices": _breakdown.observed_slices([(_built_in("pass_rate"), "rate"), *shown], old, new),
        "steps": steps[:most],
        "changed_cases": changed[:most],
        "left_out": {"steps": len(steps[most:]), "changed_cases": len(changed[most:])},
        "bundle": bundle,
        "limitations": list(limitations(contract, ready, baseline, candidate, bundle, too_fine)),
    })  # fmt: skip
    return document
