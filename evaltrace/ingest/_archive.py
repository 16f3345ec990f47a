"""Inspect's `.eval` files, which are zip archives with a JSON document for each sample."""

import copy
import io
import zipfile
import zlib
from collections.abc import Iterator
from typing import Any

from evaltrace._errors import InputError
from evaltrace.ingest._formats._detect import KNOWN, pieces
from evaltrace.ingest._formats._format import Copies, Piece, Unknown
from evaltrace.ingest._formats._json import documents

_HEADERS = ("header.json", "_journal/start.json")
_ZSTD = 93
_CONVERT = "Convert it: inspect log convert FILE --to json --output-dir FOLDER"


def _unzstd(archive: zipfile.ZipFile, entry: zipfile.ZipInfo) -> bytes:
    """Python's own zipfile unpacks it only from 3.14 on."""
    import cramjam

    packed = copy.copy(entry)
    packed.compress_type, packed.file_size = zipfile.ZIP_STORED, entry.compress_size
    del packed.CRC  # It is that of the unpacked bytes.
    codecs: Any = cramjam
    try:
        codecs.zstd.decompress_into(archive.read(packed), data := bytearray(entry.file_size))
    except codecs.DecompressionError:
        raise zipfile.BadZipFile from None
    if zlib.crc32(data) != entry.CRC:
        raise zipfile.BadZipFile
    return bytes(data)


def _member(archive: zipfile.ZipFile, name: str, limit: int) -> bytes:
    if (entry := archive.getinfo(name)).file_size > limit:
        raise InputError(f"one sample is over the limit of {limit >> 20} MiB.", "Log it without images.")
    try:
        if entry.compress_type == _ZSTD:
            return _unzstd(archive, entry)
        with archive.open(entry) as member:
            return member.read(limit)
    except RuntimeError:
        raise InputError("this Inspect log is packed in a way that this Python cannot unpack.", _CONVERT) from None
    except (zipfile.BadZipFile, zlib.error, EOFError, OSError, ValueError):
        raise InputError("the zip data is cut off or damaged.", "Export or copy the file again.") from None


def read_archive(data: bytes, copies: Copies, limit: int) -> Iterator[Piece]:
    try:
        archive = zipfile.ZipFile(io.BytesIO(data))
    except (zipfile.BadZipFile, ValueError, NotImplementedError):
        raise Unknown("this is a zip file that is cut off or damaged.", "Export or copy the file again.") from None
    # A sample that was tried again is in it twice, and its name opens the later one.
    names = dict.fromkeys(archive.namelist())
    if not (header := next(filter(names.__contains__, _HEADERS), None)):
        raise Unknown("this is a zip file, and not an Inspect log.", f"Unpack it first. {KNOWN}")
    samples = [name for name in names if name.startswith("samples/") and name.endswith(".json")]
    if not samples:
        raise Unknown("this Inspect log holds no samples.", "Run the task without --no-log-samples.")
    spec = next((one.get("eval") for one in documents(_member(archive, header, limit)) if isinstance(one, dict)), None)
    for number, name in enumerate(samples, 1):
        try:
            yield from pieces({"eval": spec, "samples": documents(_member(archive, name, limit))}, copies)
        except InputError as error:
            raise InputError(error.cause, error.fix, place=f"sample {number}") from None
