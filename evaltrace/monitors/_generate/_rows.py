"""The dashboard's rows. Each answers one question."""

from collections.abc import Callable, Iterator
from typing import Any

from evaltrace.contract import Contract
from evaltrace.monitors._families import metric
from evaltrace.monitors._generate._context import tagged
from evaltrace.monitors._generate._panels import COUNT, Panels
from evaltrace.monitors._generate._rate_alerts import limited_rates
from evaltrace.monitors._queries import drift_step_seconds, duration, is_kept_by_slice
from evaltrace.monitors._rates import RATES

_SHARE = "percentunit"
_DOTS = "Each dot is an exported run. Click it to open the trace, or give its id to `evaltrace explain`."


def _or_none(expr: str, label: str) -> str:
    """An empty table reads as a broken one, so it gets a row that says "none"."""
    return f'{expr} or on () label_replace(vector(0), "{label}", "none", "", "")'


def _health(p: Panels) -> Iterator[Any]:
    settings, now = p.plan.settings, p.now
    firing = p.ruled("ALERTS", alertstate="firing")
    yield p.stat("Alerts firing", f"count({firing}) or vector(0)", COUNT, 1, "For this feature.")
    for rate, alert, limit in limited_rates(settings):
        if tile := alert.tile:
            value = now.rate(rate).value
            yield p.stat(tile.title, value, _SHARE, limit, tile.about, floor=alert.is_floor, by_variant=True)
    probe = f"min({now.series(metric('redaction_probe_ok'))})"
    yield p.stat("Redaction works", probe, "bool_yes_no", 1, "A marker sent down the pipeline was removed.", floor=True)


def _faults(p: Panels) -> Iterator[Any]:
    whole = p.whole
    firing = p.ruled("ALERTS", alertstate="firing")
    yield p.table("Alerts", _or_none(f"max without (alertstate, owner) ({firing})", "alertname"))
    failures = whole.increase("rule_verdicts", by=["rule"], verdict="fail")
    yield p.table("Rules that failed", _or_none(f"sort_desc(round({failures}) > 0)", "rule"))
    steps = whole.increase("steps", by=["node", "status"], status=["error", "denied"])
    yield p.table("Steps that failed or were denied", _or_none(f"sort_desc(round({steps}) > 0)", "node"))
    dropped = whole.increase("dropped", by=["reason"])
    yield p.table("Dropped", _or_none(f"sort_desc(round({dropped}) > 0)", "reason"), "Spans and work given up.")
    yield from _drift(p)


def _drift(p: Panels) -> Iterator[Any]:
    lookback = duration(1.5 * drift_step_seconds(p.plan.contract))

    def recorded(name: str) -> str:
        return f"last_over_time({p.ruled(f'evaltrace:drift:{name}')}[{lookback}])"

    about = "1 is the limit. A signal has no line until there is a day to compare it with."
    yield p.lines("Drift", recorded("score"), COUNT, "{{signal}}", about)
    largest = f"topk by (variant, signal) (1, {recorded('item_score')} >= 1)"
    sides = (tagged(f"{recorded(name)} and {largest}", "side", name) for name in ("usual_share", "share"))
    about = "For each signal that is over its limit, the share of runs that moved most, and what is usual."
    yield p.table("What moved", _or_none(" or ".join(sides), "signal"), about, _SHARE)
    about = "With 0 only a canary is judged. Until 8, a weekend is not known, and only large moves count."
    yield p.stat("Days of history", f"max({recorded('history_days')}) or vector(0)", COUNT, 8, about, floor=True)


def _tools(p: Panels) -> Iterator[Any]:
    graph, by_node = p.graph, p.queries(p.graph.window, "node")
    yield p.lines("p95 duration by tool", by_node.quantile("step_duration_seconds", 0.95).value, "s", "{{node}}")
    calls = f"({by_node.increase('steps')} > 0)"
    errors = f"{by_node.increase('steps', status='error')} / {calls}"
    yield p.lines("Errors by tool", errors, _SHARE, "{{node}}", "Calls that failed, over calls.")
    used = f"{by_node.increase('node_runs')} / on (feature, variant) group_left () ({graph.increase('runs')} > 0)"
    yield p.lines("Runs that use each tool", used, _SHARE, "{{node}}")


def _slices(p: Panels) -> Iterator[Any]:
    graph, whole = (p.queries(window, "slice", "value") for window in ("$__rate_interval", "$__range"))
    yield p.table("Runs by slice", f"sort_desc(round({whole.increase('slice_runs')}) > 0)")
    for rate in filter(is_kept_by_slice, RATES):
        title, worst_first = rate.name.replace("_", " ").capitalize(), "sort" if rate.misses else "sort_desc"
        yield p.table(
            f"{title} by slice", _or_none(f"{worst_first}({whole.rate(rate, {}).value})", "slice"), unit=_SHARE
        )
    if p.plan.labels.scores:
        scored = p.queries("$__range", "slice", "value", "score")
        mean = f"{scored.increase('slice_score_points')} / ({scored.increase('slice_scored')} > 0)"
        yield p.table("Mean scores by slice", _or_none(f"sort({mean})", "slice"))
    for rate in filter(is_kept_by_slice, RATES):
        if rate.alert and rate.alert.tile:
            title = f"{rate.alert.tile.title} by slice, over time"
            yield p.lines(title, graph.rate(rate, {}).value, _SHARE, "{{slice}}={{value}}", _DOTS, traces=True).span(8)


def _rollout(p: Panels) -> Iterator[Any]:
    runs, whole = p.graph.increase("runs"), p.whole
    yield p.lines("Share of traffic", f"{runs} / on (feature) group_left () (sum by (feature) ({runs}) > 0)", _SHARE)
    ended = f"round({whole.increase('conversations', by=['stage', 'verdict'])}) > 0"
    yield p.table(
        "Conversations by stage", _or_none(ended, "stage"), "What the rollout counts, once each has gone idle."
    )
    failed, checked = (whole.increase(f"conversation_{part}", by=["stage", "check"]) for part in ("failures", "checks"))
    about = "The share of conversations that failed each check. The rollout compares the canary's with the baseline's."
    yield p.table("Checks by stage", _or_none(f"{failed} / ({checked} > 0)", "stage"), about, _SHARE)
    if p.plan.contract.rollout.strata:
        seen = f"round({whole.increase('stratum_runs', by=['stratum'])}) > 0"
        yield p.table("Rare cases seen", _or_none(seen, "stratum"), "A shadow stage waits for enough of each.")


def _variants(p: Panels) -> Iterator[Any]:
    graph, labels = p.graph, p.plan.labels
    builds = f"count without (instance) ({graph.series(metric('build_info'))})"
    yield p.table("Builds", builds, "Each variant's contract and bundle.", wide=True)
    runs = f"sum by (variant) (rate({graph.series(metric('runs'))}[{graph.window}]))"
    yield p.lines("Runs", runs, "reqps")
    yield from (p.lines(rate.graph_title, graph.rate(rate).value, _SHARE) for rate in RATES if rate.graph_title)
    yield p.lines("Steps a run", graph.mean("run_steps").value, COUNT)
    yield p.lines("Tokens a run", graph.mean("run_tokens").value, COUNT)
    yield p.lines("Cost a run", graph.mean("run_cost_usd").value, "currencyUSD")
    if labels.scores:
        yield p.lines("Mean scores", p.queries(graph.window, "score").mean("run_score").value, COUNT, "{{score}}")
    if labels.signals:
        raised = graph.increase("signal_runs", by=["signal"])
        share = f"{raised} / on (feature, variant) group_left () ({graph.increase('runs')} > 0)"
        yield p.lines("Custom signals", share, _SHARE, "{{signal}}", "The share of runs that raised each.")
    reliance = f"round({p.whole.increase('reliance', by=['outcome'])}) and on (variant) {p.whole.increase('runs')} > 0"
    yield p.table("Reliance", reliance, "Overreliance: wrong and accepted. Underreliance: right and rejected.")


def _traces(p: Panels) -> Iterator[Any]:
    yield p.lines("p95 duration", p.graph.quantile("run_duration_seconds", 0.95).value, "s", "", _DOTS, traces=True)
    # The verdict of a run, where there are no rules to fail.
    family, label = ("rule_verdicts", "rule") if p.plan.contract.rubric else ("runs", "status")
    series = p.graph.series(metric(family), verdict="fail")
    failed = f"sum by (variant, {label}) (rate({series}[{p.graph.window}]))"
    yield p.lines("Failures", failed, "reqps", f"{{{{{label}}}}}", _DOTS, traces=True)


def rows(contract: Contract) -> dict[str, Callable[[Panels], Iterator[Any]]]:
    return {
        "Is it healthy?": _health,
        "What broke?": _faults,
        "Which variant?": _variants,
        "Which tool?": _tools,
        **({"Which slice?": _slices} if contract.slices else {}),
        "How is the rollout going?": _rollout,
        "Show me a trace": _traces,
    }
