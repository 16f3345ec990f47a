"""People's labels: CSV files in git, from the review page or from a spreadsheet."""

import hashlib
import json
import re
import statistics
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Literal

from msgspec import Struct
from msgspec.structs import astuple

from evaltrace._csv import column_name, read_table, write_table
from evaltrace._errors import InputError, suggest
from evaltrace._evidence._folder import proof_folder
from evaltrace._evidence._identity import names_a_person, person_key
from evaltrace._files import check_schema, files_under, read_text
from evaltrace.contract import OVERALL, Contract

SCHEMA = 1
MAX_BYTES = 32 << 20
RULE_PREFIX = "rule:"

_NEEDED = ("run", "question", "answer", "reviewer")
_ALIASES = {"run_id": "run", "criterion": "question", "label": "answer", "notes": "note"}
_WORDS = {
    "pass": "pass", "yes": "pass", "true": "pass", "fail": "fail", "no": "fail", "false": "fail", "unsure": "unsure",
}  # fmt: skip


class Label(Struct, frozen=True):
    run: str
    question: str  # "overall", a criterion, or "rule:<id>".
    answer: str  # pass, fail, unsure, or points on the criterion's scale.
    reviewer: str
    note: str = ""
    reviewed_at: str = ""
    version: str = ""  # The question's hash. Without one the label holds for any wording.
    rubric: str = ""  # The rubric's verdict on the run, with "@" and the rubric's hash.
    changed_from: str = ""  # The first answer, if it was changed once the automatic verdicts were on show.


class ReviewFinding(Struct, frozen=True):
    """What most of the people who answered one question about one run said."""

    verdict: Literal["pass", "fail"]
    score: float
    rubric: str | None


def labels_folder(contract: Contract) -> Path:
    return proof_folder(contract) / "labels"


def rules_hash(contract: Contract, rules: Iterable[str]) -> str:
    data = {rule: contract.rubric[rule].model_dump(mode="json", exclude_defaults=True) for rule in rules}
    # The prefix keeps a spreadsheet from reading it as a number.
    return "h" + hashlib.sha256(json.dumps(data, sort_keys=True).encode()).hexdigest()[:12]


def question_version(contract: Contract, question: str) -> str | None:
    """None: the contract does not ask it."""
    if question in contract.criteria:
        return "h" + contract.criteria[question].hash
    if question.startswith(RULE_PREFIX) and (rule := question.removeprefix(RULE_PREFIX)) in contract.rubric:
        return rules_hash(contract, [rule])
    return "" if question == OVERALL else None


def to_csv(labels: Iterable[Label]) -> str:
    return write_table([[*Label.__struct_fields__, "schema"], *([*astuple(label), str(SCHEMA)] for label in labels)])


def _columns(titles: list[str]) -> list[str]:
    return [_ALIASES.get(name, name) for name in map(column_name, titles)]


def _table(file: Path) -> Iterator[tuple[int, dict[str, str]]]:
    text = read_text(file, max_bytes=MAX_BYTES)
    rows = read_table(text, str(file), lambda titles: {*_NEEDED} <= {*_columns(titles)}, ", ".join(_NEEDED))
    line, header = next(rows)
    columns = _columns(header)
    if twice := [name for name in Label.__struct_fields__ if columns.count(name) > 1]:
        raise InputError(f"two columns give the `{twice[0]}`.", "Keep one, and give each label a row.", file, line)
    return ((line, dict(zip(columns, row, strict=True))) for line, row in rows)


def _answer(cell: str, question: str, contract: Contract) -> str:
    if word := _WORDS.get(cell.lower()):
        return word
    criterion = contract.criteria.get(question)
    number = re.fullmatch(r"-?\d+([.,]\d+)?", cell) and float(cell.replace(",", "."))
    if criterion and number is not None and min(criterion.scale) <= number <= max(criterion.scale):
        return f"{number:g}"
    scale = f", or a number from {min(criterion.scale):g} to {max(criterion.scale):g}" if criterion else ""
    raise InputError(f'"{cell[:40]}" is not an answer to "{question}".', f"Write pass, fail or unsure{scale}.")


def _label(row: dict[str, str], contract: Contract) -> Label | None:
    """None for a row that is not filled in, or that answers a question the contract no longer asks."""
    cells = {name: row.get(name, "") for name in Label.__struct_fields__}
    known = [OVERALL, *contract.criteria, *(RULE_PREFIX + rule for rule in contract.rubric)]
    question = cells["question"]
    if question not in known:
        question = next((name for name in known if name.lower() == question.lower()), question)
    version = question_version(contract, question)
    if not cells["answer"] or (cells["version"] and cells["version"] != version):
        return None
    if version is None:
        raise InputError(f'the contract has no question "{question[:60]}".', suggest(question, known))
    if not cells["run"]:
        raise InputError("this label names no run.", "Give its id, as `evaltrace grade --json` prints it.")
    if not names_a_person(cells["reviewer"], contract):
        raise InputError("`reviewer` does not name a person.", "Only people's labels belong in this folder.")
    return Label(**cells | {"question": question, "answer": _answer(cells["answer"], question, contract)})


def read_labels(contract: Contract) -> list[Label]:
    """Each reviewer's latest answer to each question."""
    labels = []
    for file in files_under(labels_folder(contract)):
        if file.suffix.lower() not in (".csv", ".tsv", ".txt"):
            raise InputError("labels are read from CSV only.", "Save it as CSV, and move this file elsewhere.", file)
        for line, row in _table(file):
            check_schema(row.get("schema") or SCHEMA, SCHEMA, file, line)
            try:
                labels.append(_label(row, contract))
            except InputError as error:
                raise InputError(error.cause, error.fix, file, line) from None
    # A date that a spreadsheet has rewritten no longer sorts; such rows keep the file's order.
    in_order = sorted(
        filter(None, labels), key=lambda one: one.reviewed_at * bool(re.match(r"\d{4}-", one.reviewed_at))
    )
    return list({(one.run, one.question, person_key(one.reviewer)): one for one in in_order}.values())


def _reading(label: Label, contract: Contract) -> tuple[bool, float]:
    if label.answer in ("pass", "fail"):
        return label.answer == "pass", float(label.answer == "pass")
    criterion = contract.criteria[label.question]
    return criterion.passes(score := criterion.score(float(label.answer))), score


def read_findings(contract: Contract) -> dict[tuple[str, str], ReviewFinding]:
    """By run and question. Where people are evenly split, or all unsure, there is none."""
    groups: dict[tuple[str, str], list[Label]] = {}
    for label in read_labels(contract):
        if label.answer != "unsure":
            groups.setdefault((label.run, label.question), []).append(label)
    findings, current = {}, rules_hash(contract, contract.rubric) if groups else ""
    for key, labels in groups.items():
        readings = [_reading(label, contract) for label in labels]
        said = (label.rubric.lower().partition("@") for label in labels)
        rubric = next((verdict for verdict, _, made_by in said if verdict and made_by in ("", current)), None)
        for side in (True, False):
            scores = [score for passed, score in readings if passed is side]
            if len(scores) * 2 > len(labels):
                findings[key] = ReviewFinding("pass" if side else "fail", round(statistics.fmean(scores), 6), rubric)
    return findings
