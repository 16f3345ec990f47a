"""The alerts of the built-in rates, and their part of the runbook."""

from collections.abc import Iterator

from evaltrace.contract import RateLimits, alert_name
from evaltrace.monitors._faults import of_rate
from evaltrace.monitors._generate import _evidence
from evaltrace.monitors._generate._causes import explain
from evaltrace.monitors._generate._context import Alert, Check, Context, NotBuilt
from evaltrace.monitors._generate._template import PERCENT
from evaltrace.monitors._rates import RATES
from evaltrace.monitors._rates._rate import Rate, RateAlert

_FIRST_IN_RUNBOOK = ("no_evidence_rate", "override_rate", "satisfaction")  # The rest follow in the order of RATES.


def limited_rates(limits: RateLimits) -> list[tuple[Rate, RateAlert, float]]:
    """Each rate that has an alert, with its limit, in the contract's order."""
    order = list(RateLimits.model_fields)
    found = [(rate, rate.alert, getattr(limits, rate.name)) for rate in RATES if rate.alert]
    return sorted(found, key=lambda item: order.index(item[0].name))


def alerts(plan: Context) -> Iterator[Alert | NotBuilt]:
    for rate, alert, limit in limited_rates(plan.settings):
        yield _alert(plan, rate, alert, limit)


def _alert(plan: Context, rate: Rate, alert: RateAlert, limit: float) -> Alert | NotBuilt:
    name = alert_name(rate.name)
    worst, best = (0, 1) if alert.is_floor else (1, 0)
    if limit == worst:
        return NotBuilt(name, f"with `monitoring.alerts.{rate.name}` at {limit:g} it would never fire")
    check = Check(
        name=rate.name,
        ask=lambda queries: queries.rate(rate),
        limit=limit,
        is_floor=alert.is_floor,
        conversations=rate.conversations,
    )
    return Alert(
        name=name,
        expr=_evidence.breached(plan, check),
        check=check,
        summary=f"{PERCENT} {alert.summary}; the limit is {limit * 100:g}%.",
        annotations=explain(plan, of_rate(rate), check=check),
        firing=plan.canary.rate(rate, limit + (worst - limit) / 10),
        quiet={"a rate within the limit": plan.canary.rate(rate, limit + (best - limit) / 10)}
        | ({} if check.allows_none else {"too little traffic": plan.trickle.rate(rate, worst)}),
    )


def runbook_sections() -> str:
    texts = {rate.name: rate.alert.runbook.strip() for rate in RATES if rate.alert}
    names = dict.fromkeys([*_FIRST_IN_RUNBOOK, *texts])
    return "\n\n".join(f"## Evaltrace{alert_name(name)}\n\n{texts[name]}" for name in names)
