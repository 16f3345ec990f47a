"""What all tables share, and rows in brackets: SQL's INSERT, or lists of cells in JSON or a repr."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from evaltrace.redaction._hits import Hit, to_bytes
from evaltrace.redaction._keyed._code import is_type
from evaltrace.redaction._keyed._keys import Keys

Cell = tuple[int, int]

_BETWEEN = (
    rb"""\s*(?:(?i:values)\s*\(|(?i:select)\s"""
    rb"""|,\s*(?:["']?(?:rows|data|values|records|results?)["']?\s*[:=]\s*[\[(]\s*)?[\[(])"""
)
_MORE_HEADINGS = rb"""["'`\]]?(?:\s*,\s*["'`\[]?[\w .\x80-\xff-]+["'`\]]?)*\s*[\])]"""
_MORE_DESCRIBED = rb""""(?:\}, ?\{"name"[^\[\]]*|\}|, ?"type[^\[\]]*)\]"""  # Each is {"name": ..., "type": ...}.
GATE = b"KEY(?:%s|%s)%s" % (_MORE_HEADINGS, _MORE_DESCRIBED, _BETWEEN)
_COLUMN_NAME = re.compile(rb'\{[^{}]*?"name": ?"([^"]*+)')
_HEADING = re.compile(
    rb"""[\s*_`"'\[]*+(?:[A-Za-z#\x80-\xff][A-Za-z\x80-\xff_ ./#()?:-]{0,60}+\d{0,2})?[\s*_`"'\]]*+"""
)
_USUAL_HEADING = re.compile(
    rb"(?i)[\W_]*+(?:\w*[_ ]id|id|(?:\w+[_ ])?name|user(?:name)?|login|e-?mail|city|country|zip|age|role"
    rb"|status|type|date"
    rb"|notes?|amount|total|count|host|url|account|customer|created|[a-z]+_at)[\W_]*+"
)
_ROW_TOKEN = re.compile(
    rb"""[NEbu]?(?:'((?:[^'\\]++|\\.?|'')*+)'?|"((?:[^"\\]++|\\.?)*+)"?)|[\[\](){},]|[^\s\[\](){},'"]++""", re.DOTALL
)
_NEXT_ROW = re.compile(rb"\s*+,\s*+[\[(]")
_SELECTED = re.compile(rb"(?i)(?:'(?:[^'\\]++|\\.?)*+'?|(?!\s(?:from|where|union)\s)[^';\"])*+")
_NEXT_SELECT = re.compile(rb"(?i)(?:\s++from dual)?\s++union(?: all)?\s++select\s")
_HEADER_END = re.compile(rb"[\])]%s\Z" % _BETWEEN)


def is_heading(keys: Keys, cell: bytes) -> bool:
    """Whether a cell beside a key names a second column, and is not that key's value."""
    return len(cell) <= 60 and bool(
        _USUAL_HEADING.fullmatch(cell)
        or (
            cell.replace(b"_", b"").replace(b" ", b"").isalpha()
            and keys.label(cell)
            and (b"_" in cell or b" " in cell or len(cell) < 6)
        )
    )


def could_head(keys: Keys, cells: Sequence[bytes], *, headed: bool = False) -> bool:
    """`headed`: the table's own syntax says that this row is its header."""
    if len(cells) > 1 and is_type(cells[1]) and not is_heading(keys, cells[1]):
        return False
    named = sum(bool(_HEADING.fullmatch(cell)) for cell in cells)
    if len(cells) == 2 and keys.label(cells[0]):
        return named == 2 and (headed or is_heading(keys, cells[1]))
    return headed or named * 2 > len(cells)


def in_table(
    keys: Keys, data: bytes, rows: Sequence[Sequence[Cell]], *, headed: bool, sideways: bool = True
) -> Iterator[Hit]:
    """A key either heads its column, or stands before its value in a row."""
    if not rows:
        return
    first = [data[start:end] for start, end in rows[0]]
    columns = (
        {i: label for i, cell in enumerate(first) if (label := keys.label(cell))}
        if could_head(keys, first, headed=headed)
        else {}
    )
    for row in rows[bool(columns) :]:
        for index, (start, end) in enumerate(row):
            if index in columns:
                if data[start:end] != first[index]:  # A header may come again.
                    yield from keys.hit(columns[index], data, start, end)
            elif sideways and index < min(2, len(row) - 1) and (label := keys.label(data[start:end])):
                values = row[index + 1 :]
                if not any(is_type(data[a:b].strip()) for a, b in values[:2]):  # It documents the field.
                    for a, b in values[: 1 if index or label[0] != "field" else None]:
                        if label[0] == "field" or data.count(b" ", a, b) < 4:
                            yield from keys.hit(label, data, a, b)


def header_of(keys: Keys, row: Any, *, headed: bool = False) -> dict[int, str]:
    """The secret columns, if this list or tuple of a program's is a header."""
    if type(row) not in (list, tuple) or not all(type(cell) is str and len(cell) <= 80 for cell in row):
        return {}
    cells = list(map(to_bytes, row))
    found = {index: cell for index, cell in enumerate(row) if keys.classify(cell)}
    return found if found and could_head(keys, cells, headed=headed) else {}


def _row(data: bytes, position: int) -> tuple[list[Cell], int]:
    """The cells up to the bracket that closes the row. Of a call such as md5('x'), the cell is the whole call."""
    cells: list[Cell] = []
    tokens: list[re.Match[bytes]] = []
    depth = 0
    for token in _ROW_TOKEN.finditer(data, position):
        mark = token[0] if len(token[0]) == 1 else b"_"
        if depth == 0 and mark in b",])}":
            whole = (tokens[0].start(), tokens[-1].end()) if tokens else (token.start(), token.start())
            cells.append(tokens[0].span(tokens[0].lastindex or 0) if len(tokens) == 1 else whole)
            if mark != b",":
                return cells, token.end()
            tokens = []
        else:
            depth += (mark in b"[({") - (mark in b"])}")
            tokens = [*tokens[:1], token]
    return [*cells, *([(tokens[0].start(), len(data))] if tokens else [])], len(data)


def _closed_row(data: bytes, start: int, end: int) -> list[Cell]:
    return [(a + start, b + start) for a, b in _row(data[start:end] + b")", 0)[0]]


def _selected_row(data: bytes, position: int) -> tuple[list[Cell], int]:
    end = selected.end() if (selected := _SELECTED.match(data, position)) else position
    return _closed_row(data, position, end), end


def find(keys: Keys, gate: Any, data: bytes) -> Iterator[Hit]:
    position = 0
    while match := gate.search(data, position):
        floor, position = position, match.end()
        closing = _HEADER_END.search(data, max(match.start(), position - 200), position)
        opening = data.rfind(b"(" if closing and closing[0][0] == ord(")") else b"[", floor, match.start())
        if not closing or opening < 0:
            continue
        header, word = _closed_row(data, opening + 1, closing.start()), closing[0].rstrip(b"( \n").lower()
        sql = word.endswith((b"values", b"select"))
        read_row, next_row = (_selected_row, _NEXT_SELECT) if word.endswith(b"select") else (_row, _NEXT_ROW)
        rows = [[name.span(1) if (name := _COLUMN_NAME.match(data, *cell)) else cell for cell in header]]
        if not could_head(keys, [data[a:b] for a, b in rows[0]], headed=sql or b":" in closing[0]):
            continue
        while True:
            row, position = read_row(data, position)
            if len(row) == len(header) or position == len(data):
                # A bare word is a variable or a parameter.
                rows.append(
                    [
                        (a, a if re.fullmatch(rb"[:@$]?[A-Za-z_.]+", data[a:b]) and data[a - 1] not in b"\"'" else b)
                        for a, b in row
                    ]
                )
            if not (following := next_row.match(data, position)):
                break
            position = following.end()
        yield from in_table(keys, data, rows, headed=True, sideways=False)
