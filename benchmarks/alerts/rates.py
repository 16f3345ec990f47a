"""False tickets and time to detection of the alerts on limits and NoData, through promtool on the generated rules.

A healthy stream has errors, unsupported answers, overrides and guardrail hits all at half their limits. Its score has
a mean of 0.8 against a limit of 0.7. From a random time of the week every run fails, the score's mean falls to 0.6,
and runs take three times as long. Exits 1 if an outage takes over two hours, or a month has two false tickets.
"""

import argparse
import sys

import numpy as np
from promtool import hours_to, openings
from traffic import DAY, Counts, Runs, arrivals, daytime

from evaltrace.contract import Contract, load
from evaltrace.contract._monitoring import ALERT_NAMES

RATES = ("NoEvidenceRate", "OverrideRate", "ErrorRate", "GuardrailRate", "Satisfaction")
OTHERS = ("QualityThreshold", "QualityRegression", "LatencyRegression")
PARTS = ["outages", "healthy", "means", "silence"]
# Runs a day, whether they come in conversations, and the chance that a turn shares its conversation's fate.
KINDS = {
    "200 a day": (200, False, 0),
    "200 a day, in conversations": (200, True, 0),
    "200 a day, in conversations that fail together": (200, True, 1),
    "20,000 a day": (20_000, False, 0),
    "20,000 a day, in conversations that fail together": (20_000, True, 1),
}


def watching(*names: str) -> Contract:
    alerts = {"disable": [name for name in ALERT_NAMES if name not in names]}
    return load({"feature": "simulation", "quality_threshold": {"score": ">= 0.7"}, "monitoring": {"alerts": alerts}})


def measures(runs: Runs, shared: float, fault: int) -> Counts:
    """The score is 0 or 1, which scatters most."""
    changed = runs.slot >= fault
    seconds = 2 * np.exp(0.5 * runs.normal()) * (1 + 0.2 * daytime(runs.slot)) * np.where(changed, 3, 1)
    bounds = ("2.0", "2.83", "4.0", "5.66", "8.0", "11.3", "16.0", "22.6", "+Inf")
    return {
        ("run_score_sum", "score=score"): runs.count(runs.draw(shared) < np.where(changed, 0.6, 0.8)),
        ("run_score_count", "score=score"): runs.count(),
        ("run_duration_seconds_count",): runs.count(),
        **{("run_duration_seconds_bucket", f"le={le}"): runs.count(seconds <= float(le)) for le in bounds},
    }


def counts(runs: Runs, shared: float, outage: int) -> Counts:
    limits = watching().monitoring.alerts
    error = (runs.draw(shared) < limits.error_rate / 2) | (runs.slot >= outage)
    unsupported = (runs.draw(shared) < limits.no_evidence_rate / 2) & ~error
    guarded, rated = runs.draw(shared) < limits.guardrail_rate / 2, runs.draw(0) < 0.5
    overridden = (runs.draw(shared) < limits.override_rate / 2) & rated
    failed = {"error_rate": error, "no_evidence_rate": unsupported, "override_rate": overridden}
    return {
        ("runs_total", "status=ok"): runs.count(~error),
        ("runs_total", "status=error"): runs.count(error),
        ("guardrail_runs_total",): runs.count(guarded),
        ("answers_total", "evidence=none"): runs.count(unsupported),
        ("answers_total", "evidence=supported"): runs.count(~unsupported & ~error),
        ("feedback_total", "decision=overridden"): runs.count(overridden),
        ("feedback_total", "decision=accepted"): runs.count(rated & ~overridden),
        ("conversations_total", "verdict=fail"): runs.conversations(guarded),
        ("conversations_total", "verdict=pass"): runs.conversations() - runs.conversations(guarded),
        **{("conversation_failures_total", f"check={name}"): runs.conversations(bad) for name, bad in failed.items()},
    }


def _is_needed(name: str) -> bool:
    rates = ("error_rate", "no_evidence_rate", "override_rate", "guardrail_rate", "satisfaction")
    return ":" not in name or name.split(":")[1] in ("limit", "usual", "runs", "feedback", *rates)


def healthy(kinds: list[str], days: int) -> dict[str, int]:
    """The rates' false tickets. promtool's time goes by the evaluation, so the streams are played side by side."""
    streams = {}
    for n, kind in enumerate(kinds):
        per_day, sessions, shared = KINDS[kind]
        runs = arrivals([0, per_day], per_day, days, sessions=sessions)
        streams[str(n)] = counts(runs, shared, runs.slots)
    found = openings(watching(*RATES), streams, _is_needed, 1)
    return {kind: sum(len(found[key]) for key in found if key[1] == str(n)) for n, kind in enumerate(kinds)}


def outages(kind: str, trials: int) -> list[float]:
    """Each begins at a random time of the week, after two healthy days."""
    per_day, sessions, shared = KINDS[kind]
    streams = {}
    for seed in range(trials):
        runs = arrivals([seed, per_day, 1], per_day, 10, sessions=sessions)
        at = int(runs.rng.integers(2 * DAY, 9 * DAY))
        streams[f"s{seed}"] = {
            key: steps[at - 2 * DAY : at + DAY // 2]
            for key, steps in counts(runs, shared, at).items()
            if key[0] == "runs_total" or "check=error_rate" in key
        }
    found = openings(watching("ErrorRate"), streams, _is_needed, 1)
    return sorted(hours_to(found.get(("EvaltraceErrorRate", name, ""), []), 2 * DAY) for name in streams)


def means_and_regressions(kinds: list[str]) -> dict[str, dict[str, tuple[int, float]]]:
    """For each alert, its false tickets in a week, and the hours that it then takes to find the fault."""
    streams, at = {}, 7 * DAY + DAY // 2
    for n, kind in enumerate(kinds):
        per_day, sessions, shared = KINDS[kind]
        streams[str(n)] = measures(arrivals([0, per_day, 3], per_day, 9, sessions=sessions), shared, at)
    found = openings(watching(*OTHERS), streams, _is_needed, 1)
    slots = {
        kind: {name: found.get((f"Evaltrace{name}", str(n), ""), []) for name in OTHERS} for n, kind in enumerate(kinds)
    }
    return {
        kind: {name: (sum(slot < at for slot in opened), hours_to(opened, at)) for name, opened in alerts.items()}
        for kind, alerts in slots.items()
    }


def silence(kind: str) -> tuple[int, float]:
    """NoData's false tickets in 16 days, and the hours that it takes once the runs stop, at noon on a Wednesday."""
    per_day, sessions, _ = KINDS[kind]
    runs, stop = arrivals([0, per_day, 2], per_day, 18, sessions=sessions), 16 * DAY + DAY // 2
    stream = {("runs_total",): runs.count(runs.slot < stop), ("conversations_total",): runs.conversations()}
    stream["conversations_total",][stop + 2 :] = 0
    found = openings(watching("NoData"), {"baseline": stream}, lambda name: ":" not in name or "arrivals" in name, 1)
    slots = found.get(("EvaltraceNoData", "", ""), [])
    return sum(slot < stop for slot in slots), hours_to(slots, stop)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--outages", type=int, default=30, help="of each kind")
    parser.add_argument("--days", type=int, default=30, help="of healthy traffic")
    parser.add_argument("--kind", action="append", choices=KINDS)
    parser.add_argument("--part", action="append", choices=PARTS)
    options, missed = parser.parse_args(), False
    kinds, parts = options.kind or list(KINDS), options.part or PARTS
    for kind in kinds if "outages" in parts else ():
        hours = outages(kind, options.outages)
        in_time, median = sum(value <= 2 for value in hours), np.median(hours)
        print(f"{kind}: {in_time} of {len(hours)} outages within 2 h; median {median:.2f} h, worst {hours[-1]:.2f} h")
        missed |= in_time < len(hours)
    for kind, false in healthy(kinds, options.days).items() if "healthy" in parts else ():
        print(f"{kind}: {false} false tickets in {options.days} days at half the limits")
        missed |= false > max(1, options.days / 30)
    for kind, alerts in means_and_regressions(kinds).items() if "means" in parts else ():
        print(f"{kind}:", "; ".join(f"{name} {n} false, found in {took:.1f} h" for name, (n, took) in alerts.items()))
    for kind in (kind for kind in kinds if "silence" in parts and not KINDS[kind][2]):
        quiet, noticed = silence(kind)
        print(f"{kind}: NoData had {quiet} false tickets in 16 days, and noticed a stop in {noticed:.2f} h")
        missed |= quiet > 0
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
