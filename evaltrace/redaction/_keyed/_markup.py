"""HTML and XML: form controls, labels, definition lists and tables. It tolerates fragments, and keeps byte offsets."""

import re
from collections.abc import Iterator
from typing import Any

from evaltrace.redaction._hits import Hit
from evaltrace.redaction._keyed._keys import Keys
from evaltrace.redaction._keyed._rows import Cell, in_table

GATE = (
    rb"""KEY[\s:*]*(?:</(?:t[hd]|dt|label|span|b|strong|div|p|key|summary)>|<t[hdr]|<input)|<(?:\w+:)?KEY [\w:-]+="""
    rb"""|- value: .*\n +name: "?\w*KEY"""
    rb"""|\b(?i:name|id|key|type|autocomplete|placeholder|label|class|itemprop)=["']?[\w.\[\]-]*KEY\]?["' >]"""
)
_TAG = re.compile(rb"""<(/?)([A-Za-z][\w:.-]{0,40}+)((?:[^<>"']++|"[^"]{0,2000}+"|'[^']{0,2000}+'){0,200}+)>""")
_ATTRIBUTE = re.compile(rb"""([\w:-]++)(?:\s*+=\s*+(?:"([^"]*+)"|'([^']*+)'|([^\s"'>]++)))?""")
_NAMING = b"type name id key autocomplete aria-label data-label placeholder itemprop class".split()
_LABELS = (b"label", b"dt", b"key", b"span", b"b", b"strong", b"div", b"p", b"summary")
_BUTTONS = (b"submit", b"button", b"reset", b"checkbox")
_PART = re.compile(
    rb"""form-data; name="([^"\r\n]{1,80})"\r?\n(?:[\w-]++:[^\n]*+\n){0,4}\r?\n((?:[^\r\n]++|\r?\n(?!--))*+)"""
)
_VALUE_FIRST = re.compile(rb"""- value: ["']?([^\n]{1,400}?)["']?\r?\n ++name: "?([\w.-]++)""")  # In YAML.
_INNER = re.compile(rb"(?:\s++|<[^<>]*+>)*+")


def _inner(data: bytes, start: int, end: int) -> Cell:
    """Without the tags around its text."""
    start = match.end() if (match := _INNER.match(data, start, end)) else start
    while start < end and (
        data[end - 1] in b" \t\r\n" or (data[end - 1] == ord(">") and data.rfind(b"<", start, end) > 0)
    ):
        end = end - 1 if data[end - 1] != ord(">") else data.rfind(b"<", start, end)
    return start, end


def _tables(keys: Keys, data: bytes, tags: list[re.Match[bytes]]) -> Iterator[Hit]:
    rows: list[list[Cell]] = [[]]
    start, headed = None, False
    for tag in (*(tag for tag in tags if tag[2].lower() in (b"td", b"th", b"tr", b"table")), None):
        if start is not None:
            rows[-1].append(_inner(data, start, tag.start() if tag else len(data)))
        name = tag[2].lower() if tag else b"table"
        start = tag.end() if tag and name in (b"td", b"th") and not tag[1] else None
        if start is not None and len(rows) == 1 and rows[0]:
            headed = name == b"th"
        if name == b"table":
            yield from in_table(keys, data, [row for row in rows if row], headed=headed)
            rows, headed = [[]], False
        elif name == b"tr" and rows[-1]:
            rows.append([])


def _attributes(data: bytes, tag: re.Match[bytes]) -> dict[bytes, Cell]:
    return {one[1].lower(): one.span(one.lastindex or 0) for one in _ATTRIBUTE.finditer(data, *tag.span(3))}


def _named(keys: Keys, data: bytes, name: bytes, attributes: dict[bytes, Cell]) -> tuple[str, str] | None:
    given = (data[slice(*attributes[key])] for key in _NAMING if key in attributes)
    return next(filter(None, map(keys.label, (*given, name.rpartition(b":")[2]))), None)


def _elements(keys: Keys, data: bytes, tags: list[re.Match[bytes]]) -> Iterator[Hit]:
    waiting = None  # The label whose value comes next.
    for tag, following in zip(tags, [*tags[1:], None], strict=False):
        name, text = tag[2].lower(), (tag.end(), following.start() if following else len(data))
        attributes = {} if tag[1] else _attributes(data, tag)
        own = _named(keys, data, name, attributes) if attributes else None
        words = data[slice(*text)].strip()
        if (
            name in (b"tr", b"th", b"button", b"a", b"form")
            or (name == b"td" and b"data-label" not in attributes)
            or data[slice(*attributes.get(b"type", (0, 0)))] in _BUTTONS
        ):
            waiting = None
        elif name == b"select":
            waiting = own or waiting
        elif name == b"option":
            if waiting and b"selected" in attributes:
                yield from keys.hit(waiting, data, *text) + keys.hit(waiting, data, *attributes.get(b"value", (0, 0)))
        elif (value := attributes.get(b"value") or attributes.get(b"content")) or name == b"input":
            if (label := own or waiting) and value:
                yield from keys.hit(label, data, *value)
            waiting = None
        elif words and name in _LABELS and not tag[1] and (heading := keys.label(words)):
            waiting = heading
        elif words.strip(b":* ") or name == b"textarea":
            label = (own if name != b"label" else None) or (waiting if name != b"label" else None)
            if label and (label[0] == "field" or name == b"textarea" or b" " not in words.strip(b": ")):
                yield from keys.hit(label, data, text[1] - len(data[slice(*text)].lstrip(b": ")), text[1])
            waiting = None


def find(keys: Keys, _gate: Any, data: bytes) -> Iterator[Hit]:
    tags = list(_TAG.finditer(data))
    yield from _tables(keys, data, tags)
    yield from _elements(keys, data, tags)
    for entry in _VALUE_FIRST.finditer(data):
        if label := keys.label(entry[2]):
            yield from keys.hit(label, data, *entry.span(1))
    for part in _PART.finditer(data):
        if label := keys.label(part[1]):
            yield from keys.hit(label, data, *part.span(2))
