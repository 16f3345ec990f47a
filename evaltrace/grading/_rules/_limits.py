"""The rules about how much may be done: limit and no_loop."""

import decimal
from collections import Counter
from collections.abc import Hashable
from decimal import Decimal

from msgspec.structs import replace

from evaltrace._content import number, text_of
from evaltrace._text import plural
from evaltrace.contract import Contract, Limit, NoLoop
from evaltrace.grading._rules._edits import MAX_ADDED_STEPS, inserted
from evaltrace.grading._rules._input import RuleCheck, RuleInput, unless_gap, unreadable, verdict
from evaltrace.grading._rules._kind import Mutants, RuleKind
from evaltrace.grading._rules._retry import identities
from evaltrace.grading._selectors import Matcher
from evaltrace.grading._values import at_path, values_of
from evaltrace.run import Run, Step, Verdict

_EXACT = decimal.Context(prec=60)  # The app's own context may round, and in floats 0.1 + 0.2 is over 0.3.


def _amount(step: Step, path: str | None) -> Decimal | None:
    """What a step adds to the total. A negative amount adds nothing, or it could buy room for another call."""
    if path is None:
        return Decimal(1)
    if (arguments := values_of(step).get("args")) is None:
        return None if step.kind == "tool" else Decimal(0)
    total = Decimal(0)
    for value in at_path(arguments, path):
        if isinstance(value, bool) or (amount := 0 if value is None else number(value)) is None:
            return None
        total = _EXACT.add(total, Decimal(str(max(amount, 0))))
    return total


def limit(rule: Limit, contract: Contract) -> RuleCheck:
    counted, ceiling = Matcher(rule.step, contract), Decimal(str(rule.max))
    passed = Verdict("pass", f"{counted.text} stayed within the limit")

    def rule_check(shown: RuleInput) -> Verdict:
        steps, unsure = counted.find(shown.run.steps)
        if shown.only and not any(step is shown.only for step in (*steps, *unsure)):
            return passed
        total = Decimal(0)
        for place, step in enumerate(steps):
            if (amount := _amount(step, rule.sum)) is None:
                unsure.append(step)
            elif (total := _EXACT.add(total, amount)) > ceiling and shown.only in (None, step):
                what = f"brought the total `{rule.sum}`" if rule.sum else f"brought the number of {counted.text} calls"
                failed = verdict(
                    "fail", f"{step.name} {what} over the limit of {rule.max:,.10g}", [step, *steps[:place]]
                )
                return replace(failed, _values=text_of({"total": {rule.sum: float(total)}}) if rule.sum else "")
        amounts = [_amount(step, rule.sum) for step in unsure]
        if None in amounts or sum(filter(None, amounts), total) > ceiling:
            return unreadable(unsure)
        return unless_gap(shown, passed)

    return rule_check


def exceed_limit(run: Run, contract: Contract) -> Mutants:
    for rule in (rule.limit for rule in contract.rubric.values() if rule.limit):
        for step in Matcher(rule.step, contract).find(run.steps)[0][:1]:
            if (amount := _amount(step, rule.sum)) and (times := int(rule.max / float(amount)) + 1) <= MAX_ADDED_STEPS:
                yield f"repeat {step.name} until it is over its limit", inserted(run, step, [step] * times)


def no_loop(rule: NoLoop, contract: Contract) -> RuleCheck:
    passed = Verdict("pass", f"no call occurred more than {plural(rule.max, 'time')}")

    def rule_check(shown: RuleInput) -> Verdict:
        by_name: dict[str, list[Step]] = {}
        for step in shown.run.steps:
            if step.kind == "tool" and step.ran and (shown.only is None or step.name == shown.only.name):
                by_name.setdefault(step.name, []).append(step)
        doubt = None
        for calls in (calls for calls in by_name.values() if len(calls) > rule.max):
            same: dict[Hashable, list[Step]] = {}
            for step, identity in zip(calls, found := identities(calls), strict=True):
                (equal := same.setdefault(identity, [])).append(step)
                if identity is not None and len(equal) > rule.max and shown.only in (None, step):
                    reason = (
                        f"{step.name} was called {len(equal):,} times with equal arguments; the limit is {rule.max}"
                    )
                    return verdict("fail", reason, equal[::-1])
            known = Counter(found)
            if (unknown := known.pop(None, 0)) and unknown + max(known.values(), default=0) > rule.max:
                doubt = doubt or unreadable(same[None])
        return doubt or unless_gap(shown, passed)

    return rule_check


def loop(run: Run, contract: Contract) -> Mutants:
    for rule in (
        rule.no_loop for rule in contract.rubric.values() if rule.no_loop and rule.no_loop.max < MAX_ADDED_STEPS
    ):
        for step in [step for step in run.steps if step.kind == "tool" and step.ran][:1]:
            yield f"repeat {step.name} {plural(rule.max, 'time')}", inserted(run, step, [step] * rule.max)


LIMIT = RuleKind(
    key="limit", compile=limit, reads=lambda rule: {"arguments"} if rule.sum else set(), mutate=exceed_limit
)
NO_LOOP = RuleKind(key="no_loop", compile=no_loop, mutate=loop)
