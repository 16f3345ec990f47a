"""Alerts on limits: the contract's conditions, and the daily spend."""

from collections.abc import Iterator

from evaltrace.contract import ROLLBACK, Condition
from evaltrace.monitors._faults import of_condition
from evaltrace.monitors._generate import _evidence
from evaltrace.monitors._generate._causes import explain
from evaltrace.monitors._generate._context import Alert, Check, Context, NotBuilt
from evaltrace.monitors._generate._examples import either_side
from evaltrace.monitors._generate._template import NUMBER, PERCENT, literal
from evaltrace.monitors._labels import bound_label
from evaltrace.monitors._queries import Queries, Query, Unmeasurable, rate_of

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


def _as_check(plan: Context, condition: Condition) -> Check | None:
    """A rate or a quantile, as a share of bad runs that is allowed. None for the rest, and where none is allowed."""
    measure, threshold, name = condition.measure, condition.threshold, f"{condition.key}: {condition.text}"
    assert measure and threshold
    if threshold.comparison in ("==", "!="):
        return None
    if condition.statistic in ("rate", "pass_rate") and 0 < threshold.value < 1:
        rate, floor = rate_of(measure), not condition.is_ceiling
        return Check(
            name=name,
            ask=lambda queries: queries.measure(condition),
            allowed=1 - threshold.value if floor else threshold.value,
            is_floor=floor,
            conversations=rate.conversations if rate and not threshold.slice and floor == bool(rate.misses) else None,
        )
    fault = of_condition(condition, plan.labels)
    if not (fault and fault.bound and threshold.quantile and threshold.quantile < 1):
        return None
    bound = bound_label(fault.bound)

    def within(queries: Queries) -> Query:
        runs = queries.increase(f"{fault.family}_count", by=(), **fault.labels)
        return Query(
            f"({queries.increase(f'{fault.family}_bucket', by=(), le=bound, **fault.labels)} / ({runs} > 0))", runs
        )

    allowed = 1 - threshold.quantile if fault.above else threshold.quantile
    return Check(name=name, ask=within, allowed=allowed, is_floor=fault.above)


def _of_condition(plan: Context, condition: Condition) -> Alert:
    short, long, count = plan.both(lambda queries: queries.measure(condition))
    assert condition.threshold
    bad, good = either_side(condition)
    if bad is None or good is None:
        raise Unmeasurable(f"it would {'never' if bad is None else 'always'} fire. Check its number")
    comparison = condition.threshold.comparison
    breach = f"{comparison if condition.key == ROLLBACK else _OPPOSITE[comparison]} {condition.threshold.value!r}"
    quiet = {f"a value of {good:g}": plan.canary.at(condition, good)}
    value = PERCENT if condition.statistic in ("rate", "pass_rate") else NUMBER
    found, wait = f"at {value}", condition.threshold.for_seconds
    if check := _as_check(plan, condition):
        expr = _evidence.breached(plan, check)
        if condition.statistic == "quantile":
            found = f"with {PERCENT} of runs beyond it"
        else:
            expr, bad = "1 - " * check.is_floor + expr, (condition.threshold.value + (not check.is_floor)) / 2
        quiet |= {} if wait else {"too little traffic": plan.trickle.at(condition, bad)}
    elif condition.statistic == "total":
        expr = f"sum by (feature) ({long}) {breach}"
    elif condition.statistic == "count" and condition.is_ceiling:
        expr = f"round({long}) {breach}\nand{plan.matching} {short} > 0"
    else:
        # Rounded, so that the mean of many scores of 0.9 is not under 0.9.
        step = 1 if condition.statistic == "count" else 1e-9
        tests = [f"round({value}, {step}) {breach}" for value in (long, short)]
        expr = f"\nand{plan.matching} ".join([*tests[: 1 if condition.statistic == "count" else 2], plan.guard(count)])
        quiet["too little traffic"] = plan.trickle.at(condition, bad)
    verb = "is met" if condition.key == ROLLBACK else "is missed"
    fault = of_condition(condition, plan.labels)
    return Alert(
        name=_NAMES[condition.key],
        expr=expr,
        summary=f'The {condition.key.replace("_", " ")} "{literal(condition.text)}" {verb}, {found}.',
        annotations=explain(plan, fault) if fault else {},
        check=check,
        wait_seconds=wait,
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
