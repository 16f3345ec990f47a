"""The review queue and its answers, in SQLite. It holds redacted text only."""

import contextlib
import datetime
import secrets
import sqlite3
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Self

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from evaltrace._errors import InputError
from evaltrace._evidence import Label, View, person_key
from evaltrace._files import StrPath, check_schema, file_error

SCHEMA = 3
_APPLICATION_ID = int.from_bytes(b"evtr")
_TABLES = """
CREATE TABLE store (id TEXT NOT NULL, feature TEXT NOT NULL);
CREATE TABLE runs (
    number INTEGER PRIMARY KEY, run TEXT NOT NULL UNIQUE, undecided INTEGER NOT NULL, rubric TEXT NOT NULL,
    item BLOB NOT NULL
);
CREATE TABLE answers (
    id INTEGER PRIMARY KEY, run TEXT NOT NULL REFERENCES runs (run), question TEXT NOT NULL, answer TEXT NOT NULL,
    reviewer TEXT NOT NULL, note TEXT NOT NULL, reviewed_at TEXT NOT NULL, version TEXT NOT NULL
);
CREATE INDEX answers_by_run ON answers (run, reviewer)
"""
# A new store is made as version 1 and upgraded like any other. From version 2, a run's view may hold its messages,
# and from version 3, the steps and messages of its earlier turns. Older views read as they are.
_TO_VERSION_2 = "CREATE TABLE address (port INTEGER NOT NULL, secret TEXT NOT NULL)"
_LABEL = "run, question, answer, reviewer, note, reviewed_at, version"


class Question(Struct, frozen=True, kw_only=True):
    id: str
    text: str
    choices: dict[str, str]  # The stored answer, and its words.
    version: str = ""
    detail: str = ""
    spans: tuple[str, ...] = ()


class MachineVerdict(Struct, frozen=True):
    name: str
    verdict: str
    reason: str
    by_judge: bool = False


class Item(Struct, frozen=True, kw_only=True):
    view: View
    why: tuple[str, ...]  # What left it undecided. Empty: it is part of the sample.
    rubric: str  # As in a label.
    questions: tuple[Question, ...]
    machine: tuple[MachineVerdict, ...]


class Store:
    """Answers are only ever added: a changed mind is a later row."""

    def __init__(self, path: StrPath, feature: str) -> None:
        self.path = Path(path)
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            if not self.path.exists():
                self.path.touch(mode=0o600)
            self._db = sqlite3.connect(self.path, timeout=10)
        except OSError as error:
            raise file_error(path, error, "write") from None
        except sqlite3.Error as error:
            raise self._error(error) from None
        try:
            self.id = self._open(feature)
        except InputError:
            self._db.close()
            raise

    def _error(self, error: sqlite3.Error) -> InputError:
        return InputError(
            f"cannot use it as a review store: {error}.", "Check the disk, or pass another --store.", self.path
        )

    @contextlib.contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        try:
            with self._db as db:
                yield db
        except sqlite3.Error as error:
            raise self._error(error) from None

    def _open(self, feature: str) -> str:
        with self._transaction() as db:
            db.execute("BEGIN IMMEDIATE")
            if not db.execute("SELECT 1 FROM sqlite_master").fetchone():
                for statement in _TABLES.split(";"):
                    db.execute(statement)
                db.execute("INSERT INTO store VALUES (?, ?)", (secrets.token_hex(4), feature))
                db.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
                db.execute("PRAGMA user_version = 1")
            if db.execute("PRAGMA application_id").fetchone()[0] != _APPLICATION_ID:
                raise InputError("this database is not a review store.", "Pass another --store.", self.path)
            if (version := db.execute("PRAGMA user_version").fetchone()[0]) not in range(1, SCHEMA):
                check_schema(version, SCHEMA, self.path)
            store_id, owner = db.execute("SELECT id, feature FROM store").fetchone()
            if owner != feature:
                raise InputError(f'this store holds reviews of "{owner}".', "Pass another --store.", self.path)
            if version == 1:
                db.execute(_TO_VERSION_2)
            if version < SCHEMA:
                db.execute(f"PRAGMA user_version = {SCHEMA}")
        return str(store_id)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._db.close()

    def add(self, items: Iterable[Item]) -> None:
        """A run that is already there is brought up to date, and keeps its number and its answers."""
        with self._transaction() as db:
            db.executemany(
                "INSERT INTO runs (run, undecided, rubric, item) VALUES (?, ?, ?, ?) ON CONFLICT (run)"
                " DO UPDATE SET undecided = excluded.undecided, rubric = excluded.rubric, item = excluded.item",
                ((item.view.run, bool(item.why), item.rubric, msgspec.json.encode(item)) for item in items),
            )

    def address(self) -> tuple[int, str] | None:
        """The port and the secret at which the page was last served."""
        return self._db.execute("SELECT port, secret FROM address").fetchone()  # type: ignore[no-any-return]

    def keep_address(self, port: int, secret: str) -> None:
        with self._transaction() as db:
            db.execute("DELETE FROM address")
            db.execute("INSERT INTO address VALUES (?, ?)", (port, secret))

    def run_ids(self) -> set[str]:
        return {run for (run,) in self._db.execute("SELECT run FROM runs")}

    def item(self, number: int) -> Item | None:
        found = self._db.execute("SELECT item FROM runs WHERE number = ?", (number,)).fetchone()
        return msgspec.json.decode(found[0], type=Item) if found else None

    def queue(self, reviewer: str | None) -> dict[int, bool]:
        """Each run's number, undecided ones first, and whether this reviewer (None: anyone) answered all it asks."""
        given = {(label.run, label.question, label.version) for label in self.labels(reviewer=reviewer)}
        started = {run for run, _, _ in given}
        queue = {}
        for number, run in self._db.execute("SELECT number, run FROM runs ORDER BY undecided DESC, number").fetchall():
            item = self.item(number) if run in started else None
            queue[number] = item is not None and all((run, one.id, one.version) in given for one in item.questions)
        return queue

    def answer(self, item: Item, reviewer: str, answers: Mapping[str, str], note: str) -> None:
        now = datetime.datetime.now(datetime.UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        rows = [(item.view.run, one.id, answers[one.id], reviewer, note, now, one.version) for one in item.questions]
        with self._transaction() as db:
            db.executemany(f"INSERT INTO answers ({_LABEL}) VALUES (?, ?, ?, ?, ?, ?, ?)", rows)

    def labels(self, *, reviewer: str | None = None, run: str | None = None) -> list[Label]:
        """Each reviewer's latest answer to each question."""
        only = "" if run is None else "WHERE run = :run"
        query = f"SELECT {_LABEL}, rubric FROM answers JOIN runs USING (run) {only} ORDER BY id"
        first: dict[tuple[str, ...], str] = {}
        latest: dict[tuple[str, ...], Label] = {}
        for label in (Label(*row) for row in self._db.execute(query, {"run": run})):
            key = label.run, label.question, person_key(label.reviewer)
            if reviewer is None or key[2] == person_key(reviewer):
                # The page shows the automatic verdicts as soon as a run is answered.
                unswayed = first.setdefault((*key, label.version), label.answer)
                latest.pop(key, None)
                latest[key] = replace(label, changed_from="" if unswayed == label.answer else unswayed)
        return list(latest.values())
