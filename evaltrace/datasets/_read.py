"""Reading cases from CSV, JSON lines, JSON and YAML."""

import hashlib
import json
import math
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from evaltrace import _yaml
from evaltrace._content import unique_keys
from evaltrace._errors import InputError, suggest
from evaltrace._files import StrPath, read_text
from evaltrace.datasets._case import ALIASES, Case, merged
from evaltrace.datasets._csv import read_rows

VERSION = 1
MAX_BYTES = 32 << 20
MAX_DEPTH = _yaml.MAX_DEPTH

_TABLES, _LINES, _DOCUMENTS = (".csv", ".tsv"), (".jsonl", ".ndjson"), (".yaml", ".yml", ".json")
_SUFFIXES = _TABLES + _LINES + _DOCUMENTS
_FREE = ("input", "context", "expected")
_FILE_KEYS = ("version", "defaults", "cases")


def read_cases(paths: StrPath | Iterable[StrPath]) -> tuple[Case, ...]:
    """The cases in these files and folders, in order. Raises InputError with file, line, cause and fix."""
    cases: dict[str, Case] = {}
    for file in case_files([paths] if isinstance(paths, str | os.PathLike) else paths):
        for document in _documents(file):
            case = _case(document)
            if first := cases.get(case.id):
                raise case.error(f'the id "{case.id}" is already used at {first.place}.', "Give each case its own id.")
            cases[case.id] = case
    for case in cases.values():
        if case.pair and (case.pair not in cases or case.pair == case.id):
            fix = suggest(case.pair, cases.keys() - {case.id}) + " Or pass the file that holds it as well."
            raise case.error(f'`pair` names "{case.pair}", which is not another case here.', fix)
    return tuple(cases.values())


def case_files(paths: Iterable[StrPath]) -> list[Path]:
    files: dict[Path, Path] = {}
    for path in map(Path, paths):
        found = [path]
        if path.is_dir():
            found = [
                file
                for file in sorted(path.rglob("*"))
                if file.suffix.lower() in _SUFFIXES
                and file.name != "exposure.jsonl"
                and not any(part.startswith((".", "~$", "__")) for part in file.relative_to(path).parts)
            ]
            if not found:
                raise InputError("this folder holds no case file.", f"Add one: {', '.join(_SUFFIXES)}.", path)
        files |= {file.resolve(): file for file in found}
    return list(files.values())


def dataset_hash(cases: Sequence[Case]) -> str:
    """Equal for the same cases in any order, file or format."""
    return hashlib.sha256("".join(sorted(case.hash for case in cases)).encode()).hexdigest()[:16]


def _case(document: _yaml.Document) -> Case:
    line = document.line(("",))
    if not isinstance(document.data, dict):
        raise InputError("a case must be a mapping.", "Give it an `id` and an `input`.", document.file, line)
    given = document.data
    for alias in given.keys() & ALIASES.keys():
        if ALIASES[alias] not in given:
            given[ALIASES[alias]] = given.pop(alias)
    try:
        data = _plain(given, 0)
    except ValueError as error:
        raise InputError(str(error), "Mend the value.", document.file, line) from None
    if given.get("id") is None:
        # From the question and not the row, so that sorting the file changes no id.
        asked = json.dumps([data.get(key) for key in ("input", "turns", "context")], sort_keys=True)
        given["id"] = data["id"] = f"q_{hashlib.sha256(asked.encode()).hexdigest()[:8]}"
    case = document.validate(Case)
    # Numbers that YAML read keep their spelling for text fields; an agent gets plain ones.
    free = {key: data[key] for key in _FREE if data.get(key) is not None}
    if case.turns:
        fresh = zip(case.turns, Case.model_validate(data).turns, strict=True)
        free["turns"] = tuple(turn.model_copy(update={key: getattr(new, key) for key in _FREE}) for turn, new in fresh)
    case = case.model_copy(update=free)
    case._file, case._line = document.file, line
    return case


def _plain(value: Any, depth: int) -> Any:
    if depth > MAX_DEPTH:
        raise ValueError(f"this case is nested over {MAX_DEPTH} levels deep.")
    if isinstance(value, dict):
        return {_plain(key, depth): _plain(item, depth + 1) for key, item in value.items()}
    if isinstance(value, list):
        return [_plain(item, depth + 1) for item in value]
    if isinstance(value, str) and not value.isascii() and value != value.encode(errors="replace").decode():
        raise ValueError("this case holds half of a Unicode surrogate pair.")
    if isinstance(value, bool) or not isinstance(value, int | float):
        return value
    if isinstance(value, float):
        if not math.isfinite(value):
            raise ValueError("this case holds a number that is not finite.")
        return float(value)
    # 007 is an order number, not seven.
    written = getattr(value, "written", "")
    return written if len(written) > 1 and written.startswith("0") else int(value)


class _CaseDocument(_yaml.Document):
    def line(self, path: tuple[str | int, ...]) -> int:
        return next(self.lines[path[:n]] for n in range(len(path), -1, -1) if path[:n] in self.lines)


def _documents(path: Path) -> Iterator[_yaml.Document]:
    suffix, file = path.suffix.lower(), str(path)
    if suffix in (".xlsx", ".xls", ".ods", ".numbers"):
        raise InputError("workbooks are not read.", "Save the sheet as CSV UTF-8.", file)
    text = read_text(path, max_bytes=MAX_BYTES).lstrip("\ufeff").rstrip("\x1a")
    if not text.strip():
        return
    if suffix not in _SUFFIXES:
        raise InputError("the name does not say what format this is.", f"End it in {', '.join(_SUFFIXES)}.", file)
    if suffix in _TABLES:
        yield from (_CaseDocument(file, data, {(): line}) for line, data in read_rows(text, file))
    elif suffix in _LINES or suffix == ".json":
        yield from _json_documents(text, file)
    elif len(text) > _yaml.MAX_BYTES:
        cause = f"a YAML file of cases may hold {_yaml.MAX_BYTES:,} characters."
        raise InputError(cause, "Split it, or use JSON lines or CSV.", file)
    else:
        yield from _unpack(_yaml.parse(text, file))


def _json_documents(text: str, file: str) -> Iterator[_yaml.Document]:
    """One value after another, so that JSON lines, an array and pretty-printed objects all read alike."""
    decode = json.JSONDecoder(object_pairs_hook=unique_keys).raw_decode
    start, line = 0, 1
    while start < len(text):
        end = start + 1
        if not text[start].isspace() and text[start] != "\ufeff":
            try:
                data, end = decode(text, start)
            except (ValueError, RecursionError) as error:
                why = "it is nested too deeply" if isinstance(error, RecursionError) else getattr(error, "msg", error)
                place = (
                    line
                    if text[start] == "{" and text[start + 1 : start + 2] == '"'
                    else getattr(error, "lineno", line)
                )
                raise InputError(f"not valid JSON: {why}.", "Write one case a line.", file, place) from None
            if isinstance(data, dict) and not data.keys() & set(_FILE_KEYS):
                yield _CaseDocument(file, data, {(): line})
            else:
                yield from _unpack(_CaseDocument(file, data, {(): line}))
        line += text.count("\n", start, end)
        start = end


def _unpack(document: _yaml.Document) -> Iterator[_yaml.Document]:
    """A list of cases, or a mapping of `version`, `defaults` and `cases`."""

    def refuse(cause: str, fix: str, *at: str) -> InputError:
        return InputError(cause, fix, document.file, document.line(at))

    data = document.data
    prefix: tuple[str, ...] = ()
    defaults: Any = {}
    if isinstance(data, dict):
        if str(data.get("version", VERSION)) != str(VERSION):
            fix = f"Write `version: {VERSION}`, or upgrade evaltrace."
            raise refuse(f"this release reads case files of version {VERSION} only.", fix, "version")
        for key in data.keys() - set(_FILE_KEYS):
            raise refuse(
                f'unknown key "{key}".', "List the cases under `cases`, and shared fields under `defaults`.", key
            )
        defaults = data.get("defaults") or {}
        data, prefix = data.get("cases"), ("cases",)
    if not isinstance(defaults, dict):
        raise refuse("`defaults` has the wrong type.", "Write it as a mapping.", "defaults")
    if not isinstance(data, list | None):
        raise refuse("this is not a list of cases.", "Start each case with `- id:`.", *prefix)
    lines: dict[Any, dict[Any, int]] = {}
    for path, line in document.lines.items():
        if path[: len(prefix)] == prefix and len(path) > len(prefix):
            lines.setdefault(path[len(prefix)], {})[path[len(prefix) + 1 :]] = line
    shared = {path[1:]: line for path, line in document.lines.items() if path[:1] == ("defaults",) and path[1:]}
    for index, item in enumerate(data or ()):
        own = lines.get(index, {(): document.line(())})
        yield _CaseDocument(document.file, merged(defaults, item) if isinstance(item, dict) else item, shared | own)
