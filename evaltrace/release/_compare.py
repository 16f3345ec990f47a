"""The candidate against the baseline on one measure: in pairs by case, with an interval."""

from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Literal

from msgspec import Struct

from evaltrace._text import figure
from evaltrace.contract import UNIT_OF, Measure
from evaltrace.release import _intervals
from evaltrace.release._sample import Row, by_case, case_means, is_binary

# With fewer cases, even a change in every one of them happens by chance more than one time in twenty.
MIN_CASES = 6

DifferenceFinding = Literal["better", "worse", "no_demonstrated_difference", "unknown"]


class Estimate(Struct, frozen=True, kw_only=True):
    value: float
    interval: tuple[float, float] | None
    cases: int
    text: str


class Comparison(Struct, frozen=True, kw_only=True):
    name: str
    aspect: Literal["path", "output", "resource"]
    level: str
    slice: str | None
    unit: str
    lower_is_better: bool
    baseline: Estimate | None
    candidate: Estimate | None
    difference: Estimate | None  # Candidate minus baseline.
    finding: DifferenceFinding
    allowance: float  # In the measure's own unit.

    @property
    def regressed(self) -> bool:
        loss = self.difference.value * (1 if self.lower_is_better else -1) if self.difference else 0
        return loss > 0 and loss >= self.allowance - 1e-9

    @property
    def title(self) -> str:
        return f"{self.name} on {self.slice}" if self.slice else self.name

    @property
    def text(self) -> str:
        sides = " against ".join(side.text if side else "unknown" for side in (self.candidate, self.baseline))
        return f"{sides}; {self.difference.text}" if self.difference else sides


def unit_of(measure: Measure, *, binary: bool) -> str:
    unit = UNIT_OF.get(measure.source, "") if measure.kind == "builtin" else ""
    return "rate" if binary else unit if unit in ("seconds", "usd") else ""


def estimate(values: Mapping[str, Sequence[float]], unit: str, *, passing: bool = False) -> Estimate | None:
    if not values:
        return None
    means = case_means(values)
    runs = [value for trials in values.values() for value in trials]
    text = figure(fmean(means), unit)
    if unit == "rate" and abs(fmean(runs) - fmean(means)) < 1e-9:
        text = f"{sum(runs):,.0f} of {len(runs):,} " + ("pass" if passing else f"({text})")
    interval = _intervals.of_mean(means, binary=unit == "rate")
    if interval and all(0 <= value <= 1 for value in runs) and not unit:
        interval = interval[0], min(interval[1], 1)
    return Estimate(value=fmean(means), interval=interval, cases=len(means), text=text)


def _difference(before: list[float], after: list[float], unit: str, *, paired: bool) -> Estimate:
    if paired:
        changes = [new - old for old, new in zip(before, after, strict=True)]
        interval = _intervals.of_paired_difference(changes, binary=unit == "rate")
    else:
        interval = _intervals.of_difference(before, after, binary=unit == "rate")
    if interval and all(0 <= value <= 1 for value in (*before, *after)):
        interval = max(interval[0], -1), min(interval[1], 1)
    value = round(fmean(after) - fmean(before), 12)
    text = figure(value, unit, signed=True) + (" points" if unit == "rate" else "")
    if interval:
        text += f" ({figure(interval[0], unit, signed=True)} to {figure(interval[1], unit, signed=True)})"
    return Estimate(value=value, interval=interval, cases=min(len(before), len(after)), text=text)


def _finding(difference: Estimate | None, *, lower_is_better: bool) -> DifferenceFinding:
    if difference is None:
        return "unknown"
    low, high = difference.interval or (0, 0)
    if difference.cases < MIN_CASES or (low <= 1e-12 and high >= -1e-12):
        return "no_demonstrated_difference"
    return "better" if (high < 0) == lower_is_better else "worse"


def compare(
    measure: Measure,
    baseline: Sequence[Row],
    candidate: Sequence[Row],
    *,
    paired: bool,
    allowance: float,
    slice: str | None = None,
) -> Comparison:
    before, after = by_case(baseline, measure), by_case(candidate, measure)
    unit = unit_of(measure, binary=is_binary(measure, before, after))
    shared = [case for case in before if case in after]
    if paired and shared:
        before, after = ({case: side[case] for case in shared} for side in (before, after))
    old, new = case_means(before), case_means(after)
    difference = _difference(old, new, unit, paired=paired) if old and new and (shared or not paired) else None
    on_unit_scale = all(0 <= value <= 1 for value in (*old, *new))
    resource = measure.kind == "builtin" and unit != "rate"
    return Comparison(
        name=measure.name,
        aspect="resource" if resource else "output" if measure.kind in ("score", "signal") else "path",
        level=measure.level,
        slice=slice,
        unit=unit,
        lower_is_better=measure.lower_is_better,
        baseline=estimate(before, unit, passing=measure.kind == "rule"),
        candidate=estimate(after, unit, passing=measure.kind == "rule"),
        difference=difference,
        finding=_finding(difference, lower_is_better=measure.lower_is_better),
        allowance=allowance * (1 if on_unit_scale or not old else abs(fmean(old))),
    )
