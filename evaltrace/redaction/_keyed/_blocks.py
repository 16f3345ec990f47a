"""A value on the lines under its key, as in YAML or Markdown."""

import itertools
import re
from typing import NamedTuple

from evaltrace.redaction._hits import to_text
from evaltrace.redaction._keyed._code import is_code
from evaltrace.redaction._keyed._keys import looks_random

_LINE_START = re.compile(
    rb"""(?:\A|\n|": ?")([ \t]*+(?:[-*+>] ++|\d+\. )?)(#++ )?"""
    rb"""[*_`"']{0,3}(?:[A-Z][\w-]*+ (?:[\w-]++ )?)?[\w.\x80-\xff-]*+\Z"""
)
BLOCK_OPENING = re.compile(rb"([|>][+-]?\d?)?[ \t]*+(?:#[^\n]*+)?\r?\n(?:[ \t\r]*+\n)?")
_LINE = re.compile(rb"([ \t]*+)([^\r\n]*+)\r?\n?")
_REFERENCE = re.compile(
    rb"\s*+(?:- )?(?:valueFrom|secretKeyRef|secretName|secretRef|\$ref|description|required|external|file):"
    rb"|\s*+type: (?:string|object|array|integer|number)\b"
)
_NEXT_ENTRY = re.compile(rb"""[-*#\s]*+["']?[\w .*-]{1,40}["']?[:=]|[#\[:]|\"\"\"|---""")
_JSON_GOES_ON = re.compile(rb'"(?:, ?"|[}\]])')
SENTENCE = re.compile(
    rb"(?i)(?:^| )(?:the|a|an|is|was|be|must|should|will|your|you|to|at|in|of|for|and|or|not|no|it|please|use|see|has"
    rb"|required|invalid|incorrect|too|can(?:not)?)(?: |[.,]|\Z)|[(#|]|, |: | -"
)
WORD = re.compile(rb"[ \t]*+[(`*\"']*+([^\s`*\"'<\\]{1,200}+)[`*\"']*+")


class Extent(NamedTuple):
    start: int
    end: int
    harmless: bool = False  # Code, or prose such as "reset your password: open the app".


class Label(NamedTuple):
    start: int  # Of the key's end, which is what was matched.
    key: bytes
    separator: bytes
    end: int
    designated: bool


def line_start(data: bytes, label: Label) -> re.Match[bytes] | None:
    before = data[max(0, label.start - 120) : label.start]
    return _LINE_START.search(before if label.start <= 120 else b"!!" + before)


def block(data: bytes, label: Label, opening: re.Match[bytes]) -> Extent:
    """The lines that belong to a key with nothing after it."""
    start = opening.end()
    if not (head := line_start(data, label)):  # As in "if not password:", but also "here is your password:".
        word = WORD.match(data, start)
        alone = word and data[word.end() : word.end() + 1] in b'\r\n"' and looks_random(to_text(word[1]), 8)
        return Extent(*word.span(1)) if word and alone and b"(" not in word[1] else Extent(start, start, True)
    indent, first = len(head[1]), _LINE.match(data, start)
    assert first
    listed = first[2].startswith((b"- ", b"* ")) and not head[1].strip()
    level = len(first[1]) <= indent and not listed  # A label on a line of its own, with its value under it.
    if level and (opening[1] or _NEXT_ENTRY.match(first[2])):
        return Extent(start, start, True)
    lists_names = not label.designated and label.key.lower().endswith((b"secrets", b"auth"))
    if not opening[1] and (
        lists_names or _REFERENCE.match(data, start) or is_code(data, first.start(2), label.key, spaced=False)
    ):
        return Extent(start, start, True)
    end = (
        _end_of_paragraph(data, start, 4 if label.designated else 1)
        if level
        else _end_of_indented(data, start, indent, listed)
    )
    start = min(start + len(first[1]), end)
    is_prose = level and not label.designated and SENTENCE.search(data, start, end)
    return Extent(start, start, True) if is_prose else Extent(start, end)


def _end_of_paragraph(data: bytes, start: int, lines: int) -> int:
    end = start
    for line in itertools.islice(_LINE.finditer(data, start), lines):
        closing = _JSON_GOES_ON.search(data, *line.span(2))
        last = closing.start() if closing else line.end(2)
        if not line[2] or (end > start and b":" in data[line.start() : last]):
            break
        end = last
        if closing:
            break
    return end


def _end_of_indented(data: bytes, start: int, indent: int, listed: bool) -> int:
    end = start
    for line in _LINE.finditer(data, start):
        if line[2]:
            if len(line[1]) <= indent and not (listed and line[2].startswith((b"- ", b"* "))):
                break
            end = line.end(2)
    return end
