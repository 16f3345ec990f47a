"""Tables in LaTeX and AsciiDoc, whose rows are not simply lines. Each reader gives the rows, and where they end."""

import itertools
import re

from evaltrace.redaction._keyed._rows import Cell

AFTER_KEY = rb"\}? (?:& |\\\\)"  # In LaTeX. AsciiDoc's bars are those of any table.
Rows = tuple[list[list[Cell]], int]

_LATEX_ROW = re.compile(rb"(?:\s|\\(?:hline|(?:top|mid|bottom)rule)\b)*+([^\n]{1,2000}?) ?(?:\\\\|(?=\s{0,9}\\end\{))")
_LATEX_CELL = re.compile(rb"(?:\\.|[^&\\])++")
_STYLED = re.compile(rb"\s*+(?:\\(?:text\w\w|emph)\{(.*)\}|(.*\S)|)\s*+", re.DOTALL)
_FENCE = b"|===\n"
_ASCIIDOC_CELL = re.compile(rb"\|((?:\\.|[^|\\])*+)")


def _text(data: bytes, start: int, end: int) -> Cell:
    found = _STYLED.fullmatch(data, start, end)
    return found.span(found.lastindex) if found and found.lastindex else (end, end)


def latex(data: bytes, start: int) -> Rows:
    rows = []
    while (row := _LATEX_ROW.match(data, start)) and b" & " in row[1]:
        rows.append([_text(data, *cell.span()) for cell in _LATEX_CELL.finditer(data, *row.span(1))])
        start = row.end()
    return rows, start


def asciidoc(data: bytes, start: int, floor: int) -> Rows:
    """The header is the first line, or else the cells before the first blank one."""
    first = data.rfind(_FENCE, floor, start) + len(_FENCE)
    if first < len(_FENCE) or not data.startswith(b"|", first):
        return [], start
    end = last if (last := data.find(_FENCE.strip(), first)) >= 0 else len(data)
    cells = list(_ASCIIDOC_CELL.finditer(data, first, end))
    if not cells:
        return [], start
    mark = b"\n\n" if b"\n" in cells[0][1] else b"\n"
    width = 1 + len(list(itertools.takewhile(lambda cell: mark not in cell[1], cells)))
    texts = [_text(data, *cell.span(1)) for cell in cells]
    return [texts[at : at + width] for at in range(0, len(texts), width)], end
