"""Turns graded runs and feedback into metrics. Each process counts by itself and publishes to a store."""

import contextlib
import copy
import sqlite3
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Self, get_args

from prometheus_client import CollectorRegistry
from prometheus_client.exposition import choose_encoder
from prometheus_client.metrics_core import Metric

from evaltrace._conversations import StoreAway
from evaltrace._errors import InputError, suggest
from evaltrace.contract import Contract, bundle_with
from evaltrace.monitors._labels import DROP_REASONS, OTHER, RUN_VERDICTS, Labels
from evaltrace.monitors._pending import MAX_RUNS
from evaltrace.monitors._publishing import _forks
from evaltrace.monitors._publishing._outlet import Outlet
from evaltrace.monitors._publishing._publisher import Publisher
from evaltrace.run import Decision, Graded, Run, RunRef

if TYPE_CHECKING:
    from evaltrace._conversations import ValkeyStore


class Monitor:
    """Thread-safe. It counts one feature. `all` adds those of the `others`, which leave by the same outlet."""

    def __init__(
        self,
        contract: Contract,
        *others: Contract,
        variant: str = "baseline",
        bundle: Mapping[str, object] | None = None,
        registry: CollectorRegistry | None = None,
        store: "ValkeyStore | None" = None,
    ) -> None:
        publishers = [
            Publisher(Labels(one, variant), bundle_with(one, bundle), store, is_first=n == 0, is_only=not others)
            for n, one in enumerate((contract, *others))
        ]
        self.outlet = Outlet(publishers, registry)
        self._count_into(publishers[0])
        self.all: Sequence[Monitor] = (self, *(copy.copy(self)._count_into(one) for one in publishers[1:]))

    def _count_into(self, publisher: Publisher) -> Self:
        self._publisher, self._labels = publisher, publisher.labels
        self._detectors = publisher.labels.contract.redaction.detector_names
        return self

    def observe(self, graded: Graded, *, exported: bool, is_part: bool = False) -> None:
        """`exported` says that the trace can be looked up, so that an exemplar may point at it."""
        own = self._publisher
        with _forks.lock:
            if own.fleet:
                own.fleet.observe(graded)
            if own is not self.outlet.publishers[0]:
                self.disown(graded.run.trace_id, graded.run.span_id)
            if is_part:
                own.pending.add_part(graded, exported)
            elif own.pending.add(graded, exported):
                own.unload()

    def disown(self, trace_id: str, span_id: str) -> None:
        """The first feature takes feedback on runs that nobody knows, so it is told of those that are not its own."""
        with _forks.lock:
            self.outlet.publishers[0].pending.turns.disown(trace_id, span_id)

    def queue_feedback(self, ref: RunRef, decision: str, correct: bool | None = None) -> None:
        """Counts it at the next tick, which is far cheaper than `feedback`."""
        with _forks.lock:
            self._queue(ref, decision, correct)
            for one in self.outlet.publishers:
                if len(one.pending.turns.decisions) % MAX_RUNS == 0:
                    one.unload()

    def feedback(self, ref: RunRef, decision: str, correct: bool | None = None) -> bool:
        """False when the run already has a decision."""
        with _forks.lock:
            self._queue(ref, decision, correct)
            return all(one.save_turns() for one in self.outlet.publishers)

    def _queue(self, ref: RunRef, decision: str, correct: bool | None) -> None:
        if decision not in get_args(Decision):
            raise InputError("this is not a decision.", suggest(str(decision), get_args(Decision)))
        for one in self.outlet.publishers:
            one.pending.turns.add_feedback(ref, decision, correct)

    def slices_of(self, ref: RunRef) -> dict[str, str]:
        """As they are counted. Empty if the run is not on record."""
        found: dict[str, str] = {}
        with _forks.lock, contextlib.suppress(StoreAway, sqlite3.Error):
            for one in self.outlet.publishers:
                if one.labels.contract.slices:
                    found |= one.slices_of(ref)
        return found

    def score(self, run: Run, name: str, value: float) -> None:
        """A score that came after its run was counted."""
        with _forks.lock:
            tally = self._publisher.pending.tally(self._labels.variant(run.variant))
            tally.add_score(name, value, None, self._labels.slices(run.slices))

    def judged(self, run: Run, criterion: str, verdict: str) -> None:
        known = criterion if criterion in self._labels.contract.criteria else OTHER
        variant = self._labels.variant(run.variant)
        self._publisher.add(1, "judgments", variant, known, verdict if verdict in RUN_VERDICTS else OTHER)

    def redacted(self, counts: Mapping[str, int]) -> None:
        for detector, count in counts.items():
            known = detector if detector in self._detectors else OTHER
            self._publisher.add(count, "redactions", self._labels.own, known)

    def dropped(self, reason: str, count: int) -> None:
        self._publisher.add(count, "dropped", self._labels.own, reason if reason in DROP_REASONS else OTHER)

    def probe(self, ok: bool) -> None:
        self._publisher.member.probe_ok = bool(ok)
        self._publisher.publish_soon()

    def unguarded(self, count: int) -> None:
        if count != self._publisher.member.unguarded:
            self._publisher.member.unguarded = count
            self._publisher.publish_soon()

    def unenforced(self, count: int) -> None:
        if count != self._publisher.member.unenforced:
            self._publisher.member.unenforced = count
            self._publisher.publish_soon()

    def tick(self) -> None:
        """Lets the other workers see what this one has counted. Call it about once a second."""
        with _forks.lock:
            self._publisher.tick()
        if push := self.outlet.push:
            push.tick()

    def take_over(self, old: "Monitor") -> None:
        """Goes on from the counts of a monitor of the same feature, under an earlier contract."""
        with _forks.lock:
            self._publisher.take_over(old._publisher)
            self.outlet.take_over(old.outlet)

    def collect(self) -> Iterable[Metric]:
        return self.outlet.collect()

    def render(self, accept_header: str = "") -> tuple[bytes, str]:
        """The body and content type of a scrape. Only OpenMetrics carries exemplars."""
        encode, content_type = choose_encoder(accept_header)
        return encode(self.outlet), content_type  # type: ignore[arg-type,unused-ignore]

    def serve(self, port: int, host: str = "127.0.0.1") -> int:
        """Processes that ask for the same port under the same contract are counted together. Returns the port."""
        return self.outlet.serve(port, host)

    def after_fork(self) -> None:
        """What the parent had yet to publish stays the parent's. This runs by itself, and may be called again."""
        self.outlet.after_fork()

    def close(self) -> None:
        """Publishes what is left, and frees the port and the registry. The last counts can still be rendered."""
        self.outlet.close()
