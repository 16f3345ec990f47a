"""What to fix first: failures by rule, with the paths that led to them and the slices in which they gather."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from evaltrace._text import shortened
from evaltrace.report._grade._summary import RuleTotal
from evaltrace.report._path import offending_index, step_text
from evaltrace.run import Graded, Run, Verdict

MAX_KEYS = 10_000  # Of slices, and of one rule's paths.
SHOWN = 3
MIN_FAILURES, MIN_RATIO = 3, 2  # What makes a slice over-represented, against the runs outside it.

Slice = tuple[str, str]


@dataclass(frozen=True, slots=True, kw_only=True)
class SliceFailures:
    slice: Slice
    failed: int
    runs: int


@dataclass(frozen=True, slots=True, kw_only=True)
class Priority:
    rule: RuleTotal
    paths: list[tuple[str, int]]
    slices: list[SliceFailures]
    more_slices: int

    @property
    def on_other_paths(self) -> int:
        return self.rule.counts["fail"] - sum(count for _, count in self.paths)


def slices_of(run: Run) -> list[Slice]:
    labels = {"variant": run.variant, "case": run.case} | dict(run.slices)
    return [(name, str(value)) for name, value in labels.items() if value is not None]


def approach(run: Run, verdict: Verdict) -> str:
    """The offending step and the one before it. Whole paths are too seldom alike to be grouped."""
    names = ["start", *(shortened(step_text(step), 200) for step in run.steps), "end"]
    index = offending_index(run, verdict)
    return " → ".join(names[-2:] if index is None else names[index : index + 2])


class Priorities:
    """Counts every run by its raw labels, and shows each label as the filter left it in a run that failed."""

    def __init__(self) -> None:
        self._runs = 0
        self._sizes: Counter[Slice] = Counter()
        self._paths: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self._slices: defaultdict[str, Counter[Slice]] = defaultdict(Counter)
        self._safe_paths: dict[str, str] = {}
        self._safe_slices: dict[Slice, Slice] = {}

    def _has_room(self, one: Slice) -> bool:
        # Cases can be as many as runs, and must leave room for a slice that comes late.
        return len(self._sizes) < (MAX_KEYS // 2 if one[0] == "case" else MAX_KEYS)

    def add(self, graded: Graded, filtered: Callable[[], Graded]) -> None:
        self._runs += 1
        labels = slices_of(graded.run)
        slices = [one for one in labels if one in self._sizes or self._has_room(one)]
        self._sizes.update(slices)
        for place, (rule, verdict) in enumerate(graded.rules.items()):
            if verdict.verdict != "fail":
                continue
            self._slices[rule].update(slices)
            if any(one not in self._safe_slices for one in slices):
                safe = slices_of(filtered().run)
                pairs = zip(labels, safe, strict=True) if len(safe) == len(labels) else ()
                self._safe_slices |= {raw: shown for raw, shown in pairs if raw in slices}
            path = approach(graded.run, verdict)
            if path not in self._safe_paths and len(self._safe_paths) < MAX_KEYS:
                verdicts = list(filtered().rules.values())
                if len(verdicts) == len(graded.rules):  # Two names can redact to one.
                    self._safe_paths[path] = approach(filtered().run, verdicts[place])
            if path in self._safe_paths:
                self._paths[rule][self._safe_paths[path]] += 1

    def _over_represented(self, rule: str, failures: int) -> Iterator[SliceFailures]:
        for raw, failed in self._slices[rule].most_common():
            inside, outside = self._sizes[raw], self._runs - self._sizes[raw]
            stands_out = outside and failed * outside >= MIN_RATIO * (failures - failed) * inside
            if failed >= MIN_FAILURES and stands_out and raw in self._safe_slices:
                yield SliceFailures(slice=self._safe_slices[raw], failed=failed, runs=inside)

    def ranked(self, rules: Sequence[RuleTotal], clean: Callable[[str], str]) -> list[Priority]:
        """Hard rules first, and then by the number of runs that fail."""
        raw_ids, found = {clean(rule): rule for rule in self._slices}, []
        for rule in sorted(rules, key=lambda rule: (not rule.hard, -rule.counts["fail"])):
            if rule.counts["fail"] and rule.id in raw_ids:
                slices = list(self._over_represented(raw_ids[rule.id], rule.counts["fail"]))
                paths = self._paths[raw_ids[rule.id]].most_common(SHOWN)
                found.append(Priority(rule=rule, paths=paths, slices=slices[:SHOWN], more_slices=len(slices[SHOWN:])))
        return found
