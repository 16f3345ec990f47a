"""Alerts on limits: the contract's conditions, and the daily spend."""

from collections.abc import Iterator

from msgspec.structs import replace

from evaltrace.contract import ROLLBACK, Condition
from evaltrace.monitors._faults import Fault, of_condition
from evaltrace.monitors._generate import _drift_alerts, _evidence
from evaltrace.monitors._generate._causes import explain
from evaltrace.monitors._generate._context import Alert, Check, Context, NotBuilt
from evaltrace.monitors._generate._examples import either_side
from evaltrace.monitors._generate._template import NUMBER, PERCENT, literal
from evaltrace.monitors._labels import bound_label
from evaltrace.monitors._queries import Queries, Query, Unmeasurable, is_drift, rate_of, share

_NAMES = {
    ROLLBACK: "RollbackCondition",
    "safety_constraint": "SafetyConstraint",
    "latency_budget": "LatencyBudget",
    "cost_budget": "CostBudget",
    "quality_threshold": "QualityThreshold",
    "success_metric": "QualityThreshold",
}
_OPPOSITE = {"<": ">=", "<=": ">", ">": "<=", ">=": "<", "==": "!=", "!=": "=="}


def of_conditions(plan: Context) -> Iterator[Alert | NotBuilt]:
    for condition in plan.conditions:
        if condition.threshold or condition.problem:
            try:
                yield _of_condition(plan, condition)
            except Unmeasurable as error:
                yield NotBuilt(_NAMES[condition.key], str(error), condition.text, condition.line)
    limited = {plan.labels.signal(c.measure.source) for c in plan.conditions if c.measure and c.threshold}
    for signal in plan.labels.signals:
        if signal not in limited:
            reason = f'it is counted, but has no limit. Add one, such as "{signal} > 5%", to `rollback_condition`'
            yield NotBuilt(_NAMES[ROLLBACK], reason, signal, plan.contract.line("online_monitoring"))


def _as_check(condition: Condition, fault: Fault) -> Check | None:
    """A mean, a rate, or a quantile as the share of runs within its bound. None for the rest."""
    measure, threshold = condition.measure, condition.threshold
    assert measure and threshold
    floor, rate, is_rate = not condition.is_ceiling, rate_of(measure), condition.statistic in ("rate", "pass_rate")
    check = Check(
        name=f"{condition.key}: {condition.text}",
        ask=lambda queries: queries.measure(condition),
        limit=threshold.value,
        is_floor=floor,
    )
    # "== 0", and "== 100%" of a rate, are limits too. Any other equality has two bad sides.
    is_extreme = check.allows_none and not condition.breached(threshold.value) and (is_rate or not floor)
    if is_drift(measure) or (threshold.comparison in ("==", "!=") and not is_extreme):
        return None
    if is_rate:
        is_counted = not threshold.slice and rate and floor == bool(rate.misses)
        check = replace(check, conversations=rate.conversations if rate and is_counted else None)
        # Nothing is over 100%, so a limit that is breached only there cannot be weighed.
        return None if threshold.value == (not floor) else check
    if condition.statistic == "mean":
        # Nothing is better than a cost of 0 or a score of 1, so no other run can make up for one that misses it.
        return replace(check, is_mean=not check.allows_none or (floor and measure.kind != "score"))
    if not threshold.quantile or fault.bound is None or threshold.value < 0 or (floor and threshold.quantile == 1):
        return None
    bound = bound_label(fault.bound)

    def within(queries: Queries) -> Query:
        runs = queries.increase(f"{fault.family}_count", by=(), **fault.labels)
        return share(queries.increase(f"{fault.family}_bucket", by=(), le=bound, **fault.labels), runs)

    return replace(check, ask=within, limit=threshold.quantile, is_floor=fault.above)


def _unweighed(plan: Context, condition: Condition) -> tuple[str, bool]:
    """The alert's expression, and whether it needs `min_runs`."""
    assert condition.threshold
    comparison = condition.threshold.comparison
    breach = f"{comparison if condition.key == ROLLBACK else _OPPOSITE[comparison]} {condition.threshold.value!r}"
    if is_drift(condition.measure):
        return f"{_drift_alerts.detected(plan)} {breach}", False
    short, long, recent = (plan.queries(s).measure(condition) for s in (*plan.windows[:2], plan.recent_seconds))
    if condition.statistic == "total":
        return f"sum by (feature) ({long.value}) {breach}", False
    if condition.statistic == "count" and condition.is_ceiling:
        return f"round({long.value}) {breach}\nand {short.value} > 0", False
    if condition.statistic == "count":
        return f"round({long.value}) {breach}\nand {plan.guard(long.count)}", True
    value = "\nor ".join(f"{query.value} and {plan.guard(query.count)}" for query in (long, recent))
    return f"round({value}, 1e-9) {breach}", True


def _of_condition(plan: Context, condition: Condition) -> Alert:
    fault, threshold = of_condition(condition, plan.labels), condition.threshold
    assert threshold
    bad, good = either_side(condition)
    if bad is None or good is None:
        raise Unmeasurable(f"it would {'never' if bad is None else 'always'} fire. Check its number")
    is_rate, drifts = condition.statistic in ("rate", "pass_rate"), is_drift(condition.measure)
    found = "." + _drift_alerts.account(plan) if drifts else f", at {PERCENT if is_rate else NUMBER}."
    if check := _as_check(condition, fault):
        expr, needs_runs = _evidence.breached(plan, check), not check.allows_none
        if condition.statistic == "quantile":
            expr, found = f"1 - ({expr})" if check.is_floor else expr, f", with {PERCENT} of runs beyond it."
        elif is_rate:
            bad = (threshold.value + (not check.is_floor)) / 2
    else:
        expr, needs_runs = _unweighed(plan, condition)
    quiet = {f"a value of {good:g}": plan.canary.at(condition, good)}
    if needs_runs and not threshold.for_seconds:
        quiet["too little traffic"] = plan.trickle.at(condition, bad)
    verb = "is met" if condition.key == ROLLBACK else "is missed"
    return Alert(
        name=_NAMES[condition.key],
        expr=expr,
        summary=f'The {condition.key.replace("_", " ")} "{literal(condition.text)}" {verb}{found}',
        annotations=explain(plan, fault, check=check, is_daily=condition.statistic == "total"),
        check=check,
        reads_drift=drifts,
        wait_seconds=threshold.for_seconds,
        labels={"condition": condition.text},
        firing=plan.canary.at(condition, bad),
        quiet=quiet,
    )


def spend(plan: Context) -> Iterator[Alert | NotBuilt]:
    daily = [c for c in plan.conditions if c.key == "cost_budget" and c.statistic == "total" and not c.problem]
    stated = [c.threshold.value for c in daily if c.threshold and c.measure and c.measure.source == "cost"]
    if not (budget := min(stated, default=None)):
        yield NotBuilt("DailySpend", 'there is no daily budget. Add "<= 50 USD per day" to `cost_budget`')
        return
    limit = round(budget * plan.settings.spend_ratio, 9)
    cost = plan.short.series("evaltrace_run_cost_usd_sum")
    yield Alert(
        name="DailySpend",
        expr=f"sum by (feature) (increase({cost}[1d])) > {limit!r}",
        summary=f"{NUMBER} USD was spent in a day; the budget is {budget:g}.",
        firing=plan.canary.in_a_day("run_cost_usd", limit * 1.1),
        quiet={"spending within the limit": plan.canary.in_a_day("run_cost_usd", limit * 0.9)},
    )
