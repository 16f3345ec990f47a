"""Results by step, case, session and observed slice. They explain a decision and take no part in it."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from statistics import fmean
from typing import Any

from evaltrace.contract import Measure
from evaltrace.release._compare import estimate
from evaltrace.release._provenance import Side
from evaltrace.release._sample import Row, by_case

MAX_ROWS = 200


def _steps(rows: Sequence[Row]) -> dict[str, dict[str, float]]:
    calls: dict[str, Counter[str]] = defaultdict(Counter)
    for row in rows:
        for (node, status), number in row.calls.items():
            calls[node][status] += number
    return {
        node: {"calls": found.total(), "per_run": found.total() / len(rows), "errors": found["error"]}
        for node, found in calls.items()
    }


def steps(baseline: Sequence[Row], candidate: Sequence[Row]) -> list[dict[str, Any]]:
    """The nodes whose use changed most come first."""
    before, after = _steps(baseline), _steps(candidate)
    unused = {"calls": 0, "per_run": 0, "errors": 0}
    sides = {node: (before.get(node, unused), after.get(node, unused)) for node in sorted({*before, *after})}
    order = sorted(sides, key=lambda node: -abs(sides[node][1]["per_run"] - sides[node][0]["per_run"]))
    return [{"node": node, "baseline": sides[node][0], "candidate": sides[node][1]} for node in order]


def changed_cases(
    measures: Iterable[Measure], baseline: Sequence[Row], candidate: Sequence[Row]
) -> list[dict[str, Any]]:
    """Losses first."""
    changes: list[dict[str, Any]] = []
    for measure in measures:
        before = by_case(baseline, measure)
        for case, values in by_case(candidate, measure).items():
            old, new = fmean(before.get(case, values)), fmean(values)
            if abs(new - old) > 1e-9:
                worse = (new > old) == measure.lower_is_better
                change = {"case": case, "name": measure.name, "kind": measure.kind, "worse": worse}
                changes.append(change | {"baseline": old, "candidate": new})
    return sorted(changes, key=lambda c: (not c["worse"], -abs(c["candidate"] - c["baseline"])))


def _passing(rows: Sequence[Row], keys: Iterable[str | None]) -> dict[str, int]:
    clean: dict[str, bool] = {}
    for key, row in zip(keys, rows, strict=True):
        if key is not None:
            clean[key] = clean.get(key, True) and row.verdict == "pass"
    return {"passed": sum(clean.values()), "total": len(clean)}


def totals(side: Side) -> dict[str, Any]:
    """A case or a session passes only if each of its runs does."""
    rows = side.rows
    return {
        "runs": {"passed": sum(row.verdict == "pass" for row in rows), "total": len(rows)},
        "cases": _passing(rows, (row.run.case for row in rows)),
        "sessions": _passing(rows, (row.run.session for row in rows)),
        "exposure": {split: summary for manifest in side.manifests for split, summary in manifest.exposure.items()},
    }


def observed_slices(
    measures: Sequence[tuple[Measure, str]], baseline: Sequence[Row], candidate: Sequence[Row]
) -> list[dict[str, Any]]:
    """A build decides which of these a run falls in, so the two sides hold different cases and are not subtracted."""
    found = sorted({item for row in (*baseline, *candidate) for item in row.observed.items()})
    table = []
    for key, value in found:
        sides = [[row for row in rows if row.observed.get(key) == value] for rows in (baseline, candidate)]
        if len(sides[0]) + len(sides[1]) == len(baseline) + len(candidate):
            continue  # It would repeat the headline.
        for measure, unit in measures:
            before, after = (estimate(by_case(rows, measure), unit) for rows in sides)
            row = {"slice": f"{key}={value}", "name": measure.name, "unit": unit}
            table.append(row | {"baseline": before, "candidate": after})
    return table
