"""Where counts are kept: SQLite, in memory for a lone process and in a file for workers that share them."""

import contextlib
import sqlite3
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import msgspec

from evaltrace._conversations import Change, Facts, Kind
from evaltrace.monitors._families import Key
from evaltrace.monitors._sampling import Lowest
from evaltrace.monitors._windows import Tracks

VERSION = 4  # Part of a group's identity, so that two releases never open one file.

MAX_RUNS = 200_000  # Whose conversation, slices, variant and stage are remembered, for their feedback.
MAX_FIRSTS = 400_000  # A decision takes up to four. Past either limit the oldest are forgotten.
MAX_OPEN = 200_000  # Turns of open conversations. Past it the longest idle are closed early.

_AMONG = "name IN (SELECT value FROM json_each(?))"
_FACT = "name, field, json(value)"
_RENEW = "ON CONFLICT (name, field) DO UPDATE SET at = excluded.at"
_UNLESS_SET = f"{_RENEW}, value = excluded.value, until = excluded.until WHERE until <= excluded.at"
_COLUMNS = "name TEXT, field TEXT, value TEXT, at REAL, until REAL, UNIQUE (name, field)"
_SCHEMA = f"""
CREATE TABLE IF NOT EXISTS state (id INTEGER PRIMARY KEY, body BLOB);
CREATE TABLE IF NOT EXISTS runs ({_COLUMNS});
CREATE TABLE IF NOT EXISTS firsts ({_COLUMNS});
CREATE TABLE IF NOT EXISTS conversations ({_COLUMNS});
CREATE INDEX IF NOT EXISTS idle ON conversations (at);
"""


class Member(msgspec.Struct):
    """What one live process says of itself."""

    variant: str
    seen: float = 0
    probe_ok: bool | None = None
    unguarded: int = 0
    unenforced: int = 0


class State(msgspec.Struct):
    counts: dict[Key, float] = {}
    exemplars: dict[Key, tuple[str, float, float]] = {}  # Trace id, value, time.
    members: dict[str, Member] = {}
    bundles: dict[str, dict[str, str]] = {}  # Each variant's latest.
    bundle_values: dict[str, list[str]] = {}  # Each component's values so far.
    tracks: Tracks = {}
    sample: Lowest = {}
    scraped: dict[Key, float] = {}  # In a fleet, the counts that the last scrape saw.


_DECODER = msgspec.msgpack.Decoder(State)


def _text(value: object) -> str:
    return msgspec.json.encode(value).decode()


class Store:
    """For one thread at a time. It is also the embedded store of the conversation state that counting needs.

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
        values = [_text(p) if isinstance(p, list) else p for p in parameters]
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

    def apply(self, changes: Sequence[Change]) -> list[Facts | None]:
        """The names must be hashes already, since the file outlives the process."""
        now, found = time.time(), dict[tuple[str, str], dict[str, Any]]()
        for kind in {change.kind for change in changes}:
            own = [change for change in changes if change.kind == kind]
            rows = [
                (c.name, field, _text(value), now, now + c.keep_seconds) for c in own for field, value in c.put.items()
            ]
            if dropped := [f"{change.name} {field}" for change in own for field in change.drop]:
                self.execute(
                    f"DELETE FROM {kind} WHERE name || ' ' || field IN (SELECT value FROM json_each(?))", dropped
                )
            self.insert(f"INSERT INTO {kind}", rows, _RENEW if kind == "conversations" else _UNLESS_SET)
            if names := [change.name for change in own if change.read]:
                for name, field, value in self.select(_FACT, f"{kind} WHERE {_AMONG} AND until > ?", names, now):
                    found.setdefault((kind, name), {})[field] = value
        return [found.get((change.kind, change.name), {}) for change in changes]

    def take_idle(self, kind: Kind, group: str, idle_seconds: float) -> list[Facts]:
        """It holds the conversations of one feature, and nothing else that goes idle."""
        self._trim()
        nth_latest = f"SELECT at FROM conversations ORDER BY at DESC LIMIT 1 OFFSET {MAX_OPEN}"
        crowded = f"CASE WHEN (SELECT count(*) FROM conversations) > {MAX_OPEN} THEN ({nth_latest}) ELSE 0 END"
        cutoff = f"max({time.time() - idle_seconds!r}, {crowded})"
        later = "SELECT 1 FROM conversations AS other WHERE other.name = old.name AND other.at > old.at"
        idle = f"name IN (SELECT name FROM conversations AS old WHERE at <= {cutoff} AND NOT EXISTS ({later}))"
        found: dict[str, dict[str, Any]] = {}
        for name, field, value in self.select(_FACT, f"conversations WHERE {idle}"):
            found.setdefault(name, {})[field] = value
        if found:
            self.execute(f"DELETE FROM conversations WHERE {_AMONG}", list(found))
        return list(found.values())

    def after_fork(self) -> None:
        """Its monitor has disconnected it before the fork."""

    def _trim(self) -> None:
        self.keep_latest("runs", MAX_RUNS)
        self.keep_latest("firsts", MAX_FIRSTS)

    def read(self) -> State:
        row = self._connect().execute("SELECT body FROM state").fetchone()
        return _DECODER.decode(row[0]) if row else State()

    def write(self, state: State) -> None:
        self._connect().execute("REPLACE INTO state VALUES (1, ?)", (msgspec.msgpack.encode(state),))

    def disconnect(self) -> None:
        if self._connection is not None:
            self._connection.close()
            self._connection = None
