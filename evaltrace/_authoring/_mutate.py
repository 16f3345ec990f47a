"""Mutation testing of a rubric: break runs that pass, and see which rules notice."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from evaltrace._authoring._mutate_operators import OPERATORS
from evaltrace.contract import Contract
from evaltrace.grading import Grader, conversation_of, too_long
from evaltrace.run import Graded, Run

MAX_PER_OPERATOR = 50  # Mutants of one run.
FATES = ("killed", "undecided", "survived")
_FATE_OF = {"fail": "killed", "needs_review": "undecided", "pass": "survived"}


@dataclass(slots=True)
class Change:
    """One change, made to each run that allows it."""

    operator: str
    description: str
    fates: Counter[str] = field(default_factory=Counter)
    survived_in: str = ""  # The id of the first run in which it went unnoticed.


class Mutation:
    """Add each graded run. Of runs with one path and one set of verdicts, only the first is mutated."""

    def __init__(self, contract: Contract, *, max_runs: int) -> None:
        self._contract, self._grader, self._max_runs = contract, Grader(contract), max_runs
        self._shapes: set[int] = set()
        self._conversation: list[Run] = []
        self._changes: dict[tuple[str, str], Change] = {}
        self.runs = self.passing = self.over_limit = 0
        self.kills = Counter(dict.fromkeys(contract.rubric, 0))
        self.sole_kills: Counter[str] = Counter()

    def _earlier(self, run: Run) -> Sequence[Run] | None:
        """The grader gives out the runs of a conversation together, and in order."""
        if not self._grader.has_session_rules:
            return None
        before = self._conversation
        if run.session is None or (before and conversation_of(before[0]) != conversation_of(run)):
            before = []
        self._conversation = before if too_long(before) else [*before, run]
        return None if too_long(before) else before

    def add(self, graded: Graded) -> None:
        run, earlier = graded.run, self._earlier(graded.run)
        self.runs += 1
        if graded.verdict != "pass":
            return
        self.passing += 1
        path = tuple((step.name, step.status, step.outcome) for step in run.steps)
        shape = hash((path, run.status, len(run.approvals), tuple(found.verdict for found in graded.rules.values())))
        if shape in self._shapes:
            return
        if len(self._shapes) >= self._max_runs:
            self.over_limit += 1
            return
        self._shapes.add(shape)
        # A turn may pass only because its conversation went on. That must not count as a kill.
        more = self._grader.grade(run, earlier).verdict != "pass"
        for name, operator in OPERATORS.items():
            for description, mutant in islice(operator(run, self._contract), MAX_PER_OPERATOR):
                change = self._changes.setdefault((name, description), Change(name, description))
                self._record(change, self._grader.grade(mutant, earlier, more=more))

    def _record(self, change: Change, mutant: Graded) -> None:
        change.fates[_FATE_OF[mutant.verdict]] += 1
        if mutant.verdict == "pass" and not change.survived_in:
            change.survived_in = mutant.run.id
        killers = [rule for rule, found in mutant.rules.items() if found.verdict == "fail"]
        self.kills.update(killers)
        self.sole_kills.update(killers if len(killers) == 1 else ())

    def fates(self, operator: str | None = None) -> dict[str, int]:
        changes = [change for change in self._changes.values() if operator in (None, change.operator)]
        return {fate: sum(change.fates[fate] for change in changes) for fate in FATES}

    def document(self) -> dict[str, Any]:
        fates, order = self.fates(), list(OPERATORS)
        survivors = [change for change in self._changes.values() if change.survived_in]
        survivors.sort(key=lambda change: (order.index(change.operator), -change.fates["survived"]))
        return {
            "schema": 1,
            "runs": {
                "read": self.runs,
                "passing": self.passing,
                "mutated": len(self._shapes),
                "over_limit": self.over_limit,
            },
            "mutants": sum(fates.values()),
            **fates,
            "operators": {operator: self.fates(operator) for operator in OPERATORS},
            "rules": {
                rule: {"kills": kills, "sole_kills": self.sole_kills[rule]} for rule, kills in self.kills.items()
            },
            "idle_rules": [rule for rule, kills in self.kills.items() if not kills],
            "survivors": [
                {
                    "operator": change.operator,
                    "change": change.description,
                    "survived": change.fates["survived"],
                    "mutants": change.fates.total(),
                    "run": change.survived_in,
                }
                for change in survivors
            ],
        }
