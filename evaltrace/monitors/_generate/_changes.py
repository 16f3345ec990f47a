"""Alerts on change: against the baseline variant, and against a variant's own past."""

from collections.abc import Callable, Iterator

from evaltrace.contract import measures
from evaltrace.monitors._generate._context import Alert, Context
from evaltrace.monitors._generate._examples import Example, Traffic
from evaltrace.monitors._generate._template import NUMBER, literal
from evaltrace.monitors._queries import Match
from evaltrace.monitors._rates._verdicts import PASS_RATE


def _regression(plan: Context, record: str, comparison: str, ratio: float, **labels: Match) -> str:
    """Fires on either comparison: with the baseline variant now, or with the variant's median over the past day."""

    def recorded(kind: str, variant: str | None = None) -> str:
        return plan.read(f"{record}:{kind}", variant=variant, **labels)

    baseline = f"on (feature) group_left () {ratio!r} * {recorded('guarded', plan.contract.rollout.baseline)}"
    past = f"{ratio!r} * quantile_over_time(0.5, {recorded('guarded')}[1d] offset {plan.long.window})"
    value = recorded("guarded")
    if record == PASS_RATE.name:
        # The top of its likely range, three standard errors up: twenty runs miss a tenth by chance every week.
        value = f"sin(clamp_max(asin(sqrt({value})) + 1.5 / sqrt({plan.read('runs:long')}), pi() / 2)) ^ 2"
    return "\nor ".join(
        f"{recorded('guarded')} and {value} {comparison} {usual}\n  and {recorded('short')} {comparison} {usual}"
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
