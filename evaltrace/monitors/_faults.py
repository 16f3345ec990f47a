"""The events that an alert complains of. Pages are split by them, and each has a latest trace."""

from bisect import bisect_right
from collections.abc import Mapping

from msgspec import Struct

from evaltrace.contract import Condition, conditions
from evaltrace.monitors._families import FAMILIES, Key
from evaltrace.monitors._labels import JUST_UNDER, Labels, histogram_of
from evaltrace.monitors._queries import Match, Queries, Unmeasurable, rate_of
from evaltrace.monitors._rates import RATES
from evaltrace.monitors._rates._rate import Rate


class Fault(Struct, frozen=True):
    name: str  # The label `fault` of evaltrace_last_trace.
    family: str
    labels: Mapping[str, Match]
    bound: float | None = None  # Of a histogram: the bucket bound that parts the bad runs from the rest.
    above: bool = True

    def counts(self, key: Key, labels: Labels) -> bool:
        """Whether this series holds such events."""
        if key[0] != self.family:
            return False
        found = dict(zip(FAMILIES[self.family].labels, key[2:], strict=False))
        for label, wanted in self.labels.items():
            if wanted is not None and found[label] not in ([wanted] if isinstance(wanted, str) else wanted):
                return False
        if self.bound is None:
            return True
        return (int(key[-1]) >= bisect_right(labels.buckets[self.family], self.bound)) == self.above


def of_rule(rule: str) -> Fault:
    return Fault(f"rule {rule}", "rule_verdicts", {"rule": rule, "verdict": "fail"})


def of_rate(rate: Rate) -> Fault:
    bad = rate.misses or rate.numerator
    return Fault(rate.name, bad.family, bad.labels)


def of_condition(condition: Condition, labels: Labels) -> Fault | None:
    """None where no single run is to blame, as when there are too few of something."""
    measure, threshold, name = condition.measure, condition.threshold, f"condition {condition.text}"
    if condition.problem or not (measure and threshold):
        return None
    if family := histogram_of(measure):
        if threshold.slice or threshold.per != "run" or threshold.value < 0:
            return None
        under = threshold.quantile is not None and threshold.comparison in (">=", "<") and threshold.value
        score = {"score": measure.source} if measure.kind == "score" else {}
        return Fault(name, family, score, threshold.value - JUST_UNDER * bool(under), condition.is_ceiling)
    if rate := rate_of(measure):
        return _of_rate_condition(name, condition, rate, labels)
    if measure.kind == "rule" and condition.is_ceiling != (condition.statistic == "pass_rate"):
        return Fault(name, "rule_verdicts", {"rule": measure.rules, "verdict": "fail"})
    if measure.kind == "signal" and condition.is_ceiling:
        return Fault(name, "signal_runs", {"signal": labels.signal(measure.source)})
    return None


def _of_rate_condition(name: str, condition: Condition, rate: Rate, labels: Labels) -> Fault | None:
    assert condition.threshold
    if not (bad := rate.numerator if condition.is_ceiling else rate.misses):
        return None
    if not condition.threshold.slice:
        return Fault(name, bad.family, bad.labels)
    try:
        key, values = Queries(labels.contract, 1, labels=labels).slice(condition.threshold.slice)
    except Unmeasurable:
        return None
    return Fault(name, f"slice_{bad.family}", {"slice": key, "value": values, **bad.labels})


def faults(labels: Labels) -> list[Fault]:
    contract = labels.contract
    found = [
        *(of_rule(name) for name, rule in contract.rubric.items() if rule.hard),
        *(of_rate(rate) for rate in RATES if rate.alert),
        *(of_condition(condition, labels) for condition in conditions(contract)),
    ]
    return list({fault.name: fault for fault in found if fault}.values())
