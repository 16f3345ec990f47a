"""Golden runs on disk: a folder each, a record of its hashes, and an index of the records' seals."""

import hashlib
import hmac
import os
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Literal

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from evaltrace._errors import InputError
from evaltrace._evidence import proof_folder
from evaltrace._files import check_schema, file_error, read_bytes, sha256, write_atomically
from evaltrace.contract import Contract

SCHEMA = 1
KEY_VARIABLE = "EVALTRACE_GOLDEN_KEY"
RECORD, SEALS = "golden.json", "seals"
MAX_BYTES = 1 << 20
_LITTER = (".DS_Store", "Thumbs.db")


class Golden(Struct, frozen=True, kw_only=True):
    schema: int = SCHEMA
    name: str
    feature: str
    run: str
    case: str | None
    contract_hash: str
    bundle: dict[str, str]
    reviewer: str
    decision: Literal["approve"]
    rationale: str
    residual_issues: list[str]
    promoted_at: str
    files: dict[str, str] = {}  # Each file's SHA-256.


class Seal(Struct, frozen=True, kw_only=True):
    schema: int = SCHEMA
    sha256: str  # Of the record.
    hmac: str | None


class CheckedGolden(Struct, frozen=True):
    name: str
    problems: list[str]
    signature: Literal["valid", "unchecked", "none", "wrong"] = "none"
    record: Golden | None = None


def golden_folder(contract: Contract) -> Path:
    return proof_folder(contract) / "golden"


def _signature(record: bytes) -> str | None:
    key = os.environ.get(KEY_VARIABLE)
    return hmac.digest(os.fsencode(key), record, "sha256").hex() if key else None


def pretty(value: object) -> bytes:
    return msgspec.json.format(msgspec.json.encode(value)) + b"\n"


def save(contract: Contract, golden: Golden, files: Mapping[str, bytes]) -> Path:
    """The folder appears whole or not at all, and never in place of another."""
    root = golden_folder(contract)
    target, seal = root / golden.name, root / SEALS / f"{golden.name}.json"
    if target.exists() or seal.exists() or golden.name.lower() == SEALS:
        raise InputError("a golden run of this name exists, and is never replaced.", "Pass another --name.", target)
    record = pretty(replace(golden, files={name: hashlib.sha256(files[name]).hexdigest() for name in sorted(files)}))
    # Otherwise git may rewrite line ends on checkout, which would look like tampering.
    write_atomically(root / ".gitattributes", "* -text\n")
    try:
        draft = Path(tempfile.mkdtemp(prefix=".", dir=root))
        try:
            for name, content in {**files, RECORD: record}.items():
                write_atomically(draft / golden.name / name, content)
            (draft / golden.name).rename(target)
        finally:
            shutil.rmtree(draft)
    except OSError as error:
        raise file_error(target, error, "write") from None
    write_atomically(seal, pretty(Seal(sha256=hashlib.sha256(record).hexdigest(), hmac=_signature(record))))
    return target


def verify(contract: Contract) -> list[CheckedGolden]:
    """Every golden run that has a folder or a seal."""
    root = golden_folder(contract)
    names = {path.name for path in root.glob("[!.]*") if path.is_dir()} - {SEALS}
    return [_check(root, name) for name in sorted(names | {path.stem for path in root.glob(f"{SEALS}/*.json")})]


def _check(root: Path, name: str) -> CheckedGolden:
    folder, seal_file = root / name, root / SEALS / f"{name}.json"
    if not (folder / RECORD).is_file():
        return CheckedGolden(name, [f"{RECORD if folder.is_dir() else 'its folder'} was removed"])
    if not seal_file.is_file():
        return CheckedGolden(name, ["it has no seal, so it was not promoted with `evaltrace golden`"])
    data = read_bytes(folder / RECORD, max_bytes=MAX_BYTES)
    try:
        written = msgspec.json.decode(read_bytes(seal_file, max_bytes=MAX_BYTES), type=dict)
        check_schema(written.get("schema"), SCHEMA, seal_file)
        seal = msgspec.convert(written, Seal)
        if hashlib.sha256(data).hexdigest() != seal.sha256:
            return CheckedGolden(name, [f"{RECORD} was changed"])
        record = msgspec.json.decode(data, type=Golden)
    except (msgspec.MsgspecError, RecursionError):
        return CheckedGolden(name, ["its seal or its record is damaged"])
    problems = _file_problems(folder, record.files)
    if record.name != name:
        problems.append(f"it was promoted as {record.name}")
    if (expected := _signature(data)) is None:
        return CheckedGolden(name, problems, "unchecked" if seal.hmac else "none", record)
    # With a key, a seal without a signature fails too: whoever rewrites a record could simply leave it out.
    if hmac.compare_digest(expected.encode(), (seal.hmac or "").encode()):
        return CheckedGolden(name, problems, "valid", record)
    return CheckedGolden(name, [*problems, f"it was not signed with this {KEY_VARIABLE}"], "wrong", record)


def _file_problems(folder: Path, recorded: dict[str, str]) -> list[str]:
    found = {
        file.relative_to(folder).as_posix(): sha256(file)
        for file in folder.rglob("*")
        if file.is_file() and file != folder / RECORD and file.name not in _LITTER
    }
    return [
        f"{name} was {'removed' if name not in found else 'added' if name not in recorded else 'changed'}"
        for name in sorted(found.keys() | recorded.keys())
        if found.get(name) != recorded.get(name)
    ]


def describe(checked: list[CheckedGolden], contract: Contract) -> Iterator[str]:
    """What `verify` found, a line for each golden run."""
    if not checked:
        yield f"There is no golden run in {golden_folder(contract)}."
    signatures = {"valid": ", signed", "unchecked": f"; set {KEY_VARIABLE} to check its signature"}
    for one in checked:
        if one.problems or not one.record:
            yield f"{one.name}: TAMPERED: {'; '.join(one.problems)}"
        else:
            approval = f"approved by {one.record.reviewer} on {one.record.promoted_at[:10]}"
            yield f"{one.name}: intact, {approval}{signatures.get(one.signature, '')}"
