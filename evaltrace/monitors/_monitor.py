"""Turns graded runs and feedback into metrics. Each process counts by itself and publishes to a store."""

import contextlib
import os
import secrets
import socket
import sqlite3
import threading
import time
import weakref
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self, get_args

from prometheus_client import CollectorRegistry
from prometheus_client.exposition import choose_encoder
from prometheus_client.metrics_core import Metric

from evaltrace import _diagnostics
from evaltrace._conversations import StoreAway
from evaltrace._errors import InputError, suggest
from evaltrace.contract import Contract, bundle_with
from evaltrace.monitors import _reference
from evaltrace.monitors._conversations import Turns
from evaltrace.monitors._exposition import Exposition, empty_families
from evaltrace.monitors._families import FAMILIES, Key
from evaltrace.monitors._fleet import Fleet
from evaltrace.monitors._labels import DROP_REASONS, OTHER, RUN_VERDICTS, Labels
from evaltrace.monitors._pending import MAX_RUNS, Pending
from evaltrace.monitors._profile import Profile
from evaltrace.monitors._windows import Windows
from evaltrace.monitors._workers import _store
from evaltrace.monitors._workers._discovery import Group, master
from evaltrace.monitors._workers._endpoint import Endpoint
from evaltrace.monitors._workers._store import Member, State, Store
from evaltrace.run import Decision, Graded, Run, RunRef

if TYPE_CHECKING:
    from evaltrace._conversations import ValkeyStore
    from evaltrace.monitors._workers._push import Push

HEARTBEAT_SECONDS, _LAST_PUSH_SECONDS = 5, 3

# One lock for every monitor, held across a fork: SQLite must not be carried into a child in mid-transaction.
_lock = threading.RLock()
_monitors: "weakref.WeakSet[Monitor]" = weakref.WeakSet()


class Monitor:
    """Thread-safe. It is also a prometheus-client collector, of its own feature and of the `others`."""

    def __init__(
        self,
        contract: Contract,
        *,
        variant: str = "baseline",
        bundle: Mapping[str, object] | None = None,
        registry: CollectorRegistry | None = None,
        store: "ValkeyStore | None" = None,
        others: Sequence["Monitor"] = (),
        is_first: bool = True,
    ) -> None:
        self.all, self._first, self._is_first, self._shared = (self, *others), self, is_first, store
        self.is_scraped = registry is not None  # Otherwise it may be counted elsewhere, such as by `serve`.
        self.push: Push | None = None
        if is_first and "otlp" in os.environ.get("OTEL_METRICS_EXPORTER", "").lower().replace(" ", "").split(","):
            from evaltrace.monitors._workers import _push

            self.push = _push.Push(self.collect, self._instance)
        for other in others:
            other._first = self
        self._labels = Labels(contract, variant)
        self._bundle = bundle_with(contract, bundle)
        self._windows = Windows(contract, _saved_reference(contract))
        self._exposition = Exposition(self._labels)
        self._detectors = contract.redaction.detector_names
        self._member = Member(self._labels.own)
        self._store = Store()
        self._group: Group | None = None
        self._endpoint: Endpoint | None = None
        self._registry = registry
        self._begin()
        if registry is not None:
            registry.register(self)
            for one in self.all:
                one._join("registry", master() or self._id)
        with _lock:
            _monitors.add(self)

    @classmethod
    def of_all(
        cls, contracts: Sequence[Contract], *, registry: CollectorRegistry | None = None, **options: Any
    ) -> Self:
        """The first contract's, which serves and closes them all."""
        others = [cls(contract, is_first=False, **options) for contract in contracts[1:]]
        return cls(contracts[0], registry=registry, others=others, **options)

    def _instance(self) -> str | None:
        return f"{socket.gethostname()}-{self._group.folder.name}" if self._group else None

    def take_over(self, old: "Monitor") -> None:
        """Goes on from the counts of a monitor of the same feature, under an earlier contract."""
        with _lock:
            state, self._store = old._publish(leaving=False) or State(), old._store
            self._pending.turns.decisions += old._pending.turns.decisions
            if old._labels.buckets != self._labels.buckets:
                state.counts = {key: n for key, n in state.counts.items() if FAMILIES[key[0]].kind != "histogram"}
            if old._labels.contract.hash != self._labels.contract.hash:
                state.tracks = {}
            state.members = {}
            self._store.write(state)
            if old.push:
                self.push, old.push.collect = old.push, self.collect
            old._store, old.push, old._fleet = Store(), None, None

    def _begin(self) -> None:
        self._pid, self._id = os.getpid(), secrets.token_hex(8)
        self._fleet = Fleet(self._labels, self._shared) if self._shared else None
        among_others = bool(self._fleet or self.all[1:]) or not self._is_first
        turns = Turns(self._labels, among_others=among_others, takes_unknown=self._is_first)
        self._pending = Pending(self._labels, self._windows, self._bundle, turns, saves_turns=not self._fleet)
        self._publish_by = self._retry_at = 0.0
        # For counts made on the app's own threads, which must never wait for the store.
        self._quick_lock = threading.RLock()
        self._quick: Counter[Key] = Counter()

    def _join(self, *identity: object) -> None:
        try:
            group = Group(_store.VERSION, self._labels.contract.hash, *identity)
        except OSError as error:
            message = "each worker will count alone; point TMPDIR at a writable folder to share counts"
            _diagnostics.warn(message, cause=str(error))
            return
        with _lock:
            if self._group:
                self._group.leave()
            else:
                self._pending.increments.add_all(self._store.read().counts)
            self._store.disconnect()
            self._group, self._store = group, Store(group.folder)

    def observe(self, graded: Graded, *, exported: bool, is_part: bool = False) -> None:
        """`exported` says that the trace can be looked up, so that an exemplar may point at it."""
        with _lock:
            if self._fleet:
                self._fleet.observe(graded)
            if not self._is_first:
                self._first.disown(graded.run.trace_id, graded.run.span_id)
            if is_part:
                self._pending.add_part(graded, exported)
            elif self._pending.add(graded, exported):
                self._unload()

    def disown(self, trace_id: str, span_id: str) -> None:
        with _lock:
            self._pending.turns.disown(trace_id, span_id)

    def queue_feedback(self, ref: RunRef, decision: str, correct: bool | None = None) -> None:
        """Counts it at the next tick, which is far cheaper than `feedback`."""
        with _lock:
            for one in self._first.all:
                one._queue(ref, decision, correct)
                if len(one._pending.turns.decisions) % MAX_RUNS == 0:
                    one._unload()

    def feedback(self, ref: RunRef, decision: str, correct: bool | None = None) -> bool:
        """False when the run already has a decision."""
        with _lock:
            for one in self._first.all:
                one._queue(ref, decision, correct)
            return all(one._save_turns() for one in self._first.all)

    def slices_of(self, ref: RunRef) -> dict[str, str]:
        """As they are counted. Empty if the run is not on record."""
        found: dict[str, str] = {}
        with _lock, contextlib.suppress(StoreAway, sqlite3.Error):
            for one in (one for one in self._first.all if one._labels.contract.slices):
                one._save_turns()
                found |= one._pending.turns.slices_of(one._shared or one._store, ref)
        return found

    def _save_turns(self) -> bool:
        if self._fleet:
            return self._fleet.send(self._pending.turns, self._pending.increments)
        try:
            return self._pending.save_turns(self._store)
        except sqlite3.Error as error:
            self._cannot_write(error)
            return True

    def _queue(self, ref: RunRef, decision: str, correct: bool | None) -> None:
        if decision not in get_args(Decision):
            raise InputError("this is not a decision.", suggest(str(decision), get_args(Decision)))
        self._pending.turns.add_feedback(ref, decision, correct)

    def score(self, run: Run, name: str, value: float) -> None:
        """A score that came after its run was counted."""
        with _lock:
            tally = self._pending.tally(self._labels.variant(run.variant))
            tally.add_score(name, value, None, self._labels.slices(run.slices))

    def judged(self, run: Run, criterion: str, verdict: str) -> None:
        known = criterion if criterion in self._labels.contract.criteria else OTHER
        self._add(
            1, "judgments", self._labels.variant(run.variant), known, verdict if verdict in RUN_VERDICTS else OTHER
        )

    def redacted(self, counts: Mapping[str, int]) -> None:
        for detector, count in counts.items():
            self._add(count, "redactions", self._labels.own, detector if detector in self._detectors else OTHER)

    def dropped(self, reason: str, count: int) -> None:
        self._add(count, "dropped", self._labels.own, reason if reason in DROP_REASONS else OTHER)

    def _add(self, count: int, *key: str) -> None:
        if count > 0:
            with self._quick_lock:
                self._quick[key] += count

    def probe(self, ok: bool) -> None:
        self._member.probe_ok, self._publish_by = bool(ok), 0

    def unguarded(self, count: int) -> None:
        if count != self._member.unguarded:
            self._member.unguarded, self._publish_by = count, 0

    def unenforced(self, count: int) -> None:
        if count != self._member.unenforced:
            self._member.unenforced, self._publish_by = count, 0

    def tick(self) -> None:
        """Lets the other workers see what this one has counted. Call it about once a second."""
        with _lock:
            if self._pending or self._quick or time.monotonic() >= self._publish_by:
                self._publish()
        if self.push:
            self.push.tick()

    def _publish(self, *, leaving: bool = False, scrape: bool = False) -> State | None:
        self._publish_by = time.monotonic() + HEARTBEAT_SECONDS
        with self._quick_lock:
            quick, self._quick = self._quick, Counter()
        self._pending.increments.add_all(quick)
        if fleet := self._fleet:
            fleet.send(self._pending.turns, self._pending.increments, last=leaving)
            if scrape:
                fleet.collect(self._pending.turns, self._pending.increments)

        def account(state: State) -> None:
            is_last = leaving and not state.members and self._first.is_scraped
            if fleet and (scrape or (is_last and fleet.hand_over(state.counts, state.scraped))):
                state.scraped = dict(state.counts)

        try:
            return self._pending.publish(self._store, self._id, None if leaving else self._member, account)
        except sqlite3.Error as error:
            self._cannot_write(error)
            return None

    def _cannot_write(self, error: sqlite3.Error) -> None:
        self._retry_at = time.monotonic() + HEARTBEAT_SECONDS
        _diagnostics.warn("cannot write the counts that workers share; they are kept until it works", cause=str(error))

    def _unload(self) -> None:
        """A store that is stuck must not hold up every batch of runs."""
        if time.monotonic() < self._retry_at:
            self._pending.settle()
        else:
            self._publish()

    def describe(self) -> Iterable[Metric]:
        return empty_families().values()

    def collect(self) -> Iterable[Metric]:
        families = empty_families()
        for one in self.all:
            with _lock:
                state = one._publish(scrape=True) or one._store.read()
                more = [*one._pending.sampler.series(state.sample), *(one._fleet.series() if one._fleet else ())]
            one._exposition.add(families, state, more)
        return list(families.values())

    def render(self, accept_header: str = "") -> tuple[bytes, str]:
        """The body and content type of a scrape. Only OpenMetrics carries exemplars."""
        encode, content_type = choose_encoder(accept_header)
        return encode(self), content_type  # type: ignore[arg-type,unused-ignore]

    def serve(self, port: int, host: str = "127.0.0.1") -> int:
        """Processes that ask for the same port under the same contract are counted together. Returns the port."""
        if self._endpoint:
            self._endpoint.close()
        self.is_scraped = True
        with _lock:
            for one in self.all:
                one._join("port", host, port or self._id)
                one._publish()
            self._endpoint = self._open(host, port)
            return self._endpoint.port

    def _open(self, host: str, port: int) -> Endpoint:
        registry = CollectorRegistry()
        registry.register(self)
        return Endpoint(host, port, registry, self._group.folder if self._group else None)

    def after_fork(self) -> None:
        """What the parent had yet to publish stays the parent's. This runs by itself, and may be called again."""
        if self._pid == os.getpid():
            return
        self._begin()
        if self.push:
            self.push.after_fork()
        if not self._group:
            self._store = Store()
        if endpoint := self._endpoint:
            endpoint.abandon()
            self._endpoint = None
            self._endpoint = self._open(endpoint.host, endpoint.port) if self._group else None

    def close(self) -> None:
        """Publishes what is left, and frees the port and the registry. The last counts can still be rendered."""
        push, self.push = self.push, None
        if push:
            push.send(_LAST_PUSH_SECONDS)
        for other in self.all[1:]:
            other.close()
        self.tick()
        endpoint, self._endpoint = self._endpoint, None
        if endpoint:
            endpoint.close()
        with _lock:
            if self._registry is not None:
                self._registry.unregister(self)
                self._registry = None
            if not self._group and (self._fleet or self._pending):
                self._publish(leaving=True)
            if self._group:
                state = self._publish(leaving=True) or State()
                self._store.disconnect()
                self._group.leave()
                self._group, self._store = None, Store()
                self._store.write(state)
            self._fleet = None  # A later scrape must take nothing from the store.


def _saved_reference(contract: Contract) -> Profile | None:
    try:
        return _reference.of_contract(contract)
    except InputError as error:
        _diagnostics.warn("drift stays unknown, since its reference cannot be read", cause=str(error))
        return {}


def _before_fork() -> None:
    _lock.acquire()
    for monitor in _monitors:
        if monitor._group:
            monitor._store.disconnect()


def _in_child() -> None:
    global _lock
    _lock = threading.RLock()
    for monitor in list(_monitors):
        try:
            monitor.after_fork()
        except Exception as error:
            _diagnostics.fault("restarting the metrics after a fork", error)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=lambda: _lock.release(), after_in_child=_in_child)
