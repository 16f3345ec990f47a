"""Tables as spreadsheets save them, and tables in which no cell is a formula."""

import csv
import io
import itertools
import re
from collections.abc import Callable, Iterable, Iterator

from evaltrace._errors import InputError

_DELIMITERS = ",;\t|"
_HEADER_WITHIN_LINES = 30
_FORMULA = re.compile(r"'*\s*[=+\-@\uff1d\uff0b\uff0d\uff20]|'*[\t\r]")

Row = tuple[int, list[str]]


def column_name(title: str) -> str:
    """`Case ID`, `case-id` and `caseId` are all `case_id`."""
    return re.sub(r"[\s-]+", "_", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", title.strip().lstrip("\ufeff"))).lower()


def read_table(text: str, file: str, is_header: Callable[[list[str]], bool], wanted: str) -> Iterator[Row]:
    """The header and then each row, with its line. Title rows, empty rows and repeated headers are left out.

    `wanted` names the columns that `is_header` looks for, for the error when it finds none.
    """
    lines = text.split("\n", _HEADER_WITHIN_LINES)[:_HEADER_WITHIN_LINES]
    for (skip, line), delimiter in itertools.product(enumerate(lines), _DELIMITERS):
        if is_header([cell.strip().strip('"') for cell in line.split(delimiter)]):
            # A title may hold a stray quote, so it is never parsed.
            return _checked(_rows("\n" * skip + text.split("\n", skip)[-1], delimiter, file), delimiter, file)
    cause = f"no header with {wanted} is in the first {_HEADER_WITHIN_LINES} lines."
    raise InputError(cause, "Add one. Cells may be parted by commas, semicolons or tabs.", file)


def _rows(text: str, delimiter: str, file: str) -> Iterator[Row]:
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=delimiter != "\t", strict=True)
    line = 1
    try:
        for row in reader:
            if any(cells := [cell.strip() for cell in row]):
                yield line, [cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell for cell in cells]
            line = reader.line_num + 1
    except csv.Error:
        fix = 'Close the quote, put nothing after it, and write a quote inside a cell twice, as "".'
        raise InputError("a quoted cell in this row does not end where it should.", fix, file, line) from None


def _checked(rows: Iterator[Row], delimiter: str, file: str) -> Iterator[Row]:
    line, header = next(rows)
    yield line, header
    for line, row in rows:
        if row == header or (row[0].startswith("#") and not any(row[1:])):
            continue
        if any(row[len(header) :]):
            fix = f'Put a cell that holds "{delimiter}" in double quotes.'
            raise InputError(f"this row has {len(row)} cells, and the header has {len(header)}.", fix, file, line)
        yield line, (row + [""] * len(header))[: len(header)]


def write_table(rows: Iterable[Iterable[str]]) -> str:
    """CSV. A cell that could be a formula gets an apostrophe, which makes it text and which reading takes off."""
    out = io.StringIO()
    writer = csv.writer(out, quoting=csv.QUOTE_ALL)
    writer.writerows(["'" + cell if _FORMULA.match(cell) else cell for cell in row] for row in rows)
    return out.getvalue()
