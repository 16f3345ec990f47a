"""The Grafana dashboard: its variables, its deploy marks and its rows."""

import hashlib
import json
import re
import warnings
from collections.abc import Iterator
from typing import Any

from evaltrace.contract import Contract
from evaltrace.monitors._families import metric
from evaltrace.monitors._generate._context import Context
from evaltrace.monitors._generate._panels import PLACES, Panels
from evaltrace.monitors._generate._rows import rows
from evaltrace.monitors._queries import selector

RUNBOOK_PANEL = 99


def uid(contract: Contract) -> str:
    """Grafana allows 40 letters, digits, dashes and underscores."""
    if re.fullmatch(r"[\w-]{1,30}", contract.feature, re.ASCII):
        return f"evaltrace-{contract.feature}"
    return f"evaltrace-{hashlib.sha256(contract.feature.encode()).hexdigest()[:16]}"


def dashboard_json(plan: Context, runbook: str, note: str) -> str:
    # The builder would rather we used its newer format, which older Grafana servers cannot load.
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        return _build(plan, runbook, note)


def _variables(p: Panels) -> Iterator[Any]:
    from grafana_foundation_sdk.builders import dashboard
    from grafana_foundation_sdk.models.dashboard import VariableOption, VariableRefresh

    yield dashboard.DatasourceVariable("datasource").label("Prometheus").type("prometheus")
    above: list[str] = []  # Each list offers only what the choices before it leave.
    for name in (*PLACES, "variant", *(("slice", "value") if p.plan.contract.slices else ())):
        family = "slice_runs" if name in ("slice", "value") else "runs"
        values = f"label_values({selector(metric(family), *above, feature=p.plan.contract.feature)}, {name})"
        variable = dashboard.QueryVariable(name).label(name.capitalize()).datasource(p.source).query(values)
        variable.multi(True).include_all(True).all_value(".*").refresh(VariableRefresh.ON_TIME_RANGE_CHANGED)
        yield variable.current(VariableOption(text="All", value="$__all"))
        above.append(f'{name}=~"${name}"')


def _deploy_marks(p: Panels) -> dict[str, Any]:
    """A mark where a variant starts to run a contract, release or bundle that it was not running."""
    by, series = ", ".join(["variant", "contract", "version", *p.plan.components]), p.graph.series(metric("build_info"))
    before = f"last_over_time({series}[{p.plan.long.window}] offset 1m)"
    return {
        "name": "Deploys",
        "datasource": p.source,
        "enable": True,
        "iconColor": "blue",
        "expr": f"group by ({by}) ({series}) unless group by ({by}) ({before})",
        "step": "1m",
        "titleFormat": "New build of {{variant}}",
        "tagKeys": by.replace(" ", ""),
    }


def _build(plan: Context, runbook: str, note: str) -> str:
    from grafana_foundation_sdk.builders import dashboard, text
    from grafana_foundation_sdk.cog.encoder import JSONEncoder
    from grafana_foundation_sdk.models.dashboard import DashboardCursorSync

    panels, contract = Panels(plan), plan.contract
    board = dashboard.Dashboard(f"evaltrace: {contract.feature}").uid(uid(contract)).description(note)
    board.tags(["evaltrace"]).time("now-1h", "now").refresh("30s").tooltip(DashboardCursorSync.CROSSHAIR)
    for variable in _variables(panels):
        board.with_variable(variable)
    number = 0
    for title, build in rows(contract).items():
        board.with_row(dashboard.Row(title).id(number := number + 1))
        for panel in build(panels):
            board.with_panel(panel.id(number := number + 1))
    board.with_row(dashboard.Row("What do I do?").id(number + 1))
    board.with_panel(text.Panel().id(RUNBOOK_PANEL).title("Runbook").content(runbook).span(24).height(16))
    document = board.build().to_json() | {"annotations": {"list": [_deploy_marks(panels)]}}
    return json.dumps(document, cls=JSONEncoder, indent=1) + "\n"
