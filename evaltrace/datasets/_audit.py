"""A contract's cases together with their ledger, and the audit of both."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import msgspec
from msgspec import Struct

from evaltrace._errors import InputError, suggest
from evaltrace._files import StrPath, write_atomically
from evaltrace.contract import Contract
from evaltrace.datasets import _overlap
from evaltrace.datasets._case import CONDITIONS, PAIRED, STRATA, Case
from evaltrace.datasets._csv import to_csv
from evaltrace.datasets._ledger import Entry, Exposure, Ledger, entry_for, today
from evaltrace.datasets._read import case_files, dataset_hash, read_cases
from evaltrace.redaction import Filter, Memory

_PROVENANCE = ("reason", "updated", "rights", "personal_data")


class CaseFinding(Struct, frozen=True):
    """A problem fails the audit. A suggestion needs a person's judgement, and fails nothing."""

    level: Literal["problem", "suggestion"]
    kind: str
    cases: tuple[str, ...]
    message: str


@dataclass(frozen=True, slots=True)
class Dataset:
    cases: tuple[Case, ...]
    files: list[Path]
    prompts: list[Path]
    ledger: Ledger
    version: str
    filter: Filter

    def exposure(self) -> Exposure:
        return Exposure(self.cases, self.ledger.entries)

    def pick(self, ids: Sequence[str]) -> list[Case]:
        known = {case.id: case for case in self.cases}
        for name in ids:
            if name not in known:
                raise InputError(f'there is no case "{name}".', suggest(name, known))
        return [known[name] for name in dict.fromkeys(ids)]


def open_ledger(contract: Contract | None, path: StrPath | None = None) -> Ledger:
    declared = contract.evaluation_dataset if contract else None
    folder = contract.folder if contract else Path()
    ledger = Ledger(path or folder / (declared.ledger if declared else "exposure.jsonl"))
    ledger.require_committed_entries()
    return ledger


def open_dataset(
    contract: Contract | None,
    paths: Sequence[StrPath] = (),
    *,
    ledger: StrPath | None = None,
    prompts: Sequence[StrPath] = (),
) -> Dataset:
    """`paths` and `ledger` stand in for what the contract names, and `prompts` add to it."""
    declared = contract.evaluation_dataset if contract else None
    folder = contract.folder if contract else Path()
    files = case_files(paths or [folder / name for name in (declared.cases if declared else ())])
    if not files:
        raise InputError("no cases were given.", "Name their files, or set `evaluation_dataset` in the contract.")
    book = open_ledger(contract, ledger)
    files = [file for file in files if file.resolve() != book.path.resolve()]
    named = [
        *(declared.prompts if declared else ()),
        *(item.path for item in (contract.proof.prompts if contract else ())),
    ]
    redaction = Filter(contract.redaction) if contract else Filter()
    cases = read_cases(files)
    for case in cases:
        # Both go into traces and the ledger, and must still name the case there.
        if redaction.findings(f"{case.id} {case.family}"):
            raise case.error("this case's id or family holds what the filter would remove.", "Rename it.")
    searched = [*map(Path, prompts), *(folder / name for name in named)]
    return Dataset(cases, files, searched, book, declared.version if declared else "", redaction)


def sightings(dataset: Dataset) -> list[_overlap.Sighting]:
    reserved = [case for case in dataset.cases if case.split == "reserved"]
    files = _overlap.prompt_files(dataset.prompts, [*dataset.files, dataset.ledger.path])
    return list(_overlap.search_prompts(reserved, files))


def observed_entries(dataset: Dataset, found: Sequence[_overlap.Sighting]) -> list[Entry]:
    """What the files show now, as entries for the ledger."""
    return [entry_for(case, case.split) for case in dataset.cases] + [
        entry_for(seen.case, "exposed", dataset.filter.text(f"found in {Path(seen.file).name}:{seen.line}"))
        for seen in found
        if seen.certain
    ]


def expose_cases(dataset: Dataset, ids: Sequence[str], reason: str) -> list[Case]:
    """Returns the cases that were unseen until now, the rest of their families among them."""
    if not reason.strip():
        raise InputError("the reason is empty.", "Say how the question or its answer was used.")
    exposed = [entry_for(case, "exposed", dataset.filter.text(reason)) for case in dataset.pick(ids)]
    before = dataset.exposure()
    dataset.ledger.append([*observed_entries(dataset, []), *exposed])
    after = dataset.exposure()
    return [case for case in dataset.cases if after.cause(case) and not before.cause(case)]


def export_cases(dataset: Dataset, out: Path) -> list[str]:
    """Returns the ids of the cases that the filter changed. It never overwrites, since the copy may have lost text."""
    if out.suffix.lower() not in (".csv", ".jsonl") or out.exists():
        raise InputError("this is not a new .csv or .jsonl file.", "Choose another name.", out)
    plain = [case.plain() for case in dataset.cases]
    rows = [dataset.filter.value(case) for case in plain]
    if out.suffix.lower() == ".csv":
        write_atomically(out, "\ufeff" + to_csv(rows))  # Without the mark, Excel misreads UTF-8.
    else:
        write_atomically(out, "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows))
    return [case["id"] for case, row in zip(plain, rows, strict=True) if case != row]


def expired(case: Case) -> bool:
    return case.retention is not None and case.retention < today()


def detectors_in(value: Any, redaction: Filter, memory: Memory | None = None) -> list[str]:
    """The detectors that find something. What they have already replaced is no finding."""
    if redaction.value(value, memory) == value:
        return []
    return sorted(set(redaction.findings(value))) or ["field"]  # Only `memory` knows the value.


@dataclass(frozen=True, slots=True)
class Audit:
    dataset: Dataset
    exposure: Exposure
    findings: list[CaseFinding]
    unrecorded: list[Entry]

    @property
    def verdict(self) -> Literal["pass", "fail", "not_run"]:
        if any(finding.level == "problem" for finding in self.findings):
            return "fail"
        return "pass" if self.dataset.cases else "not_run"

    def document(self) -> dict[str, Any]:
        cases = [self.exposure.effective(case) for case in self.dataset.cases]
        strata = Counter(case.stratum for case in cases)
        failures = (self.exposure.first_failure(case) for case in cases)
        document: dict[str, Any] = msgspec.to_builtins(
            {
                "schema": 1,
                "verdict": self.verdict,
                "cases": len(cases),
                "dataset_hash": dataset_hash(self.dataset.cases),
                "strata": {name: strata[name] for name in STRATA},
                "methods": dict(Counter(case.method for case in cases)),
                "exposure": self.exposure.summary(cases),
                "first_failures": [{"case": e.case, "date": e.date, "detail": e.detail} for e in failures if e],
                "findings": self.findings,
            }
        )
        return document


def audit(dataset: Dataset) -> Audit:
    """Reads only. The caller appends `unrecorded` to the ledger."""
    found = sightings(dataset)
    new = dataset.ledger.unrecorded(observed_entries(dataset, found))
    exposure = Exposure(dataset.cases, [*dataset.ledger.entries, *new])
    findings = [
        *_exposed(dataset, exposure),
        *_personal(dataset),
        *_hints(dataset, exposure, found),
        *_gaps(dataset.cases),
    ]
    return Audit(dataset, exposure, findings, new)


def _exposed(dataset: Dataset, exposure: Exposure) -> Iterator[CaseFinding]:
    for case in dataset.cases:
        if case.split == "reserved" and (cause := exposure.cause(case)):
            how = cause.detail or "a development case"
            who = (
                "it was" if cause.case == case.id else f"it shares its family or question with {cause.case}, which was"
            )
            message = (
                f"{case.place}: {case.id} is marked reserved, but {who} exposed on {cause.date} ({how}).\n"
                "Set `split: development` and `stratum: regression`, and reserve a different question."
            )
            yield CaseFinding("problem", "exposed", (case.id,), message)


def _personal(dataset: Dataset) -> Iterator[CaseFinding]:
    for case in dataset.cases:
        if expired(case):
            message = f"{case.place}: {case.id} could be kept until {case.retention}.\nDelete it."
            yield CaseFinding("problem", "expired", (case.id,), message)
        if case.origin == "production" and (detectors := detectors_in(case.plain(), dataset.filter)):
            message = f"{case.place}: {case.id} is from production, and holds personal data ({', '.join(detectors)})."
            yield CaseFinding("problem", "personal_data", (case.id,), f"{message}\nReplace it with invented values.")


def _hints(dataset: Dataset, exposure: Exposure, found: Sequence[_overlap.Sighting]) -> Iterator[CaseFinding]:
    for seen in found:
        if not exposure.cause(seen.case):
            message = (
                f"{seen.case.id} is reserved, and {seen.what} is in {seen.file}:{seen.line}.\n"
                "If it was used for tuning, record that with `evaltrace cases expose`."
            )
            yield CaseFinding("suggestion", "in_prompt", (seen.case.id,), message)
    unseen = [case for case in dataset.cases if not exposure.cause(case)]
    for case, other, cosine in _overlap.near_duplicates(unseen, [c for c in dataset.cases if exposure.cause(c)]):
        message = (
            f"{case.id} is reserved, and worded much like {other.id}, which is not (similarity {cosine:.2f}).\n"
            "If they ask the same thing, give them one `family`."
        )
        yield CaseFinding("suggestion", "near_duplicate", (case.id, other.id), message)


def _gaps(cases: Sequence[Case]) -> Iterator[CaseFinding]:
    def about(kind: str, these: list[Case], message: str) -> Iterator[CaseFinding]:
        if ids := tuple(case.id for case in these):
            more = f" and {len(ids) - 5} more" if len(ids) > 5 else ""
            yield CaseFinding("suggestion", kind, ids, f"{message}: {', '.join(ids[:5])}{more}.")

    behaviors: dict[str, list[Case]] = {}
    for case in cases:
        if case.behavior:
            behaviors.setdefault(case.behavior, []).append(case)
    for behavior, group in behaviors.items():
        if missing := [name for name in CONDITIONS if all(case.condition != name for case in group)]:
            yield CaseFinding(
                "suggestion", "behavior", (), f"The behaviour {behavior} has no {' or '.join(missing)} case."
            )
    partners = {case.pair for case in cases}
    lone = [case for case in cases if case.method in PAIRED and not case.pair and case.id not in partners]
    yield from about("unpaired", lone, "Metamorphic or counterfactual, but with no `pair` to be checked against")
    lacking = {name: [case for case in cases if not getattr(case, name)] for name in _PROVENANCE}
    names = ", ".join(f"`{name}`" for name, group in lacking.items() if group)
    unexplained = {case.id: case for group in lacking.values() for case in group}
    yield from about("provenance", list(unexplained.values()), f"Provenance is missing ({names})")
