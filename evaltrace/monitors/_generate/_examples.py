"""Made-up traffic at which a measure has a given value. The generated promtool tests are fed with it."""

import math
from collections.abc import Iterable
from typing import NamedTuple

from evaltrace.contract import Condition
from evaltrace.monitors._families import FAMILIES, metric
from evaltrace.monitors._faults import of_condition
from evaltrace.monitors._labels import Labels, bound_label, histogram_of
from evaltrace.monitors._queries import Queries, is_drift, rate_of, selector
from evaltrace.monitors._rates._errors import ERROR_RATE
from evaltrace.monitors._rates._rate import HEALTHY_RUN, Rate


class Series(NamedTuple):
    selector: str
    start: float
    step: float  # Added at each sample.


Example = list[Series]


class Traffic:
    """Plenty of runs, or with `trickle` too few for an alert."""

    def __init__(self, labels: Labels, variant: str, target: dict[str, str], *, trickle: bool = False) -> None:
        self._labels, self._variant, self._target = labels, variant, target
        self._contract = labels.contract
        settings = self._contract.monitoring.alerts
        self.interval_seconds = min(round(settings.short_window / 4, 3), 240)  # Prometheus looks back 5 minutes.
        self._samples = settings.long_window / self.interval_seconds
        self.runs = settings.min_runs / self._samples / 4 if trickle else max(10_000, settings.min_runs)  # A sample.
        self.seconds = 2 * settings.long_window  # How long an example runs.

    def _series(self, name: str, labels: dict[str, str]) -> str:
        return selector(name, feature=self._contract.feature, variant=self._variant, **self._target, **labels)

    def fleet(self, name: str, start: float, step: float = 0, **labels: str) -> Example:
        """A series that is not kept by variant, unless `labels` says so."""
        return [Series(selector(name, feature=self._contract.feature, **self._target, **labels), start, step)]

    def counter(self, step: float, family: str, *values: str) -> Example:
        return [Series(self._series(metric(family), dict(zip(FAMILIES[family].labels, values, strict=True))), 0, step)]

    def gauge(self, value: float, family: str, *values: str) -> Example:
        return [self.counter(0, family, *values)[0]._replace(start=value)]

    def healthy(self) -> Example:
        return self.counter(self.runs, *HEALTHY_RUN)

    def rate(self, rate: Rate, value: float, where: tuple[str, ...] = ()) -> Example:
        steps: dict[tuple[str, ...], float] = {}
        for keys, share in ((rate.sample.counted, value), (rate.sample.other, 1 - value)):
            for family, *values in keys:
                key = (f"slice_{family}", *where, *values) if where else (family, *values)
                steps[key] = steps.get(key, 0) + share * self.runs
        return [series for key, step in steps.items() for series in self.counter(step, *key)]

    def histogram(self, family: str, value: float, score: str | None = None, also: Iterable[float] = ()) -> Example:
        """Every run has this value. Only the buckets on either side of it are listed, and the bounds `also`."""
        name, named = metric(family), {"score": score} if score else {}
        bounds = self._labels.buckets[family]
        under = [bound for bound in bounds if bound < value][-1:]
        over = [bound for bound in bounds if bound >= value][:1]
        listed = sorted({*under, *over, math.inf, *also})
        buckets = [(bound_label(bound), self.runs * (value <= bound)) for bound in listed]
        return [
            *(Series(self._series(f"{name}_bucket", named | {"le": le}), 0, step) for le, step in buckets),
            Series(self._series(f"{name}_count", named), 0, self.runs),
            Series(self._series(f"{name}_sum", named), 0, self.runs * value),
        ]

    def in_a_day(self, family: str, total: float) -> Example:
        return self.histogram(family, total / self.runs * self.interval_seconds / min(self.seconds, 86_400))

    def at(self, condition: Condition, value: float) -> Example:
        measure, threshold = condition.measure, condition.threshold
        assert measure and threshold
        where = self._where(threshold.slice)
        if measure.kind == "score" and where:
            scored = self.counter(self.runs, "slice_scored", *where, measure.source)
            return scored + self.counter(self.runs * value, "slice_score_points", *where, measure.source)
        if family := histogram_of(measure):
            if threshold.per == "day":
                return self.in_a_day(family, value)
            closed = self.counter(self.runs, "conversations", "none", "pass") if threshold.per == "session" else []
            score, fault = measure.source if measure.kind == "score" else None, of_condition(condition, self._labels)
            return closed + self.histogram(family, value, score, [] if fault.bound is None else [fault.bound])
        share = 1 - value if condition.statistic == "pass_rate" else value
        if condition.statistic == "count":
            share = value / self._samples / self.runs
        if rate := rate_of(measure):
            return self.rate(rate, share, where)
        if is_drift(measure):
            return self.drifting(bool(value))
        if measure.kind == "rule":
            return self.healthy() + self.counter(share * self.runs, "rule_verdicts", measure.rules[0], "fail")
        family = "signals" if condition.statistic == "count" else "signal_runs"
        return self.healthy() + self.counter(share * self.runs, family, self._labels.signal(measure.source))

    def drifting(self, drifts: bool) -> Example:
        """Beside a steady baseline."""
        baseline = Traffic(self._labels, self._contract.rollout.baseline, self._target)
        return baseline.rate(ERROR_RATE, 0.1) + self.rate(ERROR_RATE, 0.3 if drifts else 0.1)

    def _where(self, wanted: str | None) -> tuple[str, ...]:
        if not wanted:
            return ()
        where = Queries(self._contract, 1, labels=self._labels).slice(wanted)
        return str(where["slice"]), (where["value"] or "")[0]


def either_side(condition: Condition) -> tuple[float | None, float | None]:
    """A value that breaches the condition and one that does not. None where no possible value does."""
    measure, threshold = condition.measure, condition.threshold
    assert measure and threshold
    limit = threshold.value
    if condition.statistic == "count":
        values: list[float] = [math.floor(limit) + 1, math.ceil(limit) - 1, math.floor(limit)]
    elif is_drift(measure):
        values = [0, 1]
    else:
        values = [limit * 1.5, limit / 2, (1 + limit) / 2, limit + 1, 0, 1]
    highest = 1 if condition.statistic in ("rate", "pass_rate") else math.inf
    possible = [value for value in [*values, limit] if 0 <= value <= highest]
    if condition.statistic == "count":
        possible = [value for value in possible if value == int(value)]
    return (
        next((value for value in possible if condition.breached(value)), None),
        next((value for value in possible if not condition.breached(value)), None),
    )
