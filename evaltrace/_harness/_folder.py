"""The output folder: traces, a journal that lets an interrupted run resume, and the manifest."""

import contextlib
import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, BinaryIO, Self

import filelock
import msgspec
from msgspec import Struct

from evaltrace._errors import InputError
from evaltrace._files import StrPath, check_schema, file_error, write_atomically
from evaltrace._records import Record
from evaltrace.datasets import MANIFEST, TRACES, Manifest, Trial
from evaltrace.exporters import encode_line
from evaltrace.redaction import Filter

JOURNAL, VERSION = ".journal.jsonl", 1
_LOCK = ".lock"
_AFRESH = "Pass --overwrite to start afresh, or choose another folder."


class Header(Struct, frozen=True, kw_only=True):
    schema: int = VERSION
    started: str
    basis: dict[str, Any]  # What must be the same for two results to belong together.


class Line(Struct, frozen=True, kw_only=True):
    """Written after its traces. Whatever lies past the last `traces_end` belongs to no finished trial."""

    trial: Trial | None = None  # None: runs that belong to no case.
    stray_runs: int = 0
    traces_end: int


class OutputFolder:
    def __init__(self, path: StrPath, header: Header, redaction: Filter, *, resume: bool, overwrite: bool) -> None:
        self.path, self.header, self._filter = Path(path), header, redaction
        self.trials: dict[tuple[str, int], Trial] = {}
        self.stray_runs = 0
        self._resume, self._overwrite = resume, overwrite
        self._stack = contextlib.ExitStack()

    def __enter__(self) -> Self:
        try:
            with contextlib.ExitStack() as stack:
                self._open(stack)
                self._stack = stack.pop_all()
        except OSError as error:
            raise file_error(self.path, error, "write") from None
        return self

    def __exit__(self, *_: object) -> None:
        with contextlib.suppress(OSError):  # A full disk was reported by the write that met it.
            self._stack.close()

    def _open(self, stack: contextlib.ExitStack) -> None:
        self.path.mkdir(parents=True, exist_ok=True)
        used = [name for name in (JOURNAL, TRACES, MANIFEST) if (self.path / name).exists()]
        if used and not self._overwrite and not (self._resume and JOURNAL in used):
            fix = f"Pass --resume to finish it. {_AFRESH}" if JOURNAL in used else _AFRESH
            raise InputError("this folder already holds a run.", fix, self.path)
        try:
            stack.enter_context(filelock.FileLock(self.path / _LOCK, timeout=0))
        except filelock.Timeout:
            fix = "Wait for it, or choose another folder."
            raise InputError("another run is writing here.", fix, self.path) from None
        self._journal = stack.enter_context((self.path / JOURNAL).open("ab+"))
        self._traces = stack.enter_context((self.path / TRACES).open("ab"))
        self._journal.seek(0)
        journal_end, traces_end = (0, 0) if self._overwrite else self._recover(self._journal.read())
        for file, end in ((self._journal, journal_end), (self._traces, traces_end)):
            file.truncate(end)
            file.seek(end)
        if not journal_end:
            _write(self._journal, msgspec.json.encode(self.header) + b"\n")

    def _recover(self, data: bytes) -> tuple[int, int]:
        lines = data.split(b"\n")[:-1]  # A line with no end was cut off by a crash.
        if not lines:
            return 0, 0
        try:
            cause = f"this release resumes runs of version {VERSION} only."
            check_schema(json.loads(lines[0]).get("schema"), VERSION, self.path, cause=cause, fix=_AFRESH)
            header = msgspec.json.decode(lines[0], type=Header)
            entries = [msgspec.json.decode(line, type=Line) for line in lines[1:]]
        except (msgspec.MsgspecError, json.JSONDecodeError, UnicodeError, AttributeError):
            raise InputError("the journal is damaged.", _AFRESH, self.path / JOURNAL) from None
        if changed := [name for name, value in self.header.basis.items() if header.basis.get(name) != value]:
            raise InputError(f"this run began with another {' and '.join(changed)}.", _AFRESH, self.path)
        traces_end = entries[-1].traces_end if entries else 0
        if os.fstat(self._traces.fileno()).st_size < traces_end:
            raise InputError("traces of finished trials are missing.", _AFRESH, self.path / TRACES)
        self.header = header
        self.trials = {(entry.trial.case, entry.trial.number): entry.trial for entry in entries if entry.trial}
        self.stray_runs = sum(entry.stray_runs for entry in entries)
        return data.rindex(b"\n") + 1, traces_end

    def add(self, trial: Trial | None, records: Sequence[Record], stray_runs: int = 0) -> None:
        """`records` have been through the filter. A trial that did not run is not journalled, so it is tried again."""
        if trial:
            trial = msgspec.convert(self._filter.document(msgspec.to_builtins(trial)), Trial)
        try:
            if records:
                _write(self._traces, encode_line(records).rstrip(b"\n") + b"\n")
            if records or (trial and trial.verdict != "not_run"):
                line = Line(trial=trial, stray_runs=stray_runs, traces_end=self._traces.tell())
                _write(self._journal, msgspec.json.encode(line) + b"\n")
        except OSError as error:
            raise file_error(self.path, error, "write") from None
        self.stray_runs += stray_runs
        if trial:
            self.trials[trial.case, trial.number] = trial

    def save(self, manifest: Manifest) -> None:
        document = self._filter.document(msgspec.to_builtins(manifest))
        write_atomically(self.path / MANIFEST, json.dumps(document, indent=1, allow_nan=False) + "\n")


def _write(file: BinaryIO, data: bytes) -> None:
    file.write(data)
    file.flush()
