"""The alerts on drift, and their account of what moved."""

from collections.abc import Iterator

from evaltrace.monitors._families import metric
from evaltrace.monitors._generate._context import Alert, Context, tagged
from evaltrace.monitors._generate._drift_rules import FULL_HISTORY_DAYS, candidates, latest
from evaltrace.monitors._generate._template import SHARE, ask, each, same
from evaltrace.monitors._queries import any_of, drift_step_seconds, duration, quote

_VARIANT, _SIGNAL = same("variant"), same("signal")


def _what_moved(plan: Context, *matchers: str) -> str:
    item = (_VARIANT, _SIGNAL, same("item"), same("window"))
    of_top = {label: f".Labels.{label}" for label in ("signal", "item", "window")}
    words = (
        ("" if matchers else " {{ .Labels.signal }},")
        + " {{ .Labels.item }}:"
        + each(latest(plan, "share", *item), f" {SHARE}", **of_top)
        + " of runs in the last {{ .Labels.window }}, against"
        + each(latest(plan, "usual_share", *item), f" {SHARE}", **of_top)
        + "."
    )
    return each(f"topk(1, {latest(plan, 'item_score', _VARIANT, *matchers)})", words)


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


def account(plan: Context, *matchers: str) -> str:
    """What moved most among the signals that match, and what was deployed."""
    named = quote(any_of(candidates(plan)))
    young = f"{latest(plan, 'history_days', _VARIANT, f'variant!~{named}')} < {FULL_HISTORY_DAYS}"
    caveat = each(young, f" There are under {FULL_HISTORY_DAYS} days of history, so this may be a weekly pattern.")
    return _what_moved(plan, *matchers) + _what_changed(plan) + caveat


def _in_fleet(plan: Context) -> str:
    # A candidate that was withdrawn would otherwise drift for as long as the longest window.
    running = f"{plan.read('drift:step')}[{duration(24 * drift_step_seconds(plan.contract))}]"
    named = f"variant=~{quote(any_of(candidates(plan)))}"
    gone = f"{latest(plan, 'detected', named)} unless on (variant) last_over_time({running})"
    return f"({latest(plan, 'detected')}\nunless ({gone}))"


def _from_gauges(plan: Context) -> str:
    runs = plan.queries(plan.recent_seconds).increase("runs")
    return f"({plan.short.highest('drift_detected', by=['signal'])}\nand on (feature, variant) {plan.guard(runs)})"


def detected(plan: Context) -> str:
    """By variant: 1 where EvaltraceDrift would fire, and 0 where drift is judged and there is none."""
    found = _in_fleet(plan)
    if plan.contract.monitoring.drift.reference:
        found += f"\nor {tagged(_from_gauges(plan), 'against', 'reference')}"
    return f"max by (feature, variant) ({found})"


def _fleet(plan: Context) -> Alert:
    return Alert(
        name="Drift",
        expr=f"{_in_fleet(plan)} == 1",
        reads_drift=True,
        summary="{{ $labels.signal }} has drifted." + account(plan, _SIGNAL),
        firing=plan.canary.drifting(True),
        quiet={"a canary like the baseline": plan.canary.drifting(False)},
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
    gauge = plan.canary.gauge(1, "drift_detected", "duration")
    return Alert(
        name="Drift",
        expr=f"{_from_gauges(plan)} == 1",
        summary="{{ $labels.signal }} has drifted from the saved reference." + "".join(moved),
        labels={"against": "reference"},
        firing=plan.canary.healthy() + gauge,
        quiet={
            "no drift": plan.canary.healthy() + plan.canary.gauge(0, "drift_detected", "duration"),
            "a variant that no longer gets traffic": plan.trickle.healthy() + gauge,
        },
    )


def alerts(plan: Context) -> Iterator[Alert]:
    yield _fleet(plan)
    if plan.contract.monitoring.drift.reference:
        yield _from_reference(plan)
