"""Selectors, compiled once for a contract."""

from collections.abc import Sequence
from typing import Any

from evaltrace._content import MARKER
from evaltrace._dialects import is_prefixed
from evaltrace._text import shortened
from evaltrace.contract import Contract, Selector, fits
from evaltrace.grading._checks import NO, YES, Check, arguments_check, result_check
from evaltrace.grading._matching import all_of, check_key
from evaltrace.grading._values import values_of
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
        *([f"`{shortened(str(selector.condition), 300)}`"] if selector.condition else []),
    ]
    text = f"{text} by {' or '.join(selector.agent)}" if selector.agent else text
    return f"{text} with {' and '.join(details)}" if details else text


class Matcher:
    """`statuses` are those that it matches when the selector gives none."""

    def __init__(
        self, selector: Selector, contract: Contract, statuses: tuple[str, ...] = RAN, *, with_where: bool = True
    ) -> None:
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
        self._patterns, self._agents = [name for name in selector.node if "*" in name], selector.agent
        self.where = selector.condition if with_where else None
        self.where_key = check_key("where", self.where.text) if self.where else ""
        self.reads_labels = bool(self.where and "labels" in self.where.reads)
        self.is_detailed = bool(self.checks or self._outcomes or self._agents or self.where)
        self._tier_of = {name: node.tier for name, node in contract.graph.nodes.items() if node.tier}
        self._could_name = [name for name in self._names or self._tier_of if self.names(name)]

    def names(self, name: str, kind: str = "tool") -> bool:
        """Whether a step of this name could match."""
        if self._names and name not in self._names and not any(fits(one, name) for one in self._patterns):
            return False
        return not self._tiers or self._tier_of.get(name, "execute" if kind == "tool" else None) in self._tiers

    def test(self, step: Step) -> bool | None:
        """None when the answer lies in content that is missing."""
        return step.status in self.statuses and self.names(step.name, step.kind) and self._details(step)

    def notes(self, step: Step, checks: Sequence[Check] | None = None) -> dict[str, str]:
        """The results of checks on a step's content, if it could match. By default the checks are the selector's."""
        # An MCP client's span has a prefix on the name, which its server's span will take off.
        if not (self.names(step.name, step.kind) or any(is_prefixed(step.name, name) for name in self._could_name)):
            return {}
        words = ((check.key, check.on(getattr(step, check.part), step.checks)) for check in checks or self.checks)
        found = {key: word for key, word in words if word}
        if self.where and checks is None and (word := self.where_word(step, {})):
            found[self.where_key] = word
        return found

    def where_word(self, step: Step, labels: dict[str, Any]) -> str | None:
        """`labels` is empty where the run is not at hand."""
        if self.where_key in step.checks or self.where is None:
            return step.checks.get(self.where_key)
        if isinstance(found := self.where.evaluate(values_of(step) | labels), bool):
            return YES if found else NO
        failed = "result" in self.where.reads and step.status != "ok"
        return NO if failed or (step.kind != "tool" and "labels" not in self.where.reads) else None

    def _details(self, step: Step) -> bool | None:
        answers: list[bool | None] = []
        if self._outcomes:
            answers.append(step.outcome in self._outcomes or (None if MARKER in (step.outcome or "") else False))
        if self._agents:
            known = step.agent is not None and MARKER not in step.agent
            answers.append(any(fits(one, step.agent or "") for one in self._agents) if known else None)
        if self.where:
            answers.append({YES: True, NO: False}.get(self.where_word(step, {}) or ""))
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
        if self._patterns:
            found = [step for step in steps if step.status in statuses and self.names(step.name, step.kind)]
        else:
            found = [step for step in steps if (step.name in names or not names) and step.status in statuses]
        if self._tiers:
            tiers, tier_of = self._tiers, self._tier_of.get
            found = [step for step in found if tier_of(step.name, "execute" if step.kind == "tool" else "") in tiers]
        if not self.is_detailed:
            return found, []
        answers = [(step, self._details(step)) for step in found]
        return [step for step, answer in answers if answer], [step for step, answer in answers if answer is None]
