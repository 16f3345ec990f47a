"""The `sequence` rule: the steps against an expected list."""

import itertools
from collections.abc import Callable

from evaltrace.contract import Contract, Sequence
from evaltrace.grading._rules._input import RuleCheck, RuleInput, unless_gap, unmet, unreadable, verdict
from evaltrace.grading._rules._kind import RuleKind
from evaltrace.grading._selectors import Matcher
from evaltrace.run import Step, Verdict

# Something missing (no step is at fault), or a step that should not be there.
_Fault = tuple[str, Step | None]
_Fits = list[list[Step]]  # For each place in the list, the steps that could fill it.


def _leads(a: Step, b: Step) -> bool:
    return a.precedes(b) or b.parent == a.id


def _assign(fits: _Fits) -> dict[str, int]:
    """The largest pairing of steps with places: taking the first that fits could use up a step needed later."""
    place_of: dict[str, int] = {}

    def fill(place: int, tried: set[str]) -> bool:
        free = next((step for step in fits[place] if step.id not in place_of), None)
        for step in [free] if free else fits[place]:
            if step.id not in tried:
                tried.add(step.id)
                if free or fill(place_of[step.id], tried):
                    place_of[step.id] = place
                    return True
        return False

    for place in range(len(fits)):
        fill(place, set())
    return place_of


def _has(steps: list[Step], step: Step) -> bool:
    return any(step is one for one in steps)


def _exact(steps: list[Step], fits: _Fits, names: list[str], groups: list[range]) -> _Fault | None:
    for group in groups:
        taken = steps[group.start : group.stop]
        placed = _assign([[step for step in taken if _has(fits[place], step)] for place in group])
        for place, step in enumerate(taken, group.start):
            if step.id not in placed:
                expected = " or ".join(names[n] for n in group if n - group.start not in placed.values())
                return f"step {place + 1} was {step.name}, where {expected} was expected", step
    for before, group in itertools.pairwise(groups):
        for (a, earlier), (b, step) in itertools.product(
            *(zip(one, steps[one.start :], strict=False) for one in (before, group))
        ):
            # Where two steps could change places, it does not matter which came first.
            if not (_leads(earlier, step) or (_has(fits[a], step) and _has(fits[b], earlier))):
                return f"{step.name} overlapped {earlier.name}, so they have no order", step
    if len(steps) > len(fits):
        return f"{steps[len(fits)].name} came after the last expected step", steps[len(fits)]
    return (f"step {len(steps) + 1}, {names[len(steps)]}, did not occur", None) if len(steps) < len(fits) else None


def _in_order(steps: list[Step], fits: _Fits, names: list[str], groups: list[range]) -> _Fault | None:
    latest: list[Step] = []  # What the next group must follow, chosen to end as soon as can be.
    parents: set[str] = set()
    for group in groups:
        free = [[s for s in fits[n] if s.parent in parents or all(one.precedes(s) for one in latest)] for n in group]
        soonest = [sorted(some, key=lambda step: (step.end_ns, step.start_ns))[: len(group)] for some in free]
        by_id = {step.id: step for some in soonest for step in some}
        for until in sorted({step.end_ns for step in by_id.values()}) or [0]:
            placed = _assign([[step for step in some if step.end_ns <= until] for some in soonest])
            if len(placed) == len(group):
                break
        else:
            lacking = next(n for n in group if n - group.start not in placed.values())
            return f"no {names[lacking]} " + (f"followed {names[group.start - 1]}" if group.start else "occurred"), None
        latest, parents = [by_id[one] for one in placed], {step.id for step in free[0]} if len(group) == 1 else set()
    return None


def _any_order(steps: list[Step], fits: _Fits, names: list[str], groups: list[range]) -> _Fault | None:
    filled = set(_assign(fits).values())
    place = next((place for place in range(len(fits)) if place not in filled), None)
    if place is None:
        return None
    return (f"{names[place]} occurred too few times" if fits[place] else f"no {names[place]} occurred"), None


def _subset(steps: list[Step], fits: _Fits, names: list[str], groups: list[range]) -> _Fault | None:
    placed = _assign(fits)
    return next(((f"{step.name} has no place left in the list", step) for step in steps if step.id not in placed), None)


_MODES: dict[str, Callable[[list[Step], _Fits, list[str], list[range]], _Fault | None]] = {
    "exact": _exact, "in_order": _in_order, "any_order": _any_order, "subset": _subset,
}  # fmt: skip


def sequence(rule: Sequence, contract: Contract) -> RuleCheck:
    members = [place.parallel or (place,) for place in rule.steps]
    groups = [range(*ends) for ends in itertools.pairwise([0, *itertools.accumulate(map(len, members))])]
    expected = [Matcher(selector, contract) for group in members for selector in group]
    statuses = tuple({"ok", "error"}.union(*(matcher.statuses for matcher in expected)))
    among = Matcher(rule.among, contract, statuses) if rule.among else None
    names, compare = [matcher.text for matcher in expected], _MODES[rule.match]
    passed = Verdict("pass", f"the steps match the list ({rule.match})")
    extras_allowed = rule.match in ("in_order", "any_order")

    def rule_check(shown: RuleInput) -> Verdict:
        steps = [step for step in shown.run.steps if step.status in statuses]
        if among:
            steps, unsure = among.find(shown.run.steps)
            if unsure:
                return unreadable(unsure)
        found = [matcher.find(steps) for matcher in expected]
        fault = compare(steps, [sure for sure, _ in found], names, groups)
        if fault is None:
            return passed if extras_allowed else unless_gap(shown, passed)
        if unsure := [step for _, maybe in found for step in maybe]:
            fault = compare(steps, [sure + maybe for sure, maybe in found], names, groups)
            if fault is None:
                return unreadable(unsure)
        reason, step = fault
        if step is None:
            return unmet(shown, reason)
        failed = verdict("fail", reason, [step])
        return failed if rule.match == "subset" or len(steps) > len(expected) else unless_gap(shown, failed)

    return rule_check


SEQUENCE = RuleKind(key="sequence", compile=sequence, needed=(("steps",),))
