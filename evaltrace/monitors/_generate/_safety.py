"""Alerts on hard rules and on leaks."""

from collections.abc import Iterator

from evaltrace.monitors._families import metric
from evaltrace.monitors._faults import of_rule
from evaltrace.monitors._generate._causes import explain, instances
from evaltrace.monitors._generate._context import Alert, Context, NotBuilt
from evaltrace.monitors._generate._template import NUMBER, same
from evaltrace.monitors._queries import duration

_STORE_FAILURES = "evaltrace_store_hard_failures_total"


def _any(plan: Context, family: str, by: str, **labels: str | list[str]) -> str:
    """Above 0 after a single event, even one that came before the process was first scraped."""
    series = plan.short.series(metric(family), **labels)
    new = f"{series} unless last_over_time({series}[{plan.long.window}] offset {plan.short.window})"
    rise = plan.short.increase(family, by=[by], **labels)
    return f"{rise} > 0\nor sum by (feature, variant, {by}) ({new}) > 0"


def _store_failure(plan: Context, rule: str) -> Alert:
    """Every process exports the same total, so none is added to another, and a new one brings no news."""
    series, short, by = plan.short.series(_STORE_FAILURES), plan.short.window, "max by (feature, variant, rule)"
    now, before = f"{by} ({series})", f"{by} (max_over_time({series}[{duration(plan.windows[-1])}] offset {short}))"
    named = {"variant": plan.contract.rollout.canary, "rule": rule}
    return Alert(
        name="StoreHardFailure",
        expr=f"{by} (increase({series}[{short}])) > 0\nor {now} > {before}\nor {now} > 0 unless {before}",
        summary="The hard rule {{ $labels.rule }} failed, by the count in the fleet's store.",
        annotations=explain(plan, of_rule(rule), own_rule=True),
        firing=plan.canary.fleet(_STORE_FAILURES, 0, 1, **named),
        quiet={"an old failure": plan.canary.fleet(_STORE_FAILURES, 1, 0, **named)},
    )


def safety(plan: Context) -> Iterator[Alert | NotBuilt]:
    traffic = plan.canary
    if hard := [name for name, rule in plan.contract.rubric.items() if rule.hard]:
        yield Alert(
            name="HardFailure",
            expr=_any(plan, "rule_verdicts", "rule", rule=hard, verdict="fail"),
            summary="The hard rule {{ $labels.rule }} failed.",
            annotations=explain(plan, of_rule(hard[0]), own_rule=True),
            firing=traffic.counter(1, "rule_verdicts", hard[0], "fail"),
            quiet={"an old failure": traffic.gauge(1, "rule_verdicts", hard[0], "fail")},
        )
        yield _store_failure(plan, hard[0])
    else:
        yield NotBuilt("HardFailure", "no rule has `hard: true`")
    probe, short = metric("redaction_probe_ok"), plan.short.window
    probes, withheld, exporters = (
        plan.short.series(name, same("variant"), reason=reason)
        for name, reason in ((probe, None), (metric("dropped"), "literal"), (metric("unguarded_exporters"), None))
    )
    yield Alert(
        name="RedactionProbeFailed",
        expr=f"min by (feature, variant) (min_over_time({plan.short.series(probe)}[{plan.short.window}])) == 0",
        summary="A marker sent down the live pipeline was not redacted.",
        annotations=instances(f"min_over_time({probes}[{short}]) == 0"),
        firing=traffic.gauge(0, "redaction_probe_ok"),
        quiet={"a probe that passes": traffic.gauge(1, "redaction_probe_ok")},
    )
    counted, probed = (f"count by (feature) ({plan.short.series(name)})" for name in (metric("runs"), probe))
    yield Alert(
        name="RedactionProbeMissing",
        expr=f"{counted} unless {probed}",
        wait_seconds=plan.settings.long_window,
        summary="Metrics arrive, but no result of the redaction probe.",
        firing=traffic.healthy(),
        quiet={"a probe that passes": traffic.healthy() + traffic.gauge(1, "redaction_probe_ok")},
    )
    yield Alert(
        name="SecretWithheld",
        expr=_any(plan, "dropped", "reason", reason="literal"),
        summary="A listed secret got past the filter, and was stopped only by the last check.",
        annotations=instances(f"{withheld} > 0"),
        firing=traffic.counter(1, "dropped", "literal"),
        quiet={"another kind of drop": traffic.counter(1, "dropped", "queue_full")},
    )
    yield Alert(
        name="UnguardedExporter",
        expr=f"{plan.short.highest('unguarded_exporters')} > 0",
        summary=f"{NUMBER} of the app's exporters get spans that have not been redacted.",
        annotations=instances(f"{exporters} > 0"),
        firing=traffic.gauge(1, "unguarded_exporters"),
        quiet={"every exporter guarded": traffic.gauge(0, "unguarded_exporters")},
    )
