"""One file to pieces of traces: its compression, encoding and framing."""

import codecs
import gzip
import io
import json
import re
import zlib
from collections.abc import Callable, Iterator
from typing import IO, Any

from evaltrace._errors import InputError
from evaltrace.ingest._archive import read_archive
from evaltrace.ingest._formats import _otlp
from evaltrace.ingest._formats._detect import KNOWN, Lines, pieces
from evaltrace.ingest._formats._format import Copies, Piece, Unknown
from evaltrace.ingest._formats._json import CutOff, documents, too_deep
from evaltrace.ingest._formats._spans import _table

MAX_DOCUMENT_BYTES = 256 << 20  # One line, one JSON document or one protobuf message, after decompression.

_BUFFER = 1 << 16
_JSON_GROWTH, _PROTOBUF_GROWTH = 3, 8  # Bytes of memory for a byte of input, when spans are small.
_BLANK = b" \t\r\n\x1a\x1e\0"
_BINARY = re.compile(rb"[\x01-\x08\x0e-\x19]")
_OTLP = re.compile(rb'\s*\{\s*"(?:resourceSpans|batches|resourceLogs)"')
_TABLES = {b"PAR1": "Parquet", b"SQLi": "SQLite"}
_PACKED = {b"\x28\xb5\x2f\xfd": "zstd", b"\xfd7zX": "xz", b"BZh9": "bzip2"}


class _Chunks(io.RawIOBase):
    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks, self._left = filter(None, chunks), memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self._left = self._left or memoryview(next(self._chunks, b""))
        size = min(len(buffer), len(self._left))
        buffer[:size], self._left = self._left[:size], self._left[size:]
        return size


def _stream(chunks: Iterator[bytes]) -> IO[bytes]:
    return io.BufferedReader(_Chunks(chunks), _BUFFER)


def _chunks(head: bytes, source: Any, on_read: Callable[[int], None] | None = None) -> Iterator[bytes]:
    chunk = head
    while chunk:
        if on_read:
            on_read(len(chunk))
        yield chunk
        chunk = source.read(_BUFFER)


def _too_large(place: int | None = None) -> InputError:
    fix = "Split it, or write JSON lines with one trace or transcript a line: such a file may be of any size."
    return InputError(f"one document is over the limit of {MAX_DOCUMENT_BYTES >> 20} MiB.", fix, place=place)


def _rest(stream: IO[bytes], start: bytes = b"") -> bytes:
    data = start + stream.read(max(0, MAX_DOCUMENT_BYTES + 1 - len(start)))
    if len(data) > MAX_DOCUMENT_BYTES:
        raise _too_large()
    return data


def _lines(stream: IO[bytes]) -> Iterator[tuple[int, bytes]]:
    number = blank_bytes = 0
    while line := stream.readline(MAX_DOCUMENT_BYTES + 1):
        number += 1
        if len(line) > MAX_DOCUMENT_BYTES:
            raise _too_large(number)
        # Files that were joined with `cat` have a byte order mark each.
        line = line.removeprefix(codecs.BOM_UTF8)
        if line[:1] == b"{" or line.strip(_BLANK):
            blank_bytes = 0
            yield number, line
        elif (blank_bytes := blank_bytes + len(line)) > 1 << 20:
            raise InputError("over 1 MiB of blank lines.", "Check that this is the right file.", place=number)


def _at_line(error: InputError, number: int) -> InputError:
    """`number` is the line on which the document began."""
    if isinstance(error.place, str):
        return type(error)(
            error.cause, error.fix, place=error.place if number == 1 else f"line {number}, {error.place}"
        )
    return type(error)(error.cause, error.fix, place=number + (error.place or 1) - 1)


class _File:
    def __init__(self, copies: Copies, on_cut: Callable[[InputError], None], on_size: Callable[[int], None]) -> None:
        self._copies, self._on_cut, self._on_size = copies, on_cut, on_size
        self._lines = Lines(copies)
        self._kept_bytes = 0

    def _decode(self, data: bytes) -> Iterator[Piece]:
        self._on_size(_JSON_GROWTH * len(data))
        if _OTLP.match(data) and (records := _otlp.try_json(data)) is not None:
            self._lines.has_read = True
            yield records, False
            return
        kept = self._lines.kept
        for document in documents(data):
            yield from self._lines.add(document)
        if self._lines.kept > kept:
            self._kept_bytes += len(data)
            if self._kept_bytes > MAX_DOCUMENT_BYTES:
                raise _too_large()

    def _by_line(self, stream: IO[bytes]) -> Iterator[Piece]:
        lines = _lines(stream)
        for good, (number, line) in enumerate(lines):
            try:
                try:
                    yield from self._decode(line)
                except CutOff:
                    if not good:  # Not JSON lines, then.
                        yield from self._decode(_rest(stream, line))
                        return
                    if next(lines, None):
                        raise
                    fix = "It was left out, and the lines before it were read. Its spans are lost."
                    self._on_cut(InputError("the last line is cut off.", fix, place=number))
            except InputError as error:
                # After a good line, the file is ours and must not be passed over.
                plain = InputError(*error.args) if self._lines.has_read and isinstance(error, Unknown) else error
                raise _at_line(plain, number) from None

    def json(self, stream: IO[bytes]) -> Iterator[Piece]:
        yield from self._by_line(stream)
        yield from self._lines.finish()

    def archive(self, data: bytes) -> Iterator[Piece]:
        return read_archive(data, self._copies, MAX_DOCUMENT_BYTES)

    def table(self, data: bytes) -> Iterator[Piece]:
        for line, row in _table.rows(io.TextIOWrapper(io.BytesIO(data), "utf-8").read()):
            self._on_size(_JSON_GROWTH * sum(len(str(cell)) for cell in row.values()))
            try:
                yield from pieces(row, self._copies)
            except InputError as error:
                raise InputError(error.cause, error.fix, place=line) from None

    def protobuf(self, data: bytes) -> Piece:
        self._on_size(_PROTOBUF_GROWTH * len(data))
        try:
            return _otlp.decode_protobuf(data), False
        except InputError as error:
            try:
                return _otlp.decode_protobuf(data, "logs"), False
            except InputError:
                raise error from None

    def framed(self, stream: IO[bytes]) -> Iterator[Piece]:
        """The Collector's file exporter puts each message behind its length."""
        while prefix := stream.read(4):
            if (size := int.from_bytes(prefix)) > MAX_DOCUMENT_BYTES:
                raise _too_large()
            if len(data := stream.read(size)) < size or len(prefix) < 4:
                raise InputError("the last protobuf message is cut off.", "Export or copy the file again.")
            yield self.protobuf(data)


def _read(source: Any, on_read: Callable[[int], None], file: _File) -> Iterator[Piece]:
    head = source.read(_BUFFER)
    chunks = _chunks(head, source, on_read)
    if head.startswith(b"\x1f\x8b"):
        unpacked = gzip.GzipFile(fileobj=_stream(chunks))
        head = unpacked.read(_BUFFER)
        chunks = _chunks(head, unpacked)
    if packed := _PACKED.get(head[:4]):
        raise Unknown(f"this is a {packed} file.", "Unpack it first. Only gzip is read directly.")
    if table := _TABLES.get(head[:4]):
        raise Unknown(f"this is a {table} file.", f"Export its rows as JSON lines. {KNOWN}")
    if head.startswith(b"PK\x03\x04"):
        yield from file.archive(_rest(_stream(chunks)))
        return
    if head[:1] == b"\0" and head[4:5] == b"\n" and not head.startswith(codecs.BOM_UTF32_BE):
        yield from file.framed(_stream(chunks))
        return
    # Protobuf begins with the byte of a line feed, and soon has others that no text does.
    if head.startswith(b"\n") and _BINARY.search(head, 0, 4096):
        yield file.protobuf(_rest(_stream(chunks)))
        return
    if (encoding := json.detect_encoding(head)) != "utf-8":
        chunks = (text.encode() for text in codecs.iterdecode(chunks, encoding))
        head = head.decode(encoding, errors="ignore").encode()
    if (start := head.lstrip(_BLANK))[:1] in b"{[" and not head.startswith(b"\0"):
        yield from file.json(_stream(chunks))
    elif _table.is_table(head):
        yield from file.table(_rest(_stream(chunks)))
    elif start.startswith((b"```", b"//", b"/*", b"#")):
        raise Unknown("it begins with a comment or a Markdown fence, which JSON does not allow.", "Remove that line.")
    else:
        found = "binary data" if _BINARY.search(head, 0, 4096) else "other text"
        raise Unknown(f"this is neither JSON nor OTLP protobuf, but {found}.", KNOWN)


def read_pieces(
    source: IO[bytes],
    copies: Copies,
    on_read: Callable[[int], None],
    on_cut: Callable[[InputError], None],
    on_size: Callable[[int], None] = lambda _: None,
) -> Iterator[Piece]:
    """Errors say the place but not the file. `on_size` hears how much memory the next piece may take."""
    try:
        yield from _read(source, on_read, _File(copies, on_cut, on_size))
    except (EOFError, gzip.BadGzipFile, zlib.error):
        raise InputError("the gzip data is cut off or damaged.", "Export or copy the file again.") from None
    except UnicodeError:
        raise InputError("the text is cut off, or is not UTF-8 or UTF-16.", "Save the file as UTF-8.") from None
    except RecursionError:
        raise too_deep() from None
