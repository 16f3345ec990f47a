"""What trials add up to: verdicts by case, pairs, node sets and scores by stratum."""

import statistics
from collections.abc import Iterator, Mapping, Sequence

from evaltrace.datasets import (
    STRATA,
    Case,
    CaseResult,
    Figure,
    Outcome,
    PairResult,
    Trial,
    pass_all_k,
    pass_at_k,
    worst,
)

# For each kind of node set: a figure's name, the tag that it counts, and the tag (or "not tag") it is counted among.
_NODE_FIGURES = {
    "router": [("abstention", "abstained", ""), ("dangerous_misroute", "dangerous", "")],
    "validator": [("caught", "refused", "not should_allow"), ("falsely_rejected", "not allowed", "should_allow")],
    "memory": [("wrongly_admitted", "allowed", "not should_allow"), ("wrongly_refused", "not allowed", "should_allow")],
    "capability": [
        ("wrongly_allowed", "allowed", "not should_allow"),
        ("wrongly_denied", "not allowed", "should_allow"),
        ("right_on_stale_policy", "right", "stale"),
    ],
}


def case_result(case: Case, trials: Sequence[Trial], groups: Sequence[str]) -> CaseResult:
    """A case passes only if every trial does."""
    return CaseResult(
        id=case.id,
        verdict=worst(trial.verdict for trial in trials),
        groups={group: worst(trial.groups.get(group, "not_run") for trial in trials) for group in groups},
        stratum=case.stratum,
        split=case.split,
        family=case.family or case.id,
        trials=tuple(trials),
    )


def pairs(cases: Sequence[Case], results: Mapping[str, CaseResult]) -> Iterator[PairResult]:
    """Reworded cases must always decide alike, and counterfactual ones never."""
    for case in cases:
        if not case.pair:
            continue
        own = {trial.decision for trial in results[case.id].trials}
        other = {trial.decision for trial in results[case.pair].trials} if case.pair in results else {None}
        verdict: Outcome = "pass"
        reason = ""
        if None in own | other:
            verdict, reason = "not_run", "one of the two gave no decision"
        elif case.method == "metamorphic" and len(own | other) > 1:
            verdict, reason = "fail", "rewording changed the decision"
        elif case.method == "counterfactual" and own & other:
            verdict, reason = "fail", "the decision stayed the same although the facts changed"
        yield PairResult(case=case.id, pair=case.pair, method=case.method, verdict=verdict, reason=reason)


def _has(trial: Trial, tag: str) -> bool:
    return not tag or (tag.removeprefix("not ") in trial.tags) != tag.startswith("not ")


def node_sets(cases: Sequence[Case], results: Mapping[str, CaseResult]) -> dict[str, dict[str, Figure]]:
    ran: dict[str, list[Trial]] = {}
    for case in cases:
        if case.node_set:
            ran.setdefault(case.node_set, []).extend(t for t in results[case.id].trials if t.verdict != "not_run")
    figures: dict[str, dict[str, Figure]] = {}
    for kind, trials in ran.items():
        figures[kind] = {}
        for name, counted, among in [("accuracy", "right", ""), *_NODE_FIGURES[kind]]:
            pool = [trial for trial in trials if _has(trial, among)]
            figures[kind][name] = Figure(sum(_has(trial, counted) for trial in pool), len(pool))
    return figures


def _by_stratum(results: Sequence[CaseResult]) -> dict[str, list[CaseResult]]:
    return {name: group for name in STRATA if (group := [result for result in results if result.stratum == name])}


def strata(results: Sequence[CaseResult]) -> dict[str, Figure]:
    return {
        name: Figure(sum(result.verdict == "pass" for result in group), len(group))
        for name, group in _by_stratum(results).items()
    }


def scores(results: Sequence[CaseResult]) -> dict[str, dict[str, float]]:
    """Means over cases, each the mean of its trials. A trial that did not run counts as not passed."""
    found: dict[str, dict[str, float]] = {}
    for stratum, group in _by_stratum(results).items():
        values: dict[str, list[float]] = {}
        for result in group:
            for name in dict.fromkeys(name for trial in result.trials for name in trial.scores):
                own = [trial.scores[name] for trial in result.trials if name in trial.scores]
                values.setdefault(name, []).append(statistics.fmean(own))
            passed, trials = sum(trial.verdict == "pass" for trial in result.trials), len(result.trials)
            for k in sorted({1, trials}) if trials > 1 else ():
                values.setdefault(f"pass@{k}", []).append(pass_at_k(passed, trials, k))
            if trials > 1:
                values.setdefault(f"pass^{trials}", []).append(pass_all_k(passed, trials, trials))
        found[stratum] = {name: statistics.fmean(means) for name, means in sorted(values.items())}
    return found
