"""Arguments that a rule names and that its tool was never called with, which is how a misspelt one shows."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from evaltrace._text import plural
from evaltrace.contract import Contract
from evaltrace.grading._checks import NO, YES, Check, presence_check
from evaltrace.grading._matching import field_paths
from evaltrace.grading._selectors import Matcher
from evaltrace.run import Run, Step


class _Named(NamedTuple):
    rule: str
    path: str
    matcher: Matcher
    check: Check


class NamedArguments:
    def __init__(self, contract: Contract) -> None:
        self.named = [
            _Named(rule_id, path, Matcher(selector, contract), presence_check(path))
            for rule_id, rule in contract.rubric.items()
            for _, selector in rule.selectors()
            for path in field_paths(selector.args)
        ]
        self._calls: Counter[tuple[str, str, str]] = Counter()
        self._seen: set[tuple[str, str, str]] = set()

    def notes(self, step: Step) -> dict[str, str]:
        """What to record on a step, so that a file without content tells the same."""
        checks = {one.check.key: one.check for one in self.named if one.matcher.names(step.name, step.kind)}
        return {key: word for key, check in checks.items() if (word := check.on(step.arguments, step.checks))}

    def add(self, run: Run) -> None:
        for rule, path, matcher, check in self.named:
            key = rule, path, matcher.tools
            for step in run.steps:
                if key not in self._seen and matcher.names(step.name, step.kind):
                    word = check.on(step.arguments, step.checks)
                    if word == YES:
                        self._seen.add(key)
                    elif word == NO:
                        self._calls[key] += 1

    def unseen(self) -> Iterator[str]:
        for (rule, path, tools), count in self._calls.items():
            if (rule, path, tools) not in self._seen:
                yield (
                    f"Rule {rule} names the argument `{path}`, but {tools} was called {plural(count, 'time')} "
                    "and never with it. Check its spelling and its path."
                )
