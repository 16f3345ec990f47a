"""The file that `evaltrace baseline` writes: a frozen profile to measure drift against."""

import math
import os
from pathlib import Path

import msgspec

from evaltrace._errors import InputError
from evaltrace._files import StrPath, check_schema, read_text, write_atomically
from evaltrace.contract import Contract
from evaltrace.monitors._profile import Profile, Table, is_numeric

KIND, VERSION = "evaltrace.baseline", 1
MAX_BYTES = 16 << 20
_REWRITE = "Write it again with `evaltrace baseline`."


class _Header(msgspec.Struct):
    kind: str
    schema: int


class _Saved(_Header):
    feature: str
    contract: str
    signals: dict[str, Table]


def encode_reference(profile: Profile, contract: Contract) -> bytes:
    signals = {name: Table(table.runs, dict(sorted(table.counts.items()))) for name, table in sorted(profile.items())}
    saved = _Saved(KIND, VERSION, contract.feature, contract.hash, signals)
    return msgspec.json.format(msgspec.json.encode(saved), indent=1) + b"\n"


def save_reference(profile: Profile, contract: Contract, path: Path) -> None:
    if path.is_file() and path.stat().st_size and not is_reference(path):
        raise InputError("this file is not a saved reference, so it is left alone.", "Choose another name.", path)
    write_atomically(path, encode_reference(profile, contract))


def is_reference(path: StrPath) -> bool:
    """Tells a saved reference from traces. A pipe is not looked into, since that would consume it."""
    try:
        if not Path(path).is_file():
            return False
        with Path(path).open("rb") as file:
            head = file.read(1024)
            file.seek(max(0, file.seek(0, os.SEEK_END) - 1024))
            tail = file.read()
    except OSError:
        return False
    # A tool that sorts or reorders keys may have moved `kind` to the end.
    return any(f'"{KIND}"'.encode() in part.replace(b"\0", b"") for part in (head, tail))


def read(path: StrPath, contract: Contract) -> Profile:
    text = read_text(path, max_bytes=MAX_BYTES)
    try:
        header = msgspec.json.decode(text, type=_Header)
        if header.kind != KIND:
            raise InputError("this is not a saved reference.", _REWRITE, path)
        cause = f"this reference has schema {header.schema}, and this release reads {VERSION}."
        fix = "Upgrade evaltrace, or write it again with `evaltrace baseline`."
        check_schema(header.schema, VERSION, path, cause=cause, fix=fix)
        saved = msgspec.json.decode(text, type=_Saved)
    except (msgspec.DecodeError, RecursionError) as error:
        raise InputError(f"this is not a whole saved reference: {error}.", _REWRITE, path) from None
    if saved.feature != contract.feature:
        cause = f'this reference is of "{saved.feature}", and the contract is for "{contract.feature}".'
        raise InputError(cause, "Use this feature's reference.", path)
    for signal, table in saved.signals.items():
        if not _sound(signal, table):
            raise InputError("its counts do not add up.", _REWRITE, path, f"signal {signal}")
    return saved.signals


def _sound(signal: str, table: Table) -> bool:
    if not (0 <= table.runs < 2**53 and all(0 < count <= table.runs for count in table.counts.values())):
        return False
    try:
        return not is_numeric(signal) or (bool(table.counts) and all(math.isfinite(float(key)) for key in table.counts))
    except ValueError:
        return False


def of_contract(contract: Contract) -> Profile | None:
    name = contract.monitoring.drift.reference
    return read(contract.folder / name, contract) if name else None
