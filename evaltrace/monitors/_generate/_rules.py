"""The Prometheus rule file, and the promtool tests that go with it."""

import math
from typing import Any

from evaltrace.monitors._generate import _changes, _limits, _rate_alerts, _safety
from evaltrace.monitors._generate._context import Alert, Context, NotBuilt, literal
from evaltrace.monitors._generate._dashboard import RUNBOOK_PANEL, uid
from evaltrace.monitors._generate._examples import Example
from evaltrace.monitors._queries import duration, selector

_BUILDERS = (
    _safety.safety, _limits.of_conditions, _rate_alerts.alerts, _changes.regressions, _limits.spend, _changes.drift,
    _safety.blindness,
)  # fmt: skip


def plan_alerts(plan: Context) -> tuple[list[Alert], list[NotBuilt]]:
    found = [item for build in _BUILDERS for item in build(plan)]
    disabled = plan.settings.disable
    alerts = {(item.name, *item.labels.values()): item for item in found if isinstance(item, Alert)}
    not_built = [item for item in found if isinstance(item, NotBuilt) and item.alert not in disabled]
    not_built += [NotBuilt(name, "it is listed under `monitoring.alerts.disable`") for name in disabled]
    return [alert for alert in alerts.values() if alert.name not in disabled], not_built


def _rule(alert: Alert, plan: Context) -> dict[str, Any]:
    contract, name = plan.contract, f"Evaltrace{alert.name}"
    dashboard = f"{plan.settings.grafana_url.rstrip('/')}/d/{uid(contract)}"
    published = plan.settings.runbook_url
    labels = {"severity": alert.severity, "owner": contract.owner or "unowned", "feature": contract.feature}
    return {
        "alert": name,
        "expr": alert.expr,
        **({"for": duration(alert.wait_seconds)} if alert.wait_seconds else {}),
        "labels": {key: literal(value) for key, value in (labels | alert.labels).items()},
        "annotations": {
            "summary": alert.summary,
            "runbook_url": f"{published}#{name.lower()}" if published else f"{dashboard}?viewPanel={RUNBOOK_PANEL}",
            "dashboard_url": dashboard + "{{ with $labels.variant }}?var-variant={{ . | urlquery }}{{ end }}",
        },
    }


def rule_file(alerts: list[Alert], plan: Context) -> dict[str, Any]:
    """One group, so that the alerts see what was recorded in the same evaluation."""
    labels = {"feature": plan.contract.feature}
    recorded = [{"record": name, "expr": expr, "labels": dict(labels)} for name, expr in plan.recorded.items()]
    rules = [*recorded, *(_rule(alert, plan) for alert in alerts)]
    return {"groups": [{"name": f"evaltrace {plan.contract.feature}", "rules": rules}]}


def _test(alert: Alert, plan: Context, title: str, example: Example, fires: bool) -> dict[str, Any]:
    traffic, long = plan.canary, plan.settings.long_window
    seconds = traffic.seconds + math.ceil(alert.wait_seconds / long) * long
    samples = math.ceil(seconds / traffic.interval_seconds)
    firing = selector("ALERTS", alertname=f"Evaltrace{alert.name}", alertstate="firing", **alert.labels)
    return {
        "name": " ".join([alert.name, *(f"({value})" for value in alert.labels.values()), title]),
        "interval": duration(traffic.interval_seconds),
        "input_series": [{"series": s.selector, "values": f"{s.start:g}+{s.step:.12g}x{samples}"} for s in example],
        "promql_expr_test": [
            {
                "expr": f"count({firing})",
                "eval_time": duration(seconds),
                "exp_samples": [{"labels": "{}", "value": 1}] if fires else [],
            }
        ],
    }


def test_file(alerts: list[Alert], plan: Context, rule_file_name: str) -> dict[str, Any]:
    tests = []
    for alert in alerts:
        tests.append(_test(alert, plan, "fires", alert.firing, True))
        tests += [_test(alert, plan, f"is quiet on {what}", example, False) for what, example in alert.quiet.items()]
    return {"rule_files": [rule_file_name], "evaluation_interval": duration(plan.settings.long_window), "tests": tests}
