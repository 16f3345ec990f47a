"""Moves one feature's counts from this process to the store that its workers share, and to the fleet's."""

import secrets
import socket
import sqlite3
import threading
import time
from collections import Counter
from collections.abc import Mapping
from typing import TYPE_CHECKING

from evaltrace import _diagnostics
from evaltrace._errors import InputError
from evaltrace.contract import Contract
from evaltrace.monitors import _reference
from evaltrace.monitors._conversations import Turns
from evaltrace.monitors._families import FAMILIES, Key
from evaltrace.monitors._fleet import Fleet
from evaltrace.monitors._labels import Labels
from evaltrace.monitors._pending import Pending
from evaltrace.monitors._profile import Profile
from evaltrace.monitors._windows import Windows
from evaltrace.monitors._workers._discovery import Group
from evaltrace.monitors._workers._store import VERSION, Member, State, Store
from evaltrace.run import RunRef

if TYPE_CHECKING:
    from evaltrace._conversations import ValkeyStore

HEARTBEAT_SECONDS = 5


class Publisher:
    """The caller holds `_forks.lock`, except for `add` and `publish_soon`."""

    def __init__(
        self, labels: Labels, bundle: Mapping[str, str], shared: "ValkeyStore | None", *, is_first: bool, is_only: bool
    ) -> None:
        self.labels, self.member = labels, Member(labels.own)
        self.store = Store()
        self.group: Group | None = None
        self._bundle, self._shared, self._is_first, self._is_only = bundle, shared, is_first, is_only
        self._windows = Windows(labels.contract, _saved_reference(labels.contract))
        self._begin()

    def _begin(self) -> None:
        self.id = secrets.token_hex(8)
        self.fleet = Fleet(self.labels, self._shared) if self._shared else None
        turns = Turns(self.labels, among_others=bool(self.fleet) or not self._is_only, takes_unknown=self._is_first)
        self.pending = Pending(self.labels, self._windows, self._bundle, turns, saves_turns=not self.fleet)
        self._publish_by = self._retry_at = 0.0
        self._quick_lock = threading.RLock()
        self._quick: Counter[Key] = Counter()

    def add(self, count: int, *key: str) -> None:
        """For counts made on the app's own threads, which must never wait for the store."""
        if count > 0:
            with self._quick_lock:
                self._quick[key] += count

    def publish_soon(self) -> None:
        self._publish_by = 0

    def tick(self) -> None:
        if self.pending or self._quick or time.monotonic() >= self._publish_by:
            self.publish()

    def unload(self) -> None:
        """A store that is stuck must not hold up every batch of runs."""
        if time.monotonic() < self._retry_at:
            self.pending.settle()
        else:
            self.publish()

    def publish(self, *, leaving: bool = False, scrape: bool = False, hand_over: bool = False) -> State | None:
        """With `hand_over`, the last worker gives the fleet what no scrape has seen."""
        self._publish_by = time.monotonic() + HEARTBEAT_SECONDS
        with self._quick_lock:
            quick, self._quick = self._quick, Counter()
        self.pending.increments.add_all(quick)
        if fleet := self.fleet:
            fleet.send(self.pending.turns, self.pending.increments, last=leaving)
            if scrape:
                fleet.collect(self.pending.turns, self.pending.increments)

        def account(state: State) -> None:
            is_last = hand_over and not state.members
            if fleet and (scrape or (is_last and fleet.hand_over(state.counts, state.scraped))):
                state.scraped = dict(state.counts)

        try:
            return self.pending.publish(self.store, self.id, None if leaving else self.member, account)
        except sqlite3.Error as error:
            self._cannot_write(error)
            return None

    def scrape(self) -> tuple[State, list[tuple[Key, float]]]:
        """The workers' state, and the series that are not kept in it."""
        state = self.publish(scrape=True) or self.store.read()
        return state, [*self.pending.sampler.series(state.sample), *(self.fleet.series() if self.fleet else ())]

    def save_turns(self) -> bool:
        """True unless the last feedback is known not to be its run's first."""
        if self.fleet:
            return self.fleet.send(self.pending.turns, self.pending.increments)
        try:
            return self.pending.save_turns(self.store)
        except sqlite3.Error as error:
            self._cannot_write(error)
            return True

    def slices_of(self, ref: RunRef) -> Mapping[str, str]:
        return self.pending.turns.slices_of(self._shared or self.store, ref)

    def _cannot_write(self, error: sqlite3.Error) -> None:
        self._retry_at = time.monotonic() + HEARTBEAT_SECONDS
        _diagnostics.warn("cannot write the counts that workers share; they are kept until it works", cause=str(error))

    def join(self, *identity: object) -> None:
        """From now on it is counted with the processes that give the same identity."""
        try:
            group = Group(VERSION, self.labels.contract.hash, *identity)
        except OSError as error:
            message = "each worker will count alone; point TMPDIR at a writable folder to share counts"
            _diagnostics.warn(message, cause=str(error))
            return
        if self.group:
            self.group.leave()
        else:
            self.pending.increments.add_all(self.store.read().counts)
        self.store.disconnect()
        self.group, self.store = group, Store(group.folder)

    def instance(self) -> str | None:
        return f"{socket.gethostname()}-{self.group.folder.name}" if self.group else None

    def take_over(self, old: "Publisher") -> None:
        state, self.store = old.publish() or State(), old.store
        self.pending.turns.decisions += old.pending.turns.decisions
        if old.labels.buckets != self.labels.buckets:
            state.counts = {key: n for key, n in state.counts.items() if FAMILIES[key[0]].kind != "histogram"}
        if old.labels.contract.hash != self.labels.contract.hash:
            state.tracks = {}
        state.members = {}
        self.store.write(state)
        old.store, old.fleet = Store(), None

    def after_fork(self) -> None:
        self._begin()
        if not self.group:
            self.store = Store()

    def close(self, *, hand_over: bool) -> None:
        if self.group:
            state = self.publish(leaving=True, hand_over=hand_over) or State()
            self.store.disconnect()
            self.group.leave()
            self.group, self.store = None, Store()
            self.store.write(state)
        elif self.fleet or self.pending:
            self.publish(leaving=True, hand_over=hand_over)
        self.fleet = None  # A later scrape must take nothing from the store.


def _saved_reference(contract: Contract) -> Profile | None:
    try:
        return _reference.of_contract(contract)
    except InputError as error:
        _diagnostics.warn("drift stays unknown, since its reference cannot be read", cause=str(error))
        return {}
