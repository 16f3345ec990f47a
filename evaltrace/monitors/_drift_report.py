"""A comparison in words, and as JSON."""

from collections.abc import Iterator
from typing import Any

from evaltrace.monitors._drift import STABLE_RUNS, Comparison, Signal, describe

_UNITS = {"duration": " s", "cost": " USD"}


def status(signal: Signal) -> str:
    return {None: "unknown", True: "drifted", False: "stable"}[signal.drifted]


def lines(name: str, signal: Signal) -> Iterator[str]:
    if not (signal.runs_before or signal.runs_after):
        yield "not recorded"
    elif signal.score is None:
        yield f"{signal.runs_before:,} and {signal.runs_after:,} runs; each side needs {STABLE_RUNS}"
    if signal.before:
        pairs = (f"{at} {signal.before[at]:.12g} -> {signal.after[at]:.12g}" for at in ("p50", "p95", "p99"))
        yield ", ".join(pairs) + _UNITS.get(name, "")
    # Cuts overlap, so a number shows only its largest rise and its largest fall.
    largest = {shift.after > shift.before: shift for shift in reversed(signal.shifts)}
    for shift in [largest[rise] for rise in (True, False) if rise in largest] if signal.before else signal.shifts[:3]:
        item = describe(name, shift.item) + _UNITS.get(name, "")
        yield f"{item}: {shift.before:.1%} -> {shift.after:.1%} of runs"


def summary(comparison: Comparison) -> Iterator[str]:
    steps = comparison.signals["steps"]
    sizes = f"{steps.runs_before:,} baseline and {steps.runs_after:,} candidate runs"
    if drifted := [name for name, signal in comparison.signals.items() if signal.drifted]:
        yield f"Drift in {', '.join(drifted)}, over {sizes}. A score of 1 is the limit."
    else:
        yield f"Too few to tell: {sizes}." if comparison.drifted is None else f"No drift found over {sizes}."
    if comparison.drifted is not None:
        for name, (before, after) in comparison.components.items():
            yield f"Bundle: {name} was {before or 'unknown'}, and is {after or 'unknown'}."
    if drifted and len(comparison.components) > 1:
        yield "Several components changed, so the drift cannot be attributed to one."


def drift_document(comparison: Comparison) -> dict[str, Any]:
    signals = {
        name: {
            "drifted": signal.drifted,
            "status": status(signal),
            "score": signal.score,
            "runs": {"baseline": signal.runs_before, "candidate": signal.runs_after},
            "quantiles": {"baseline": signal.before, "candidate": signal.after} if signal.before else None,
            "moved": [
                {"runs_with": describe(name, s.item), "baseline": round(s.before, 4), "candidate": round(s.after, 4)}
                for s in signal.shifts
            ],
        }
        for name, signal in comparison.signals.items()
    }
    changes = {name: {"baseline": old, "candidate": new} for name, (old, new) in comparison.components.items()}
    return {"schema": 1, "drifted": comparison.drifted, "signals": signals, "bundle_changes": changes}
