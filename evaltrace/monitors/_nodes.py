"""The series that are kept for each node."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Mapping
from itertools import pairwise

from evaltrace.monitors._families import Key
from evaltrace.monitors._labels import OTHER, Labels

_DURATIONS = "step_duration_seconds"


def node_counts(
    labels: Labels,
    variant: str,
    paths: Mapping[tuple[tuple[str, str], ...], int],
    nanoseconds: Mapping[str, list[int]],
    blamed: Mapping[tuple[str, str], int],
) -> dict[Key, float]:
    """`paths` counts runs by their steps' names and statuses, and `blamed` failures by rule and step name."""
    counts: defaultdict[Key, float] = defaultdict(float)
    steps: defaultdict[tuple[str, str], int] = defaultdict(int)
    runs: defaultdict[str, int] = defaultdict(int)
    nodes = labels.nodes
    for path, count in paths.items():
        for step in path:
            steps[step] += count
        for node in {name if name in nodes else OTHER for name, _ in path}:
            runs[node] += count
    for (name, status), count in steps.items():
        counts["steps", variant, name if name in nodes else OTHER, status] += count
    for node, count in runs.items():
        counts["node_runs", variant, node] += count
    for (rule, name), count in blamed.items():
        counts["rule_failures", variant, labels.rule(rule), name if name in nodes else OTHER] += count
    for name, observed in nanoseconds.items():
        key = _DURATIONS, variant, name if name in nodes else OTHER
        # A negative duration comes from two clocks that disagree.
        ordered = sorted(observed)
        cuts = [bisect_right(ordered, bound * 1e9) for bound in (-1e-9, *labels.buckets[_DURATIONS], float("inf"))]
        for index, (low, high) in enumerate(pairwise(cuts)):
            if high > low:
                counts[*key, str(index)] += high - low
        counts[*key, "sum"] += sum(ordered[cuts[0] :]) / 1e9
    return counts
