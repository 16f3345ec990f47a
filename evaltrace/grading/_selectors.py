"""Selectors, compiled once for a contract."""

from collections.abc import Sequence

from evaltrace._content import MARKER
from evaltrace._dialects import is_prefixed
from evaltrace.contract import Contract, Selector
from evaltrace.grading._checks import NO, YES, Check, arguments_check, result_check
from evaltrace.grading._matching import all_of
from evaltrace.run import Step

RAN = ("ok", "error")


def _describe(selector: Selector) -> str:
    text = " or ".join(selector.node) or "step"
    if selector.tier:
        text = f"{' or '.join(selector.tier)}-tier {text}"
    attempt = {*RAN, "denied"} <= set(selector.status)
    text = f"attempt at {text}" if attempt else text
    details = [
        *([f"status {' or '.join(selector.status)}"] if selector.status and not attempt else []),
        *([f"outcome {' or '.join(selector.outcome)}"] if selector.outcome else []),
        *([f"a matching `{'`, `'.join(selector.args)}`"] if selector.args else []),
        *(["a matching result"] if selector.result is not None else []),
    ]
    return f"{text} with {' and '.join(details)}" if details else text


class Matcher:
    """`statuses` are those that it matches when the selector gives none."""

    def __init__(self, selector: Selector, contract: Contract, statuses: tuple[str, ...] = RAN) -> None:
        self.text = _describe(selector)
        self.tools = " or ".join(selector.node) or "a tool that it selects"
        self.statuses = frozenset(selector.status or statuses)
        self.checks: list[Check] = []
        if selector.args:
            self.checks.append(arguments_check(selector.args))
        if selector.result is not None:
            self.checks.append(result_check(selector.result))
        self._outcomes = frozenset(selector.outcome)
        self._names, self._tiers = frozenset(selector.node), frozenset(selector.tier)
        self._tier_of = {name: node.tier for name, node in contract.graph.nodes.items() if node.tier}
        self._could_name = [name for name in self._names or self._tier_of if self.names(name)]

    def names(self, name: str, kind: str = "tool") -> bool:
        """Whether a step of this name could match."""
        if self._names and name not in self._names:
            return False
        return not self._tiers or self._tier_of.get(name, "execute" if kind == "tool" else None) in self._tiers

    def test(self, step: Step) -> bool | None:
        """None when the answer lies in content that is missing."""
        return step.status in self.statuses and self.names(step.name, step.kind) and self._details(step)

    def foresees(self, name: str, arguments: str | None) -> bool:
        """Whether a call that has not run yet would match. What depends on how it ends cannot be foreseen."""
        if "ok" not in self.statuses or self._outcomes or not self.names(name):
            return False
        return all(check.part == "arguments" and check.on(arguments, {}) != NO for check in self.checks)

    def notes(self, step: Step, checks: Sequence[Check] | None = None) -> dict[str, str]:
        """The results of checks on a step's content, if it could match. By default the checks are the selector's."""
        # An MCP client's span has a prefix on the name, which its server's span will take off.
        if not (self.names(step.name, step.kind) or any(is_prefixed(step.name, name) for name in self._could_name)):
            return {}
        words = ((check.key, check.on(getattr(step, check.part), step.checks)) for check in checks or self.checks)
        return {key: word for key, word in words if word}

    def _details(self, step: Step) -> bool | None:
        answers: list[bool | None] = []
        if self._outcomes:
            answers.append(step.outcome in self._outcomes or (None if MARKER in (step.outcome or "") else False))
        for check in self.checks:
            word = check.on(step.arguments if check.part == "arguments" else step.result, step.checks)
            failed = check.part == "result" and step.status != "ok" and step.result is None
            if word is None and (failed or step.kind != "tool"):
                return False  # There never was such content.
            answers.append(None if word is None else word == YES)
        return all_of(answers)

    def find(self, steps: Sequence[Step]) -> tuple[list[Step], list[Step]]:
        """The steps that match, and those that might."""
        names, statuses = self._names, self.statuses
        found = [step for step in steps if (step.name in names or not names) and step.status in statuses]
        if self._tiers:
            tiers, tier_of = self._tiers, self._tier_of.get
            found = [step for step in found if tier_of(step.name, "execute" if step.kind == "tool" else "") in tiers]
        if not (self.checks or self._outcomes):
            return found, []
        answers = [(step, self._details(step)) for step in found]
        return [step for step, answer in answers if answer], [step for step, answer in answers if answer is None]
