"""Ways to break a run: those that suit any rubric, and each kind of rule's own."""

from collections.abc import Callable
from itertools import pairwise

from msgspec.structs import replace

from evaltrace.contract import Contract
from evaltrace.grading import RULE_KINDS, Mutants, as_failed, changed, family, inserted, with_steps
from evaltrace.run import Run, Step


def _moved(step: Step, by_ns: int) -> Step:
    return replace(step, start_ns=step.start_ns + by_ns, end_ns=step.end_ns + by_ns)


def drop(run: Run, contract: Contract) -> Mutants:
    for step in run.steps:
        gone = family(run, step)
        yield f"drop {step.name}", with_steps(run, [other for other in run.steps if other.id not in gone])


def reorder(run: Run, contract: Contract) -> Mutants:
    for parent in dict.fromkeys(step.parent for step in run.steps):
        for a, b in pairwise(step for step in run.steps if step.parent == parent):
            if a.precedes(b) and a.name != b.name:
                shifts = dict.fromkeys(family(run, a), b.end_ns - a.end_ns)
                shifts |= dict.fromkeys(family(run, b), a.start_ns - b.start_ns)
                steps = [_moved(step, shifts.get(step.id, 0)) for step in run.steps]
                yield f"put {b.name} before {a.name}", with_steps(run, steps)


def repeat(run: Run, contract: Contract) -> Mutants:
    return ((f"repeat {step.name}", inserted(run, step, [step])) for step in run.steps if step.ran)


def fail_step(run: Run, contract: Contract) -> Mutants:
    for step in run.steps:
        if step.status == "ok":
            yield f"go on as before though {step.name} fails", changed(run, as_failed(step))


OPERATORS: dict[str, Callable[[Run, Contract], Mutants]] = {
    operator.__name__: operator
    for operator in (drop, reorder, repeat, fail_step, *(kind.mutate for kind in RULE_KINDS.values() if kind.mutate))
}
