"""Alerts on change: against the baseline variant, and against a variant's own past."""

import math
from collections.abc import Callable, Iterator

from evaltrace.contract import measures
from evaltrace.monitors._families import metric
from evaltrace.monitors._generate import _evidence
from evaltrace.monitors._generate._context import Alert, Check, Context, Record, tagged
from evaltrace.monitors._generate._examples import Example, Traffic
from evaltrace.monitors._generate._template import NUMBER, PERCENT, each, literal, same
from evaltrace.monitors._labels import DURATION_BOUNDS, bound_label
from evaltrace.monitors._queries import Queries, Query, duration, share
from evaltrace.monitors._rates._verdicts import PASS_RATE

_DURATION, _QUANTILE = "run_duration_seconds", 0.95


def _usual(plan: Context, measure: str, ask: Callable[[Queries], Query], stricter: str) -> Iterator[Record]:
    """A variant is held to its own median over the longest window, or to the baseline's if that is stricter."""
    named, recent = {"measure": measure}, ask(plan.queries(plan.recent_seconds))
    yield Record("usual:recent", f"{recent.value}\nand {plan.guard(recent.count)}", named)

    def median(variant: str | None = None) -> str:
        series = plan.read("usual:recent", variant=variant, **named)
        past = f"{series}[{duration(plan.windows[-1])}] offset {plan.long.window}"
        return f"max by (feature, variant) (quantile_over_time(0.5, {past}))"

    baseline = f"on (feature) group_left () {median(plan.contract.rollout.baseline)}"
    yield Record("usual", f"{median()} {stricter} {baseline}\nor 0 * {recent.count} + {baseline}\nor {median()}", named)


def _cases(
    plan: Context, at: Callable[[Traffic, float], Example], usual: float, worse: float
) -> tuple[Example, dict[str, Example]]:
    baseline = at(plan.baseline, usual)
    return baseline + at(plan.canary, worse), {
        "a canary like the baseline": baseline + at(plan.canary, usual),
        "too little traffic": baseline + at(plan.trickle, worse),
    }


def _latency(plan: Context) -> Alert:
    """A p95 is over a limit when more than 5% of runs are, and such a share can be weighed."""
    ratio = plan.settings.latency_ratio
    limit = f"clamp({ratio!r} * {plan.read('usual', measure='p95')}, {DURATION_BOUNDS[0]}, {DURATION_BOUNDS[-1]})"
    bounds = "\nor ".join(tagged(f"vector({bound!r})", "le", bound_label(bound)) for bound in DURATION_BOUNDS)
    buckets = f"group by (feature, variant, le) ({plan.short.series(f'{metric(_DURATION)}_bucket')})"
    apart = f"{buckets} * on (le) group_left () ({bounds})\n/ on (feature, variant) group_left () {limit}"
    # The limit falls between two bounds, which are half an octave apart. Each counts by how near it is.
    weights = Record("usual:bucket_weight", f"1 - 2 * abs(log2({apart})) > 0")

    def slow(queries: Queries) -> Query:
        runs, within = queries.increase(f"{_DURATION}_count"), queries.increase(f"{_DURATION}_bucket", by=["le"])
        over = f"({runs} - ignoring (le) group_right () {within})"
        weighted = f"{over} * on (feature, variant, le) {plan.stepped(weights.name)}"
        return share(f"sum by (feature, variant) ({weighted})", runs)

    check = Check(name="latency regression", ask=slow, limit=1 - _QUANTILE)
    near = [bound for bound in DURATION_BOUNDS if abs(math.log2(bound / 0.01 / ratio)) < 0.75]
    firing, quiet = _cases(plan, lambda traffic, s: traffic.histogram(_DURATION, s, also=near), 0.01, 0.02 * ratio)
    usual = each(plan.stepped("usual", same("variant"), measure="p95"), " of {{ .Value | humanizeDuration }}")
    return Alert(
        name="LatencyRegression",
        expr=_evidence.breached(plan, check),
        check=check,
        step_records=[*_usual(plan, "p95", lambda queries: queries.quantile(_DURATION, _QUANTILE), "<"), weights],
        summary=f"{PERCENT} of runs take over {ratio:g} times the usual p95{usual}.",
        firing=firing,
        quiet=quiet,
    )


def _quality(plan: Context, score: str | None) -> Alert:
    """Of a score's mean, or else of the pass rate."""

    def ask(queries: Queries) -> Query:
        return queries.mean("run_score", score=score) if score else queries.rate(PASS_RATE)

    def at(traffic: Traffic, value: float) -> Example:
        return traffic.histogram("run_score", value, score) if score else traffic.rate(PASS_RATE, value)

    ratio, measure = plan.settings.quality_ratio, f"score {score}" if score else "pass rate"
    check = Check(
        name=f"regression of {measure}",
        ask=ask,
        limit=f"sum by (variant) ({ratio!r} * {plan.stepped('usual', measure=measure)})",
        is_floor=True,
        is_mean=bool(score),
        conversations=None if score else PASS_RATE.conversations,
    )
    firing, quiet = _cases(plan, at, 1, ratio * 0.9)
    what = f"The mean of {literal(score)}" if score else "The pass rate"
    usual = each(plan.stepped("usual", same("variant"), measure=measure), " {{ .Value | humanize }}")
    breached = _evidence.breached(plan, check)
    return Alert(
        name="QualityRegression",
        expr=tagged(breached, "score", score) if score else breached,
        check=check,
        step_records=list(_usual(plan, measure, ask, ">")),
        summary=f"{what} is {NUMBER}, under {ratio * 100:g}% of the usual{usual}.",
        labels={"measure": measure},
        firing=firing,
        quiet=quiet,
    )


def regressions(plan: Context) -> Iterator[Alert]:
    yield _latency(plan)
    yield _quality(plan, None)
    lower = {measure.source for measure in measures(plan.contract) if measure.lower_is_better}
    yield from (_quality(plan, score) for score in plan.labels.scores if score not in lower)
