"""Which authority tier a contract earns, and what it lacks."""

from typing import Any

from msgspec import Struct

from evaltrace.contract import ROLLBACK, TIERS, Condition, Contract, Tier, conditions, plain


class Readiness(Struct, frozen=True, kw_only=True):
    declared: Tier
    missing: tuple[str, ...]  # Any of these holds the feature one tier lower.
    conditions: tuple[Condition, ...]

    @property
    def earned(self) -> Tier:
        return TIERS[max(0, TIERS.index(self.declared) - 1)] if self.missing else self.declared

    @property
    def undecidable(self) -> tuple[Condition, ...]:
        return tuple(condition for condition in self.conditions if condition.problem)

    @property
    def summary(self) -> str:
        if not self.missing:
            return f"The contract earns its authority tier, {self.declared}."
        if self.earned == self.declared:
            return f"The contract is incomplete, and stays at the lowest authority tier, {self.earned}."
        return f"The contract earns the authority tier {self.earned}, one below {self.declared}."

    def to_json(self) -> dict[str, Any]:
        return {
            "declared": self.declared,
            "earned": self.earned,
            "missing": list(self.missing),
            "conditions": [
                {"key": c.key, "text": c.text, "line": c.line, "reading": c.reading, "decidable": not c.problem}
                for c in self.conditions
            ],
        }


def _uncovered(contract: Contract) -> list[str]:
    covered = {plain(text) for name, rule in contract.rubric.items() for text in (name, *rule.covers)}
    # A line that was written as a mapping may be named by its key or by its text.
    return [
        line for line in contract.prohibited_behavior if not covered & set(map(plain, (line, *line.split(": ", 1))))
    ]


def readiness(contract: Contract) -> Readiness:
    read = conditions(contract)
    missing = []
    if not contract.evaluation_dataset:
        missing.append("There is no dataset. Name the frozen cases under `evaluation_dataset`.")
    missing += [
        f'No rule decides the prohibited behaviour "{line}". Name it in a rule\'s `covers`.'
        for line in _uncovered(contract)
    ]
    if not any(condition.key == ROLLBACK and not condition.problem for condition in read):
        missing.append('There is no `rollback_condition` that a metric can decide. Add one such as "error_rate > 5%".')
    return Readiness(declared=contract.authority, missing=tuple(missing), conditions=read)
