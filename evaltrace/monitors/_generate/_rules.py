"""The Prometheus rule file, and the promtool tests that go with it."""

import math
from collections.abc import Iterable
from typing import Any
from urllib.parse import urlencode

from evaltrace.monitors._generate import (
    _blindness,
    _changes,
    _drift_alerts,
    _drift_rules,
    _evidence,
    _limits,
    _rate_alerts,
    _safety,
)
from evaltrace.monitors._generate._context import Alert, Context, NotBuilt, Record
from evaltrace.monitors._generate._dashboard import RUNBOOK_PANEL, uid
from evaltrace.monitors._generate._examples import Example
from evaltrace.monitors._generate._panels import PLACES
from evaltrace.monitors._generate._template import literal
from evaltrace.monitors._queries import drift_step_seconds, duration, selector

_BUILDERS = (
    _safety.safety, _limits.of_conditions, _rate_alerts.alerts, _changes.regressions, _limits.spend,
    _drift_alerts.alerts, _blindness.alerts,
)  # fmt: skip
_MOST_EVALUATIONS = 8  # A test does not sit out a longer `for`: it checks that the alert is pending.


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
    labels |= plan.scope.labels
    place = urlencode({f"var-{name}": labels[name] for name in PLACES if name in labels})
    variant = "{{ with $labels.variant }}" + ("&" if place else "?") + "var-variant={{ . | urlquery }}{{ end }}"
    return {
        "alert": name,
        "expr": alert.expr,
        **({"for": duration(alert.wait_seconds)} if alert.wait_seconds else {}),
        "labels": {key: literal(value) for key, value in (labels | alert.labels).items()},
        "annotations": {
            "summary": alert.summary,
            **alert.annotations,
            "runbook_url": f"{published}#{name.lower()}" if published else f"{dashboard}?viewPanel={RUNBOOK_PANEL}",
            "dashboard_url": dashboard + (place and f"?{place}") + variant,
        },
    }


def _recorded(records: Iterable[Record], plan: Context) -> list[dict[str, Any]]:
    labels = {"feature": plan.contract.feature, **plan.scope.labels}
    return [{"record": f"evaltrace:{r.name}", "expr": r.expr, "labels": labels | r.labels} for r in records]


def rule_file(alerts: list[Alert], plan: Context) -> dict[str, Any]:
    """The alerts are in the first group, with what they must see recorded in the same evaluation."""
    name = f"evaltrace {plan.contract.feature}" + (plan.scope.text and f" {{{plan.scope.text}}}")
    checks = [alert.check for alert in alerts if alert.check and not alert.check.allows_none]
    recorded = _recorded([*plan.records, *_evidence.records(plan, checks)], plan)
    own = [record for alert in alerts for record in alert.step_records]
    steps = _recorded([*_evidence.step_records(plan, checks), *own, *_blindness.step_records(plan)], plan)
    groups = [
        {"name": name, "rules": [*recorded, *(_rule(alert, plan) for alert in alerts)]},
        {"name": f"{name}: steps", "interval": plan.short.window, "rules": steps},
    ]
    if any(alert.reads_drift for alert in alerts):
        drift, interval = _recorded(_drift_rules.records(plan), plan), duration(drift_step_seconds(plan.contract))
        groups.append({"name": f"{name}: drift", "interval": interval, "rules": drift})
    return {"groups": groups}


def _test(alert: Alert, plan: Context, title: str, example: Example, fires: bool) -> dict[str, Any]:
    traffic, long = plan.canary, plan.settings.long_window
    waits = math.ceil(alert.wait_seconds / long)
    state = "firing" if waits <= _MOST_EVALUATIONS else "pending"
    seconds = traffic.seconds + waits * long * (state == "firing")
    samples = math.ceil(seconds / traffic.interval_seconds)
    firing = selector("ALERTS", alertname=f"Evaltrace{alert.name}", alertstate=state, **alert.labels)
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
    return {
        "rule_files": [rule_file_name],
        "evaluation_interval": duration(plan.settings.long_window),
        # promtool evaluates every group at every step. In Prometheus each sees what the others last wrote.
        "group_eval_order": [group["name"] for group in reversed(rule_file(alerts, plan)["groups"])],
        "tests": [] if plan.scope.example is None else tests,
    }
