"""The kinds of panel on the dashboard, and queries that obey its variables."""

from typing import Any

from evaltrace.monitors._generate._context import Context
from evaltrace.monitors._queries import Match, Queries, selector

PLACES = ("cluster", "namespace")  # Labels that Prometheus gives a target. "All" also matches one that has neither.
_CHOSEN = [f'{name}=~"${name}"' for name in (*PLACES, "variant")]
COUNT = "short"


class Panels:
    def __init__(self, plan: Context) -> None:
        from grafana_foundation_sdk.models.common import DataSourceRef

        self.plan = plan
        self.source = DataSourceRef(type_val="prometheus", uid="${datasource}")
        self.now = self.queries(plan.settings.short_window)
        self.graph = self.queries("$__rate_interval")
        self.whole = self.queries("$__range")

    def queries(self, window: float | str, *by: str) -> Queries:
        sliced = ['slice=~"$slice"', 'value=~"$value"'] if "slice" in by else []
        return Queries(self.plan.contract, window, extra=[*_CHOSEN, *sliced], by=by, labels=self.plan.labels)

    def ruled(self, name: str, **labels: Match) -> str:
        """What the rules wrote. It has a place or a variant only if it was written for one."""
        chosen = (matcher[:-1] + '|"' for matcher in _CHOSEN)
        return selector(name, *chosen, feature=self.plan.contract.feature, **labels)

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

    def table(self, title: str, expr: str, about: str = "", unit: str = COUNT, wide: bool = False) -> Any:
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
