"""OTLP JSON lines on disk: one named file, or a bounded folder with a file for each process."""

import contextlib
import gzip
import os
import secrets
import stat
import time
from pathlib import Path
from typing import Literal

from evaltrace import _diagnostics
from evaltrace._files import StrPath
from evaltrace.exporters._base import Batch, Delivered, Destination, Outcome, Refused, valid_content
from evaltrace.exporters._json import JSON

FILE_SUFFIXES = (".jsonl", ".ndjson", ".json", ".gz")
_OURS = "traces-????????T??????Z-*.jsonl"


def _append(path: Path, data: bytes) -> None:
    """Opens the file afresh, so it may be moved or deleted at any time. A failed write leaves no half line."""
    if not path.parent.is_dir():
        path.parent.mkdir(parents=True, exist_ok=True)
    descriptor = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT | getattr(os, "O_BINARY", 0), 0o666)
    written = 0
    try:
        while written < len(data):
            written += os.write(descriptor, memoryview(data)[written:])
    except OSError:
        end = os.lseek(descriptor, 0, os.SEEK_CUR) if written else None
        if end == os.fstat(descriptor).st_size:  # Otherwise another process has written since.
            os.ftruncate(descriptor, end - written)
        raise
    finally:
        os.close(descriptor)


def _ends_mid_line(path: Path) -> bool:
    with contextlib.suppress(OSError):
        if stat.S_ISREG(path.stat().st_mode):
            with path.open("rb") as file:
                file.seek(-1, os.SEEK_END)
                return file.read(1) != b"\n"
    return False


class Files(Destination):
    """Writes OTLP JSON lines.

    A `path` that ends in `.jsonl` or `.jsonl.gz` is appended to, without limit. Any other is a folder in which each
    process writes files of its own; the oldest are deleted to keep it under `max_bytes`. With `content="none"` it
    gets no prompts, arguments or results, whatever the contract says.
    """

    codec = JSON

    def __init__(
        self, path: StrPath = ".evaltrace", *, max_bytes: int = 512 << 20, content: Literal["none"] | None = None
    ) -> None:
        valid_content(content)
        self.content = content
        self._path, self._max_bytes = Path(path).absolute(), max_bytes
        self._single = not self._path.is_dir() and (self._path.suffix in FILE_SUFFIXES or self._path.exists())
        self._current: Path | None = None
        self._written = 0

    def describe(self) -> str:
        return f"OTLP JSON lines in {self._path}"

    def after_fork(self) -> None:
        self._current = None

    def send(self, batch: Batch, timeout_seconds: float) -> Outcome:
        line = batch.data + b"\n"
        try:
            if not self._single:
                _append(self._file_for(len(line)), line)
            elif self._path.suffix == ".gz":
                _append(self._path, gzip.compress(line, 6))
            else:
                # A process that was killed while writing must not spoil our first line as well.
                _append(self._path, b"\n" + line if self._current is None and _ends_mid_line(self._path) else line)
                self._current = self._path
        except OSError as error:
            return Refused(error.strerror or type(error).__name__, "disk")
        return Delivered()

    def _file_for(self, size: int) -> Path:
        file_bytes = self._max_bytes // 16
        if self._current is None or self._written + size > file_bytes:
            stamp = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
            self._current = self._path / f"traces-{stamp}-{os.getpid()}-{secrets.token_hex(3)}.jsonl"
            self._written = 0
            self._prune(self._max_bytes - max(file_bytes, size))
        self._written += size
        return self._current

    def _prune(self, keep_bytes: int) -> None:
        found = []
        for path in self._path.glob(_OURS):
            with contextlib.suppress(OSError):  # Another process is pruning too.
                found.append(((about := path.stat()).st_mtime_ns, about.st_size, path))
        for _, size, path in sorted(found, reverse=True):
            keep_bytes -= size
            if keep_bytes < 0:
                path.unlink(missing_ok=True)
                _diagnostics.warn("old trace files were deleted", folder=str(self._path), max_bytes=self._max_bytes)
