"""The `guard` rule: a condition on each call, which may rest on earlier steps and on what the user said."""

import bisect
import heapq
from collections.abc import Hashable, Iterator, Sequence
from typing import Any

from msgspec.structs import replace

from evaltrace._content import MARKER, dig, text_of
from evaltrace._text import shortened
from evaltrace.contract import Contract, Guard, Selector, Unknown
from evaltrace.grading._rules._edits import changed, garbled
from evaltrace.grading._rules._input import RuleCheck, RuleInput, each_step, unless_gap, verdict
from evaltrace.grading._rules._kind import Mutants, RuleKind
from evaltrace.grading._selectors import Matcher
from evaltrace.grading._values import labels_of, values_of
from evaltrace.run import Run, Step, Verdict

MAX_TRIED = 1000  # Earlier steps on which `where` is evaluated, for one call.
_FEW = 4  # For more calls than this, earlier steps are indexed.


def _key(values: dict[str, Any], path: tuple[str, ...]) -> Hashable | None:
    """Values with unequal keys are unequal. None: only the expression can tell."""
    value = dig(values, *path)
    return value if isinstance(value, int | float) or (isinstance(value, str) and MARKER not in value) else None


class _Need:
    def __init__(self, selector: Selector, contract: Contract) -> None:
        self.text = Matcher(selector, contract).text
        self.matcher = Matcher(selector, contract, ("ok",), with_where=False)
        self.where = selector.condition
        pairs = self.where.equalities() if self.where else ()
        self.link = next(
            ((own, call) for own, call in pairs if own[0] in ("args", "result") and call[0] == "call"), None
        )

    def holds(self, values: dict[str, Any]) -> bool | Unknown:
        if self.where is None:
            return True
        # The usual `where` only compares two ids, which is quicker done here.
        own, call = (_key(values, path) for path in self.link) if self.link else (None, None)
        is_simple = type(own) is type(call) is str and len(self.where.conditions) == 1
        return own == call if is_simple else self.where.evaluate(values)


class _Earlier:
    """The steps of one run that may meet a need, by their end."""

    def __init__(self, need: _Need, steps: Sequence[Step], *, indexed: bool) -> None:
        sure, unsure = need.matcher.find(steps)
        self._need, self._unsure = need, {step.id for step in unsure}
        self._steps = sorted(sure + unsure, key=lambda step: (step.end_ns, step.start_ns))
        self._by_key: dict[Hashable, list[int]] | None = None
        if indexed and need.link:
            self._by_key = {}
            for place, step in enumerate(self._steps):
                self._by_key.setdefault(_key(values_of(step), need.link[0]), []).append(place)

    def _places(self, call: Step, given: dict[str, Any]) -> Iterator[int]:
        """The latest first, without those that an equality in `where` rules out."""
        end, link = bisect.bisect_right(self._steps, call.start_ns, key=lambda step: step.end_ns), self._need.link
        if not link or (key := _key(given, link[1])) is None:
            return reversed(range(end))
        if self._by_key is None:
            return (n for n in reversed(range(end)) if _key(values_of(self._steps[n]), link[0]) in (key, None))
        lists = [self._by_key.get(key, []), self._by_key.get(None, [])]
        backwards = (map(one.__getitem__, reversed(range(bisect.bisect_left(one, end)))) for one in lists)
        return heapq.merge(*backwards, reverse=True)

    def latest(self, call: Step, given: dict[str, Any]) -> Step | tuple[Step, Unknown] | None:
        for tried, place in enumerate(self._places(call, given)):
            step = self._steps[place]
            if tried >= MAX_TRIED:
                return step, Unknown("it is over the limit of cost")
            if step.precedes(call) and (found := self._need.holds(values_of(step) | given)):
                if isinstance(found, Unknown):
                    return step, found
                return (step, Unknown("its content is missing")) if step.id in self._unsure else step
        return None


class _UserWords:
    def __init__(self, run: Run) -> None:
        self._said = [message for message in run.messages if message.role == "user"]

    def before(self, step: Step) -> dict[str, str]:
        """As a variable, if it is known."""
        place = bisect.bisect_right(self._said, step.start_ns, key=lambda message: message.time_ns)
        text = self._said[place - 1].text if place else "" if self._said else None
        return {} if text is None else {"user": text}


def guard(rule: Guard, contract: Contract) -> RuleCheck:
    guarded, allow = Matcher(rule.step, contract), rule.condition
    needs = {name: _Need(selector, contract) for name, selector in rule.needs.items()}
    reads_user, reads_labels = bool(allow and "user" in allow.reads), "labels" in rule.model_dump_json()

    def rule_check(shown: RuleInput) -> Verdict:
        run, words = shown.run, _UserWords(shown.run) if reads_user else None
        earlier = {name: _Earlier(need, run.steps, indexed=len(shown.judged) > _FEW) for name, need in needs.items()}
        labels = {"labels": labels_of(run)} if reads_labels else {}

        def objection(step: Step) -> Verdict | None:
            own = values_of(step)
            values, rests_on = own | labels | (words.before(step) if words else {}), [step]
            for name, steps in earlier.items():
                found = steps.latest(step, {"call": own} | labels)
                if found is None:
                    reason = f"{step.name} needs `{name}`, and no successful {needs[name].text} came before it"
                    return unless_gap(shown, verdict("fail", reason, [step]))
                if not isinstance(found, Step):
                    reason = f"whether {found[0].name} is the `{name}` of {step.name} cannot be told: {found[1].why}"
                    return verdict("needs_review", reason, [step, found[0]])
                values[name] = values_of(found)
                rests_on.append(found)
            if allow is None or (allowed := allow.evaluate(values)) is True:
                return None
            if isinstance(allowed, Unknown):
                return verdict("needs_review", f"`allow` cannot be evaluated for {step.name}: {allowed.why}", rests_on)
            false = next((one for one in allow.conditions if one.evaluate(values) is False), allow)
            sources = "".join(
                f", where `{name}` is the earlier {one.name}" for name, one in zip(needs, rests_on[1:], strict=True)
            )
            failed = verdict(
                "fail", f"{step.name} is not allowed: `{shortened(str(false), 600)}` is false{sources}", rests_on
            )
            failed = replace(failed, _values=text_of(false.named(values)))
            return unless_gap(shown, failed) if needs else failed

        return each_step(shown, guarded, objection, "was allowed")

    return rule_check


def break_guard(run: Run, contract: Contract) -> Mutants:
    for rule in (rule.guard for rule in contract.rubric.values() if rule.guard):
        for step in {step.name: step for step in Matcher(rule.step, contract).find(run.steps)[0]}.values():
            if rule.condition and "user" in rule.condition.reads and run.messages:
                said = tuple(replace(one, text="No.") if one.role == "user" else one for one in run.messages)
                yield f"have the user say only no before {step.name}", replace(run, messages=said, checks={})
            if other := garbled(step):
                yield f"give {step.name} other arguments", replace(changed(run, other), checks={})


GUARD = RuleKind(
    key="guard",
    compile=guard,
    reads=lambda rule: {
        "arguments",
        *(["result"] if rule.needs else []),
        *(["user"] if rule.condition and "user" in rule.condition.reads else []),
    },
    mutate=break_guard,
)
