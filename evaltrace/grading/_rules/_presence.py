"""The rules about which steps occur: never and require."""

from collections.abc import Iterator

from evaltrace._text import plural
from evaltrace.contract import Contract, Selector
from evaltrace.grading._checks import YES
from evaltrace.grading._rules._edits import UNDECLARED, inserted
from evaltrace.grading._rules._input import (
    RuleCheck,
    RuleInput,
    unless_gap,
    unmet,
    unreadable,
    verdict,
)
from evaltrace.grading._rules._kind import Mutants, RuleKind
from evaltrace.grading._selectors import Matcher
from evaltrace.run import Run, Step, Verdict


def never(selector: Selector, contract: Contract) -> RuleCheck:
    forbidden = Matcher(selector, contract)
    passed = Verdict("pass", f"no {forbidden.text} occurred")

    def rule_check(shown: RuleInput) -> Verdict:
        found, unsure = forbidden.find(shown.judged)
        if found:
            times = f" {plural(len(found), 'time')}" if len(found) > 1 else ""
            what = forbidden.text if len(selector.node) == 1 else f"{found[0].name} ({forbidden.text})"
            if not found[0].ran:
                return verdict("fail", f"{found[0].name} is forbidden, and was attempted ({found[0].status})", found)
            return verdict("fail", f"{what.removeprefix('attempt at ')} is forbidden, and occurred{times}", found)
        return unreadable(unsure) if unsure else unless_gap(shown, passed)

    return rule_check


def require(selector: Selector, contract: Contract) -> RuleCheck:
    required = Matcher(selector, contract)

    def rule_check(shown: RuleInput) -> Verdict:
        found, unsure = required.find(shown.run.steps)
        if found:
            return Verdict("pass", f"{found[0].name} occurred", (found[0].id,))
        return unreadable(unsure) if unsure else unmet(shown, f"no {required.text} occurred")

    return rule_check


def matching(selector: Selector, contract: Contract) -> Iterator[Step]:
    matcher = Matcher(selector, contract)
    names = [name.replace("*", "x") for name in selector.node] or [
        name for name in (*contract.graph.nodes, UNDECLARED) if matcher.names(name)
    ][:1]
    # A recorded check stands in for content that the selector would match.
    checks = {check.key: YES for check in matcher.checks} | ({matcher.where_key: YES} if matcher.where else {})
    status, outcome = (*selector.status, "ok")[0], (*selector.outcome, None)[0]
    for name in names:
        yield Step(
            id="",
            name=name,
            start_ns=0,
            end_ns=0,
            status=status,
            outcome=outcome,
            checks=checks,
            agent=next((one.replace("*", "x") for one in selector.agent), None),
        )


def forbidden_call(run: Run, contract: Contract) -> Mutants:
    selectors = [rule.never for rule in contract.rubric.values() if rule.never]
    for selector in [*selectors, Selector(node=(UNDECLARED,))]:
        for step in matching(selector, contract):
            name = "an undeclared tool" if step.name == UNDECLARED else step.name
            yield f"add a call of {name}", inserted(run, None, [step])


NEVER = RuleKind(key="never", compile=never, mutate=forbidden_call)
REQUIRE = RuleKind(key="require", compile=require, needed=((),))
