"""Conversation state in this process's memory."""

import threading
import time
from collections import OrderedDict
from collections.abc import Sequence
from typing import Any

from evaltrace._content import encoded_size
from evaltrace._conversations._store import NOTES_LOSSES, Change, Facts, Kind

MAX_ENTRIES, MAX_BYTES = 10_000, 32 << 20  # Of each kind.


def _weight(value: Any) -> int:
    """Objects take more room than their encoding, and text about as much."""
    size = encoded_size(value)
    return 200 + size + min(3 * size, 4000)


class _Entry:
    __slots__ = ("expires", "facts", "sizes", "written")

    def __init__(self) -> None:
        self.facts: dict[str, Any] = {}
        self.sizes: dict[str, int] = {}
        self.written = self.expires = 0.0


class _Shelf:
    """The entries of one kind, the longest unwritten first."""

    def __init__(self, max_entries: int, max_bytes: int, *, notes_losses: bool) -> None:
        self._notes_losses = notes_losses
        self.entries: OrderedDict[int, _Entry] = OrderedDict()
        self._forgotten: OrderedDict[int, None] = OrderedDict()
        self._max_entries, self._max_bytes, self._bytes = max_entries, max_bytes, 0

    def take(self, key: int) -> _Entry:
        entry = self.entries.pop(key)
        self._bytes -= sum(entry.sizes.values())
        return entry

    def apply(self, change: Change, now: float) -> Facts | None:
        key = hash(change.name)
        if key in self._forgotten:
            self._forgotten.move_to_end(key)
            return None
        if key in self.entries and self.entries[key].expires <= now:
            self.take(key)
        entry = self.entries.get(key) or _Entry()
        for field in change.drop:
            entry.facts.pop(field, None)
            self._bytes -= entry.sizes.pop(field, 0)
        for field, value in change.put.items():
            if field not in entry.facts:
                entry.facts[field], entry.sizes[field] = value, _weight(value)
                self._bytes += entry.sizes[field]
        if change.put:
            entry.written, entry.expires, self.entries[key] = now, now + change.keep_seconds, entry
            self.entries.move_to_end(key)
            self._make_room()
        return entry.facts.copy() if change.read else {}

    def _make_room(self) -> None:
        while len(self.entries) > self._max_entries or self._bytes > self._max_bytes:
            self.take(oldest := next(iter(self.entries)))
            # Otherwise its next turn would be taken for its first.
            if self._notes_losses:
                self._forgotten[oldest] = None
            if len(self._forgotten) > 10 * self._max_entries:
                self._forgotten.popitem(last=False)


class EmbeddedStore:
    """Any thread may use it. Each kind has its own share of memory, so that one cannot crowd out another."""

    def __init__(self, *, max_entries: int = MAX_ENTRIES, max_bytes: int = MAX_BYTES) -> None:
        self._limits = max_entries, max_bytes
        self._shelves: dict[tuple[Kind, str], _Shelf] = {}
        self.after_fork()

    def after_fork(self) -> None:
        self._lock = threading.RLock()

    def _shelf(self, kind: Kind, group: str) -> _Shelf:
        if (kind, group) not in self._shelves:
            self._shelves[kind, group] = _Shelf(*self._limits, notes_losses=kind in NOTES_LOSSES)
        return self._shelves[kind, group]

    def apply(self, changes: Sequence[Change]) -> list[Facts | None]:
        with self._lock:
            now = time.monotonic()
            return [self._shelf(change.kind, change.group).apply(change, now) for change in changes]

    def take_idle(self, kind: Kind, group: str, idle_seconds: float) -> list[Facts]:
        with self._lock:
            shelf, since = self._shelf(kind, group), time.monotonic() - idle_seconds
            return [shelf.take(key).facts for key, entry in list(shelf.entries.items()) if entry.written <= since]
