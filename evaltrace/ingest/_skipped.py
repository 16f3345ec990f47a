"""Whether a file in a folder that was not read seems to hold tool calls, so that leaving it out may hide a run."""

import gzip
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from evaltrace._dialects import SEEMS_A_CALL
from evaltrace.grading import regex

_CHUNK, _OVERLAP, _MAX_CHUNKS = 1 << 20, 1 << 10, 256
_CELL = r"""(?m)(?:^|[,;\t])"*(?-i:TOOL)"*[,;\t]|^\s*(?:- )?tool_calls:\s*\n\s*- """
# Programs and prose speak of calls without recording any.
_NO_DATA = (
    ".py", ".pyc", ".pyi", ".ipynb", ".js", ".mjs", ".cjs", ".map", ".ts", ".tsx", ".jsx", ".go", ".rs", ".java", ".kt",
    ".rb", ".cs", ".sh", ".so", ".md", ".mdx", ".rst", ".html", ".svg", ".png", ".jpg", ".pdf", ".whl",
)  # fmt: skip


def _streams(path: Path) -> Iterator[IO[bytes] | gzip.GzipFile]:
    with path.open("rb") as source:
        head = source.read(4)
        source.seek(0)
        if head == b"PK\x03\x04":
            with zipfile.ZipFile(source) as archive:
                yield from (archive.open(name) for name in archive.namelist() if not name.lower().endswith(_NO_DATA))
        else:
            yield gzip.GzipFile(fileobj=source) if head.startswith(b"\x1f\x8b") else source


def seems_to_hold_calls(name: str) -> bool:
    """Raises OSError. Only the first 256 MiB are searched."""
    if name.lower().endswith(_NO_DATA) or not Path(name).is_file():
        return False
    tail, count = "", 0
    try:
        for stream in _streams(Path(name)):
            while count < _MAX_CHUNKS * _CHUNK and (chunk := stream.read(_CHUNK)):
                # The signs are ASCII, which without its zeros is the same in every encoding.
                text, count = tail + chunk.replace(b"\0", b"").decode("ascii", "ignore"), count + len(chunk)
                if regex(f"{SEEMS_A_CALL}|{_CELL}").search(text):
                    return True
                tail = text[-_OVERLAP:]
    except (EOFError, gzip.BadGzipFile, zipfile.BadZipFile, zlib.error, RuntimeError):
        return False
    return False
