"""Where Flagger's weight stands. Its hooks do not say, and a yes does not mean that it has moved.

Its events say so at once but may be lost, and its gauge says so for good but late.
"""

import re
from typing import NamedTuple

from evaltrace.monitors import selector
from evaltrace.release._canary import evidence_above
from evaltrace.release._prometheus import Prometheus, total
from evaltrace.release._state import State

_ADVANCE = re.compile(r"Advance \S+ canary weight (\d{1,3})")
_TURNS = 10  # Runs of one conversation go the same way, so they are worth less than their number.
_BAR = 1000


class Workload(NamedTuple):
    name: str
    namespace: str


def weight_in(message: str, state: State) -> int | None:
    """The weight that an event shows."""
    if found := _ADVANCE.fullmatch(message):
        return int(found[1])
    if message.startswith("Starting canary analysis for "):
        return 0
    # After a later call, it would be the answer to that one.
    if "waiting for traffic increase approval" in message and state.offered_at and not state.asked_again_at:
        return state.granted
    return None


def gauged_weight(workload: Workload, state: State, prometheus: Prometheus) -> int | None:
    series = selector("flagger_canary_weight", workload=workload.name)
    samples = [
        sample
        for labels, found in prometheus.samples(series, "5m")
        # Prometheus renames the label if its target has a namespace too.
        if labels.get("exported_namespace", labels.get("namespace")) == workload.namespace
        for sample in found
    ]
    at, weight = max(samples, default=(0, 0))
    if at <= max(state.started, state.offered_at or 0, state.granted_at):
        return None
    # Flagger acts on one answer before it asks again, so only a later sample shows that it did not move.
    if state.offered_at and weight <= state.granted and not (state.asked_again_at and at > state.asked_again_at):
        return None
    return round(weight)


def traffic_has_moved(state: State, weight: int, prometheus: Prometheus) -> bool:
    """For a Flagger that is not heard. Traffic cannot show the opposite: a canary may be down, or mislabelled."""
    series = selector("evaltrace_runs_total", feature=state.feature, variant=(state.baseline, state.canary))
    runs = prometheus.increase(series, state.offered_at or state.stage_started)
    canary = total(runs, variant=state.canary)
    if not state.granted:
        return canary >= _TURNS  # Fewer may be a smoke test.
    return evidence_above(canary / _TURNS, total(runs) / _TURNS, (state.granted + weight) / 200) >= _BAR
