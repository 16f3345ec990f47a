"""What a contract's rules need to know about content, worked out while the content is still there."""

from collections.abc import Callable

from evaltrace._content import MARKER
from evaltrace.contract import STATUSES, Contract
from evaltrace.grading._checks import KEY, LABEL
from evaltrace.grading._matching import check_key
from evaltrace.grading._rules import RULE_KINDS
from evaltrace.grading._selectors import Matcher
from evaltrace.grading._unseen import NamedArguments
from evaltrace.run import Graded, Run, Step


def contract_labels(contract: Contract) -> set[str]:
    """The outcomes and stop reasons that mean something to the contract."""
    labels = {edge.when for edge in contract.graph.edges} - set(STATUSES)
    for rule in contract.rubric.values():
        labels.update(label for _, selector in rule.selectors() for label in selector.outcome)
        labels.update(RULE_KINDS[rule.kind].labels(rule.body))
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
        self._labels = Labels(contract)
        rules = contract.rubric.values()
        notes = [record(rule.body, contract) for rule in rules if (record := RULE_KINDS[rule.kind].record)]
        matchers = [Matcher(selector, contract) for rule in rules for _, selector in rule.selectors()]
        self._on_step: list[Callable[[Step], dict[str, str]]] = [
            one.notes for one in matchers if one.checks or (one.where and "call" not in one.where.reads)
        ]
        self._on_step += [one.on_step for one in notes if one.on_step]
        if (arguments := NamedArguments(contract)).named:
            self._on_step.append(arguments.notes)
        self._on_run = [one.on_run for one in notes if one.on_run]
        self.reads_steps = bool(self._on_step)

    def step(self, step: Step) -> tuple[dict[str, str], str | None]:
        """The results of the checks on a step, and the digest of its idempotency key."""
        found = self._labels.record(step.outcome)
        for note in self._on_step:
            found |= note(step)
        return found, found.pop(KEY, step.idempotency_key) or None

    def output(self, run: Run) -> dict[str, str]:
        return {key: word for note in self._on_run for key, word in note(run).items()}

    def run(self, graded: Graded) -> dict[str, str]:
        return self.output(graded.run) | self._labels.record(graded.run.stop_reason) | dict(graded._notes)
