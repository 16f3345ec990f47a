"""Quarantine: what a tool or skill made is not trusted until it passes its schema at the locked revision."""

import glob
import hashlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from msgspec import Struct

from evaltrace import _digest, _yaml
from evaltrace._content import refuse_constant, unique_keys
from evaltrace._errors import InputError
from evaltrace._evidence._folder import beside
from evaltrace._files import files_under, read_text
from evaltrace.contract import Artifact, Contract

MAX_BYTES = 32 << 20


class InspectedArtifact(Struct, frozen=True):
    path: str
    quarantine: str | None  # Why it is held. None: it is released.


def inspect_artifacts(contract: Contract) -> list[InspectedArtifact]:
    return [found for artifact in contract.proof.artifacts for found in _inspect(artifact, contract)]


def _files(artifact: Artifact, contract: Contract) -> list[Path]:
    path = beside(contract, artifact.path)
    if path.exists():
        found = files_under(path) if path.is_dir() else [path]
    else:
        names = glob.glob(artifact.path, root_dir=contract.folder, recursive=True)  # noqa: PTH207
        found = [file for name in sorted(names) if (file := beside(contract, name)).is_file()]
    return [file for file in found if file != beside(contract, artifact.schema_file or "")]


def _inspect(artifact: Artifact, contract: Contract) -> Iterator[InspectedArtifact]:
    if not (files := _files(artifact, contract)):
        yield InspectedArtifact(str(beside(contract, artifact.path)), "no such file exists")
    try:
        validator = _locked_validator(artifact, contract)
    except InputError as error:
        yield from (InspectedArtifact(str(file), _sentence(error)) for file in files)
    else:
        yield from (InspectedArtifact(str(file), _violation(validator, file)) for file in files)


def _sentence(error: InputError) -> str:
    return " ".join(str(error).split()).rstrip(".")


def _locked_validator(artifact: Artifact, contract: Contract) -> Any:
    import jsonschema
    import referencing

    if not artifact.schema_file:
        raise InputError("it has no `schema`")
    file = beside(contract, artifact.schema_file)
    schema: Any = next((data for _, data in _documents(file)), None)
    try:
        kind = jsonschema.validators.validator_for(schema, jsonschema.Draft202012Validator)
        kind.check_schema(schema)
    except (jsonschema.SchemaError, TypeError, RecursionError):
        raise InputError("this is not a valid JSON Schema", file=file) from None
    # Of the schema's meaning, so that layout and line ends do not move the lock.
    revision = "sha256:" + hashlib.sha256(_digest.canonical(json.dumps(schema))).hexdigest()[:16]
    if not artifact.revision:
        raise InputError(f"its schema is not locked; after reading {file.name}, add `revision: {revision}`")
    if artifact.revision != revision:
        raise InputError(f"{file.name} is at revision {revision}, and the lock says {artifact.revision}")
    # With an empty registry no `$ref` is fetched: what lies outside the file is outside the lock.
    return kind(schema, registry=referencing.Registry(), format_checker=kind.FORMAT_CHECKER)


def _documents(file: Path) -> Iterator[tuple[int | None, Any]]:
    if file.suffix.lower() in (".yaml", ".yml"):
        yield None, _yaml.load(file).data
        return
    text = read_text(file, max_bytes=MAX_BYTES)
    parts: list[tuple[int | None, str]] = [(None, text)]
    if file.suffix.lower() in (".jsonl", ".ndjson"):
        parts = [(number, line) for number, line in enumerate(text.split("\n"), 1) if line.strip()] or parts
    for line, part in parts:
        try:
            yield line, json.loads(part, object_pairs_hook=unique_keys, parse_constant=refuse_constant)
        except (ValueError, RecursionError) as error:
            why = "it is nested too deeply" if isinstance(error, RecursionError) else getattr(error, "msg", error)
            raise InputError(f"not valid JSON: {why}", "", file, line or getattr(error, "lineno", None)) from None


def _violation(validator: Any, file: Path) -> str | None:
    from referencing.exceptions import Unresolvable

    try:
        for line, document in _documents(file):
            # The library's own message quotes the value, except for a missing key.
            if error := next(validator.iter_errors(document), None):
                what = error.message if error.validator == "required" else f"it breaks `{error.validator}`"
                return f"{f'line {line}, ' if line else ''}at {error.json_path}: {what}"
    except InputError as error:
        return _sentence(InputError(error.cause, place=error.place))
    except Unresolvable:
        return "its schema has a `$ref` that leads outside the locked file"
    except RecursionError:
        return "it is nested too deeply, or its schema refers to itself without end"
    return None
