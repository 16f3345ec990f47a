"""The folder of proof: where it is, and what its files share."""

import hashlib
import os
import re
from pathlib import Path

from evaltrace._errors import InputError
from evaltrace._files import StrPath, file_error
from evaltrace.contract import Contract


def beside(contract: Contract, path: str) -> Path:
    """A path that the contract gives."""
    return Path(os.path.normpath(contract.folder / path))


def proof_folder(contract: Contract) -> Path:
    return beside(contract, contract.proof.folder)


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


def check_schema(found: object, known: int, file: StrPath, line: int | None = None) -> None:
    if str(found) != str(known):
        newer = str(found).isdecimal() and int(str(found)) > known
        fix = "Upgrade evaltrace." if newer else "Check that evaltrace wrote this file."
        raise InputError(f"this release reads version {known} of this file only.", fix, file, line)


def count(number: int, noun: str, plural: str = "") -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def some(names: list[str], most: int = 4) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")
