"""The gate's result as one page. Plots are inline SVG, laid out here in percent of their width."""

import math
from collections.abc import Sequence
from typing import Any

from evaltrace._text import figure
from evaltrace.report._gate import _words as say
from evaltrace.report._gate._words import Document
from evaltrace.report._html import render


def _round_up(value: float) -> float:
    size = 10.0 ** math.floor(math.log10(value))
    return next(step * size for step in (1, 2, 2.5, 5, 10) if step * size >= value * (1 - 1e-9))


def _ends(estimate: Document) -> list[float]:
    return [estimate["value"], *(estimate["interval"] or ())]


def _x(value: float, low: float, high: float) -> float:
    return round(3 + 94 * (value - low) / (high - low), 2)


def _mark(estimate: Document, low: float, high: float) -> dict[str, float]:
    ends = [_x(end, low, high) for end in _ends(estimate)]
    return {"at": ends[0], "low": min(ends), "high": max(ends)}


def _forest(rows: Sequence[Document]) -> list[dict[str, Any]]:
    """Each difference about zero. Rates share one scale, so that their rows can be compared by eye."""
    rates = [
        abs(end) for row in rows if row["unit"] == "rate" and row["difference"] for end in _ends(row["difference"])
    ]
    plotted = []
    for row in rows:
        plot = None
        if difference := row["difference"]:
            gated = row["aspect"] != "resource"
            sizes = [*(rates if row["unit"] == "rate" else map(abs, _ends(difference))), 2 * row["allowance"] * gated]
            reach = _round_up(max(sizes) or 1)
            allowance = row["allowance"] * (1 if row["lower_is_better"] else -1)
            plot = _mark(difference, -reach, reach) | {
                "limit": _x(allowance, -reach, reach) if gated else None,
                "axis": [figure(end, row["unit"], signed=True) for end in (-reach, reach)],
            }
        plotted.append(row | {"plot": plot})
    return plotted


def _gauge(check: Document) -> dict[str, Any] | None:
    """An observed value and its interval against the limit."""
    if check["limit"] is None or not check["observed"] or not check["observed"]["interval"]:
        return None
    values = [check["limit"], *_ends(check["observed"])]
    pad = (max(values) - min(values)) * 0.15 or 1
    low, high = min(values) - pad, max(values) + pad
    return _mark(check["observed"], low, high) | {"limit": _x(check["limit"], low, high)}


def gate_html(document: Document) -> str:
    slices: dict[str, list[Document]] = {}
    for row in _forest(document["slices"]):
        slices.setdefault(row["slice"], []).append(row)
    failing = {row["slice"] for row in say.failing_slices(document)}
    return render(
        "gate.html",
        gate=document,
        say=say,
        figure=figure,
        checks=[check | {"plot": _gauge(check)} for check in document["checks"] if not say.is_quiet(check)],
        held=[check for check in document["checks"] if say.is_quiet(check)],
        aspects=[(title, _forest(rows)) for title, rows in say.by_aspect(document)],
        slices=[(name, rows, name in failing) for name, rows in slices.items()],
        most_calls=max(
            (row[side]["per_run"] for row in document["steps"] for side in ("baseline", "candidate")), default=1
        ),
    )
