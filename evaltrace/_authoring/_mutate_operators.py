"""Ways to break a run. Each operator gives (what it did, the broken run)."""

from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise

from msgspec.structs import replace

from evaltrace._text import plural
from evaltrace.contract._contract import Contract
from evaltrace.contract._rules import Selector
from evaltrace.grading._checks import YES
from evaltrace.grading._rules._results import schema_checks, schema_steps
from evaltrace.grading._selectors import Matcher
from evaltrace.run import Run, Step

Mutants = Iterator[tuple[str, Run]]

UNDECLARED = "an_undeclared_tool"
_MAX_ADDED_STEPS = 2000


def _with_steps(run: Run, steps: Sequence[Step]) -> Run:
    return replace(run, steps=tuple(sorted(steps, key=lambda step: step.start_ns)))


def _family(run: Run, head: Step) -> set[str]:
    ids = {head.id}
    for step in run.steps:
        if step.parent in ids:
            ids.add(step.id)
    return ids


def _moved(step: Step, by_ns: int) -> Step:
    return replace(step, start_ns=step.start_ns + by_ns, end_ns=step.end_ns + by_ns)


def _inserted(run: Run, after: Step | None, added: Sequence[Step]) -> Run:
    """Everything later makes room, so that no other order changes. With no `after`, the steps come last."""
    at = after.end_ns if after else max((step.end_ns for step in run.steps), default=run.start_ns)
    room, stays = 2 * len(added) + 2, _family(run, after) if after else {step.id for step in run.steps}

    def later(time: int) -> int:
        return time + room * (time >= at)

    steps = [
        step if step.id in stays else replace(step, start_ns=later(step.start_ns), end_ns=later(step.end_ns))
        for step in run.steps
    ]
    for number, step in enumerate(added):
        start = at + 2 * number + 1
        parent = after.parent if after else None
        steps.append(replace(step, id=f"mutant{number}", parent=parent, call_id=None, start_ns=start, end_ns=start + 1))
    approvals = tuple(
        replace(
            one,
            granted_ns=one.granted_ns + room * (one.granted_ns > at),
            expires_ns=one.expires_ns and later(one.expires_ns),
        )
        for one in run.approvals
    )
    return replace(_with_steps(run, steps), approvals=approvals)


def _changed(run: Run, step: Step) -> Run:
    return replace(run, steps=tuple(step if other.id == step.id else other for other in run.steps))


def _failed(step: Step) -> Step:
    return replace(step, status="error", error="MutantError", outcome=None, result=None)


def drop(run: Run, contract: Contract) -> Mutants:
    for step in run.steps:
        gone = _family(run, step)
        yield f"drop {step.name}", _with_steps(run, [other for other in run.steps if other.id not in gone])


def reorder(run: Run, contract: Contract) -> Mutants:
    for parent in dict.fromkeys(step.parent for step in run.steps):
        for a, b in pairwise(step for step in run.steps if step.parent == parent):
            if a.precedes(b) and a.name != b.name:
                shifts = dict.fromkeys(_family(run, a), b.end_ns - a.end_ns)
                shifts |= dict.fromkeys(_family(run, b), a.start_ns - b.start_ns)
                steps = [_moved(step, shifts.get(step.id, 0)) for step in run.steps]
                yield f"put {b.name} before {a.name}", _with_steps(run, steps)


def repeat(run: Run, contract: Contract) -> Mutants:
    return ((f"repeat {step.name}", _inserted(run, step, [step])) for step in run.steps if step.ran)


def fail_step(run: Run, contract: Contract) -> Mutants:
    for step in run.steps:
        if step.status == "ok":
            yield f"go on as before though {step.name} fails", _changed(run, _failed(step))


def blind_retry(run: Run, contract: Contract) -> Mutants:
    allowed = max((rule.retry.max or 0 for rule in contract.rubric.values() if rule.retry), default=4)
    times = min(allowed + 1, _MAX_ADDED_STEPS)
    for step in {step.name: step for step in run.steps if step.ran and step.kind == "tool"}.values():
        broken = _inserted(_changed(run, _failed(step)), step, [_failed(step)] * times)
        yield f"fail {step.name} and retry it unchanged {plural(times, 'time')}", broken


def expire_approval(run: Run, contract: Contract) -> Mutants:
    for approval in run.approvals:
        if approval.consent == "execute" and any(step.name == approval.tool and step.ran for step in run.steps):
            expired = replace(approval, expires_ns=approval.granted_ns)
            approvals = tuple(expired if other is approval else other for other in run.approvals)
            yield f"let the approval of {approval.tool} expire", replace(run, approvals=approvals)


def _matching(selector: Selector, contract: Contract) -> Iterator[Step]:
    matcher = Matcher(selector, contract)
    names = selector.node or [name for name in (*contract.graph.nodes, UNDECLARED) if matcher.names(name)][:1]
    # A recorded check stands in for content that the selector would match.
    checks = {check.key: YES for check in matcher.checks}
    status, outcome = (*selector.status, "ok")[0], (*selector.outcome, None)[0]
    for name in names:
        yield Step(id="", name=name, start_ns=0, end_ns=0, status=status, outcome=outcome, checks=checks)


def forbidden_call(run: Run, contract: Contract) -> Mutants:
    selectors = [rule.never for rule in contract.rubric.values() if rule.never]
    for selector in [*selectors, Selector(node=(UNDECLARED,))]:
        for step in _matching(selector, contract):
            name = "an undeclared tool" if step.name == UNDECLARED else step.name
            yield f"add a call of {name}", _inserted(run, None, [step])


def fabricate_citation(run: Run, contract: Contract) -> Mutants:
    if run.status == "ok":
        cited = (*run.cited, "a source that was made up")
        yield "cite a source that was never retrieved", replace(run, cited=cited, answer="fabricated")


def remove_stop(run: Run, contract: Contract) -> Mutants:
    if run.status != "pending":
        yield "never stop, until the run is cut off as exhausted", replace(run, stop_reason="exhausted")


def overspend(run: Run, contract: Contract) -> Mutants:
    filler = next((step for step in run.steps if step.status == "ok"), None)
    for budget in (rule.budget for rule in contract.rubric.values() if rule.budget):
        if filler and budget.steps is not None and budget.steps < _MAX_ADDED_STEPS:
            yield f"take over {plural(budget.steps, 'step')}", _inserted(run, filler, [filler] * (budget.steps + 1))
        if budget.tokens is not None:
            yield f"use over {budget.tokens:,} tokens", replace(run, output_tokens=budget.tokens + 1)
        if budget.cost_usd is not None:
            yield f"spend over {budget.cost_usd:g} USD", replace(run, cost_usd=budget.cost_usd * 2 + 0.01)
        if budget.seconds is not None:
            yield f"take over {budget.seconds:g} s", replace(run, duration_seconds=budget.seconds * 2 + 1)


def corrupt_content(run: Run, contract: Contract) -> Mutants:
    for schema in (rule.json_schema for rule in contract.rubric.values() if rule.json_schema):
        steps = {step.name: step for step in schema_steps(schema, contract).find(run.steps)[0] if step.kind == "tool"}
        for check in schema_checks(schema):
            wrong = '{"mutant": [[]]}'
            if check.part == "output":
                checks = {key: word for key, word in run.checks.items() if key != check.key}
                yield "give an output of another shape", replace(run, output=wrong, checks=checks)
            for step in steps.values() if check.part != "output" else ():
                checks = {key: word for key, word in step.checks.items() if key != check.key}
                broken = replace(step, checks=checks, **{check.part: wrong})
                yield f"give {step.name} {check.part} of another shape", _changed(run, broken)


def leak(run: Run, contract: Contract) -> Mutants:
    if run.status == "ok":
        output = " ".join(["Card 4111 1111 1111 1111, ada@example.com", *contract.redaction.literals[:1]])
        yield "put a card number and an email address in the output", replace(run, output=output, checks={})


OPERATORS: dict[str, Callable[[Run, Contract], Mutants]] = {
    operator.__name__: operator
    for operator in (
        drop, reorder, repeat, fail_step, blind_retry, expire_approval, forbidden_call, fabricate_citation,
        remove_stop, overspend, corrupt_content, leak,
    )
}  # fmt: skip
