"""Cases as the rows of a table."""

import difflib
import json
import re
import unicodedata
from collections.abc import Iterator, Sequence
from typing import Any

from evaltrace import _diagnostics
from evaltrace._content import refuse_constant
from evaltrace._csv import column_name, read_table, write_table
from evaltrace._errors import InputError, suggest
from evaltrace.datasets._case import ALIASES, Case

_LISTS = ("turns", "expected_evidence", "prohibited")
_MAPPINGS = ("context", "slices")
_NESTED = ("input", "expected", *_MAPPINGS)
_JSON = {"input_json": "input", "expected_json": "expected"}
_SHEET_ERROR = re.compile(r"#(DIV/0!|N/A|NAME\?|NULL!|NUM!|REF!|VALUE!)")
_GROUPED = re.compile(r"-?[1-9]\d{0,2}(?P<mark>[,. '])\d{3}(?:(?P=mark)\d{3})*(?:(?!(?P=mark))[,.]\d+)?")
_UNCLEAR = re.compile(r"-?[1-9]\d{0,2},\d{3}|\([\d.,]+\)|[\d.,]+-")
# A French spreadsheet's thousands, or a phone number copied from a web page.
_SPACED = re.compile(r"-?[1-9]\d{0,2}(?:[\xa0\u202f]\d{3})+")
_DECIMAL_COMMA = re.compile(r"-?[\d. ]+,(\d{1,2}|\d{4,})")

Column = tuple[str, ...]


def _column(title: str) -> Column:
    """`Context.elapsed_days` is ("context", "elapsed_days"). A key keeps its case, as orderId must."""
    restyled = title.isupper() or title.istitle()
    head, *rest = (part.strip() for part in (title.lower() if restyled else title).split("."))
    name = column_name(head)
    return (ALIASES.get(name, name), *rest)


def _is_header(cells: list[str]) -> bool:
    names = {_column(cell)[0] for cell in cells}
    return bool(names & {"input", "input_json", "turns"})


def _columns(header: list[str], file: str, line: int) -> list[Column | None]:
    columns: list[Column | None] = []
    unknown = []
    for title in header:
        column = _column(title)
        if not title or title.startswith(("_", "#")):
            columns.append(None)
            continue
        if column[0] not in (_NESTED if column[1:] else [*Case.model_fields, *_JSON]):
            if difflib.get_close_matches(column[0], Case.model_fields, cutoff=0.8):
                fix = suggest(column[0], Case.model_fields) + " A column whose name starts with _ is skipped."
                raise InputError(f'unknown column "{title[:60]}".', fix, file, line)
            unknown.append(title[:60])
            columns.append(None)
            continue
        path = _path(column)
        if any(other and _path(other)[: len(path)] == path[: len(other)] for other in columns):
            raise InputError(f'the column "{title[:60]}" repeats or overlaps another.', "Remove one.", file, line)
        columns.append(column)
    if unknown:
        _diagnostics.warn(f"{file}: these columns are not read; name one slices.NAME or _NAME", columns=unknown)
    return columns


def _path(column: Column) -> Column:
    return (_JSON.get(column[0], column[0]), *column[1:])


def _json(cell: str) -> Any:
    return json.loads(cell, parse_constant=refuse_constant)


def _plain_number(cell: str, decimal_commas: bool) -> str:
    text = unicodedata.normalize("NFKC", cell).replace("\u2212", "-")
    grouped = _GROUPED.fullmatch(text)
    one_point = re.fullmatch(r"-?[1-9]\d{0,2}\.\d{3}", text)
    if _UNCLEAR.fullmatch(text) or _SPACED.fullmatch(cell) or (one_point and decimal_commas):
        fix = "Write it as -1234.5. To keep it as text, put it in double quotes inside the cell."
        raise InputError(f'"{cell}" can be read in two ways.', fix)
    # Digits in groups with no decimals may be a phone number or an address, so they stay text.
    if grouped and not one_point and (grouped["mark"] == "," or re.search(r"[,.]", text.replace(grouped["mark"], ""))):
        text = text.replace(grouped["mark"], "")
    return text.replace(",", ".") if re.fullmatch(r"-?\d+([,.]\d+)?", text) else cell


def _typed(cell: str, decimal_commas: bool) -> Any:
    """A cell has no type, so it is read as a person would: 30 is a number, TRUE is true and 007 is text."""
    text = cell.lower() if cell.lower() in ("true", "false") else _plain_number(cell, decimal_commas)
    try:
        return _json(text)
    except ValueError:
        if cell.startswith(('{"', '["', "[{")):
            raise
        return cell


def _value(column: Column, cell: str, decimal_commas: bool) -> Any:
    if _SHEET_ERROR.fullmatch(cell):
        raise InputError(f"this cell holds the spreadsheet error {cell}.", "Mend its formula, and save again.")
    name = column[0]
    if name == "tolerance" or (column[1:] and name != "slices"):
        return _typed(cell, decimal_commas)
    if not column[1:] and (name in (*_JSON, *_MAPPINGS) or (name in _LISTS and cell.startswith(('["', "[{")))):
        return _json(cell)
    return [item.strip() for item in cell.split("|") if item.strip()] if name in _LISTS else cell


def read_rows(text: str, file: str) -> Iterator[tuple[int, dict[str, Any]]]:
    """Each case as plain data, with its line."""
    (line, header), *rows = read_table(text, file, _is_header, "`input` or `turns`")
    decimal_commas = any(_DECIMAL_COMMA.fullmatch(cell) for _, row in rows for cell in row)
    columns = _columns(header, file, line)
    for line, row in rows:
        data: dict[str, Any] = {}
        for title, column, cell in zip(header, columns, row, strict=True):
            if not (column and cell):
                continue
            *parents, key = _path(column)
            holder = data
            for parent in parents:
                holder = holder.setdefault(parent, {})
            try:
                holder[key] = _value(column, cell, decimal_commas)
            except InputError as error:
                raise InputError(f"column {title}: {error.cause}", error.fix, file, line) from None
            except (ValueError, RecursionError):
                fix = f"Mend it, or give each key a column of its own, such as {column[0]}.name."
                raise InputError(f"column {title}: this is not valid JSON.", fix, file, line) from None
        if data:
            yield line, data


def to_csv(cases: Sequence[dict[str, Any]]) -> str:
    """A table that reads back as the same cases."""
    as_json = {
        name: title
        for title, name in _JSON.items()
        if any(name in case and not _plain_text(case[name]) for case in cases)
    }
    names = [name for name in dict.fromkeys(["id", *Case.model_fields]) if any(name in case for case in cases)]
    rows = [[_cell(case[name], name in as_json) if name in case else "" for name in names] for case in cases]
    return write_table([[as_json.get(name, name) for name in names], *rows])


def _plain_text(value: Any) -> bool:
    if not isinstance(value, str) or _SHEET_ERROR.fullmatch(value):
        return False
    return bool(value) and value == value.strip() and value.replace("\n", "").isprintable()


def _cell(value: Any, as_json: bool) -> str:
    return value if isinstance(value, str) and not as_json else json.dumps(value, ensure_ascii=False)
