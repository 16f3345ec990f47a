"""The shared state as Prometheus metrics."""

import functools
from collections import defaultdict
from collections.abc import Iterable, Iterator

from prometheus_client.metrics_core import Metric
from prometheus_client.samples import Exemplar

from evaltrace.monitors._drift import describe
from evaltrace.monitors._families import FAMILIES, Key, metric
from evaltrace.monitors._faults import faults
from evaltrace.monitors._labels import Labels, bound_label, component_label
from evaltrace.monitors._profile import COMPONENT, NUMERIC, SCORE, SHARES
from evaltrace.monitors._windows import Track
from evaltrace.monitors._workers._store import State


def empty_families() -> dict[str, Metric]:
    return {name: Metric(f"evaltrace_{name}", family.help, family.kind) for name, family in FAMILIES.items()}


class Exposition:
    def __init__(self, labels: Labels) -> None:
        self._labels = labels
        self._zeros = dict.fromkeys(labels.known_series(), 0.0)
        self._faults = faults(labels)

    def add(self, families: dict[str, Metric], state: State, more: Iterable[tuple[Key, float]]) -> None:
        histograms: defaultdict[Key, dict[str, float]] = defaultdict(dict)
        variants = {self._labels.own, *(member.variant for member in state.members.values()), *state.tracks}
        for variant in sorted({*variants, *self._labels.variants.values()}):
            histograms.update({(name, variant): {} for name in self._labels.buckets if not FAMILIES[name].labels})
            histograms.update({("run_score", variant, score): {} for score in self._labels.scores})
        for variant in sorted(variants):
            state.bundles.setdefault(variant, {})
        for key, value in [
            *(self._zeros | state.counts).items(),
            *self._gauges(state, sorted(variants)),
            *self._last_traces(state),
            *more,
        ]:
            if FAMILIES[key[0]].kind == "histogram":
                histograms[key[:-1]][key[-1]] = value
            else:
                families[key[0]].add_sample(metric(key[0]), self._named(key), value, exemplar=_exemplar(state, key))
        for key, values in histograms.items():
            self._add_histogram(families[key[0]], key, values, state)
        for variant, bundle in state.bundles.items():
            own = {"contract": self._labels.contract.hash, "version": _version()}
            components = {component_label(name): value for name, value in bundle.items()}
            families["build_info"].add_sample(
                metric("build_info"), components | own | self._named(("build_info", variant)), 1
            )

    def _named(self, key: Key) -> dict[str, str]:
        names = ("variant", *FAMILIES[key[0]].labels)
        return {"feature": self._labels.contract.feature, **dict(zip(names, key[1:], strict=True))}

    def _add_histogram(self, family: Metric, key: Key, values: dict[str, float], state: State) -> None:
        named, total = self._named(key), 0.0
        for index, bound in enumerate([*self._labels.buckets[key[0]], float("inf")]):
            total += values.get(str(index), 0)
            exemplar = _exemplar(state, (*key, str(index)))
            family.add_sample(f"{family.name}_bucket", named | {"le": bound_label(bound)}, total, exemplar=exemplar)
        family.add_sample(f"{family.name}_count", named, total)
        family.add_sample(f"{family.name}_sum", named, values.get("sum", 0))

    def _gauges(self, state: State, variants: list[str]) -> Iterator[tuple[Key, float]]:
        signals = [*NUMERIC, *SHARES, *(SCORE + self._labels.text(name) for name in self._labels.scores)]
        for variant in variants:
            members = [member for member in state.members.values() if member.variant == variant]
            if members:
                yield ("unguarded_exporters", variant), max(member.unguarded for member in members)
                yield ("unenforced_tools", variant), max(member.unenforced for member in members)
            if probes := [member.probe_ok for member in members if member.probe_ok is not None]:
                yield ("redaction_probe_ok", variant), all(probes)
            tracks = state.tracks.get(variant, {})
            for signal in signals:
                yield from self._drift(variant, signal, tracks.get(signal, Track()))
            for name, track in tracks.items():
                if name.startswith(COMPONENT):
                    yield ("drift_component_changed", variant, name.removeprefix(COMPONENT)), track.detected

    def _last_traces(self, state: State) -> Iterator[tuple[Key, float]]:
        """An alert cannot read an exemplar. As a label each id would make a series, so it is four values."""
        for fault in self._faults:
            for variant, (at, trace_id) in fault.traces(state.exemplars, self._labels).items():
                yield ("last_trace", variant, fault.name, "time"), at
                for part in range(4):
                    # The leading 1 keeps the zeros after it when a template prints the digits.
                    yield ("last_trace", variant, fault.name, str(part)), int("1" + trace_id[8 * part :][:8], 16)

    def _drift(self, variant: str, signal: str, track: Track) -> Iterator[tuple[Key, float]]:
        reading = track.reading
        if reading is None or reading.score is None:
            yield ("drift_known", variant, signal), 0
            return
        yield ("drift_known", variant, signal), 1
        yield ("drift_score", variant, signal), reading.score
        yield ("drift_detected", variant, signal), track.detected
        for side, quantiles in (("before", reading.before), ("after", reading.after)):
            yield from ((("drift_quantile", variant, signal, at, side), value) for at, value in quantiles.items())
        if signal in SHARES and reading.shifts:
            shift = reading.shifts[0]
            item = describe(signal, shift.item, self._labels.node)
            yield ("drift_share", variant, signal, item, "before"), shift.before
            yield ("drift_share", variant, signal, item, "after"), shift.after


def _exemplar(state: State, key: Key) -> Exemplar | None:
    found = state.exemplars.get(key)
    return Exemplar({"trace_id": found[0]}, found[1], found[2]) if found else None


@functools.cache
def _version() -> str:
    from importlib import metadata

    try:
        return metadata.version("evaltrace")
    except metadata.PackageNotFoundError:
        return "unknown"
