"""False tickets and time to detection of the rate alerts and NoData, through promtool on the generated rules.

A healthy stream has errors, unsupported answers, overrides and guardrail hits all at half their limits.
In an outage every run fails, from a random time of a random day. Exits 1 if a target is missed.
"""

import argparse
import sys

import numpy as np
from promtool import hours_to, openings
from traffic import DAY, Counts, Runs, arrivals

from evaltrace.contract import load

KEPT = ("NoEvidenceRate", "OverrideRate", "ErrorRate", "GuardrailRate", "Satisfaction")
CONTRACT = load({"feature": "simulation"})
# Runs a day, whether they come in conversations, and the chance that a turn shares its conversation's fate.
KINDS = {
    "200 a day": (200, False, 0),
    "200 a day, in conversations": (200, True, 0),
    "200 a day, in conversations that fail together": (200, True, 1),
    "20,000 a day": (20_000, False, 0),
    "20,000 a day, in conversations that fail together": (20_000, True, 1),
}


def counts(runs: Runs, shared: float, outage: int) -> Counts:
    limits = CONTRACT.monitoring.alerts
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


def _is_rate_rule(name: str) -> bool:
    rates = ("error_rate", "no_evidence_rate", "override_rate", "guardrail_rate", "satisfaction")
    parts = name.split(":")
    return name.removeprefix("Evaltrace") in KEPT or (parts[1:] and parts[1] in ("limit", "runs", "feedback", *rates))


def false_tickets(kind: str, months: int) -> int:
    """promtool's time goes by the evaluation, so a month is played as two streams of 15 days, side by side."""
    per_day, sessions, shared = KINDS[kind]
    halves = {f"s{n}": arrivals([n, per_day], per_day, 15, sessions=sessions) for n in range(2 * months)}
    streams = {name: counts(runs, shared, runs.slots) for name, runs in halves.items()}
    return sum(map(len, openings(CONTRACT, streams, _is_rate_rule, 1).values()))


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
    found = openings(CONTRACT, streams, _is_rate_rule, 1)
    return sorted(hours_to(found.get(("EvaltraceErrorRate", name, ""), []), 2 * DAY) for name in streams)


def silence(kind: str) -> tuple[int, float]:
    """NoData's false tickets in 16 days, and the hours that it takes once the runs stop, at noon on a Wednesday."""
    per_day, sessions, _ = KINDS[kind]
    runs, stop = arrivals([0, per_day, 2], per_day, 18, sessions=sessions), 16 * DAY + DAY // 2
    stream = {("runs_total",): runs.count(runs.slot < stop), ("conversations_total",): runs.conversations()}
    stream["conversations_total",][stop + 2 :] = 0
    found = openings(CONTRACT, {"baseline": stream}, lambda name: name == "EvaltraceNoData" or ":arrivals" in name, 1)
    slots = found.get(("EvaltraceNoData", "", ""), [])
    return sum(slot < stop for slot in slots), hours_to(slots, stop)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--months", type=int, default=1, help="of healthy traffic, of each kind")
    parser.add_argument("--outages", type=int, default=30, help="of each kind")
    parser.add_argument("--kind", action="append", choices=KINDS)
    options, missed = parser.parse_args(), False
    for kind in options.kind or KINDS:
        hours = outages(kind, options.outages)
        in_time, median = sum(value <= 2 for value in hours), np.median(hours)
        print(f"{kind}\n  outage: {in_time} of {len(hours)} within 2 h; median {median:.2f} h, worst {hours[-1]:.2f} h")
        false = false_tickets(kind, options.months)
        print(f"  at half the limits: {false} false tickets in {options.months} months")
        missed |= false > options.months or in_time < len(hours)
        if not KINDS[kind][2]:
            quiet, noticed = silence(kind)
            print(f"  NoData: {quiet} false tickets in 16 days; a stop is noticed in {noticed:.2f} h")
            missed |= quiet > 0
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
