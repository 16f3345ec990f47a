"""Where counts are kept: SQLite, in memory for a lone process and in a file for workers that share them."""

import contextlib
import sqlite3
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import msgspec

from evaltrace.monitors._families import Key
from evaltrace.monitors._windows import Tracks

VERSION = 2  # Part of a group's identity, so that two releases never open one file.

_SCHEMA = """
CREATE TABLE IF NOT EXISTS state (id INTEGER PRIMARY KEY, body BLOB);
CREATE TABLE IF NOT EXISTS runs (run INTEGER UNIQUE, conversation INTEGER, slices TEXT, variant TEXT, stage TEXT);
CREATE TABLE IF NOT EXISTS firsts (key INTEGER UNIQUE, at REAL, value TEXT);
CREATE TABLE IF NOT EXISTS conversations (
    key INTEGER PRIMARY KEY, at REAL, variant TEXT, stage TEXT, verdict INTEGER, checked INTEGER, failed INTEGER);
CREATE INDEX IF NOT EXISTS idle ON conversations (at);
"""


class Member(msgspec.Struct):
    """What one live process says of itself."""

    variant: str
    seen: float = 0
    probe_ok: bool | None = None
    unguarded: int = 0


class State(msgspec.Struct):
    counts: dict[Key, float] = {}
    exemplars: dict[Key, tuple[str, float, float]] = {}  # Trace id, value, time.
    members: dict[str, Member] = {}
    bundles: dict[str, dict[str, str]] = {}  # Each variant's latest.
    bundle_values: dict[str, list[str]] = {}  # Each component's values so far.
    tracks: Tracks = {}


_DECODER = msgspec.msgpack.Decoder(State)


class Store:
    """For one thread at a time.

    Rows go in and out as one JSON array. Python gives up the GIL for each row that SQLite steps over, and in a busy
    app it takes milliseconds to get it back.
    """

    def __init__(self, folder: Path | None = None) -> None:
        self.path = folder / "counts.sqlite" if folder else None
        self._connection: sqlite3.Connection | None = None

    def _connect(self) -> sqlite3.Connection:
        if self._connection is None:
            db = sqlite3.connect(self.path or ":memory:", timeout=2, isolation_level=None, check_same_thread=False)
            try:
                # The file must outlive a killed process, but not the machine.
                db.executescript(f"PRAGMA synchronous = OFF; PRAGMA journal_mode = TRUNCATE; {_SCHEMA}")
            except sqlite3.Error:
                db.close()
                raise
            self._connection = db
        return self._connection

    @contextlib.contextmanager
    def transaction(self) -> Iterator[None]:
        with self._connect() as db:
            db.execute("BEGIN IMMEDIATE")
            yield

    def execute(self, statement: str, *parameters: object) -> sqlite3.Cursor:
        """A list is passed as JSON."""
        values = [msgspec.json.encode(p).decode() if isinstance(p, list) else p for p in parameters]
        return self._connect().execute(statement, values)

    def insert(self, into: str, rows: Sequence[tuple[object, ...]], on_conflict: str = "") -> None:
        if rows:
            columns = ", ".join(f"json_extract(value, '$[{n}]')" for n in range(len(rows[0])))
            self.execute(f"{into} SELECT {columns} FROM json_each(?) WHERE true {on_conflict}", list(rows))

    def select(self, columns: str, source: str, *parameters: object) -> Any:
        query = f"SELECT json_group_array(json(row)) FROM (SELECT json_array({columns}) AS row FROM {source})"
        return msgspec.json.decode(self.execute(query, *parameters).fetchone()[0])

    def keep_latest(self, table: str, rows: int) -> None:
        self.execute(f"DELETE FROM {table} WHERE rowid <= (SELECT max(rowid) FROM {table}) - ?", rows)

    def read(self) -> State:
        row = self._connect().execute("SELECT body FROM state").fetchone()
        return _DECODER.decode(row[0]) if row else State()

    def write(self, state: State) -> None:
        self._connect().execute("REPLACE INTO state VALUES (1, ?)", (msgspec.msgpack.encode(state),))

    def disconnect(self) -> None:
        if self._connection is not None:
            self._connection.close()
            self._connection = None
