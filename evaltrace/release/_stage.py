"""Everything that one look at a stage checks."""

from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor

from evaltrace._text import duration, plural, some
from evaltrace.contract import ROLLBACK, Condition, Contract, conditions, measures
from evaltrace.monitors import RATES, Labels, Match, Unmeasurable, selector
from evaltrace.monitors import duration as promql_duration
from evaltrace.release._canary import canary_verdict
from evaltrace.release._live import FATAL, FEEDBACK, LiveThresholds, needs_feedback
from evaltrace.release._outcomes import FAILURES, Outcomes, read_outcomes
from evaltrace.release._prometheus import CONNECTIONS, Prometheus, Unavailable, Vector, total
from evaltrace.release._routing import BALANCE, ROUTING, Fleet, read_fleet, read_sample, routing_findings
from evaltrace.release._state import SHADOW, StageFinding, State

DATA = "data"  # The check that holds while Prometheus is unreachable or behind, or the store is away.
_USERS = "users"
_NO_RUNS = "there have been none"
_LONGEST_CONVERSATION = 10  # Runs. It stands in while conversations are still open, and so not yet counted.


def data_problem(findings: Iterable[StageFinding]) -> str | None:
    return next((found.reason for found in findings if found.check == DATA and found.decision == "hold"), None)


def is_in_doubt(findings: Iterable[StageFinding]) -> bool:
    return any(found.check in (DATA, ROUTING, BALANCE, _USERS) and found.decision == "hold" for found in findings)


def has_no_runs(findings: Sequence[StageFinding]) -> bool:
    unused = any(found.check == "traffic" and found.reason.endswith(_NO_RUNS) for found in findings)
    return unused and not data_problem(findings)


def compared_rates(contract: Contract, labels: Labels) -> list[str]:
    """The rates on which the canary has to match the baseline."""
    named = [measure for measure in measures(contract) if measure.online]
    # A signal that is only listed in `online_monitoring` has no direction: it may count something good.
    signals = [labels.signal(m.source) for m in named if m.kind == "signal" and m.lower_is_better]
    optional = [rate.canary_check for rate in RATES if rate.canary_check and rate.name in labels.watched]
    return list(dict.fromkeys([FAILURES, "error_rate", *optional, *(s for s in signals if s in labels.checks)]))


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
            return any(condition.key == ROLLBACK and needs_feedback(condition) for condition in self._conditions)
        return not self._shadow and (asked or any(rate in FEEDBACK for rate in self._rates))

    def take(self) -> None:
        with ThreadPoolExecutor(CONNECTIONS) as pool:
            try:
                for finding in self._all(pool):
                    self.findings.append(finding)
            except Unavailable as error:
                self.findings.append(StageFinding(DATA, "hold", str(error)))

    def _series(self, family: str, variant: Match, **labels: Match) -> str:
        return selector(f"evaltrace_{family}_total", feature=self._contract.feature, variant=variant, **labels)

    def _in_stage(self, family: str, **labels: Match) -> Vector:
        series = self._series(family, (self._variant, self._state.baseline), **labels)
        return self._prometheus.increase(series, self._state.stage_started)

    def _all(self, pool: Executor) -> Iterator[StageFinding]:
        contract, state, prometheus = self._contract, self._state, self._prometheus
        is_split = not (self._shadow or self._final)
        # All is asked at once, so that a look takes a few round trips however much the contract watches.
        hard = pool.submit(list, self._hard_rules())
        counted = pool.submit(read_outcomes, contract, state, prometheus, self._variant, pool)
        asked_fleet = pool.submit(read_fleet, contract, prometheus)
        sample = pool.submit(read_sample, contract, state, prometheus) if is_split else None
        asked_runs = pool.submit(self._in_stage, "runs")
        if self._shadow:
            yield self._time_floor()
        yield from hard.result()
        runs = total(asked_runs.result(), variant=self._variant)
        freshness, is_idle = pool.submit(self._freshness, runs), pool.submit(self._is_idle)
        outcomes, fleet = counted.result(), asked_fleet.result()
        ended = outcomes.count(self._variant, "ended")
        live = LiveThresholds(
            contract=contract,
            labels=self._labels,
            state=state,
            prometheus=prometheus,
            variant=self._variant,
            bar=self._tests / contract.rollout.error_budget,
            independent=min(1, max(ended / max(runs, 1), 1 / _LONGEST_CONVERSATION)),
            runs=runs,
        )
        watched = [condition for condition in self._conditions if not self._final or condition.key in FATAL]
        conditions = [pool.submit(self._condition, condition, live) for condition in watched]
        if fleet.store_away:
            yield StageFinding(DATA, "hold", f"the store is away for {some(fleet.store_away)}")
        yield freshness.result()
        yield self._traffic(runs, ended, is_idle=is_idle.result())
        if self._shadow:
            yield from self._strata()
        doubts = []
        if sample:
            routing = routing_findings(contract, state.percent, fleet, sample.result(), outcomes)
            doubts = [*routing, *self._users(outcomes, fleet)]
        yield from doubts
        if not self._final:
            is_unfair = state.misrouted or fleet.store_away or any(found.check != BALANCE for found in doubts)
            for found in self._comparisons(outcomes):
                if is_unfair and found.decision == "rollback":
                    yield StageFinding(found.check, "hold", f"{found.reason}, on counts that are in doubt")
                else:
                    yield found
        for result in (one.result() for one in conditions):
            if isinstance(result, str):
                self.limitations.append(result)
            elif result:
                yield result
        self.limitations += outcomes.limitations

    def _users(self, outcomes: Outcomes, fleet: Fleet) -> Iterator[StageFinding]:
        ended = sum(outcomes.count(arm, "ended") for arm in (self._variant, self._state.baseline))
        if self._contract.rollout.unit != "user" or not ended:
            return
        if not outcomes.users:
            yield StageFinding(_USERS, "hold", "no run names one. Call label(user=), and give the app this contract")
        elif outcomes.users < ended:
            self.limitations.append("Conversations that name no user are counted as a user each.")
        if fleet.can_split:
            self.limitations.append("Without a store, a user is counted once on each instance that they reach.")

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
            stored = self._stored_failures(self._series("store_hard_failures", variants, rule=hard))
            counts = {rule: max(total(found, rule=rule), total(stored, rule=rule)) for rule in hard}
            if failed := [f"{rule} failed {plural(n, 'time')}" for rule, n in counts.items() if n]:
                yield StageFinding("hard rules", "rollback", ", ".join(failed))
            elif unseen := [rule for rule in hard if found and not any(labels["rule"] == rule for labels, _ in found)]:
                yield StageFinding(
                    "hard rules", "hold", f"the app does not report {some(unseen)}; give it this contract"
                )
            elif found:
                yield StageFinding("hard rules", "promote", "none has failed since the rollout began")
            else:
                yield StageFinding("hard rules", "hold", "the app reports none of them")

    def _stored_failures(self, series: str) -> Vector:
        """Also those of a pod that died before its next scrape. Every pod gives the fleet's total."""
        since, by = self._state.started, "by (variant, rule)"
        window = promql_duration(self._prometheus.now - since)
        first = (
            f"max {by} ({self._prometheus.latest(series, since, 0)}) or min {by} (min_over_time({series}[{window}]))"
        )
        return self._prometheus.vector(f"(max {by} ({series}) - ({first})) > 0")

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

    def _is_idle(self) -> bool:
        since = self._prometheus.now - self._contract.monitoring.alerts.no_data_after
        series = self._series("runs", self._variant)
        return since > self._state.stage_started and not total(self._prometheus.increase(series, since))

    def _traffic(self, runs: float, ended: float, *, is_idle: bool) -> StageFinding:
        contract, unit = self._contract, self._contract.rollout.unit
        if not runs:
            return StageFinding("traffic", "hold", f'waiting for runs with variant "{self._variant}"; {_NO_RUNS}')
        if is_idle:
            quiet = duration(contract.monitoring.alerts.no_data_after)
            return StageFinding("traffic", "hold", f"the candidate is idle: no run in the last {quiet}")
        seen = f"{plural(ended, unit)} {'seen' if unit == 'user' else 'ended'}, {plural(runs, 'run')}"
        if self._shadow or ended >= contract.rollout.min_conversations:
            return StageFinding("traffic", "promote", seen)
        waiting = f"waiting for {contract.rollout.min_conversations:,} {unit}s: {seen}"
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

    def _comparisons(self, outcomes: Outcomes) -> Iterator[StageFinding]:
        rollout = self._contract.rollout
        for rate in self._rates:
            baseline, canary = outcomes.rate(rate, self._state.baseline), outcomes.rate(rate, self._variant)
            verdict = canary_verdict(
                baseline=baseline, canary=canary, margin=rollout.margin, alpha=rollout.error_budget, metrics=self._tests
            )
            if self._shadow:  # It ends on time and strata, and need not prove a match.
                if verdict.decision == "rollback":
                    yield StageFinding(rate, "rollback", verdict.reason)
            elif rate != FAILURES and rate not in outcomes.reported and not baseline[1] and not canary[1]:
                self.limitations.append(f"{rate} is not compared: neither build has reported it in this stage.")
            elif baseline[1] and canary[1]:
                yield StageFinding(rate, verdict.decision, verdict.reason)
            else:
                yield StageFinding(rate, "hold", f"the {'baseline' if canary[1] else 'canary'} has no outcome yet")

    def _condition(self, condition: Condition, live: LiveThresholds) -> StageFinding | str | None:
        """A text is a limitation."""
        if self._shadow and needs_feedback(condition):
            return None  # Nobody sees a shadow's answers.
        try:
            if condition.problem:
                raise Unmeasurable(condition.problem)
            if finding := live.check(condition):
                return finding
        except Unmeasurable as reason:
            return f'{condition.key} "{condition.text}" is not watched: {reason}.'
        # A score may need an answer key, which live traffic lacks.
        excusable = condition.key not in FATAL and condition.measure and condition.measure.kind == "score"
        if self._shadow or (excusable and not live.measured_on_baseline(condition)):
            return f'{condition.key} "{condition.text}" is not checked: no live run reports it.'
        missing = "feedback" if needs_feedback(condition) else "a run that reports it"
        return StageFinding(condition.text, "hold", f"waiting for {missing}")
