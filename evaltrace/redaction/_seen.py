"""What the filter made of messages that it has met. A model's every span repeats the conversation so far."""

from typing import NamedTuple

MAX_BYTES = 8 << 20  # For each of two generations.
_ENTRY_BYTES = 150


class Outcome(NamedTuple):
    text: str | bytes | None  # None: unchanged.
    counts: tuple[tuple[str, int], ...]
    learnt: tuple[tuple[bytes, str], ...]


CLEAN = Outcome(None, (), ())
Table = dict[str | bytes, Outcome]


class Seen:
    """A result holds only for the designated values that were known, so each set of them has its own table."""

    def __init__(self) -> None:
        self._tables: dict[object, Table] = {}
        self._older: dict[object, Table] = {}
        self._bytes = 0

    def table(self, values: object) -> Table:
        if (table := self._tables.get(values)) is None:
            table = self._tables[values] = {}
            self._bytes += _ENTRY_BYTES * (1 + len(values) if isinstance(values, frozenset) else 1)
        return table

    def older(self, values: object, text: str | bytes) -> Outcome | None:
        return self._older.get(values, {}).get(text)

    def keep(self, values: object, text: str | bytes, outcome: Outcome) -> None:
        self.table(values)[text] = outcome
        self._bytes += _ENTRY_BYTES + len(text) + len(outcome.text or "")
        if self._bytes > MAX_BYTES:
            self._older, self._tables, self._bytes = self._tables, {}, 0
