"""Arguments that a rule names and that its tool was never called with, which is how a misspelt one shows."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from evaltrace._text import plural
from evaltrace.contract import Contract, Expression, Rule, Selector
from evaltrace.grading._checks import NO, YES, Check, presence_check
from evaltrace.grading._matching import field_paths
from evaltrace.grading._selectors import Matcher
from evaltrace.run import Run, Step


class _Named(NamedTuple):
    rule: str
    path: str
    matcher: Matcher
    checks: tuple[Check, ...]  # Any may find it.


def _read_by(condition: Expression | None, *start: str) -> Iterator[str]:
    paths = condition.paths if condition else ()
    return (".".join(path[len(start) :]) for path in paths if path[: len(start)] == start and path != start)


def _unchecked(schema: dict[str, Any]) -> Iterator[str]:
    """The properties whose absence the schema itself would not report."""
    if schema.get("additionalProperties") is not False:
        yield from (name for name in schema.get("properties", ()) if name not in schema.get("required", ()))


def _paths(rule: Rule, contract: Contract) -> Iterator[tuple[Selector, Iterable[str]]]:
    """Each selector with the arguments that the rule reads from its steps."""
    for _, selector in rule.selectors():
        yield selector, field_paths(selector.args)
        yield selector, _read_by(selector.condition, "args")
    if guard := rule.guard:
        yield guard.step, _read_by(guard.condition, "args")
        for name, need in guard.needs.items():
            yield guard.step, _read_by(need.condition, "call", "args")
            yield need, _read_by(guard.condition, name, "args")
    elif rule.origin:
        yield rule.origin.step, rule.origin.args
    elif rule.limit and rule.limit.sum:
        yield rule.limit.step, [rule.limit.sum]
    elif (schema := rule.json_schema) and schema.args:
        yield schema.node or Selector(status=("ok", "error")), _unchecked(schema.args)
    elif rule.idempotent:
        selects = Matcher(rule.idempotent, contract).names
        for name, node in contract.graph.nodes.items():
            if node.idempotency_key and selects(name):
                yield Selector(node=(name,)), [node.idempotency_key]


def _named(rule_id: str, rule: Rule, contract: Contract) -> Iterator[_Named]:
    for selector, paths in _paths(rule, contract):
        yield from (_Named(rule_id, path, Matcher(selector, contract), (presence_check(path),)) for path in paths)
    for source in contract.evidence.cited if rule.evidence and contract.evidence else ():
        if source.node and (path := (source.path or "").removeprefix("$").strip(".")):
            # A step may cite in its result instead.
            checks = presence_check(path), presence_check(path, "result")
            yield _Named(rule_id, path, Matcher(Selector(node=(source.node,)), contract), checks)


class NamedArguments:
    def __init__(self, contract: Contract) -> None:
        named = (one for rule_id, rule in contract.rubric.items() for one in _named(rule_id, rule, contract))
        self.named = list({(one.rule, one.path, one.matcher.tools): one for one in named}.values())
        self._calls: Counter[tuple[str, str, str]] = Counter()
        self._seen: set[tuple[str, str, str]] = set()

    def notes(self, step: Step) -> dict[str, str]:
        """What to record on a step, so that a file without content tells the same."""
        checks = {c.key: c for one in self.named if one.matcher.names(step.name, step.kind) for c in one.checks}
        return {key: word for key, c in checks.items() if (word := c.on(getattr(step, c.part), step.checks))}

    def add(self, run: Run) -> None:
        for rule, path, matcher, checks in self.named:
            key = rule, path, matcher.tools
            for step in run.steps:
                if key not in self._seen and matcher.names(step.name, step.kind):
                    words = {check.on(getattr(step, check.part), step.checks) for check in checks}
                    if YES in words:
                        self._seen.add(key)
                    elif words == {NO}:
                        self._calls[key] += 1

    def unseen(self) -> Iterator[str]:
        for (rule, path, tools), count in self._calls.items():
            if (rule, path, tools) not in self._seen:
                yield (
                    f"Rule {rule} names the argument `{path}`, but {tools} was called {plural(count, 'time')} "
                    "and never with it. Check its spelling and its path."
                )
