"""Tables in plain text: CSV and its kin, Markdown, boxes as a database's shell draws them, and aligned columns."""

import itertools
import re
from collections.abc import Iterator
from typing import Any

from evaltrace.redaction._hits import Hit
from evaltrace.redaction._keyed import _typeset
from evaltrace.redaction._keyed._keys import Keys
from evaltrace.redaction._keyed._rows import Cell, could_head, in_table, is_heading

_BAR = rb"(?:\||\xe2\x94[\x82\x83\x86]|\xe2\x95\x91)"
_NAME = rb"""[\w\x80-\xff"/#.()-]*(?: [\w\x80-\xff"/#.()-]+)?(?: [\w\x80-\xff"/#.()-]+)?"""
_LIST_END = rb""""?(?:, ?[\w"]+)*(?:\}:|\) FROM stdin;)\r?\n"""
# A key and what follows it. The automaton stays small if the keys are in it once, so the rest is left to `PATTERN`.
GATE = (
    rb"""KEY(?:(?: \(\w+\))?[*_`:]* *%s|"?(?:(?:[,;] ?%s)*|(?: \w+)+) *\r?\n|"?(?:,[^ "]|\t)|   *[^\s:=]|%s|%s)"""
    % (
        _BAR,
        _NAME,
        _LIST_END,
        _typeset.AFTER_KEY,
    )
)
PATTERN = b"|".join((
    rb"KEY(?:%s|%s)|## KEY\r?\n" % (_LIST_END, _typeset.AFTER_KEY),
    rb"""KEY(?: \(\w+\))?[*_`:]* *%s|%s[ *_`\w]*KEY *\r?\n""" % (_BAR, _BAR),
    rb"""KEY"?(?:[,;] ?%s)+\r?\n|(?:[,;]%s|, )KEY"?\r?\n""" % (_NAME, rb'"?(?:\w+ )?\w*'),
    rb"""(?:^|\n|": ?")"?KEY"?(?:,[^ ]|\r?\n)|KEY"?\t|\t[\w" ]*KEY"?\r?\n""",
    rb"""KEY   *[^\s:=]|  \w*KEY(?: \w+)* *\r?\n|(?:^|\n)  *(?:\w+ +)+\w*KEY *\r?\n[\d-]""",
))  # fmt: skip
_BARS = re.compile(rb"(?<!\\)%s" % _BAR)
_RULE = re.compile(rb"(?:[\s|+:=-]|\xe2[\x94\x95][\x80-\xbf])*+\Z")
_TYPES = re.compile(rb"(?:[\s|]|\xe2\x94[\x80-\xbf]|str|[iuf](?:32|64)|varchar|int(?:32|64)|date)++\Z")
# In JSON or a repr, a table starts in the middle of a line.
_STRING_START = re.compile(rb"""["']: ?["']|[\[(=]b?["']|\A"(?=[^"]*\Z)""")
_PROSE = re.compile(rb"(?i)\b(?:and|or|your|the|my|an?|please) ")
_OPERATOR = re.compile(rb"\A(?!\|\|).*\|\||\A\s*+[\w.]++: [\w.\[\]]++ \| |\| None(?::| =)")  # Or a union of types.
# TOON, and the COPY in PostgreSQL's dumps, list the columns before the rows.
_LISTED = re.compile(rb"""\]\{([\w,]++)\}:\r?\Z|\(([\w," ]++)\) FROM stdin;\r?\Z""")
_SHORT_LINE = re.compile(rb"""\s{1,4}+([\w\x80-\xff][^\r\n":]{0,100}+)(?<![.?!])(?!:)(?=[\r\n"]|\Z)""")
_CHUNK = re.compile(r"\S+(?: \S+)*")
_DELIMITED = {
    delimiter: re.compile(
        rb""" ?"((?:[^"]++|"")*+)"(?=[%s\r\n"]|\Z)|((?:[^%s\r\n"]++|"(?=\w| \w))*+)""" % (delimiter, delimiter)
    )
    for delimiter in (b"\t", b",", b";")
}
_STATEMENT = re.compile(
    rb"(?i)\s*+(?:select|from|import|def|return|let|var|const|for|if|group by|order by)\b|  .*,\s*\Z|.*[{};=]\s*\Z"
)


def _line_end(data: bytes, position: int) -> int:
    return end if (end := data.find(b"\n", position)) >= 0 else len(data)


def _lines(data: bytes, start: int) -> Iterator[Cell]:
    while start < len(data):
        yield start, (end := _line_end(data, start))
        start = end + 1


def _bars(line: bytes) -> Iterator[re.Match[bytes]]:
    is_jira = line.startswith(b"||") and line.rstrip().endswith(b"||")  # Its headings stand between double bars.
    return re.finditer(rb"\|\|", line) if is_jira else _BARS.finditer(line)


def _barred(keys: Keys, data: bytes, start: int, floor: int) -> tuple[list[Hit], int]:
    above = data[floor:start].splitlines()[-2:] if data[start - 1 : start] == b"\n" else []
    inside = any(_BARS.search(line) and not _RULE.match(line) for line in above) and bool(
        _BARS.search(above[-1]) or (above[-1].strip() and _RULE.match(above[-1]))
    )
    rows: list[list[Cell]] = [[]] if inside else []
    headed, end = False, start
    for first, last in _lines(data, start):
        line = data[first:last]
        if rows and line.strip() and (_RULE.match(line) or _TYPES.match(line)):
            headed = headed or len(rows) == 1
        elif bars := [(bar.start() + first, bar.end() + first) for bar in _bars(line)]:
            edges = [first, *itertools.chain.from_iterable(bars), last]
            cells = list(zip(edges[::2], edges[1::2], strict=True))
            rows.append(
                [
                    _trimmed(data, *cell)
                    for cell in cells[
                        bool(_BARS.match(line.lstrip())) : len(cells) - (not data[slice(*cells[-1])].strip())
                    ]
                ]
            )
        else:
            break
        end = last
    if len(rows) == 1 and not _BARS.match(data[start:end].lstrip()):  # A pipe in a shell, or a union of types.
        return [], end
    return list(in_table(keys, data, rows, headed=headed and not inside)), end


def _trimmed(data: bytes, start: int, end: int) -> Cell:
    cell = data[start:end]
    text = cell.strip()
    for mark in (b"**", b"`"):
        if len(text) > 2 * len(mark) and text.startswith(mark) and text.endswith(mark):
            text = text[len(mark) : -len(mark)]
    return (first := start + cell.find(text)), first + len(text)


def _delimited(keys: Keys, data: bytes, start: int, delimiter: bytes) -> tuple[list[Hit], int]:
    rows: list[list[Cell]] = []
    position = end = start
    while position < len(data):
        row = []
        while cell := _DELIMITED[delimiter].match(data, position):
            row.append(cell.span(cell.lastindex or 0))
            position = cell.end() + 1
            if data[cell.end() : position] != delimiter:
                break
        stop = data[position - 1 : position]
        position += stop == b"\r"
        width = len(rows[0]) if rows else len(row)
        # A row may lack its last cells, or be cut short. A line with none of the delimiters is no longer the table.
        if len(row) == 1 and (width > 1 or row[0][0] == row[0][1]):
            break
        rows.append(row)
        end = position - 1
        if stop not in b"\r\n":
            break
    if not rows:
        return [], start
    texts = [[data[a:b] for a, b in row] for row in rows[:2]]
    if len(texts[0]) == 1:  # One column, which looks like a heading and its paragraph unless the lines are short.
        rows = list(
            itertools.takewhile(
                lambda row: len(row) == 1 and not re.search(rb"[:=(]|[.?!]\Z|(?: \S+){5}|^\s", data[slice(*row[0])]),
                rows,
            )
        )
        end = rows[-1][0][1] if rows else start
    elif b", " in (line := data[start : rows[0][-1][1]]) and (len(texts[-1]) != len(texts[0]) or _PROSE.search(line)):
        return [], end
    elif len(texts[0]) == 2 and len(rows) > 1 and _heads_first_column(keys, data, rows):
        # In "Last name,Plan" the second cell may yet be the first one's value.
        doubtful = not (texts[0][0].islower() and texts[0][1].islower())
        beside = in_table(keys, data, [[], rows[0]], headed=False) if doubtful else ()
        return [*in_table(keys, data, rows, headed=True), *beside], end
    return list(
        in_table(keys, data, rows, headed=False, sideways=len(texts[0]) == 2 and (len(rows) > 1 or delimiter == b"\t"))
    ), end


def _heads_first_column(keys: Keys, data: bytes, rows: list[list[Cell]]) -> bool:
    """Of two columns, when the header could also be read as a key and its value."""
    cells = [data[a:b] for a, b in rows[0]]
    if could_head(keys, cells) or not could_head(keys, cells, headed=True):
        return False
    return not any(is_heading(keys, data[slice(*row[0])]) for row in rows[1:10])


def _chunks(line: bytes, start: int) -> list[tuple[range, Cell]]:
    """The runs of words in a line: the columns that each covers, and its bytes."""
    text = line.decode(errors="surrogateescape")
    found, seen = [], 0
    for chunk in _CHUNK.finditer(text):
        first = start + len(text[seen : chunk.start()].encode(errors="surrogateescape"))
        start, seen = first + len(chunk[0].encode(errors="surrogateescape")), chunk.end()
        found.append((range(*chunk.span()), (first, start)))
    return found


def _aligned(keys: Keys, data: bytes, start: int) -> tuple[list[Hit], int]:
    lines = _lines(data, start)
    _, end = next(lines)
    header = _chunks(data[start:end], start)
    cells = [data[a:b] for _, (a, b) in header]
    indexed = data[start] == ord(" ") and bool(re.match(rb"\d+ |---", data[end + 1 : end + 12]))
    if len(cells) < 2 - indexed or len(cells) > 200:
        return [], end
    if not could_head(keys, cells, headed=indexed or data.startswith(b"---", end + 1)):
        is_pair = (
            len(cells) == 2
            and not re.search(rb"[=(){};]|^[#/:]|[,:]\Z", cells[0] + b" " + cells[1])
            and cells[1][:1] not in b"#/*"
        )
        return list(in_table(keys, data, [[], [cell for _, cell in header]], headed=False)) if is_pair else [], end
    columns = []
    for index, ((covered, _), cell) in enumerate(zip(header, cells, strict=True)):
        # Where the values are narrow, only one space parts two headings.
        parts = (
            [(0, cell)]
            if keys.label(cell) and b"_" not in cell
            else [(w.start(), w[0]) for w in re.finditer(rb"\S+", cell)]
        )
        columns += [
            (index if len(parts) == 1 else -1, covered.start + at, covered.start + at + len(word), label)
            for at, word in parts
            if (label := keys.label(word))
        ]
    hits: list[Hit] = []
    for first, last in lines if 0 < len(columns) <= 50 else ():
        line = (
            data[first:last].partition(b'"')[0]
            if data.count(b'"', first, last) % 2 or b'"}' in data[first:last]
            else data[first:last]
        )
        row = _chunks(line, first)
        if not row or (len(row) < 2 and not (indexed and line[:1].isdigit()) and not _RULE.match(line)):
            break
        end = last
        for index, left, right, label in () if _RULE.match(line) else columns:
            by_count = index >= 0 and not indexed and len(row) == len(header)
            for _, bounds in [row[index]] if by_count else (c for c in row if c[0].start < right and left < c[0].stop):
                hits += keys.hit(label, data, *bounds)
    return hits, end


def _under_list(keys: Keys, data: bytes, listed: re.Match[bytes], start: int) -> tuple[list[Hit], int]:
    headings, delimiter = (listed[1], b",") if listed[1] else (listed[2], b"\t")
    labels, hits, end = [keys.label(cell) for cell in headings.split(b",")], list[Hit](), start
    for first, last in _lines(data, start):
        cells, position = [], first
        while position <= last and (cell := _DELIMITED[delimiter].match(data, position, last)):
            cells.append(cell.span(cell.lastindex or 0))
            position = cell.end() + 1
        if len(cells) < len(labels):
            break
        hits += (hit for label, at in zip(labels, cells, strict=False) if label for hit in keys.hit(label, data, *at))
        end = last
    return hits, end


def _table(keys: Keys, data: bytes, start: int, floor: int) -> tuple[list[Hit], int]:
    line = data[start : _line_end(data, start)]
    if listed := _LISTED.search(line[-2000:]):
        return _under_list(keys, data, listed, start + len(line) + 1)
    if line.startswith(b"##") and (label := keys.label(line.lstrip(b"# "))) and label[0] == "field":
        under = _SHORT_LINE.match(data, start + len(line))
        return (keys.hit(label, data, *under.span(1)), under.end(1)) if under else ([], start)
    rows, end = _typeset.latex(data, start) if b" & " in line else _typeset.asciidoc(data, start, floor)
    if rows:
        return list(in_table(keys, data, rows, headed=False)), end
    if _BARS.search(line):
        return ([], start) if _OPERATOR.search(line) else _barred(keys, data, start, floor)
    if len(line) > 8000 or _STATEMENT.match(line):
        return [], start
    delimiter = max(_DELIMITED, key=line.strip().count)
    if delimiter in line.strip() and b"   " not in line:
        return _delimited(keys, data, start, delimiter)
    return _aligned(keys, data, start) if b"  " in line or line[:1] == b" " else _delimited(keys, data, start, b",")


def find(keys: Keys, gate: Any, data: bytes) -> Iterator[Hit]:
    position = 0
    while match := gate.search(data, position):
        at = match.end() - len(match[0].removeprefix(b"\n").removeprefix(b'":').lstrip(b' "'))
        start = max(position, data.rfind(b"\n", position, at) + 1)
        start += data[start : start + 1] == b"\n"
        for string in _STRING_START.finditer(data[start:at] + data[at : at + 80].partition(b"\n")[0]):
            first = start + string.end()
            if first <= at:
                position = first
        start = max(start, position)
        hits, end = _table(keys, data, start, max(0, start - 2000))
        yield from hits
        position = max(end, _line_end(data, at), at + 1)
