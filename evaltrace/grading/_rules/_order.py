"""The rules about the order of two steps: before, after and never_after."""

import operator

from evaltrace.contract import After, Before, Contract
from evaltrace.grading._rules._edits import inserted
from evaltrace.grading._rules._input import RuleCheck, RuleInput, each_step, unless_gap, unmet, unreadable, verdict
from evaltrace.grading._rules._kind import Mutants, RuleKind, Void
from evaltrace.grading._rules._presence import matching
from evaltrace.grading._selectors import Matcher
from evaltrace.run import Run, Step, Verdict

_by_end = operator.attrgetter("end_ns", "start_ns")


def _not_preceded(steps: list[Step], earlier: list[Step]) -> list[Step]:
    if not earlier:
        return steps
    first = earlier[0] if len(earlier) == 1 else min(earlier, key=_by_end)
    return [step for step in steps if not first.precedes(step)]


def _not_followed(steps: list[Step], later: list[Step]) -> list[Step]:
    if not later:
        return steps
    last = later[0] if len(later) == 1 else max(later, key=lambda step: (step.start_ns, step.end_ns))
    return [step for step in steps if not step.precedes(last)]


def before(rule: Before, contract: Contract) -> RuleCheck:
    first, then = Matcher(rule.first, contract, ("ok",)), Matcher(rule.then, contract)
    needed = first.text if rule.first.status else f"successful {first.text}"
    idle, reason = Verdict("not_applicable", f"no {then.text} occurred"), f"a {needed} came before each {then.text}"

    def rule_check(shown: RuleInput) -> Verdict:
        guarded, maybe_guarded = then.find(shown.judged)
        if not (guarded or maybe_guarded):
            return unless_gap(shown, idle)
        guards, maybe_guards = first.find(shown.run.steps)
        if not _not_preceded(guarded + maybe_guarded, guards):
            return unless_gap(shown, verdict("pass", reason, guarded + guards[:1]))
        if bare := _not_preceded(guarded, guards + maybe_guards):
            return unless_gap(shown, verdict("fail", f"{bare[0].name} had no {needed} before it", bare))
        return unreadable(maybe_guarded + maybe_guards)

    return rule_check


def after(rule: After, contract: Contract) -> RuleCheck:
    trigger, then = Matcher(rule.trigger, contract), Matcher(rule.then, contract)
    idle, reason = Verdict("not_applicable", f"no {trigger.text} occurred"), f"{then.text} followed {trigger.text}"

    def rule_check(shown: RuleInput) -> Verdict:
        triggers, maybe_triggers = trigger.find(shown.run.steps)
        if not (triggers or maybe_triggers):
            return unless_gap(shown, idle)
        answers, maybe_answers = then.find(shown.run.steps)
        if not _not_followed(triggers + maybe_triggers, answers):
            return unless_gap(shown, verdict("pass", reason, triggers + answers[-1:]))
        if left := _not_followed(triggers, answers + maybe_answers):
            what = trigger.text if len(rule.trigger.node) == 1 else f"{left[0].name} ({trigger.text})"
            return unmet(shown, f"no {then.text} followed {what}", left)
        return unreadable(maybe_triggers + maybe_answers)

    return rule_check


def never_after(rule: Before, contract: Contract) -> RuleCheck:
    first, then = Matcher(rule.first, contract), Matcher(rule.then, contract)

    def rule_check(shown: RuleInput) -> Verdict:
        surely, perhaps = (min(steps, key=_by_end, default=None) for steps in first.find(shown.run.steps))

        def objection(step: Step) -> Verdict | None:
            if surely and surely.precedes(step):
                return verdict(
                    "fail", f"{step.name} must not follow {first.text}, and came after {surely.name}", [step, surely]
                )
            return unreadable([perhaps]) if perhaps and perhaps.precedes(step) else None

        return each_step(shown, then, objection, f"had no {first.text} before it")

    return rule_check


def forbidden_order(run: Run, contract: Contract) -> Mutants:
    for rule in (rule.never_after for rule in contract.rubric.values() if rule.never_after):
        if firsts := Matcher(rule.first, contract).find(run.steps)[0]:
            for step in matching(rule.then, contract):
                yield f"add a call of {step.name} after {firsts[0].name}", inserted(run, None, [step])


def _lint(rule: Before | After, contract: Contract) -> Void | None:
    if rule.then != (rule.first if isinstance(rule, Before) else rule.trigger):
        return None
    return Void("rule_cannot_pass", "both of its selectors are the same", "Change one. For repeats, use `retry`.")


BEFORE = RuleKind(key="before", compile=before, lint=_lint, needed=(("first",),))
NEVER_AFTER = RuleKind(key="never_after", compile=never_after, mutate=forbidden_order)
AFTER = RuleKind(key="after", compile=after, lint=_lint, needed=(("then",),))
