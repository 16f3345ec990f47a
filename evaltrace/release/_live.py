"""The contract's thresholds, budgets and rollback conditions, checked against live metrics."""

from msgspec import Struct

from evaltrace._text import figure, plural
from evaltrace.contract import ROLLBACK, Condition, Contract
from evaltrace.monitors import OTHER, RATES, Labels, Queries, histogram_of
from evaltrace.release._canary import Decision, evidence_above
from evaltrace.release._prometheus import Prometheus, total
from evaltrace.release._state import StageFinding, State

FATAL = (ROLLBACK, "safety_constraint")  # A breach of any other key only stops promotion.
FEEDBACK = tuple(rate.name for rate in RATES if rate.needs_feedback)


def needs_feedback(condition: Condition) -> bool:
    return bool(condition.measure and condition.measure.source in FEEDBACK)


class LiveThresholds(Struct, frozen=True, kw_only=True):
    contract: Contract
    labels: Labels
    state: State
    prometheus: Prometheus
    variant: str
    bar: float  # The evidence that a rollback needs.
    independent: float  # Conversations per run: the turns of one conversation tend to fail together.
    runs: float  # In this stage.

    def queries(self, variant: str | tuple[str, ...] | None) -> Queries:
        window = max(1, self.prometheus.now - self.state.stage_started)
        return Queries(self.contract, window, variant=variant, labels=self.labels)

    def check(self, condition: Condition) -> StageFinding | None:
        """None when nothing was measured. Raises Unmeasurable if no series could decide it."""
        assert condition.threshold
        daily = condition.threshold.per == "day"  # A day's spend is the feature's, whichever build ran it up.
        query = self.queries(None if daily else self.variant).measure(condition)
        if condition.statistic == "count" and (events := self._events(condition)) is not None:
            breached = condition.breached(events)
            return self._finding(condition, f"{events:,.0f} so far", breached=breached, certain=condition.is_ceiling)
        value, runs = self.prometheus.number(query.value), self.prometheus.number(query.count)
        if value is None or not runs:
            return None
        unit = "rate" if condition.statistic in ("rate", "pass_rate") else condition.threshold.unit
        seen = f"{figure(value, unit)} over about {plural(max(runs, 1), 'run')}"
        breached = condition.breached(value)
        return self._finding(
            condition, seen, breached=breached, certain=breached and self._certain(condition, value, runs)
        )

    def measured_on_baseline(self, condition: Condition) -> bool:
        return bool(self.prometheus.number(self.queries(self.state.baseline).measure(condition).count))

    def _finding(self, condition: Condition, seen: str, *, breached: bool, certain: bool) -> StageFinding:
        decision: Decision = "hold"
        if not breached:
            decision, words = "promote", "not met" if condition.key == ROLLBACK else "met"
        elif condition.key not in FATAL:
            words = "missed"
        elif certain and not self._has_lasted(condition):
            words = "breached, but not for as long as the condition says"
        elif certain:
            decision, words = "rollback", "breached"
        else:
            words = "breached, but it may yet be chance"
        return StageFinding(condition.text, decision, f"{seen}: {words}")

    def _has_lasted(self, condition: Condition) -> bool:
        """For "... for 30 minutes": the stage is that old, and no third of that time was within the limit."""
        if not (seconds := condition.threshold.for_seconds if condition.threshold else 0):
            return True
        now = self.prometheus.now
        if now - self.state.stage_started < seconds:
            return False
        is_count = condition.statistic == "count"
        query = Queries(self.contract, seconds / 3, variant=self.variant, labels=self.labels).measure(condition).value
        thirds = [total(found) for n in range(3) if (found := self.prometheus.vector(query, now - n * seconds / 3))]
        return bool(thirds) and all(map(bool if is_count and condition.is_ceiling else condition.breached, thirds))

    def _events(self, condition: Condition) -> float | None:
        assert condition.measure and condition.threshold
        measure, state = condition.measure, self.state
        # What must never happen is counted from the start, so that nothing is lost between two stages.
        never = condition.breached(1) and condition.is_ceiling
        queries = self.queries((self.variant, self.contract.rollout.shadow) if never else self.variant)
        if measure.kind == "rule":
            series = queries.series("evaltrace_rule_verdicts_total", rule=measure.rules, verdict="fail")
        elif (signal := self.labels.signal(measure.source)) != OTHER:
            series = queries.series("evaltrace_signals_total", signal=signal)
        else:
            return None
        found = self.prometheus.increase(series, state.started if never else state.stage_started)
        return total(found) if found else None

    def _as_rate(self, condition: Condition, value: float) -> tuple[float, float] | None:
        """The share of bad runs, and the share that is allowed."""
        assert condition.threshold and condition.measure
        threshold, limit = condition.threshold, condition.threshold.value
        if threshold.quantile is not None and (histogram := histogram_of(condition.measure)):
            score = condition.measure.source if condition.measure.kind == "score" else None
            query = self.queries(self.variant).increase(f"{histogram}_bucket", by=["le"], score=score)
            buckets = {float(labels["le"]): runs for labels, runs in self.prometheus.vector(query)}
            if limit not in buckets or not max(buckets.values()):
                return None
            value, limit = 1 - buckets[limit] / max(buckets.values()), 1 - threshold.quantile
        elif condition.statistic not in ("rate", "pass_rate") and not (
            condition.measure.kind == "score" and 0 < limit < 1
        ):
            return None
        if not 0 <= value <= 1:
            return None
        return (value, limit) if condition.is_ceiling else (1 - value, 1 - limit)

    def _certain(self, condition: Condition, value: float, runs: float) -> bool:
        """A rate that is looked at again and again crosses its limit by chance, so it has to be shown."""
        if (rate := self._as_rate(condition, value)) is None:
            return runs >= self.contract.rollout.min_conversations
        bad, allowed = rate
        if not 0 < allowed < 1:
            return bad > 0 or runs >= self.contract.rollout.min_conversations
        young = self.prometheus.now - self.state.stage_started < self.contract.rollout.feedback_delay
        if young and needs_feedback(condition) and self.runs > runs:
            # Overrides come sooner than acceptances, so for now silence may mean either.
            bad, runs = bad * runs / self.runs, self.runs
        runs *= self.independent
        return evidence_above(bad * runs, runs, allowed) >= self.bar
