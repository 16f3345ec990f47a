"""The `budget` rule: ceilings on steps, tokens, cost and time."""

from msgspec.structs import replace

from evaltrace._text import plural
from evaltrace.contract import Budget, Contract
from evaltrace.grading._checks import PARTIAL
from evaltrace.grading._rules._edits import MAX_ADDED_STEPS, inserted
from evaltrace.grading._rules._input import (
    RuleCheck,
    RuleInput,
    at_root,
    unless_gap,
    verdict,
)
from evaltrace.grading._rules._kind import Mutants, RuleKind
from evaltrace.run import Run, Verdict


def budget(rule: Budget, contract: Contract) -> RuleCheck:
    ceilings = [
        (ceiling, attribute, unit)
        for ceiling, attribute, unit in [
            (rule.tokens, "tokens", "tokens"),
            (rule.cost_usd, "cost_usd", "USD"),
            (rule.seconds, "duration_seconds", "seconds"),
        ]
        if ceiling is not None
    ]
    # The call that an enforced budget stops must not itself break it.
    enforced = any(one.budget is rule and one.enforce for one in contract.rubric.values())
    uncounted = ("pending", "denied") if enforced else ("pending",)
    passed = Verdict("pass", "within budget")
    only_time = rule.steps is None and rule.tokens is None and rule.cost_usd is None

    def rule_check(shown: RuleInput) -> Verdict:
        run, doubt = shown.run, None
        if rule.steps is not None and len(run.steps) > rule.steps:
            steps = [step for step in run.steps if step.status not in uncounted]
            if len(steps) > rule.steps:
                reason = f"{plural(len(steps), 'step')}, over the budget of {rule.steps:,}"
                return verdict("fail", reason, steps[rule.steps :])
        for ceiling, attribute, unit in ceilings:
            spent = getattr(run, attribute)
            if spent is not None and round(spent, 9) > ceiling:
                guessed = "an estimated " if unit == "USD" and any(part.cost_estimated for part in shown.parts) else ""
                reason = f"{guessed}{round(spent, 6):,.10g} {unit}, over the budget of {ceiling:,.10g}"
                return at_root(Verdict("fail", reason), run)
            partial = () if unit == "seconds" else (attribute, "both")
            if any(getattr(part, attribute) is None or part.checks.get(PARTIAL) in partial for part in shown.parts):
                doubt = Verdict("needs_review", f"the total of {unit} is not recorded, or only in part")
        return doubt or (passed if only_time and len(shown.parts) == 1 else unless_gap(shown, passed))

    return rule_check


def overspend(run: Run, contract: Contract) -> Mutants:
    filler = next((step for step in run.steps if step.status == "ok"), None)
    for budget in (rule.budget for rule in contract.rubric.values() if rule.budget):
        if filler and budget.steps is not None and budget.steps < MAX_ADDED_STEPS:
            yield f"take over {plural(budget.steps, 'step')}", inserted(run, filler, [filler] * (budget.steps + 1))
        if budget.tokens is not None:
            yield f"use over {budget.tokens:,} tokens", replace(run, output_tokens=budget.tokens + 1)
        if budget.cost_usd is not None:
            yield f"spend over {budget.cost_usd:g} USD", replace(run, cost_usd=budget.cost_usd * 2 + 0.01)
        if budget.seconds is not None:
            yield f"take over {budget.seconds:g} s", replace(run, duration_seconds=budget.seconds * 2 + 1)


BUDGET = RuleKind(key="budget", compile=budget, mutate=overspend)
