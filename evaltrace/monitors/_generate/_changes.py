"""Alerts on change: against the baseline variant, against a variant's own past, and drift."""

from collections.abc import Callable, Iterator

from evaltrace.contract import measures
from evaltrace.monitors._families import metric
from evaltrace.monitors._generate._context import NUMBER, Alert, Context, literal
from evaltrace.monitors._generate._examples import Example, Traffic
from evaltrace.monitors._queries import Match, selector
from evaltrace.monitors._rates._verdicts import PASS_RATE


def _regression(plan: Context, record: str, comparison: str, ratio: float, **labels: Match) -> str:
    """Fires on either comparison: with the baseline variant now, or with the variant's median over the past day."""

    def recorded(kind: str, variant: str | None = None) -> str:
        return selector(f"evaltrace:{record}:{kind}", feature=plan.contract.feature, variant=variant, **labels)

    baseline = f"on (feature) group_left () {ratio!r} * {recorded('guarded', plan.contract.rollout.baseline)}"
    past = f"{ratio!r} * quantile_over_time(0.5, {recorded('guarded')}[1d] offset {plan.long.window})"
    return "\nor ".join(
        f"{recorded('guarded')} {comparison} {usual}\n  and {recorded('short')} {comparison} {usual}"
        for usual in (baseline, past)
    )


def _cases(
    plan: Context, at: Callable[[Traffic, float], Example], usual: float, worse: float
) -> tuple[Example, dict[str, Example]]:
    baseline = at(plan.baseline, usual)
    return baseline + at(plan.canary, worse), {
        "a canary like the baseline": baseline + at(plan.canary, usual),
        "too little traffic": baseline + at(plan.trickle, worse),
    }


def regressions(plan: Context) -> Iterator[Alert]:
    ratio = plan.settings.latency_ratio
    firing, quiet = _cases(plan, lambda traffic, s: traffic.histogram("run_duration_seconds", s), 0.01, 0.02 * ratio)
    yield Alert(
        name="LatencyRegression",
        expr=_regression(plan, "p95_seconds", ">", ratio),
        summary=f"p95 duration is {{{{ $value | humanizeDuration }}}}, over {ratio:g} times the baseline's.",
        firing=firing,
        quiet=quiet,
    )
    yield _quality(plan, None)
    lower = {measure.source for measure in measures(plan.contract) if measure.lower_is_better}
    yield from (_quality(plan, score) for score in plan.labels.scores if score not in lower)


def _quality(plan: Context, score: str | None) -> Alert:
    """Of a score's mean, or else of the pass rate."""

    def at(traffic: Traffic, value: float) -> Example:
        return traffic.histogram("run_score", value, score) if score else traffic.rate(PASS_RATE, value)

    ratio = plan.settings.quality_ratio
    firing, quiet = _cases(plan, at, 1, ratio * 0.9)
    what = f"The mean of {literal(score)}" if score else "The pass rate"
    return Alert(
        name="QualityRegression",
        expr=_regression(plan, "mean_score" if score else "pass_rate", "<", ratio, score=score),
        summary=f"{what} is {NUMBER}, under {ratio * 100:g}% of the baseline's.",
        labels={"measure": f"score {score}" if score else "pass rate"},
        firing=firing,
        quiet=quiet,
    )


def _each(series: str, words: str, *, by_signal: bool = True) -> str:
    """A template that says `words` for each of the series that share the alert's labels."""
    names = ["feature", "variant", *["signal"] * by_signal]
    query = series.replace("{", "{" + "".join(f"{name}=%q, " for name in names))
    return (
        f"{{{{ range printf `{query}` {' '.join(f'$labels.{name}' for name in names)} | query }}}}{words}{{{{ end }}}}"
    )


def _what_moved() -> str:
    p95, share = metric("drift_quantile") + '{at="p95", side="%s"}', metric("drift_share") + '{side="%s"}'
    number, percent = "{{ .Value | humanize }}", "{{ .Value | humanizePercentage }}"
    parts = [
        _each(f"avg({p95 % 'before'})", f" p95 went from {number}"),
        _each(f"avg({p95 % 'after'})", f" to {number}."),
        _each(f"avg by (item) ({share % 'before'})", f" {{{{ .Labels.item }}}} was in {percent} of runs."),
        _each(f"avg by (item) ({share % 'after'})", f" {{{{ .Labels.item }}}} is now in {percent}."),
        _each(f"max by (component) ({metric('drift_component_changed')}{{}}) == 1",
              " {{ .Labels.component }} has changed.", by_signal=False),
    ]  # fmt: skip
    return "".join(parts)


def drift(plan: Context) -> Iterator[Alert]:
    *_, runs = plan.both(lambda queries: queries.rate(PASS_RATE))
    drifted = plan.short.highest("drift_detected", by=["signal"])
    detected = plan.canary.gauge(1, "drift_detected", "duration")
    yield Alert(
        name="Drift",
        expr=f"{drifted} == 1\nand on (feature, variant) {plan.guard(runs)}",
        summary="{{ $labels.signal }} has drifted." + _what_moved(),
        firing=plan.canary.healthy() + detected,
        quiet={
            "no drift": plan.canary.healthy() + plan.canary.gauge(0, "drift_detected", "duration"),
            "a variant that no longer gets traffic": plan.trickle.healthy() + detected,
        },
    )
