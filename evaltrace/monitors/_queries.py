"""PromQL for the contract's measures. The alert rules, the dashboard and the rollout all ask through here."""

import json
import re
from collections.abc import Sequence
from typing import NamedTuple

from evaltrace.contract import Condition, Contract, Measure, in_slice, plain
from evaltrace.monitors._families import FAMILIES, metric
from evaltrace.monitors._labels import DERIVED, Labels, histogram_of
from evaltrace.monitors._rates import RATE_NAMED
from evaltrace.monitors._rates._rate import Count, Rate

Match = str | Sequence[str] | None  # One value, any of several, or no matcher.


class Unmeasurable(Exception):
    """No series can decide this. The message says why."""


class Query(NamedTuple):
    value: str  # Absent when there was nothing to measure.
    count: str  # type: ignore[assignment]  # How many observations lie behind it.
    total: str = ""  # Of a mean: the sum of those observations.


def rate_of(measure: Measure) -> Rate | None:
    """The built-in rate that a measure stands for."""
    if measure.kind == "signal" and plain(measure.source) in DERIVED:
        return RATE_NAMED[plain(measure.source).removesuffix("_rate") + "_rate"]
    return RATE_NAMED.get(measure.source) if measure.kind == "builtin" else None


def is_drift(measure: Measure | None) -> bool:
    return measure is not None and (measure.kind, measure.source) == ("builtin", "drift")


def drift_step_seconds(contract: Contract) -> float:
    """How often the drift rules are evaluated."""
    settings = contract.monitoring.alerts
    return min(900, max(settings.long_window / 2, settings.short_window))


def drift_windows(contract: Contract) -> list[float]:
    return [4 * drift_step_seconds(contract), 6 * 3600, 86_400, 2 * 86_400]


def is_kept_by_slice(rate: Rate) -> bool:
    return all(f"slice_{count.family}" in FAMILIES for count in (rate.numerator, rate.denominator))


def quote(text: str) -> str:
    """A PromQL string, in which Grafana finds no variable either."""
    return json.dumps(text, ensure_ascii=False).replace("$", r"\u0024").replace("[[", r"[\u005b")


def any_of(values: Sequence[str]) -> str:
    """A regular expression for exactly these values."""
    return "|".join(re.sub(r"[\\.+*?()|\[\]{}^$]", r"\\\g<0>", value) for value in values)


def selector(name: str, *extra: str, **labels: Match) -> str:
    """`extra` holds matchers that are already written."""
    matchers = [
        f"{key}={quote(value)}" if isinstance(value, str) else f"{key}=~{quote(any_of(value))}"
        for key, value in labels.items()
        if value is not None
    ]
    return f"{name}{{{', '.join([*matchers, *extra])}}}"


def duration(seconds: float) -> str:
    milliseconds = max(1, round(seconds * 1000))
    units = (("d", 86_400_000), ("h", 3_600_000), ("m", 60_000), ("s", 1000), ("ms", 1))
    return next(f"{milliseconds // size}{unit}" for unit, size in units if milliseconds % size == 0)


class Queries:
    """Over one window (seconds, or a PromQL duration), by feature, variant and the labels in `by`."""

    def __init__(
        self, contract: Contract, window: float | str, *, variant: Match = None, extra: Sequence[str] = (),
        by: Sequence[str] = (), labels: Labels | None = None,
    ) -> None:  # fmt: skip
        self.window = window if isinstance(window, str) else duration(window)
        self._seconds = 0 if isinstance(window, str) else window
        self._contract, self._variant, self._extra = contract, variant, extra
        self._by = ("feature", "variant", *by)
        self._labels = labels or Labels(contract)

    def series(self, name: str, *extra: str, **labels: Match) -> str:
        return selector(name, *self._extra, *extra, feature=self._contract.feature, variant=self._variant, **labels)

    def increase(self, name: str, *extra: str, by: Sequence[str] = (), **labels: Match) -> str:
        """`name` is a family, or a part of a histogram such as run_steps_sum."""
        series = self.series(metric(name) if name in FAMILIES else f"evaltrace_{name}", *extra, **labels)
        return f"sum by ({', '.join([*self._by, *by])}) (increase({series}[{self.window}]))"

    def highest(self, family: str, *, by: Sequence[str] = (), **labels: Match) -> str:
        return f"max by ({', '.join([*self._by, *by])}) ({self.series(metric(family), **labels)})"

    def count(self, count: Count, where: dict[str, Match] | None = None) -> str:
        """A rate's numerator or denominator. `where` picks slices, and may be empty."""
        family = count.family if where is None else f"slice_{count.family}"
        return self.increase(family, by=(), **{**(where or {}), **count.labels})

    def rate(self, rate: Rate, where: dict[str, Match] | None = None) -> Query:
        query = share(self.count(rate.numerator, where), self.count(rate.denominator, where))
        if rate.needs_numerator_family:
            return Query(f"({query.value} and {self.count(Count(rate.numerator.family), where)} > 0)", query.count)
        return query

    def mean(self, histogram: str, **labels: Match) -> Query:
        return share(*(self.increase(f"{histogram}_{part}", by=(), **labels) for part in ("sum", "count")))

    def quantile(self, histogram: str, quantile: float, **labels: Match) -> Query:
        buckets = self.increase(f"{histogram}_bucket", by=["le"], **labels)
        # `>= 0` drops the NaN of an idle window.
        value = f"(histogram_quantile({quantile!r}, {buckets}) >= 0)"
        return Query(value, self.increase(f"{histogram}_count", by=(), **labels))

    def measure(self, condition: Condition) -> Query:
        """What a condition's threshold is compared with. Raises Unmeasurable."""
        measure, threshold = condition.measure, condition.threshold
        if condition.problem or measure is None:
            raise Unmeasurable(condition.problem)
        if not measure.online:
            raise Unmeasurable(f"{measure.name} is measured offline only")
        if threshold and threshold.slice:
            return self._sliced(condition, measure, self.slice(threshold.slice))
        if histogram := histogram_of(measure):
            return self._distribution(condition, histogram, measure.source if measure.kind == "score" else None)
        if rate := rate_of(measure):
            if condition.statistic == "count":
                return Query(self.count(rate.numerator), self.count(rate.denominator))
            return self.rate(rate)
        runs = self.increase("runs")
        return Query(self._drifted(), runs) if is_drift(measure) else self._events(condition, measure, runs)

    def _drifted(self) -> str:
        """1 or 0, by the generated drift rules. A window longer than this one may hold an earlier canary's runs."""
        shortest, *longer = drift_windows(self._contract)
        windows = [duration(seconds) for seconds in (shortest, *(w for w in longer if w <= self._seconds))]
        scores = self.series("evaltrace:drift:item_score", window=windows)
        found = f"min_over_time({scores}[{duration(2.5 * drift_step_seconds(self._contract))}])"
        if self._contract.monitoring.drift.reference:
            found += f" or {self.series(metric('drift_detected'))}"
        return f"(max by (feature, variant) ({found}) >= bool 1)"

    def _events(self, condition: Condition, measure: Measure, runs: str) -> Query:
        if measure.kind == "rule":
            events = self.increase("rule_verdicts", rule=measure.rules, verdict="fail")
        else:
            family = "signals" if condition.statistic == "count" else "signal_runs"
            events = self.increase(family, signal=self._labels.signal(measure.source))
        if condition.statistic == "count":
            return Query(events, runs)
        # A run that fails two rules of a group is counted twice, which errs on the side of alarm.
        rate = f"clamp_max({share(events, runs).value}, 1)"
        return Query(f"(1 - {rate})" if condition.statistic == "pass_rate" else rate, runs)

    def _distribution(self, condition: Condition, histogram: str, score: str | None) -> Query:
        threshold = condition.threshold
        if threshold and threshold.per != "run":
            if condition.statistic == "quantile":
                raise Unmeasurable(f"live metrics hold quantiles per run, not per {threshold.per}")
            total = f"{histogram}_sum"
            if threshold.per == "session":
                return share(self.increase(total), self.increase("conversations"))
            day = Queries(self._contract, "1d", variant=self._variant, extra=self._extra, labels=self._labels)
            return Query(day.increase(total), day.increase(f"{histogram}_count"))
        if not threshold or threshold.quantile is None:
            return self.mean(histogram, score=score)
        if threshold.quantile == 0:
            raise Unmeasurable("a histogram does not hold the minimum. Use a low quantile, such as p1")
        return self.quantile(histogram, threshold.quantile, score=score)

    def slice(self, wanted: str) -> dict[str, Match]:
        """The declared slice and values that a threshold's words stand for."""
        declared = self._contract.slices.items()
        found = [(key, value) for key, values in declared for value in values if in_slice(wanted, {key: value})]
        if not found:
            raise Unmeasurable(f'the slice "{wanted}" has no live series. List it under `slices`')
        if len({key for key, _ in found}) > 1:
            raise Unmeasurable(f'"{wanted}" is a value of several slices. Write it as {found[0][0]}={found[0][1]}')
        return {"slice": found[0][0], "value": [value for _, value in found]}

    def _sliced(self, condition: Condition, measure: Measure, where: dict[str, Match]) -> Query:
        if measure.kind == "score" and condition.statistic == "mean":
            where |= {"score": measure.source}
            return share(*(self.increase(name, by=(), **where) for name in ("slice_score_points", "slice_scored")))
        if (rate := rate_of(measure)) and is_kept_by_slice(rate) and condition.statistic == "rate":
            return self.rate(rate, where)
        raise Unmeasurable("live metrics keep rates and mean scores by slice, but not this measure")


def share(part: str, whole: str) -> Query:
    return Query(f"({part} / ({whole} > 0))", whole, part)
