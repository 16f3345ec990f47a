"""What one process has counted and not yet published."""

import math
import time
from collections import Counter
from collections.abc import Callable, Mapping

from evaltrace.contract import BUNDLE_COMPONENTS, BUNDLE_RECORDS
from evaltrace.monitors._conversations import Turns
from evaltrace.monitors._labels import OTHER, Labels
from evaltrace.monitors._profile import COMPONENT, NUMERIC, SCORE, SHARES, Profile, merge
from evaltrace.monitors._sampling import Sampler
from evaltrace.monitors._tally import Increments, Tally
from evaltrace.monitors._windows import Windows
from evaltrace.monitors._workers._store import Member, State, Store
from evaltrace.run import Graded

MAX_RUNS = 1000  # Held before they are published, whatever the size of a drift window.
MAX_COMPONENT_VALUES = 50
SILENT_SECONDS = 30  # A process that has not published for this long is taken to be dead.


class Pending:
    def __init__(
        self, labels: Labels, windows: Windows, bundle: Mapping[str, str], turns: Turns, *, saves_turns: bool
    ) -> None:
        """Without `saves_turns`, they go to the fleet's store."""
        self.turns, self._saves_turns = turns, saves_turns
        self._labels, self._windows, self._bundle = labels, windows, bundle
        self._components = {*BUNDLE_COMPONENTS, *BUNDLE_RECORDS, *bundle}
        self._signals = {*NUMERIC, *SHARES, *(SCORE + labels.text(name) for name in labels.scores)}
        self._signals.update(COMPONENT + labels.text(name) for name in self._components)
        self._strata = tuple(labels.contract.rollout.strata.items())
        self.sampler = Sampler(labels.contract)
        self._room: dict[str, int] = {}
        self._tallies: dict[str, Tally] = {}
        self._clear()
        self._bundles[labels.own] = bundle

    def _clear(self) -> None:
        self.increments = Increments()
        if self._saves_turns:
            self.turns.clear()
        self._profiles: dict[str, Profile] = {}
        self._bundles: dict[str, Mapping[str, str]] = {}

    def __bool__(self) -> bool:
        return bool(self._tallies or self.increments.counts or self.turns.decisions)

    def tally(self, variant: str) -> Tally:
        if variant not in self._tallies:
            self._tallies[variant] = Tally(self._labels)
        return self._tallies[variant]

    def add(self, graded: Graded, exported: bool) -> bool:
        """True when it is time to publish, because a drift window is full."""
        run = graded.run
        variant = self._labels.variant(run.variant)
        tally = self.tally(variant)
        trace_id = run.trace_id if exported and len(run.trace_id) == 32 else None
        outcome = tally.add(graded, trace_id)
        if not run.replayed:
            raised = self._raised(variant, run.signals) if run.signals else set()
            for signal in raised:
                self.increments.add(("signal_runs", variant, signal), slices=outcome.slices, trace_id=trace_id)
            self.turns.add(run, variant, outcome, raised, exported)
            rollout = self._labels.contract.rollout
            # A shadow sees the baseline's conversations by design.
            if (name := (rollout.unit == "user" and run.user) or run.session) and variant != rollout.shadow:
                self.sampler.add(variant, name)
        for name, stratum in self._strata:
            if stratum.matches(run.slices):
                self.increments.counts["stratum_runs", variant, name, "true" if run.replayed else "false"] += 1
        return tally.runs >= min(self._room.get(variant, self._windows.size), MAX_RUNS)

    def add_part(self, graded: Graded, exported: bool) -> None:
        """A part of a run is no run, and can pass nothing. What it is seen to break still pages."""
        run = graded.run
        for name, found in graded.rules.items():
            if found.verdict == "fail":
                key = ("rule_verdicts", self._labels.variant(run.variant), self._labels.rule(name), "fail")
                self.increments.add(key, trace_id=run.trace_id if exported else None)

    def _raised(self, variant: str, signals: Mapping[str, float]) -> set[str]:
        raised = set()
        for name, value in signals.items():
            if 0 < value < math.inf:
                raised.add(signal := self._labels.signal(name))
                self.increments.counts["signals", variant, signal] += value
        return raised

    def settle(self) -> None:
        """Brings what is held down to a bounded size."""
        self._room = {}
        self.turns.trim()
        tallies, self._tallies = self._tallies, {}
        for variant, tally in tallies.items():
            bundle = self._bundle if variant == self._labels.own else {}
            tally.count(variant, self.increments)
            profile = {name: table for name, table in tally.profile(bundle).items() if name in self._signals}
            merge(self._profiles.setdefault(variant, {}), profile)
            for commonest, _ in Counter(tally.bundles).most_common(1):
                self._bundles[variant] = {**bundle, **dict(commonest)}

    def save_turns(self, store: Store) -> bool:
        """True if the last feedback was its run's first."""
        added = Increments()
        self.turns.trim()
        with store.transaction():
            first = self.turns.save(store, added)
        self.turns.clear()
        self.increments.absorb(added)
        return first

    def publish(self, store: Store, member_id: str, member: Member | None, then: Callable[[State], None]) -> State:
        """All or nothing: if the store cannot be written, the counts wait for the next time."""
        self.settle()
        with store.transaction():
            now, state, closed = time.time(), store.read(), Increments()
            if self._saves_turns:
                self.turns.save(store, closed, patient=member is not None)
                self.turns.close_idle(store, closed)
            for counts in (self.increments.counts, closed.counts):
                for key, count in counts.items():
                    state.counts[key] = state.counts.get(key, 0) + count
            exemplars = self.increments.exemplars | closed.exemplars
            state.exemplars.update({key: (*found, now) for key, found in exemplars.items()})
            for variant, profile in self._profiles.items():
                self._windows.advance(state.tracks, variant, profile)
            for variant, bundle in self._bundles.items():
                state.bundles[variant] = self._bounded(bundle, state.bundle_values)
            self.sampler.merge_into(state.sample)
            others = state.members.items()
            state.members = {k: m for k, m in others if k != member_id and now - m.seen < SILENT_SECONDS}
            if member:
                member.seen, state.members[member_id] = now, member
            then(state)
            store.write(state)
        self._clear()
        self._room = {variant: self._windows.room(state.tracks, variant) for variant in state.tracks}
        return state

    def _bounded(self, bundle: Mapping[str, str], seen: dict[str, list[str]]) -> dict[str, str]:
        """A component that differs on every run would otherwise make a new series at every scrape."""
        bounded = {}
        for name in sorted(self._components & bundle.keys()):
            label, value = self._labels.text(name), self._labels.text(bundle[name])
            values = seen.setdefault(label, [])
            if value not in values and len(values) < MAX_COMPONENT_VALUES:
                values.append(value)
            bounded[label] = value if value in values else OTHER
        return bounded
