"""The `sequence` rule: the steps against an expected list."""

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


def _exact(steps: list[Step], fits: _Fits, names: list[str]) -> _Fault | None:
    for place, step in enumerate(steps):
        if place == len(fits):
            return f"{step.name} came after the last expected step", step
        if not any(step is fit for fit in fits[place]):
            return f"step {place + 1} was {step.name}, where {names[place]} was expected", step
        # Where two neighbours could change places, it does not matter which came first.
        swaps = (
            place
            and any(step is fit for fit in fits[place - 1])
            and any(steps[place - 1] is fit for fit in fits[place])
        )
        if place and not (_leads(steps[place - 1], step) or swaps):
            return f"{step.name} overlapped {steps[place - 1].name}, so they have no order", step
    return (f"step {len(steps) + 1}, {names[len(steps)]}, did not occur", None) if len(steps) < len(fits) else None


def _in_order(steps: list[Step], fits: _Fits, names: list[str]) -> _Fault | None:
    reached: list[Step] = []
    for place, candidates in enumerate(fits):
        if place:
            first = min(reached, key=lambda step: (step.end_ns, step.start_ns))
            parents = {step.id for step in reached}
            candidates = [step for step in candidates if first.precedes(step) or step.parent in parents]
        if not candidates:
            return f"no {names[place]} " + (f"followed {names[place - 1]}" if place else "occurred"), None
        reached = candidates
    return None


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


def _any_order(steps: list[Step], fits: _Fits, names: list[str]) -> _Fault | None:
    filled = set(_assign(fits).values())
    place = next((place for place in range(len(fits)) if place not in filled), None)
    if place is None:
        return None
    return (f"{names[place]} occurred too few times" if fits[place] else f"no {names[place]} occurred"), None


def _subset(steps: list[Step], fits: _Fits, names: list[str]) -> _Fault | None:
    placed = _assign(fits)
    return next(((f"{step.name} has no place left in the list", step) for step in steps if step.id not in placed), None)


_MODES: dict[str, Callable[[list[Step], _Fits, list[str]], _Fault | None]] = {
    "exact": _exact, "in_order": _in_order, "any_order": _any_order, "subset": _subset,
}  # fmt: skip


def sequence(rule: Sequence, contract: Contract) -> RuleCheck:
    expected = [Matcher(selector, contract) for selector in rule.steps]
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
        fault = compare(steps, [sure for sure, _ in found], names)
        if fault is None:
            return passed if extras_allowed else unless_gap(shown, passed)
        if unsure := [step for _, maybe in found for step in maybe]:
            fault = compare(steps, [sure + maybe for sure, maybe in found], names)
            if fault is None:
                return unreadable(unsure)
        reason, step = fault
        if step is None:
            return unmet(shown, reason)
        failed = verdict("fail", reason, [step])
        return failed if rule.match == "subset" or len(steps) > len(expected) else unless_gap(shown, failed)

    return rule_check


SEQUENCE = RuleKind(key="sequence", compile=sequence, needed=(("steps",),))
