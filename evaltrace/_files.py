"""Finding and reading files as people save them, and writing files that are never left half done."""

import hashlib
import json
import os
import re
import secrets
from collections.abc import Iterable
from pathlib import Path

from evaltrace._errors import InputError

StrPath = str | os.PathLike[str]


def file_error(path: StrPath, error: OSError, action: str = "read") -> InputError:
    fix = "Check the path." if isinstance(error, FileNotFoundError) else "Check the path and its permissions."
    return InputError(f"cannot {action} it: {error.strerror or type(error).__name__}.", fix, path)


def read_bytes(path: StrPath, *, max_bytes: int) -> bytes:
    try:
        with Path(path).open("rb") as file:
            data = file.read(max_bytes + 1)
    except OSError as error:
        raise file_error(path, error) from None
    if len(data) > max_bytes:
        raise InputError(f"it is over the limit of {max_bytes:,} bytes.", "Check that this is the right file.", path)
    return data


def read_text(path: StrPath, *, max_bytes: int) -> str:
    """The file's text, with `\\n` line ends."""
    data = read_bytes(path, max_bytes=max_bytes)
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InputError("this is not UTF-8 or UTF-16 text.", "Save the file as UTF-8.", path, line) from None
    return text.replace("\r\n", "\n").replace("\r", "\n")


def write_atomically(path: StrPath, content: str | bytes | Iterable[bytes]) -> None:
    """After a crash the file holds either its old content or the new."""
    data = content.encode(errors="replace") if isinstance(content, str) else content
    chunks = [data] if isinstance(data, bytes) else data
    try:
        if Path(path).exists() and not Path(path).is_file():
            with Path(path).open("wb") as file:  # A device or pipe must not be replaced by a file.
                file.writelines(chunks)
            return
        target = Path(path).resolve()
        target.parent.mkdir(parents=True, exist_ok=True)
        draft = target.with_name(f".{target.name}.{secrets.token_hex(4)}")
        try:
            with draft.open("xb") as file:
                file.writelines(chunks)
                file.flush()
                os.fsync(file.fileno())
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise file_error(path, error, "write") from None


def append_lines(path: Path, lines: Iterable[bytes], *, repeatable: bool = False) -> None:
    """In one write, so that two processes cannot interleave.

    `repeatable` writes only what an earlier attempt did not, so the call can be made again after a crash.
    """
    data = b"".join(line + b"\n" for line in lines)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("ab+") as file:
            file.seek(max(file.tell() - len(data) - 1, 0))
            tail = file.read()
            unended = tail.rpartition(b"\n")[2]
            if repeatable and tail.endswith(data):
                return
            if repeatable and data.startswith(unended):
                data = data.removeprefix(unended)
            elif not repeatable and unended.endswith(b"\0"):
                raise InputError("lines cannot be added to UTF-16 text.", "Save the file as UTF-8.", path)
            elif unended:
                data = b"\n" + data
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
    except OSError as error:
        raise file_error(path, error, "write") from None


def check_schema(
    found: object, known: int, file: StrPath, line: int | None = None, *, cause: str = "", fix: str = ""
) -> None:
    """Refuses a stored file of another version. `cause` and `fix` stand in for the general wording."""
    if str(found) != str(known):
        newer = str(found).isdecimal() and int(str(found)) > known
        fix = fix or ("Upgrade evaltrace." if newer else "Check that evaltrace wrote this file.")
        raise InputError(cause or f"this release reads version {known} of this file only.", fix, file, line)


def file_name(text: str) -> str:
    """Safe as a file's name on any system."""
    return re.sub(r"[^\w-]+", "-", text).strip("-")[:60] or "unnamed"


def files_under(folder: Path) -> list[Path]:
    """Without what editors and file managers leave behind."""
    return [
        file
        for file in sorted(folder.rglob("*"))
        if file.is_file()
        and file.name.lower() not in ("readme.md", "thumbs.db", "desktop.ini")
        and not any(part.startswith((".", "~$")) for part in file.relative_to(folder).parts)
    ]


def sha256(path: Path) -> str:
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise file_error(path, error) from None


def refuse_to_overwrite(inputs: Iterable[StrPath], outputs: Iterable[StrPath | None]) -> None:
    taken = {Path(path).resolve() for path in inputs}
    for output in filter(None, outputs):
        path = Path(output).resolve()
        if path in taken and not path.is_char_device():
            raise InputError("this is already an input or an output.", "Give the report a name of its own.", output)
        taken.add(path)
