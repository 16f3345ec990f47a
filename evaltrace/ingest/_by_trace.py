"""Gathering spans by trace. Any line of any file may add to any trace, so none is whole before the end."""

import itertools
import pickle
import sqlite3
from collections.abc import Iterator

from evaltrace._errors import InputError
from evaltrace._records import Record, Span

MAX_HELD_BYTES = 160 << 20

Trace = tuple[list[Record], str]
"""A trace's records, and the file that its first one came from."""


def _start(records: list[Record]) -> int:
    return min([record.start_ns if isinstance(record, Span) else record.time_ns for record in records]) >> 1


class Traces:
    """Holds records in memory up to a limit, and beyond it in a nameless temporary database."""

    def __init__(self) -> None:
        self._held: dict[str, Trace] = {}
        self._bytes = 0
        self._database: sqlite3.Connection | None = None

    def expect(self, size: int) -> None:
        """The records that are about to be added take about this much memory."""
        self._bytes += size

    def add(self, records: list[Record], source: str) -> None:
        held = self._held
        for record in records:
            if record.trace_id in held:
                held[record.trace_id][0].append(record)
            else:
                held[record.trace_id] = [record], source
        if self._bytes > MAX_HELD_BYTES:
            self._spill()

    def _spill(self) -> None:
        rows = ((trace_id, _start(trace[0]), pickle.dumps(trace, 5)) for trace_id, trace in self._held.items())
        try:
            if self._database is None:
                self._database = sqlite3.connect("", check_same_thread=False)
                self._database.executescript(
                    "PRAGMA page_size = 65536; PRAGMA journal_mode = OFF; PRAGMA temp_store = FILE;"
                    "CREATE TABLE part (trace TEXT, start INTEGER, data BLOB);"
                )
            self._database.executemany("INSERT INTO part VALUES (?, ?, ?)", rows)
        except sqlite3.Error as error:
            fix = "Point TMPDIR at a folder with as much room as the input takes unpacked."
            raise InputError(f"cannot keep the spans in a temporary file: {error}.", fix) from None
        self._held, self._bytes = {}, 0

    def drain(self) -> Iterator[tuple[Trace, float]]:
        """Each trace in order of its start, with the share that is done."""
        if self._database is None:
            order = sorted(self._held, key=lambda trace_id: (_start(self._held[trace_id][0]), trace_id))
            for done, trace_id in enumerate(order, 1):
                yield self._held.pop(trace_id), done / len(order)
            return
        self._spill()
        query, done = self._database.execute, 0
        (total,) = query("SELECT max(rowid) FROM part").fetchone()
        for (listed,) in query("SELECT group_concat(rowid) FROM part GROUP BY trace ORDER BY min(start), trace"):
            rows = sorted(map(int, listed.split(",")))
            parts = [pickle.loads(query("SELECT data FROM part WHERE rowid = ?", (row,)).fetchone()[0]) for row in rows]
            done += len(rows)
            yield (list(itertools.chain.from_iterable(records for records, _ in parts)), parts[0][1]), done / total

    def close(self) -> None:
        if self._database is not None:
            self._database.close()
