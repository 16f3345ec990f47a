"""What a stream of graded runs adds up to. Its size depends on the contract, not on the number of runs."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, get_args

from evaltrace._text import inflected, plural
from evaltrace.contract import Contract
from evaltrace.grading import Coverage, Kind, NamedArguments
from evaltrace.redaction import Filter
from evaltrace.report._floors import shortfalls
from evaltrace.report._graph import GraphUse, graph_use
from evaltrace.run import Graded, Result

RUN_VERDICTS = ("pass", "fail", "needs_review")
RULE_VERDICTS: tuple[Result, ...] = get_args(Result)
SCORE_HEADER = ("Score", "Runs", "Mean", "Where path passed", "Where path failed")
MAX_SCORES = 100
NO_STEPS = (
    "No run has any step. If the agent did call tools, these files do not show it, and rules about calls saw nothing."
)


@dataclass(frozen=True, slots=True, kw_only=True)
class RuleTotal:
    id: str
    hard: bool
    group: str | None
    description: str
    counts: Mapping[str, int]

    @property
    def tags(self) -> str:
        return ", ".join(filter(None, ("hard" * self.hard, self.group)))


@dataclass(slots=True)
class ScoreTotal:
    """One output score, kept apart for each verdict on the path."""

    runs: Counter[str] = field(default_factory=Counter)
    means: dict[str, float] = field(default_factory=dict)

    def add(self, verdict: str, value: float) -> None:
        for key in ("all", verdict):
            self.runs[key] += 1
            mean, count = self.means.get(key, 0.0), self.runs[key]
            self.means[key] = mean + (value / count - mean / count)  # A sum could overflow.

    @property
    def cells(self) -> list[str]:
        means = (f"{self.means[key]:.3g}" if key in self.means else "-" for key in ("all", "pass", "fail"))
        return [f"{self.runs['all']:,}", *means]


@dataclass(frozen=True, slots=True, kw_only=True)
class Summary:
    """Every string here has been through the filter."""

    feature: str
    contract_hash: str
    verdicts: Mapping[str, int]
    steps: int
    failed_steps: int
    rules: Sequence[RuleTotal]
    scores: Mapping[str, ScoreTotal]
    coverage: Mapping[str, Kind]
    observed_edges: Sequence[Mapping[str, Any]]
    graph: GraphUse
    floors: Mapping[str, float]
    problems: Sequence[str]  # Input that could not be read.
    notices: Sequence[str] = ()  # What the rules did not see, or saw only as an estimate.

    @property
    def runs(self) -> int:
        return sum(self.verdicts.values())

    @property
    def shortfalls(self) -> dict[str, str]:
        return shortfalls(self.coverage, self.floors) if self.runs else {}

    @property
    def verdict(self) -> Literal["pass", "fail", "undecided"]:
        if self.verdicts["fail"] or self.shortfalls:
            return "fail"
        return "undecided" if self.verdicts["needs_review"] or self.problems or not self.runs else "pass"

    @property
    def headline(self) -> str:
        passed, failed, unsure = (self.verdicts[verdict] for verdict in RUN_VERDICTS)
        review = f", {unsure:,} {inflected(unsure, 'needs', 'need')} review" if unsure else ""
        return f"{plural(self.runs, 'run')}: {passed:,} passed, {failed:,} failed{review}"

    @property
    def steps_text(self) -> str:
        return f"{plural(self.steps, 'step')}, {self.failed_steps:,} of them failed"

    @property
    def none_declared(self) -> list[str]:
        return [name for name, kind in self.coverage.items() if not kind.total]

    @property
    def rule_columns(self) -> list[str]:
        """The verdicts that are worth a column."""
        return [v for v in RULE_VERDICTS if v in ("pass", "fail") or any(rule.counts[v] for rule in self.rules)]

    @property
    def notes(self) -> list[str]:
        """What a reader must know that the counts do not show."""
        notes = [f"Not graded: {' '.join(problem.split())}" for problem in self.problems]
        if not self.runs:
            return [*notes, "No runs were found, so nothing was shown to pass. A run is an agent span or a transcript."]
        notes += self.notices
        if not self.rules:
            notes.append("The contract has no rubric, so no run can fail.")
        if idle := [rule.id for rule in self.rules if rule.counts["not_run"] == self.runs]:
            notes.append(f"Not run on any run: {', '.join(idle)}. `evaltrace explain` says why.")
        return [*notes, *self.shortfalls.values()]


class Tally:
    def __init__(self, contract: Contract) -> None:
        self._contract = contract
        self.coverage = Coverage(contract)
        self._verdicts: Counter[str] = Counter()
        self._rules: Counter[tuple[str, str]] = Counter()
        self._scores: dict[str, ScoreTotal] = {}
        self._arguments = NamedArguments(contract)
        self._steps = self._failed_steps = self._estimates = 0

    def add(self, graded: Graded) -> None:
        verdict, run = graded.verdict, graded.run
        self.coverage.add(graded)
        self._verdicts[verdict] += 1
        self._rules.update([(rule, found.verdict) for rule, found in graded.rules.items()])
        self._arguments.add(run)
        self._estimates += run.cost_estimated
        self._steps += len(run.steps)
        self._failed_steps += [step.status for step in run.steps].count("error")
        for name, value in run.scores.items():
            if name not in self._scores and len(self._scores) < MAX_SCORES:
                self._scores[name] = ScoreTotal()
            if name in self._scores and math.isfinite(value):
                self._scores[name].add(verdict, value)

    def _notices(self) -> Iterator[str]:
        if self._verdicts and not self._steps:
            yield NO_STEPS
        yield from self._arguments.unseen()
        rules = self._contract.rubric.values()
        if self._estimates and any(rule.budget and rule.budget.cost_usd is not None for rule in rules):
            yield f"The cost of {plural(self._estimates, 'run')} is an estimate from list prices."

    def summary(self, clean: Filter, floors: Mapping[str, float], problems: Sequence[Exception] = ()) -> Summary:
        text = clean.text
        rules = [
            RuleTotal(
                id=text(rule_id),
                hard=rule.hard,
                group=rule.group and text(rule.group),
                description=text(rule.description),
                counts={verdict: self._rules[rule_id, verdict] for verdict in RULE_VERDICTS},
            )
            for rule_id, rule in self._contract.rubric.items()
        ]
        kinds = self.coverage.kinds().items()
        return Summary(
            feature=text(self._contract.feature),
            contract_hash=self._contract.hash,
            verdicts={verdict: self._verdicts[verdict] for verdict in RUN_VERDICTS},
            steps=self._steps,
            failed_steps=self._failed_steps,
            rules=rules,
            scores={text(name): total for name, total in sorted(self._scores.items()) if total.runs},
            coverage={name: Kind(kind.covered, kind.total, tuple(map(text, kind.missing))) for name, kind in kinds},
            observed_edges=clean.document(self.coverage.observed_edges()),
            graph=graph_use(self._contract, self.coverage, text),
            floors=floors,
            problems=[text(str(problem)) for problem in problems],
            notices=[text(notice) for notice in self._notices()],
        )
