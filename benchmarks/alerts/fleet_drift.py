"""False tickets and time to detection of EvaltraceDrift, through promtool on the generated rules.

Each stream is healthy for two to three weeks. Then, at a random time, a tool goes from 10% to 25% of runs and latency
rises by half; the two are drawn apart, and show in different signals. Exits 1 if a target is missed.
"""

import argparse
import sys

import numpy as np
from promtool import hours_to, openings
from traffic import DAY, TOOLS, arrivals, behaviour

from evaltrace.contract import load
from evaltrace.monitors import Labels

CONTRACT = load({"feature": "simulation", "graph": {"nodes": {name: {} for name in TOOLS}}})
DAYS = 23
HOURS_ALLOWED = {200: 48, 20_000: 2}


def measure(per_day: int, seeds: range) -> tuple[list[int], int, dict[str, list[float]]]:
    """The slots of false tickets, the healthy slots, and the hours that each change took to find."""
    streams, changes = {}, {}
    for seed in seeds:
        runs = arrivals([seed, per_day], per_day, DAYS, sessions=True, batch=True)
        changes[f"s{seed}"] = at = int(runs.rng.integers(14 * DAY, 21 * DAY))
        streams[f"s{seed}"] = behaviour(runs, Labels(CONTRACT).buckets, "tool latency", at)
    found = openings(CONTRACT, streams, lambda name: name == "EvaltraceDrift" or ":drift:" in name, every_slots=3)
    false = [slot for (_, stream, _), slots in found.items() for slot in slots if slot < changes[stream]]
    hours = {
        signal: [hours_to(found.get(("EvaltraceDrift", stream, signal), []), at) for stream, at in changes.items()]
        for signal in ("tool_mix", "duration")
    }
    return false, sum(changes.values()), hours


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--streams", type=int, default=4, help="at each volume")
    parser.add_argument("--first-seed", type=int, default=1000, help="the settings were chosen on seeds under 1000")
    options, missed = parser.parse_args(), False
    for per_day, allowed in HOURS_ALLOWED.items():
        seeds = range(options.first_seed, options.first_seed + options.streams)
        # promtool lets a query hold 10,000 samples, which is enough for two streams.
        parts = [measure(per_day, seeds[n : n + 2]) for n in range(0, len(seeds), 2)]
        false, weeks = [slot for part in parts for slot in part[0]], sum(part[1] for part in parts) / DAY / 7
        early = sum(slot < 8 * DAY for slot in false)
        print(
            f"{per_day:,} runs a day: {len(false)} false tickets in {weeks:.1f} weeks, {len(false) / weeks:.2f} a week"
        )
        print(f"  {early} of them in the first eight days")
        missed |= len(false) > weeks
        for signal in ("tool_mix", "duration"):
            hours = sorted(value for part in parts for value in part[2][signal])
            in_time = sum(value <= allowed for value in hours)
            print(
                f"  {signal}: {in_time} of {len(hours)} within {allowed} h; median {np.median(hours):.1f} h;", end=" "
            )
            print(" ".join(f"{value:.1f}" for value in hours), flush=True)
            missed |= in_time < len(hours)
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
