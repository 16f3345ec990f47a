"""The alerts on drift, and their account of what moved."""

from collections.abc import Iterator

from evaltrace.monitors._families import metric
from evaltrace.monitors._generate._context import Alert, Context
from evaltrace.monitors._generate._drift_rules import FULL_HISTORY_DAYS, candidates, latest, step_seconds
from evaltrace.monitors._generate._template import SHARE, ask, each, same
from evaltrace.monitors._queries import any_of, duration, quote
from evaltrace.monitors._rates._errors import ERROR_RATE

_VARIANT, _SIGNAL = same("variant"), same("signal")


def _what_moved(plan: Context) -> str:
    item = (_VARIANT, _SIGNAL, same("item"), same("window"))
    of_top = {"item": ".Labels.item", "window": ".Labels.window"}
    words = (
        " {{ .Labels.item }}:"
        + each(latest(plan, "share", *item), f" {SHARE}", **of_top)
        + " of runs in the last {{ .Labels.window }}, against"
        + each(latest(plan, "usual_share", *item), f" {SHARE}", **of_top)
        + "."
    )
    return each(f"topk(1, {latest(plan, 'item_score', _VARIANT, _SIGNAL)})", words)


def _what_changed(plan: Context) -> str:
    """Each running build of the variant, against the baseline's or against its own of the days before."""

    def commonest(matcher: str, offset: str = "") -> str:
        return f"topk(1, count_over_time({plan.read('drift:build', matcher)}[3d]{offset}))"

    baseline = f"variant={quote(plan.contract.rollout.baseline)}"
    is_candidate = latest(plan, "build", _VARIANT, f"variant=~{quote(any_of(candidates(plan)))}")
    beside = f"topk(1, {latest(plan, 'build', baseline)}) and on () {is_candidate}"
    before = f"{beside} or on () {commonest(_VARIANT, ' offset 1d')} or on () {commonest(_VARIANT)}"
    now = f"group by ({', '.join(plan.components)}) ({latest(plan, 'build', _VARIANT)})"
    differs = (
        "{{ range $name, $now := .Labels }}{{ $was := index $old.Labels $name }}{{ if ne $now $was }}"
        ' {{ $name }} was {{ or $was "unset" }}, and is {{ $now }}.{{ end }}{{ end }}'
    )
    return f"{{{{ range $old := {ask(before)} }}}}{each(f'topk(3, {now})', differs)}{{{{ end }}}}"


def _fleet(plan: Context) -> Alert:
    named = quote(any_of(candidates(plan)))
    young = f"{latest(plan, 'history_days', _VARIANT, f'variant!~{named}')} < {FULL_HISTORY_DAYS}"
    caveat = each(young, f" There are under {FULL_HISTORY_DAYS} days of history, so this may be a weekly pattern.")
    # A candidate that was withdrawn would otherwise drift for as long as the longest window.
    running = f"{plan.read('drift:step')}[{duration(24 * step_seconds(plan))}]"
    gone = f"{latest(plan, 'detected', f'variant=~{named}')} unless on (variant) last_over_time({running})"
    usual = plan.baseline.rate(ERROR_RATE, 0.1)
    return Alert(
        name="Drift",
        expr=f"{latest(plan, 'detected')} == 1\nunless ({gone})",
        summary="{{ $labels.signal }} has drifted." + _what_moved(plan) + _what_changed(plan) + caveat,
        firing=usual + plan.canary.rate(ERROR_RATE, 0.3),
        quiet={"a canary like the baseline": usual + plan.canary.rate(ERROR_RATE, 0.1)},
    )


def _from_reference(plan: Context) -> Alert:
    """Only a process has read the saved reference, so this one rests on the gauges."""

    def side(family: str, side: str, **labels: str) -> str:
        return f"avg by (item) ({plan.short.series(metric(family), _VARIANT, _SIGNAL, side=side, **labels)})"

    changed = plan.short.series(metric("drift_component_changed"), _VARIANT)
    moved = [
        each(side("drift_quantile", "before", at="p95"), " p95 went from {{ .Value | humanize }}"),
        each(side("drift_quantile", "after", at="p95"), " to {{ .Value | humanize }}."),
        each(side("drift_share", "before"), f" {{{{ .Labels.item }}}} was in {SHARE} of runs."),
        each(side("drift_share", "after"), f" {{{{ .Labels.item }}}} is now in {SHARE}."),
        each(f"max by (component) ({changed}) == 1", " {{ .Labels.component }} has changed."),
    ]
    drifted, runs = plan.short.highest("drift_detected", by=["signal"]), plan.read("runs:long")
    detected = plan.canary.gauge(1, "drift_detected", "duration")
    return Alert(
        name="Drift",
        expr=f"{drifted} == 1\nand on (feature, variant) {plan.guard(runs)}",
        summary="{{ $labels.signal }} has drifted from the saved reference." + "".join(moved),
        labels={"against": "reference"},
        firing=plan.canary.healthy() + detected,
        quiet={
            "no drift": plan.canary.healthy() + plan.canary.gauge(0, "drift_detected", "duration"),
            "a variant that no longer gets traffic": plan.trickle.healthy() + detected,
        },
    )


def alerts(plan: Context) -> Iterator[Alert]:
    yield _fleet(plan)
    if plan.contract.monitoring.drift.reference:
        yield _from_reference(plan)
