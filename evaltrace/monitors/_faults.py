"""The events that an alert complains of. Pages are split by them, and each has a latest trace."""

import contextlib
import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Mapping

from msgspec import Struct

from evaltrace.contract import Condition, conditions
from evaltrace.monitors._families import FAMILIES, Key
from evaltrace.monitors._labels import JUST_UNDER, Labels, histogram_of
from evaltrace.monitors._queries import Match, Queries, Unmeasurable, rate_of
from evaltrace.monitors._rates import RATES
from evaltrace.monitors._rates._rate import Count, Rate

_TRACE_ID = re.compile("[0-9a-f]{32}")
SLICE_SCORE = "slice_score_points"


class Fault(Struct, frozen=True):
    name: str  # The label `fault` of evaltrace_last_trace.
    family: str
    labels: Mapping[str, Match]
    bound: float | None = None  # Of a histogram or a slice's score: it parts the bad runs from the rest.
    above: bool = True

    @property
    def is_total(self) -> bool:
        """Every run adds to it, and the large ones most."""
        return self.bound is None and FAMILIES[self.family].kind == "histogram"

    def traces(self, exemplars: Mapping[Key, tuple[str, float, float]], labels: Labels) -> dict[str, tuple[float, str]]:
        """By variant, the time and id of the latest trace with this fault. For a total, of the largest of late."""
        found: defaultdict[str, list[tuple[float, float, str]]] = defaultdict(list)
        for key, (trace_id, value, at) in exemplars.items():
            if self._counts(key, labels) and _TRACE_ID.fullmatch(trace_id):
                found[key[1]].append((value, at, trace_id))
        chosen = {}
        for variant, traces in found.items():
            newest = max(trace[1:] for trace in traces)
            since = newest[0] - labels.contract.monitoring.alerts.long_window
            chosen[variant] = max(trace for trace in traces if trace[1] >= since)[1:] if self.is_total else newest
        return chosen

    def _counts(self, key: Key, labels: Labels) -> bool:
        """Whether this series holds such events."""
        if key[0] != self.family:
            return False
        found = dict(zip(FAMILIES[self.family].labels, key[2:], strict=False))
        for label, wanted in self.labels.items():
            if wanted is not None and found[label] not in ([wanted] if isinstance(wanted, str) else wanted):
                return False
        if self.bound is None:
            return True
        bounds = labels.buckets["run_score" if self.family == SLICE_SCORE else self.family]
        return (int(key[-1]) >= bisect_right(bounds, self.bound)) == self.above


def of_rule(rule: str) -> Fault:
    return Fault(f"rule {rule}", "rule_verdicts", {"rule": rule, "verdict": "fail"})


def of_rate(rate: Rate) -> Fault:
    bad = rate.misses or rate.numerator
    return Fault(rate.name, bad.family, bad.labels)


def of_condition(condition: Condition, labels: Labels) -> Fault:
    """Where no single run is to blame, as for drift or too few of something, all are. Raises Unmeasurable."""
    measure, threshold, name = condition.measure, condition.threshold, f"condition {condition.text}"
    if condition.problem or not (measure and threshold):
        raise Unmeasurable(condition.problem)
    queries = Queries(labels.contract, 1, labels=labels)
    queries.measure(condition)
    where = queries.slice(threshold.slice) if threshold.slice else {}
    if family := histogram_of(measure):
        if threshold.per != "run":
            return Fault(name, family, {})
        under = threshold.quantile is not None and threshold.comparison in (">=", "<") and threshold.value > 0
        score = {"score": measure.source} if measure.kind == "score" else {}
        bound = max(0, threshold.value - JUST_UNDER * under)  # No bucket's bound is under 0.
        return Fault(name, SLICE_SCORE if where else family, {**where, **score}, bound, condition.is_ceiling)
    bad = Count("runs")
    if rate := rate_of(measure):
        bad = rate.numerator if condition.is_ceiling else rate.misses or rate.denominator
    elif measure.kind == "rule" and condition.is_ceiling != (condition.statistic == "pass_rate"):
        bad = Count("rule_verdicts", {"rule": measure.rules, "verdict": "fail"})
    elif measure.kind == "signal" and condition.is_ceiling:
        bad = Count("signal_runs", {"signal": labels.signal(measure.source)})
    return Fault(name, f"slice_{bad.family}" if where else bad.family, {**where, **bad.labels})


def faults(labels: Labels) -> list[Fault]:
    contract = labels.contract
    found = [of_rule(name) for name, rule in contract.rubric.items() if rule.hard]
    found += [of_rate(rate) for rate in RATES if rate.alert]
    for condition in conditions(contract):
        with contextlib.suppress(Unmeasurable):
            found.append(of_condition(condition, labels))
    return list({fault.name: fault for fault in found}.values())
