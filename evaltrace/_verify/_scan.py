"""Searching files of any kind for secrets."""

import codecs
import contextlib
import functools
import gzip
import hashlib
import json
import os
import shutil
import sys
import tempfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import IO, Any

from evaltrace._errors import InputError
from evaltrace._files import file_error
from evaltrace._verify._findings import SecretFindings, in_bytes, in_records
from evaltrace._verify._values import KnownValues
from evaltrace.ingest import Copies, read_pieces
from evaltrace.redaction import Filter, Policy

_READ_BYTES = 256 << 10
_PACKED = (b"PK\x03\x04", b"\x28\xb5\x2f\xfd", b"\xfd7zXZ", b"BZh", b"7z\xbc\xaf", b"\x1f\x8b", b"%PDF-", b"PAR1")
_NOT_SEARCHED = frozenset((".git", ".hg", ".svn"))  # Their content is compressed.


def _files(paths: Sequence[str], skip: Callable[[str], None]) -> Iterator[str]:
    def refuse(error: OSError) -> None:
        raise file_error(error.filename, error)

    roots = [Path(path).resolve() for path in paths]
    for path in paths:
        if path == "-" or not Path(path).is_dir():
            yield path
            continue
        for parent, folders, names in os.walk(path, onerror=refuse):
            folders[:] = sorted(set(folders) - _NOT_SEARCHED)
            for folder in (Path(parent, name) for name in folders):
                if folder.is_symlink() and not any(map(folder.resolve().is_relative_to, roots)):
                    skip(f"{folder}: it is a link to a folder elsewhere; name it too")
            yield from (str(file) for name in sorted(names) if (file := Path(parent, name)).is_file())


@contextlib.contextmanager
def _opened(path: str) -> Iterator[IO[bytes]]:
    """A file that can be read twice."""
    with contextlib.nullcontext(sys.stdin.buffer) if path == "-" else Path(path).open("rb") as source:
        if path != "-" and source.seekable():
            yield source
            return
        with tempfile.SpooledTemporaryFile(64 << 20) as copy:
            shutil.copyfileobj(source, copy)
            copy.seek(0)
            yield copy


def _unpacked(source: IO[bytes]) -> IO[bytes] | gzip.GzipFile:
    """From the start."""
    source.seek(0)
    is_gzip = source.read(2) == b"\x1f\x8b"
    source.seek(0)
    return gzip.GzipFile(fileobj=source, mode="rb") if is_gzip else source


def _chunks(source: IO[bytes]) -> Iterator[bytes]:
    return iter(functools.partial(_unpacked(source).read, _READ_BYTES), b"")


class SecretSearch:
    """`ignoring` is a file that names the literals, as the contract does."""

    def __init__(
        self, policy: Policy, findings: SecretFindings, ignoring: str | None = None, values: KnownValues | None = None
    ) -> None:
        self._values = values or KnownValues({})
        self._filter = Filter(policy.keeping_content())
        self._findings = findings
        self._ignoring = ignoring and Path(ignoring).resolve()
        self.searched: list[str] = []
        self.bytes = 0
        self._versions: set[tuple[str, bytes]] = set()

    def paths(self, paths: Sequence[str]) -> None:
        for path in _files(paths, self._findings.skip):
            if path != "-" and Path(path).resolve() == self._ignoring:
                continue
            name = "standard input" if path == "-" else path
            try:
                with _opened(path) as source:
                    self.file(source, name)
            except OSError as error:
                raise file_error(name, error) from None
            self.searched.append(path)

    def file(self, source: IO[bytes], name: str) -> None:
        """It may be given several versions of one file."""
        source.seek(0)
        if (version := (name, hashlib.file_digest(source, "sha256").digest())) in self._versions:  # type: ignore[call-overload]
            return
        self._versions.add(version)
        try:
            self._file(source, name)
        except (EOFError, gzip.BadGzipFile, zlib.error):
            self._findings.skip(f"{name}: the gzip data is cut off or damaged")

    def _file(self, source: IO[bytes], name: str) -> None:
        # OTLP keeps a key apart from its value, and a stream's chunks apart from each other, so it is read as spans
        # first. The bytes are searched too, for what is in no span.
        cuts, is_otlp = list[InputError](), True
        source.seek(0)
        known = self._findings.kinds[name].copy()
        try:
            for records, is_transcript in read_pieces(source, Copies(), lambda _: None, cuts.append):
                if is_transcript:
                    is_otlp = False
                    break
                self._findings.add(name, (hit for hit in in_records(records, self._filter) if hit[1] not in known))
        except InputError:
            is_otlp = False
        is_otlp = is_otlp and not cuts
        is_protobuf = is_otlp and _unpacked(source).read(1) in (b"\n", b"\0")
        kinds = set[str]()
        for chunks in self._readings(source, name):
            in_text = in_bytes(self._values.watching(chunks, kinds), self._filter.scanner, read_as_spans=is_otlp)
            # Between protobuf's lengths and ids a pattern can match by chance. A literal cannot.
            self._findings.add_new(name, (hit for hit in in_text if hit[1] == "literal" or not is_protobuf))
        self._findings.add_values(name, kinds)

    def _readings(self, source: IO[bytes], name: str) -> Iterator[Iterator[bytes]]:
        head = next(_chunks(source), b"")
        if head.startswith(_PACKED):
            self._findings.skip(f"{name}: it is compressed; unpack it first (only gzip is read directly)")
            return
        if head[257:263] in (b"ustar\0", b"ustar "):
            self._findings.skip(f"{name}: files in a tar archive may be compressed; unpack it first")
        chunks = _chunks(source)
        if (encoding := json.detect_encoding(head)) != "utf-8":
            with contextlib.suppress(UnicodeError):
                codecs.getincrementaldecoder(encoding)().decode(head)
                chunks = (text.encode() for text in codecs.iterdecode(chunks, encoding, errors="replace"))
        yield self._counted(chunks)
        if encoding.endswith(("-le", "-be")):
            yield _chunks(source)  # With no byte order mark it may be binary data, whose secrets decoding hides.

    def _counted(self, chunks: Iterator[bytes]) -> Iterator[bytes]:
        for chunk in chunks:
            self.bytes += len(chunk)
            yield chunk


def scan(paths: Sequence[str], policy: Policy, *, ignoring: str | None = None) -> dict[str, Any]:
    """The document that `evaltrace scan --json` prints."""
    findings = SecretFindings()
    search = SecretSearch(policy, findings, ignoring)
    search.paths(paths)
    undecided = findings.unsearched or not search.bytes
    return {
        "schema": 1,
        "verdict": "fail" if findings.by_detector else "undecided" if undecided else "pass",
        "policy_hash": policy.hash,
        "files": len(search.searched),
        "bytes": search.bytes,
        "by_detector": findings.by_detector,
        "findings": findings.as_json(),
        "unsearched": findings.unsearched,
    }
