"""The exposure ledger: an append-only file of what has been seen. It holds hashes of questions, never their text."""

import datetime
import hashlib
import subprocess
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Literal

import msgspec
from msgspec import Struct

from evaltrace._errors import InputError
from evaltrace._files import StrPath, append_lines, check_schema, read_text
from evaltrace.datasets._case import Case
from evaltrace.datasets._manifest import SplitSummary
from evaltrace.datasets._words import strings, words

VERSION = 1
MAX_BYTES = 256 << 20
_RESTORE = "The ledger is append-only. Restore it from version control."

Event = Literal["development", "reserved", "exposed", "failed"]


class Entry(Struct, frozen=True, kw_only=True):
    schema: int = VERSION
    date: str
    event: Event
    case: str
    family: str
    question: str
    detail: str = ""
    # The entry that was last when this one was written. Any earlier one is valid, so that branches can be merged.
    after: str = ""
    hash: str = ""

    def sealed(self, after: str) -> "Entry":
        entry = msgspec.structs.replace(self, after=after, hash="")
        return msgspec.structs.replace(entry, hash=hashlib.sha256(msgspec.json.encode(entry)).hexdigest()[:16])


def today() -> datetime.date:
    return datetime.datetime.now(datetime.UTC).date()


def question_hash(case: Case) -> str:
    text = " ".join(strings([turn.input for turn in case.conversation]))
    return hashlib.sha256((" ".join(words(text)) or text).encode()).hexdigest()[:16]


def entry_for(case: Case, event: Event, detail: str = "") -> Entry:
    family = case.family or case.id
    return Entry(
        date=today().isoformat(), event=event, case=case.id, family=family, question=question_hash(case), detail=detail
    )


class Ledger:
    def __init__(self, path: StrPath) -> None:
        self.path = Path(path)
        self.entries: list[Entry] = self._read() if self.path.exists() else []

    def _read(self) -> list[Entry]:
        entries, known = [], {""}
        for number, line in enumerate(read_text(self.path, max_bytes=MAX_BYTES).split("\n"), 1):
            if not line.strip():
                continue
            entry = self._parse(line, number)
            if entry != entry.sealed(entry.after):
                raise InputError("this entry was changed after it was written.", _RESTORE, self.path, number)
            if entry.after not in known:
                raise InputError("the entry before this one was removed.", _RESTORE, self.path, number)
            known.add(entry.hash)
            entries.append(entry)
        return entries

    def _parse(self, line: str, number: int) -> Entry:
        try:
            data = msgspec.json.decode(line, type=dict)
            cause = f"this release reads ledgers of version {VERSION} only."
            check_schema(data.get("schema", VERSION), VERSION, self.path, number, cause=cause, fix="Upgrade evaltrace.")
            return msgspec.convert(data, Entry)
        except (msgspec.MsgspecError, RecursionError):
            fix = "Keep the entries of both sides, and remove the conflict markers."
            fix = fix if line.startswith(("<<<<<<<", "=======", ">>>>>>>")) else _RESTORE
            raise InputError("this line is not a ledger entry.", fix, self.path, number) from None

    def require_committed_entries(self) -> None:
        """A chain cannot show that its end was cut off, but the last commit can."""
        try:
            command = ["git", "show", f"HEAD:./{self.path.name}"]
            done = subprocess.run(command, cwd=self.path.parent, capture_output=True, timeout=30, check=True)
        except (OSError, subprocess.SubprocessError):
            return
        kept = {entry.hash for entry in self.entries}
        for line in done.stdout.splitlines():
            try:
                lost = msgspec.json.decode(line, type=Entry).hash not in kept
            except msgspec.MsgspecError:
                continue
            if lost:
                raise InputError("entries that the last commit holds are gone.", _RESTORE, self.path)

    def unrecorded(self, entries: Iterable[Entry]) -> list[Entry]:
        """Each event is recorded once for a case, so the first failure is the one that stays."""
        known = {(entry.event, entry.case, entry.family, entry.question) for entry in self.entries}
        new = []
        for entry in entries:
            if (key := (entry.event, entry.case, entry.family, entry.question)) not in known:
                known.add(key)
                new.append(entry)
        return new

    def append(self, entries: Iterable[Entry]) -> int:
        """Returns how many were new."""
        new: list[Entry] = []
        for entry in self.unrecorded(entries):
            earlier = new or self.entries
            new.append(entry.sealed(earlier[-1].hash if earlier else ""))
        if new:
            append_lines(self.path, map(msgspec.json.encode, new))
            self.entries += new
        return len(new)


class Exposure:
    """What has been seen. It spreads along a shared id, family or question, so renaming or rewording hides nothing."""

    def __init__(self, cases: Sequence[Case], recorded: Iterable[Entry]) -> None:
        self._parent: dict[str, str] = {}
        recorded = list(recorded)
        entries = [*recorded, *(entry_for(case, case.split) for case in cases)]
        for entry in entries:
            for key in (f"family {entry.family}", f"question {entry.question}"):
                self._parent[self._root(key)] = self._root(f"case {entry.case}")
        self._first: dict[str, Entry] = {}
        for entry in sorted(entries, key=lambda entry: entry.date):
            if entry.event in ("development", "exposed"):
                self._first.setdefault(self._root(f"case {entry.case}"), entry)
        self._recorded = set(recorded)
        self._failed = {entry.case: entry for entry in reversed(recorded) if entry.event == "failed"}

    def _root(self, key: str) -> str:
        while (parent := self._parent.setdefault(key, key)) != key:
            self._parent[key] = key = self._parent[parent]
        return key

    def cause(self, case: Case) -> Entry | None:
        """The entry by which the case was first seen. None: it is still unseen."""
        return self._first.get(self._root(f"case {case.id}"))

    def date(self, case: Case) -> str | None:
        cause = self.cause(case)
        return cause.date if cause and cause in self._recorded else None

    def first_failure(self, case: Case) -> Entry | None:
        return self._failed.get(case.id)

    def effective(self, case: Case) -> Case:
        """The case as it counts now. A critical one stays critical, so that it is never averaged with the rest."""
        if case.split == "development" or not self.cause(case):
            return case
        stratum = "critical" if case.stratum == "critical" else "regression"
        return case.model_copy(update={"split": "development", "stratum": stratum})

    def summary(self, cases: Iterable[Case]) -> dict[str, SplitSummary]:
        splits: dict[str, list[Case]] = {}
        for case in map(self.effective, cases):
            splits.setdefault(case.split, []).append(case)
        return {
            split: SplitSummary(cases=len(group), families={case.family or case.id: self.date(case) for case in group})
            for split, group in sorted(splits.items())
        }
