"""The Grafana dashboard. Its rows answer: is it healthy, what broke, which variant, and show me a trace."""

import hashlib
import json
import re
import warnings
from collections.abc import Iterator
from typing import Any

from evaltrace.contract import Contract
from evaltrace.monitors._families import metric
from evaltrace.monitors._generate._context import Context
from evaltrace.monitors._generate._rate_alerts import limited_rates
from evaltrace.monitors._queries import Queries, selector
from evaltrace.monitors._rates import RATES
from evaltrace.monitors._rates._verdicts import PASS_RATE

RUNBOOK_PANEL = 99
_VARIANT = 'variant=~"$variant"'
_SHARE, _COUNT = "percentunit", "short"


def uid(contract: Contract) -> str:
    """Grafana allows 40 letters, digits, dashes and underscores."""
    if re.fullmatch(r"[\w-]{1,30}", contract.feature, re.ASCII):
        return f"evaltrace-{contract.feature}"
    return f"evaltrace-{hashlib.sha256(contract.feature.encode()).hexdigest()[:16]}"


class _Panels:
    def __init__(self, plan: Context) -> None:
        from grafana_foundation_sdk.models.common import DataSourceRef

        self.plan = plan
        self.source = DataSourceRef(type_val="prometheus", uid="${datasource}")
        self.now = self.queries(plan.settings.short_window)
        self.graph = self.queries("$__rate_interval")
        self.whole = self.queries("$__range")

    def queries(self, window: float | str, *by: str) -> Queries:
        return Queries(self.plan.contract, window, extra=[_VARIANT], by=by, labels=self.plan.labels)

    def _panel(self, kind: Any, title: str, about: str, expr: str, legend: str, *, instant: bool) -> tuple[Any, Any]:
        from grafana_foundation_sdk.builders import prometheus

        query = prometheus.Dataquery().ref_id("A").datasource(self.source).expr(expr).legend_format(legend)
        query = query.instant() if instant else query.range()
        return kind.Panel().title(title).description(about).datasource(self.source), query

    def stat(
        self, title: str, expr: str, unit: str, red: float, about: str, *, floor: bool = False, by_variant: bool = False
    ) -> Any:
        from grafana_foundation_sdk.builders import common, dashboard, stat
        from grafana_foundation_sdk.models import dashboard as models
        from grafana_foundation_sdk.models.common import BigValueTextMode

        panel, query = self._panel(stat, title, about, expr, "{{variant}}", instant=True)
        below, above = ("red", "green") if floor else ("green", "red")
        steps = [models.Threshold(color=below), models.Threshold(value=red, color=above)]
        thresholds = dashboard.ThresholdsConfig().mode(models.ThresholdsMode.ABSOLUTE).steps(steps)
        panel.reduce_options(common.ReduceDataOptions().calcs(["lastNotNull"])).thresholds(thresholds)
        if by_variant:
            panel.text_mode(BigValueTextMode.VALUE_AND_NAME)
        return panel.with_target(query).unit(unit).no_value("no data").span(4).height(4)

    def lines(
        self, title: str, expr: str, unit: str, legend: str = "", about: str = "", *, traces: bool = False
    ) -> Any:
        from grafana_foundation_sdk.builders import common, timeseries

        panel, query = self._panel(timeseries, title, about, expr, f"{{{{variant}}}} {legend}".strip(), instant=False)
        panel.legend(common.VizLegendOptions().show_legend(True)).min(0)
        return panel.with_target(query.exemplar(traces)).unit(unit).span(12 if traces else 8).height(8)

    def table(self, title: str, expr: str, about: str = "", unit: str = _COUNT, wide: bool = False) -> Any:
        from grafana_foundation_sdk.builders import table
        from grafana_foundation_sdk.models.dashboard import DataTransformerConfig
        from grafana_foundation_sdk.models.prometheus import PromQueryFormat

        panel, query = self._panel(table, title, about, expr, "", instant=True)
        hidden = dict.fromkeys(["Time", "__name__", "feature", "job"], True)
        panel.with_transformation(DataTransformerConfig(id_val="organize", options={"excludeByName": hidden}))
        return (
            panel.with_target(query.format(PromQueryFormat.TABLE))
            .unit(unit)
            .span(24 if wide else 8)
            .height(5 if wide else 8)
        )


def _or_none(expr: str, label: str) -> str:
    """An empty table reads as a broken one, so it gets a row that says "none"."""
    return f'{expr} or on () label_replace(vector(0), "{label}", "none", "", "")'


def _health(p: _Panels) -> Iterator[Any]:
    settings, now = p.plan.settings, p.now
    firing = selector("ALERTS", alertstate="firing", feature=p.plan.contract.feature)
    yield p.stat("Alerts firing", f"count({firing}) or vector(0)", _COUNT, 1, "For this feature, over all variants.")
    for rate, alert, limit in limited_rates(settings):
        if tile := alert.tile:
            value = now.rate(rate).value
            yield p.stat(tile.title, value, _SHARE, limit, tile.about, floor=alert.is_floor, by_variant=True)
    probe = f"min({now.series(metric('redaction_probe_ok'))})"
    yield p.stat("Redaction works", probe, "bool_yes_no", 1, "A marker sent down the pipeline was removed.", floor=True)


def _faults(p: _Panels) -> Iterator[Any]:
    graph, whole = p.graph, p.whole
    firing = selector("ALERTS", alertstate="firing", feature=p.plan.contract.feature)
    yield p.table("Alerts", _or_none(f"max without (alertstate, owner) ({firing})", "alertname"))
    failures = whole.increase("rule_verdicts", by=["rule"], verdict="fail")
    yield p.table("Rules that failed", _or_none(f"sort_desc(round({failures}) > 0)", "rule"))
    steps = whole.increase("steps", by=["node", "status"], status=["error", "denied"])
    yield p.table("Steps that failed or were denied", _or_none(f"sort_desc(round({steps}) > 0)", "node"))
    scores = f"{graph.highest('drift_score', by=['signal'])} or {graph.highest('drift_known', by=['signal'])} * NaN"
    about = "1 is the limit. A signal has no line until it has enough runs."
    yield p.lines("Drift", scores, _COUNT, "{{signal}}", about)
    over = f"on (feature, variant, signal) {graph.highest('drift_score', by=['signal'])} >= 1"
    moved = [
        f"({graph.highest('drift_quantile', by=['signal', 'at', 'side'])} and {over})",
        graph.highest("drift_share", by=["signal", "item", "side"]),
        f"{graph.highest('drift_component_changed', by=['component'])} == 1",
    ]
    about = "Quantiles and shares of runs before and after, and the bundle components that changed."
    yield p.table("What moved", _or_none(" or ".join(moved), "signal"), about)
    dropped = whole.increase("dropped", by=["reason"])
    yield p.table("Dropped", _or_none(f"sort_desc(round({dropped}) > 0)", "reason"), "Spans and work given up.")


def _variants(p: _Panels) -> Iterator[Any]:
    graph, labels = p.graph, p.plan.labels
    builds = f"count without (instance) ({graph.series(metric('build_info'))})"
    yield p.table("Builds", builds, "Each variant's contract and bundle.", wide=True)
    runs = f"sum by (variant) (rate({graph.series(metric('runs'))}[{graph.window}]))"
    yield p.lines("Runs", runs, "reqps")
    yield from (p.lines(rate.graph_title, graph.rate(rate).value, _SHARE) for rate in RATES if rate.graph_title)
    yield p.lines("Steps a run", graph.mean("run_steps").value, _COUNT)
    yield p.lines("Tokens a run", graph.mean("run_tokens").value, _COUNT)
    yield p.lines("Cost a run", graph.mean("run_cost_usd").value, "currencyUSD")
    if labels.scores:
        yield p.lines("Mean scores", p.queries(graph.window, "score").mean("run_score").value, _COUNT, "{{score}}")
    if labels.signals:
        raised = graph.increase("signal_runs", by=["signal"])
        share = f"{raised} / on (feature, variant) group_left () ({graph.increase('runs')} > 0)"
        yield p.lines("Custom signals", share, _SHARE, "{{signal}}", "The share of runs that raised each.")
    if p.plan.contract.slices:
        sliced = p.queries("$__range", "slice", "value").rate(PASS_RATE, {}).value
        yield p.table("Pass rate by slice", f"sort({sliced})", unit=_SHARE)
    reliance = f"round({p.whole.increase('reliance', by=['outcome'])}) and on (variant) {p.whole.increase('runs')} > 0"
    yield p.table("Reliance", reliance, "Overreliance: wrong and accepted. Underreliance: right and rejected.")


def _traces(p: _Panels) -> Iterator[Any]:
    about = "Each dot is an exported run. Click it to open the trace, or give its id to `evaltrace explain`."
    yield p.lines("p95 duration", p.graph.quantile("run_duration_seconds", 0.95).value, "s", "", about, traces=True)
    # The verdict of a run, where there are no rules to fail.
    family, label = ("rule_verdicts", "rule") if p.plan.contract.rubric else ("runs", "status")
    series = p.graph.series(metric(family), verdict="fail")
    failed = f"sum by (variant, {label}) (rate({series}[{p.graph.window}]))"
    yield p.lines("Failures", failed, "reqps", f"{{{{{label}}}}}", about, traces=True)


def dashboard_json(plan: Context, runbook: str, note: str) -> str:
    # The builder would rather we used its newer format, which older Grafana servers cannot load.
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        return _build(plan, runbook, note)


def _build(plan: Context, runbook: str, note: str) -> str:
    from grafana_foundation_sdk.builders import dashboard, text
    from grafana_foundation_sdk.cog.encoder import JSONEncoder
    from grafana_foundation_sdk.models.dashboard import DashboardCursorSync, VariableOption, VariableRefresh

    panels, contract = _Panels(plan), plan.contract
    variants = f"label_values({selector(metric('runs'), feature=contract.feature)}, variant)"
    variant = dashboard.QueryVariable("variant").label("Variant").datasource(panels.source).query(variants)
    variant.multi(True).include_all(True).all_value(".*").refresh(VariableRefresh.ON_TIME_RANGE_CHANGED)
    board = dashboard.Dashboard(f"evaltrace: {contract.feature}").uid(uid(contract)).description(note)
    board.tags(["evaltrace"]).time("now-1h", "now").refresh("30s").tooltip(DashboardCursorSync.CROSSHAIR)
    board.with_variable(dashboard.DatasourceVariable("datasource").label("Prometheus").type("prometheus"))
    board.with_variable(variant.current(VariableOption(text="All", value="$__all")))
    number = 0
    rows = {"Is it healthy?": _health, "What broke?": _faults, "Which variant?": _variants, "Show me a trace": _traces}
    for title, build in rows.items():
        board.with_row(dashboard.Row(title).id(number := number + 1))
        for panel in build(panels):
            board.with_panel(panel.id(number := number + 1))
    board.with_row(dashboard.Row("What do I do?").id(number + 1))
    board.with_panel(text.Panel().id(RUNBOOK_PANEL).title("Runbook").content(runbook).span(24).height(16))
    return json.dumps(board.build(), cls=JSONEncoder, indent=1) + "\n"
