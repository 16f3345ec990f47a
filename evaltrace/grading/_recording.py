"""What a contract's rules need to know about content, worked out while the content is still there."""

from evaltrace._content import MARKER
from evaltrace.contract._contract import Contract
from evaltrace.contract._graph import STATUSES
from evaltrace.grading._checks import KEYLESS, LABEL, YES, Check, Sensitive
from evaltrace.grading._matching import check_key
from evaltrace.grading._rules._effects import NO_EFFECT, key_in_arguments
from evaltrace.grading._rules._python import Function
from evaltrace.grading._rules._results import schema_checks, schema_steps
from evaltrace.grading._selectors import Matcher
from evaltrace.run import Graded, Run, Step


def contract_labels(contract: Contract) -> set[str]:
    """The outcomes and stop reasons that mean something to the contract."""
    labels = {edge.when for edge in contract.graph.edges} - set(STATUSES)
    for rule in contract.rubric.values():
        labels.update(label for _, selector in rule.selectors() for label in selector.outcome)
        labels.update(rule.terminates.reasons if rule.terminates else ())
        labels.update(NO_EFFECT if rule.idempotent or rule.recovers else ())
    return labels


class Labels:
    """An outcome or stop reason may be redacted. Which of the contract's labels it was is no secret."""

    def __init__(self, contract: Contract) -> None:
        self._keys = {label: check_key(label) for label in contract_labels(contract)}
        self._other = check_key(sorted(self._keys))
        self._labels = {key: label for label, key in self._keys.items()} | {self._other: "other"}

    def record(self, label: str | None) -> dict[str, str]:
        if not (label and self._keys) or MARKER in label:
            return {}
        return {LABEL: self._keys.get(label, self._other)}

    def restore(self, label: str, recorded: str | None) -> str:
        return self._labels.get(recorded or "", label) if MARKER in label else label


class Recorder:
    def __init__(self, contract: Contract) -> None:
        self._contract, self._labels = contract, Labels(contract)
        self._on_steps: list[tuple[Matcher, Check]] = []
        self._on_output: list[Check] = []
        self._keyed: list[Matcher] = []
        self._functions: dict[str, tuple[Function, str]] = {}
        for rule_id, rule in contract.rubric.items():
            matchers = [Matcher(selector, contract) for _, selector in rule.selectors()]
            self._on_steps += [(matcher, check) for matcher in matchers for check in matcher.checks]
            self._keyed += matchers if rule.idempotent else []
            if rule.json_schema:
                checks, steps = schema_checks(rule.json_schema), schema_steps(rule.json_schema, contract)
                self._on_steps += [(steps, check) for check in checks if check.part != "output"]
                self._on_output += [check for check in checks if check.part == "output"]
            if rule.python:
                self._functions[rule_id] = Function(rule.python, contract), rule.scope
        self._sensitive = Sensitive(contract) if any(rule.no_sensitive for rule in contract.rubric.values()) else None
        self.reads_steps = bool(self._on_steps or self._keyed)

    def step(self, step: Step) -> tuple[dict[str, str], str | None]:
        """The results of the checks on a step, and the digest of an idempotency key among its arguments."""
        found = self._labels.record(step.outcome)
        for matcher, check in self._on_steps:
            if matcher.names(step.name, step.kind) and (word := check.on(getattr(step, check.part), step.checks)):
                found[check.key] = word
        key = step.idempotency_key
        if key is None and any(matcher.names(step.name, step.kind) for matcher in self._keyed):
            key = key_in_arguments(step.name, step.arguments, self._contract)
            if key == "":
                found[KEYLESS] = YES
        return found, key or None

    def output(self, run: Run) -> dict[str, str]:
        found = {check.key: word for check in self._on_output if (word := check.on(run.output, run.checks))}
        if self._sensitive and (word := self._sensitive.on(run)):
            found[self._sensitive.key] = word
        return found

    def run(self, graded: Graded) -> dict[str, str]:
        run = graded.run
        found = self.output(run) | self._labels.record(run.stop_reason)
        for rule_id, (function, scope) in self._functions.items():
            if rule_id in graded.rules:
                found[function.key(run, scope)] = graded.rules[rule_id].verdict
        return found
