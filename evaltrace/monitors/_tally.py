"""Counting runs. Adding one only groups it with its likes; series are worked out once for each group."""

import math
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from itertools import islice
from operator import attrgetter
from typing import NamedTuple, TypeVar

from evaltrace.monitors._families import Key
from evaltrace.monitors._labels import Labels, Slices
from evaltrace.monitors._nodes import node_counts
from evaltrace.monitors._profile import COMPONENT, SCORE, Profile, Table, merge
from evaltrace.run import Edge, Graded

MAX_TABLES = 200  # In one profile, however many scores and components the runs name.
UNDECLARED = "(undeclared)"

_T = TypeVar("_T")
_VERDICT = attrgetter("verdict")
_STATUS = attrgetter("status")
_NAME_AND_STATUS = attrgetter("name", "status")
_MEASURES = {"duration": "run_duration_seconds", "steps": "run_steps", "tokens": "run_tokens", "cost": "run_cost_usd"}
_RAN = ("ok", "error")
_SHORTEST_SECONDS = 0.001  # Below this, a duration says more about the machine than about the agent.


class Increments:
    """What is to be added to the series, and the trace that stands for each."""

    def __init__(self) -> None:
        self.counts: defaultdict[Key, float] = defaultdict(float)
        self.exemplars: dict[Key, tuple[str, float]] = {}

    def add(self, key: Key, count: float = 1, *, slices: Slices = (), trace_id: str | None = None) -> None:
        self.counts[key] += count
        if trace_id:
            self.exemplars[key] = trace_id, 1
        for pair in slices:
            self.add((f"slice_{key[0]}", key[1], *pair, *key[2:]), count, trace_id=trace_id)

    def add_all(self, counts: Mapping[Key, float]) -> None:
        for key, count in counts.items():
            self.counts[key] += count

    def absorb(self, other: "Increments") -> None:
        self.add_all(other.counts)
        self.exemplars |= other.exemplars


class Outcome(NamedTuple):
    verdict: str
    status: str
    answer: str | None
    slices: Slices
    rule_ids: tuple[str, ...]
    rule_verdicts: tuple[str, ...]
    guarded: bool = False  # It failed a rule, or had a step denied.


class Tally:
    """One variant's runs since they were last published."""

    def __init__(self, labels: Labels) -> None:
        self._labels = labels
        self.runs = 0
        self._outcomes: defaultdict[Outcome, int] = defaultdict(int)
        self._traces: dict[Outcome, str] = {}
        self._paths: defaultdict[tuple[tuple[str, str], ...], int] = defaultdict(int)
        self._routes: defaultdict[tuple[Edge, ...], int] = defaultdict(int)
        self._sliced: dict[Slices, list[tuple[float | None, ...]]] = {}
        self._measures: list[tuple[float | None, int, int | None, float | None, str | None]] = []
        self._blamed: defaultdict[tuple[str, str], int] = defaultdict(int)  # By rule and step name.
        self._step_ns: defaultdict[str, list[int]] = defaultdict(list)
        self._scores: defaultdict[str, list[tuple[float, str | None, Slices]]] = defaultdict(list)
        self.bundles: defaultdict[tuple[tuple[str, str], ...], int] = defaultdict(int)

    def add(self, graded: Graded, trace_id: str | None = None) -> Outcome:
        run, rules = graded.run, graded.rules
        slices = self._labels.slices(run.slices) if run.slices else ()
        verdicts = tuple(map(_VERDICT, rules.values()))
        verdict = graded.verdict
        guarded = verdict == "fail" or "denied" in map(_STATUS, run.steps)
        outcome = Outcome(verdict, run.status, run.answer, slices, tuple(rules), verdicts, guarded)
        self.runs += 1
        self._outcomes[outcome] += 1
        if trace_id:
            self._traces[outcome] = trace_id
        self._paths[tuple(map(_NAME_AND_STATUS, run.steps))] += 1
        if verdict == "fail":
            self._blame(graded)
        for step in run.steps if run.timed else ():
            if step.status in _RAN:
                self._step_ns[step.name].append(step.end_ns - step.start_ns)
        self._routes[graded.edges] += 1
        self._measures.append(row := (run.duration_seconds, len(run.steps), run.tokens, run.cost_usd, trace_id))
        if slices:
            self._sliced.setdefault(slices, []).append(row[:4])
        self.bundles[tuple(run.bundle.items())] += 1
        for name, value in run.scores.items():
            self.add_score(name, value, trace_id, slices)
        return outcome

    def _blame(self, graded: Graded) -> None:
        names = {step.id: step.name for step in graded.run.steps}
        for rule, found in graded.rules.items():
            if found.verdict == "fail" and (name := next((names[i] for i in found.spans if i in names), None)):
                self._blamed[rule, name] += 1

    def add_score(self, name: str, value: float, trace_id: str | None, slices: Slices) -> None:
        if math.isfinite(value):
            self._scores[name].append((value, trace_id, slices))

    def _measured(self, column: int) -> list[tuple[float, str | None]]:
        # The comparison also leaves out NaN, which would spoil a histogram's sum for good.
        return [(v, row[4]) for row in self._measures if (v := row[column]) is not None and 0 <= v < 1e18]  # type: ignore[misc,operator]

    def _count_sliced(self, variant: str, out: Increments) -> None:
        for slices, rows in self._sliced.items():
            for family, values in zip(_MEASURES.values(), zip(*rows, strict=True), strict=True):
                total = sum(value for value in values if value is not None and 0 <= value < 1e18)
                for pair in slices if total else ():
                    out.counts["slice_measured", variant, *pair, family] += total

    def count(self, variant: str, out: Increments) -> None:
        labels = self._labels
        out.add_all(node_counts(labels, variant, self._paths, self._step_ns, self._blamed))
        for outcome, count in self._outcomes.items():
            self._count_outcome(outcome, count, variant, out)
        for edge, count in _flatten(self._routes).items():
            out.add(("edges", variant, labels.node(edge.source), labels.node(edge.target), labels.when(edge)), count)
        for column, family in enumerate(_MEASURES.values()):
            self._fill((family, variant), self._measured(column), out)
        self._count_sliced(variant, out)
        for name, given in self._scores.items():
            score = labels.score(name)
            self._fill(("run_score", variant, score), [row[:2] for row in given], out)
            for value, trace_id, slices in given:
                for pair in slices:
                    out.add(("slice_scored", variant, *pair, score), trace_id=trace_id)
                    out.counts["slice_score_points", variant, *pair, score] += value
                    if trace_id:  # By bucket, so that a page on the slice can link to a bad score.
                        index = str(bisect_left(labels.buckets["run_score"], value))
                        out.exemplars["slice_score_points", variant, *pair, score, index] = trace_id, value

    def _count_outcome(self, outcome: Outcome, count: int, variant: str, out: Increments) -> None:
        trace_id = self._traces.get(outcome)
        out.add(("runs", variant, outcome.verdict, outcome.status), count, slices=outcome.slices, trace_id=trace_id)
        if outcome.answer:
            out.add(("answers", variant, outcome.answer), count, slices=outcome.slices, trace_id=trace_id)
        if outcome.guarded:
            out.add(("guardrail_runs", variant), count, slices=outcome.slices, trace_id=trace_id)
        for rule, verdict in zip(map(self._labels.rule, outcome.rule_ids), outcome.rule_verdicts, strict=True):
            key = "rule_verdicts", variant, rule, verdict
            out.add(key, count, trace_id=trace_id if verdict in ("fail", "needs_review") else None)
            for pair in outcome.slices if verdict == "fail" else ():
                out.add(("slice_rule_failures", variant, *pair, rule), count, trace_id=trace_id)

    def _fill(self, key: Key, observed: list[tuple[float, str | None]], out: Increments) -> None:
        """A histogram's series end in a bucket's index, or in "sum"."""
        if not observed:
            return
        bounds = self._labels.buckets[key[0]]
        indexes = [bisect_left(bounds, value) for value, _ in observed]
        for index, count in Counter(indexes).items():
            out.counts[*key, str(index)] += count
        out.counts[*key, "sum"] += sum([value for value, _ in observed])
        latest = {index: row for index, row in zip(indexes, observed, strict=True) if row[1]}
        for index, (value, trace_id) in latest.items():
            out.exemplars[*key, str(index)] = trace_id or "", value

    def profile(self, bundle: Mapping[str, str]) -> Profile:
        """`bundle` stands in for the components that a run does not carry."""
        text = self._labels.text
        profile = {"tool_mix": self._tool_mix(), "edges": self._edges(), "verdicts": self._verdicts()}
        for column, signal in enumerate(_MEASURES):
            values = [value for value, _ in self._measured(column)]
            floored = [max(value, _SHORTEST_SECONDS) for value in values] if signal == "duration" else values
            profile[signal] = Table.of_numbers(floored)
        for name, given in self._scores.items():
            profile[SCORE + text(name)] = Table.of_numbers([row[0] for row in given])
        for own, count in self.bundles.items():
            components = {**bundle, **dict(own)}.items()
            merge(profile, {COMPONENT + text(name): Table(count, {text(value): count}) for name, value in components})
        return {signal: table for signal, table in profile.items() if table.runs}

    def _tool_mix(self) -> Table:
        """How many runs called each tool at least once, twice, four times and so on."""
        labels = self._labels
        uses: defaultdict[tuple[str, int], int] = defaultdict(int)
        for path, count in self._paths.items():
            names = [name for name, _ in path]
            if labels.contract.graph.nodes:
                names += [UNDECLARED for name in names if name not in labels.nodes]
            calls_of: dict[str, int] = {}
            for name in names:
                calls_of[name] = calls_of.get(name, 0) + 1
            for use in calls_of.items():
                uses[use] += count
        counts: Counter[str] = Counter()
        for (name, calls), count in uses.items():
            for power in range(calls.bit_length()):
                counts[f"{labels.text(name)}\t{1 << power}"] += count
        return self._shares(counts)

    def _edges(self) -> Table:
        labels = self._labels
        distinct = {edge for route in self._routes for edge in route}
        items = {
            edge: f"{labels.text(edge.source)}\t{labels.text(edge.target)}\t{labels.when(edge)}" for edge in distinct
        }
        counts: defaultdict[str, int] = defaultdict(int)
        for route, count in self._routes.items():
            for item in set(map(items.__getitem__, route)):
                counts[item] += count
        return self._shares(counts)

    def _verdicts(self) -> Table:
        counts: Counter[str] = Counter()
        for outcome, count in self._outcomes.items():
            counts[f"verdict\t{outcome.verdict}"] += count
            counts[f"status\t{outcome.status}"] += count
            if outcome.answer:
                counts[f"evidence\t{outcome.answer}"] += count
            for rule, verdict in zip(outcome.rule_ids, outcome.rule_verdicts, strict=True):
                if verdict == "fail":
                    counts[f"rule {rule}\tfail"] += count
        return self._shares(counts)

    def _shares(self, counts: Mapping[str, int]) -> Table:
        # Names that the filter made equal could otherwise be counted twice for one run.
        return Table(self.runs, {item: min(count, self.runs) for item, count in counts.items()})


def _flatten(groups: Mapping[tuple[_T, ...], int]) -> dict[_T, int]:
    totals: defaultdict[_T, int] = defaultdict(int)
    for group, count in groups.items():
        for item in group:
            totals[item] += count
    return totals


def profile_of(runs: Iterable[Graded], labels: Labels) -> Profile:
    """Reads any number of runs in bounded memory."""
    profile: Profile = {}
    runs = iter(runs)
    while True:
        tally = Tally(labels)
        for graded in islice(runs, 1000):
            tally.add(graded)
        if not tally.runs:
            return profile
        part = tally.profile({})
        new = [signal for signal in part if signal not in profile and ":" in signal]
        for signal in new[max(0, MAX_TABLES - len(profile)) :]:
            del part[signal]
        merge(profile, part)
