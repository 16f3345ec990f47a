"""What a gate's decision does not show. None of it changes the decision."""

from collections.abc import Iterator, Sequence

from evaltrace._text import plural, some
from evaltrace.contract import ROLLBACK, Contract, measures
from evaltrace.release._checks import soft_failures, threshold_check
from evaltrace.release._provenance import BundleDifference, Side
from evaltrace.release._readiness import Readiness


def _of_contract(contract: Contract, ready: Readiness, candidate: Side) -> Iterator[str]:
    if ready.missing:
        yield ready.summary
        yield from ready.missing
    if not any(rule.hard for rule in contract.rubric.values()) and not contract.safety_constraint:
        yield "The contract has no hard rule and no safety constraint, so nothing could have rejected the candidate."
    if unset := [key for key in ("quality_threshold", "latency_budget", "cost_budget") if not getattr(contract, key)]:
        yield f"Not declared, so not checked: {', '.join(unset)}."
    for condition in ready.conditions:
        measure = condition.measure
        if condition.key == ROLLBACK and condition.problem:
            yield f'The rollback condition "{condition.text}" is not watched: {condition.problem}.'
        elif condition.key == ROLLBACK and threshold_check(condition, candidate.rows).verdict == "fail":
            yield f'These runs already meet the rollback condition "{condition.text}", which would end a rollout.'
        elif condition.threshold and condition.threshold.ignored and condition.key != ROLLBACK:
            yield f'"{condition.text}" was read as: {condition.reading}.'
        elif measure and not measure.offline and not condition.threshold:
            yield f"The success metric {measure.name} is measured online only."
    reported = {name for row in candidate.rows for name in row.run.signals}
    if silent := [
        m.source for m in measures(contract) if m.kind == "signal" and m.offline and m.source not in reported
    ]:
        yield f"Counted as 0, since no run of the candidate reports it: {some(silent)}."


def _of_runs(contract: Contract, baseline: Side, candidate: Side) -> Iterator[str]:
    if not (baseline.rows and candidate.rows):
        return
    if not baseline.cases & candidate.cases:
        yield "The two sides share no case id, so they are compared as independent samples. Label each run's case."
    else:
        if extra := candidate.cases - baseline.cases:
            yield f"Left out of the comparison: {plural(len(extra), 'case')} that only the candidate ran."
        if loose := sum(row.run.case is None for row in candidate.rows):
            yield f"Left out of the comparison: {plural(loose, 'run')} of the candidate with no case id."
    if [row.run for row in baseline.rows] == [row.run for row in candidate.rows]:
        yield "The baseline and the candidate are the same runs."
    if failing := soft_failures(contract, candidate.rows):
        yield f"The candidate fails rules that are not hard, which block only when they regress: {some(failing)}."
    for name, side in (("baseline", baseline), ("candidate", candidate)):
        if unknown := sum(row.run.cost_usd is None for row in side.rows):
            yield f"Cost is unknown, not zero, for {unknown} of the {name}'s {plural(len(side.rows), 'run')}."
        if estimated := sum(row.run.cost_estimated for row in side.rows):
            yield f"Cost is estimated from list prices for {estimated} of the {name}'s {plural(len(side.rows), 'run')}."
        if mixed := [component for component, values in side.bundle().items() if len(values) > 1]:
            yield f"The {name}'s runs disagree on {some(mixed)}, so they come from more than one bundle."


def limitations(
    contract: Contract,
    ready: Readiness,
    baseline: Side,
    candidate: Side,
    bundle: BundleDifference,
    too_fine: Sequence[str],
) -> Iterator[str]:
    yield from _of_runs(contract, baseline, candidate)
    if too_fine:
        yield f"These labels have too many values to be checked as slices: {some(too_fine)}."
    if bundle.unknown:
        yield f"Unknown bundle components: {some(bundle.unknown, 16)}."
    recorded = candidate.bundle()
    if other := [
        name for name, value in contract.bundle_components().items() if value not in recorded.get(name, [value])
    ]:
        yield f"The candidate's runs differ from the contract's `bundle` in {some(other)}."
    yield from _of_contract(contract, ready, candidate)
