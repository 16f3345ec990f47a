"""Few round trips for many runs: writes wait for the next trip, and reads are made ahead."""

import contextlib
from collections.abc import Iterable, Iterator, Sequence

from evaltrace._conversations._store import Change, Facts, Kind, Store, StoreAway

MAX_UNSENT = 20_000  # While the store is away. Past it the oldest are given up.


class BatchingStore:
    """For the pipeline's thread. Call `send` after each stretch of work."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._unsent: list[Change] = []
        self._read: dict[tuple[str, str], dict[str, object] | None] = {}

    def after_fork(self) -> None:
        self._unsent = []
        self._store.after_fork()

    def _trip(self, changes: Sequence[Change]) -> list[Facts | None]:
        del self._unsent[:-MAX_UNSENT]
        found = self._store.apply([*self._unsent, *changes])[len(self._unsent) :]
        self._unsent = []
        return found

    def send(self) -> bool:
        try:
            self._trip(())
        except StoreAway:
            return False
        return True

    @contextlib.contextmanager
    def read_ahead(self, reads: Iterable[Change]) -> Iterator[None]:
        wanted = list(reads)
        with contextlib.suppress(StoreAway):
            found = zip(wanted, self._trip(wanted), strict=True)
            self._read = {(change.kind, change.name): None if facts is None else dict(facts) for change, facts in found}
        try:
            yield
        finally:
            self._read = {}

    def apply(self, changes: Sequence[Change]) -> list[Facts | None]:
        if any(change.read and (change.put or (change.kind, change.name) not in self._read) for change in changes):
            return self._trip(changes)
        for change in changes:
            if not change.read:
                self._unsent.append(change)
                if (known := self._read.get((change.kind, change.name))) is not None:
                    known |= {**change.put, **known}
        return [self._read[change.kind, change.name] if change.read else {} for change in changes]

    def take_idle(self, kind: Kind, group: str, idle_seconds: float) -> list[Facts]:
        return self._store.take_idle(kind, group, idle_seconds)
