"""Everything that one look at a stage checks."""

from collections.abc import Iterable, Iterator

from evaltrace._text import duration, plural, some
from evaltrace.contract import ROLLBACK, Condition, Contract, conditions, measures
from evaltrace.monitors import NO_STAGE, RATES, Labels, Match, Unmeasurable, selector
from evaltrace.monitors import duration as promql_duration
from evaltrace.release._canary import Counts, canary_verdict
from evaltrace.release._live import FATAL, LiveThresholds
from evaltrace.release._prometheus import Prometheus, Unavailable, Vector, total
from evaltrace.release._state import SHADOW, StageFinding, State

DATA = "data"  # The check that holds while Prometheus is unreachable or behind.
_FEEDBACK = tuple(rate.name for rate in RATES if rate.needs_feedback)
_FAILURES = "failure_rate"
_LONGEST_CONVERSATION = 10  # Runs. It stands in while conversations are still open, and so not yet counted.


def _needs_feedback(condition: Condition) -> bool:
    return bool(condition.measure and condition.measure.source in _FEEDBACK)


def data_problem(findings: Iterable[StageFinding]) -> str | None:
    return next((found.reason for found in findings if found.check == DATA and found.decision == "hold"), None)


def compared_rates(contract: Contract, labels: Labels) -> list[str]:
    """The rates on which the canary has to match the baseline."""
    named = [measure for measure in measures(contract) if measure.online]
    # A signal that is only listed in `online_monitoring` has no direction: it may count something good.
    signals = [labels.signal(m.source) for m in named if m.kind == "signal" and m.lower_is_better]
    optional = [rate.canary_check for rate in RATES if rate.canary_check and rate.name in labels.watched]
    return list(dict.fromkeys([_FAILURES, "error_rate", *optional, *(s for s in signals if s in labels.checks)]))


class StageCheck:
    """After `take()`, `findings` holds what was learnt, even if Prometheus failed halfway."""

    def __init__(self, contract: Contract, state: State, prometheus: Prometheus) -> None:
        self.findings: list[StageFinding] = []
        self.limitations: list[str] = []
        self._contract, self._state, self._prometheus = contract, state, prometheus
        self._labels = Labels(contract)
        self._shadow, self._final = state.stage == SHADOW, state.stage == state.stages[-1]
        self._variant = contract.rollout.shadow if self._shadow else state.canary
        self._rates = compared_rates(contract, self._labels)
        self._conditions = [c for c in conditions(contract) if c.key != "success_metric" or c.threshold]
        # Every test that could roll back by chance, at every stage, has an equal part of the error budget.
        chancy = [c for c in self._conditions if c.key in FATAL and not c.problem and c.statistic != "count"]
        self._tests = len(self._rates) * (len(state.stages) - 1) + len(chancy) * len(state.stages)

    @property
    def waits_for_feedback(self) -> bool:
        asked = "feedback_delay" in self._contract.rollout.model_fields_set
        if self._final:
            return any(condition.key == ROLLBACK and _needs_feedback(condition) for condition in self._conditions)
        return not self._shadow and (asked or any(rate in _FEEDBACK for rate in self._rates))

    def take(self) -> None:
        try:
            for finding in self._all():
                self.findings.append(finding)
        except Unavailable as error:
            self.findings.append(StageFinding(DATA, "hold", str(error)))

    def _series(self, family: str, variant: Match, **labels: Match) -> str:
        return selector(f"evaltrace_{family}_total", feature=self._contract.feature, variant=variant, **labels)

    def _in_stage(self, family: str, **labels: Match) -> Vector:
        series = self._series(family, (self._variant, self._state.baseline), **labels)
        return self._prometheus.increase(series, self._state.stage_started)

    def _all(self) -> Iterator[StageFinding]:
        if self._shadow:
            yield self._time_floor()
        yield from self._hard_rules()
        runs = total(self._in_stage("runs"), variant=self._variant)
        yield self._freshness(runs)
        # An app behind Argo or Flagger does not know the stage, and labels none.
        stage = (self._state.stage, NO_STAGE)
        conversations = self._in_stage("conversations", stage=stage)
        ended = total(conversations, variant=self._variant)
        yield self._traffic(runs, ended)
        if self._shadow:
            yield from self._strata()
        if not self._final:
            checks = (self._in_stage(f"conversation_{part}", stage=stage) for part in ("failures", "checks"))
            yield from self._comparisons(conversations, *checks)
        live = LiveThresholds(
            contract=self._contract,
            labels=self._labels,
            state=self._state,
            prometheus=self._prometheus,
            variant=self._variant,
            bar=self._tests / self._contract.rollout.error_budget,
            independent=min(1, max(ended / max(runs, 1), 1 / _LONGEST_CONVERSATION)),
        )
        for condition in self._conditions:
            if not self._final or condition.key in FATAL:
                yield from self._condition(condition, live)

    def _time_floor(self) -> StageFinding:
        hours = self._contract.rollout.shadow_hours
        if hours < 24:
            self.limitations.append("Shadow is set to under 24 hours, so it may not see a whole day's traffic.")
        elapsed = self._prometheus.now - self._state.stage_started
        if elapsed >= hours * 3600:
            return StageFinding("shadow time", "promote", f"{duration(elapsed)} have passed")
        return StageFinding(
            "shadow time", "hold", f"waiting for {duration(hours * 3600 - elapsed)} more of {hours:g} h"
        )

    def _hard_rules(self) -> Iterator[StageFinding]:
        if hard := [name for name, rule in self._contract.rubric.items() if rule.hard]:
            variants = (self._state.canary, self._contract.rollout.shadow)
            series = self._series("rule_verdicts", variants, rule=hard, verdict="fail")
            found = self._prometheus.increase(series, self._state.started)
            if failed := [f"{rule} failed {plural(n, 'time')}" for rule in hard if (n := total(found, rule=rule))]:
                yield StageFinding("hard rules", "rollback", ", ".join(failed))
            elif unseen := [rule for rule in hard if found and not any(labels["rule"] == rule for labels, _ in found)]:
                yield StageFinding(
                    "hard rules", "hold", f"the app does not report {some(unseen)}; give it this contract"
                )
            elif found:
                yield StageFinding("hard rules", "promote", "none has failed since the rollout began")
            else:
                yield StageFinding("hard rules", "hold", "the app reports none of them")

    def _freshness(self, runs: float) -> StageFinding:
        series, limit = self._series("runs", self._variant), self._contract.rollout.stale_after
        # Every process exports zeros for every variant. Only one that ran the candidate speaks for it.
        newest = self._prometheus.number(f"max(timestamp({series})" + (f" and {series} > 0)" if runs else ")"))
        if newest is None:
            return StageFinding(DATA, "hold", f"Prometheus has no recent sample of {series}")
        if (age := self._prometheus.now - newest) > limit:
            return StageFinding(
                DATA, "hold", f"the newest sample is {duration(age)} old; the limit is {duration(limit)}"
            )
        window = promql_duration(self._prometheus.now - self._state.stage_started + limit)
        ours = f"last_over_time({self._series('runs', None)}[{window}])"
        if down := self._prometheus.vector(f"up == 0 and on (job, instance) {ours}"):
            return StageFinding(
                DATA, "hold", f"scrapes are failing for {some(labels['instance'] for labels, _ in down)}"
            )
        return StageFinding(DATA, "promote", f"the newest sample is {duration(age)} old")

    def _traffic(self, runs: float, ended: float) -> StageFinding:
        now, contract = self._prometheus.now, self._contract
        quiet = contract.monitoring.alerts.no_data_after
        if not runs:
            return StageFinding(
                "traffic", "hold", f'waiting for runs with variant "{self._variant}"; there have been none'
            )
        old_enough = now - quiet > self._state.stage_started
        if old_enough and not total(self._prometheus.increase(self._series("runs", self._variant), now - quiet)):
            return StageFinding("traffic", "hold", f"the candidate is idle: no run in the last {duration(quiet)}")
        seen = f"{plural(ended, 'conversation')} ended, {plural(runs, 'run')}"
        if self._shadow or ended >= contract.rollout.min_conversations:
            return StageFinding("traffic", "promote", seen)
        waiting = f"waiting for {contract.rollout.min_conversations:,} conversations: {seen}"
        if not ended:
            idle = duration(contract.monitoring.conversation_idle)
            waiting += f'. One counts after {idle} of silence, if its stage is "{self._state.stage}" or unset'
        return StageFinding("traffic", "hold", waiting)

    def _strata(self) -> Iterator[StageFinding]:
        strata = self._contract.rollout.strata
        if not strata:
            self.limitations.append("`rollout.strata` is empty, so shadow does not wait for any rare case.")
            return
        found = self._in_stage("stratum_runs")
        for name, stratum in strata.items():
            live, replayed = (total(found, variant=self._variant, stratum=name, replayed=r) for r in ("false", "true"))
            seen = f"{live + replayed:,.0f} of {stratum.count:,} ({live:,.0f} live, {replayed:,.0f} replayed)"
            if (short := stratum.count - live - replayed) > 0:
                yield StageFinding(f"stratum {name}", "hold", f"waiting for {short:,.0f} more: {seen}")
            else:
                yield StageFinding(f"stratum {name}", "promote", seen)

    def _comparisons(self, conversations: Vector, failures: Vector, checks: Vector) -> Iterator[StageFinding]:
        def counts(rate: str, variant: str) -> Counts:
            if rate == _FAILURES:  # A conversation that needs review is no success.
                ended = total(conversations, variant=variant)
                return ended - total(conversations, variant=variant, verdict="pass"), ended
            checked = total(checks, variant=variant, check=rate)
            return min(total(failures, variant=variant, check=rate), checked), checked

        rollout = self._contract.rollout
        for rate in self._rates:
            baseline, canary = counts(rate, self._state.baseline), counts(rate, self._variant)
            verdict = canary_verdict(
                baseline=baseline, canary=canary, margin=rollout.margin, alpha=rollout.error_budget, metrics=self._tests
            )
            if self._shadow:  # It ends on time and strata, and need not prove a match.
                if verdict.decision == "rollback":
                    yield StageFinding(rate, "rollback", verdict.reason)
            elif rate != _FAILURES and not baseline[1] and not canary[1]:
                self.limitations.append(f"{rate} is not compared: neither build has reported it in this stage.")
            elif baseline[1] and canary[1]:
                yield StageFinding(rate, verdict.decision, verdict.reason)
            else:
                yield StageFinding(rate, "hold", f"the {'baseline' if canary[1] else 'canary'} has no outcome yet")

    def _condition(self, condition: Condition, live: LiveThresholds) -> Iterator[StageFinding]:
        if self._shadow and _needs_feedback(condition):
            return  # Nobody sees a shadow's answers.
        try:
            if condition.problem:
                raise Unmeasurable(condition.problem)
            finding = live.check(condition)
        except Unmeasurable as reason:
            self.limitations.append(f'{condition.key} "{condition.text}" is not watched: {reason}.')
            return
        # A score may need an answer key, which live traffic lacks.
        excusable = condition.key not in FATAL and condition.measure and condition.measure.kind == "score"
        if finding:
            yield finding
        elif self._shadow or (excusable and not live.measured_on_baseline(condition)):
            self.limitations.append(f'{condition.key} "{condition.text}" is not checked: no live run reports it.')
        else:
            missing = "feedback" if _needs_feedback(condition) else "a run that reports it"
            yield StageFinding(condition.text, "hold", f"waiting for {missing}")
