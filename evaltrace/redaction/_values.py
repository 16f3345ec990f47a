"""One pass of the filter over values: text, JSON inside text, bytes, numbers, and collections of them."""

import datetime
import decimal
import itertools
import operator
import pathlib
import re
import uuid
from collections.abc import Mapping
from typing import Any

import msgspec

from evaltrace import _diagnostics
from evaltrace.redaction import _media, _pseudonyms
from evaltrace.redaction._hits import Hit, OverLimit, marker, merged, splice, to_text
from evaltrace.redaction._keyed import header_of
from evaltrace.redaction._memory import Memory
from evaltrace.redaction._recall import is_bare_schema
from evaltrace.redaction._rules import CACHED_LENGTH, Rules, remember

MAX_DEPTH = 64
_TOKEN_END = re.compile(r"""[\s"',](?=[^\s"',]*+\Z)""")
_JSON_START = re.compile(rb'\s*[{\["]')
_IN_STRINGS = frozenset(("email", "phone", "iban", "ssn", "jwt", "api_key", "credential", "media"))
_SELF_PRINTING = (uuid.UUID, datetime.date, datetime.time, datetime.timedelta, decimal.Decimal, pathlib.PurePath)
_NAME_KEYS = ("name", "key", "Name", "Key")
_HEADER_KEYS, _ROW_KEYS = ("columns", "headers", "header", "fields"), ("rows", "data", "values", "records", "results")
_A_MARKER = re.compile(rf"\[REDACTED:[a-z_]{{1,20}}(?:{_pseudonyms.DETAIL}|{_media.DETAIL})?\]")
_parse, _encode = msgspec.json.decode, msgspec.json.encode
_validate = msgspec.json.Decoder(msgspec.Raw).decode


class Cut(str):
    """Text that a length limit cut before we saw it, so that it may end in half a secret."""

    __slots__ = ()


def _is_json(data: bytes) -> bool:
    try:
        _validate(data)
    except (msgspec.MsgspecError, ValueError):
        return False
    return True


class ValuePass:
    """The first pass learns designated values. If it learns any, a second pass, with `recall`, removes them too.

    Every method returns the very object it was given when there is nothing to remove.
    """

    def __init__(self, rules: Rules, memory: Memory, *, recall: bool) -> None:
        self.rules, self.memory = rules, memory
        self.recalled = memory if recall else None
        self.clean = set() if recall else rules.clean
        self.counts: dict[str, int] = {}
        self.lost = False  # Content was replaced without being searched.

    def mark(self, detector: str, detail: str = "") -> str:
        self.counts[detector] = self.counts.get(detector, 0) + 1
        return marker(detector, detail)

    def named(self, data: bytes, hits: list[Hit]) -> list[Hit]:
        return _pseudonyms.named(data, hits) if self.rules.pseudonyms else hits

    def failed(self, error: Exception) -> str:
        """The marker for a value that could not be searched."""
        self.lost = True
        if isinstance(error, OverLimit | RecursionError):
            return self.mark(error.args[0] if isinstance(error, OverLimit) else "too_deep")
        if "filter_error" not in self.counts:
            _diagnostics.fault("redacting, so the content was dropped", error)
        return self.mark("filter_error")

    def text(self, text: str, depth: int = 0, *, name: bool = False) -> str:
        """`name`: the text is a key or an identifier, where a language model would only see false names."""
        if len(text) <= CACHED_LENGTH and text in self.clean:
            return text
        try:
            data = text.encode("utf-8", "surrogatepass")
            hits = self.rules.scanner.scan(data, self.recalled)
            if self.rules.entities and not name:
                if text.lstrip()[:1] in ("{", "[") and _is_json(data):
                    return self._by_structure(text, data, depth)
                hits += self.rules.entities(text)
            elif self.rules.entities and not hits:  # Not cached: the same text may come again as a value.
                return text
            if hits:
                return self._without(text, data, hits, depth)
        except Exception as error:
            return self.failed(error)
        if text[:2] != '{"' and remember(self.clean, text):  # Arguments and results seldom come again.
            self.clean.add(text)
        return text

    def _without(self, text: str, data: bytes, hits: list[Hit], depth: int) -> str:
        joined = self.named(data, merged(hits))
        result = splice(data, joined)
        # Replacing a number or an object in place would break the JSON, or JSON inside one of its strings.
        risky = [hit for hit in hits if hit.detector not in _IN_STRINGS or data[hit.start : hit.end].isdigit()]
        if risky and _JSON_START.match(data) and (b"\\" in data or not _is_json(result)) and _is_json(data):
            return self._by_structure(text, data, depth)
        self._note(hits, joined)
        return to_text(result)

    def _note(self, hits: list[Hit], joined: list[Hit]) -> None:
        counts = self.counts
        for hit in joined:
            counts[hit.detector] = counts.get(hit.detector, 0) + 1
        self.learn_hits(hits)

    def learn_hits(self, hits: list[Hit]) -> None:
        for hit in hits:
            if hit.field_value and self.recalled is None:
                self.memory.learn_text(hit.field_value, hit.detector)

    def _by_structure(self, text: str, data: bytes, depth: int) -> str:
        parsed = _parse(data)
        walked = self.value(parsed, depth + 1)
        if walked is parsed and not self.rules.scanner.scan(data, self.recalled):
            return text
        # Written anew even if unchanged: the secret may have been under a duplicate key, which parsing drops.
        data = _encode(walked)
        across = [hit for hit in self.rules.scanner.scan(data) if hit.detector in self.rules.spanning]
        self._note([], across)
        return to_text(splice(data, self.named(data, merged(across))))

    def binary(self, data: bytes) -> bytes:
        try:
            if media := _media.in_bytes(data):
                return self.mark(media.detector, media.detail).encode() if self.rules.policy.media == "drop" else data
            hits = self.rules.scanner.scan(data, self.recalled)
            joined = self.named(data, merged(hits))
            self._note(hits, joined)
            return splice(data, joined) if hits else data
        except Exception as error:
            return self.failed(error).encode()

    def cut(self, text: Cut) -> str:
        # Search first: removing the tail could cut in two a secret that was whole.
        kept = self.text(text[:])[: -self.rules.tail]
        boundary = _TOKEN_END.search(kept[-1000:])
        self.lost = True
        return kept[: len(kept) - min(len(kept), 1000) + (boundary.end() if boundary else 0)] + self.mark("truncated")

    def number(self, number: float) -> Any:
        if -100 < number < 100 or (isinstance(number, float) and not number.is_integer()):
            return number
        digits = str(int(number))
        return number if (result := self.text(digits, name=True)) is digits else result

    def value(self, value: Any, depth: int = 0) -> Any:
        kind = type(value)
        if kind is str:
            return self.text(value, depth)
        if value is None or kind is bool:
            return value
        try:
            return self._other(value, depth)
        except Exception as error:
            return self.failed(error)

    def _other(self, value: Any, depth: int) -> Any:
        if isinstance(value, int | float):
            return self.number(value)
        if depth > MAX_DEPTH:
            raise OverLimit("too_deep")
        if isinstance(value, list | tuple):
            if len(value) > 1 and (columns := header_of(self.rules.scanner.fields, value[0])):
                items = self._rows(value[:1], {}, depth + 1) + self._rows(value[1:], columns, depth + 1)
            else:
                items = [self._item(item, depth + 1, flag) for flag, item in itertools.pairwise((None, *value))]
            if all(new is old for new, old in zip(items, value, strict=True)):
                return value
            return items if isinstance(value, list) else tuple(items)
        if isinstance(value, Mapping):
            return self.mapping(value, depth)
        if isinstance(value, Cut):
            return self.cut(value)
        if isinstance(value, bytes | bytearray):
            return self.binary(bytes(value))
        if isinstance(value, _SELF_PRINTING):
            return value if (clean := self.text(text := str(value), depth)) is text else clean
        # Whatever prints this later would show its text, so the text is what is kept.
        return self.text(str.__str__(value) if isinstance(value, str) else repr(value), depth)

    def _rows(self, rows: Any, columns: dict[int, str], depth: int) -> list[Any]:
        """A table's rows, where each cell is an entry under its column's heading."""
        result = []
        for row in rows:
            if type(row) not in (list, tuple):
                result.append(self.value(row, depth))
                continue
            cells = [self.entry(columns.get(index, ""), cell, depth + 1) for index, cell in enumerate(row)]
            result.append(row if all(map(operator.is_, cells, row)) else type(row)(cells))
        return result

    def _item(self, item: Any, depth: int, previous: Any) -> Any:
        """In a list, a pair is an entry, as it is among headers. So is what follows a flag, as in a command."""
        if type(previous) is str and previous.startswith("--") and type(item) is str and not item.startswith("-"):
            return self.entry(previous, item, depth)
        if type(item) not in (list, tuple) or len(item) != 2 or type(item[0]) is not str or depth > MAX_DEPTH:
            return self.value(item, depth)
        key, value = self.text(item[0], depth), self.entry(item[0], item[1], depth + 1)
        return item if key is item[0] and value is item[1] else type(item)((key, value))

    def mapping(self, mapping: Mapping[Any, Any], depth: int) -> Any:
        result: dict[Any, Any] = {}
        changed = False
        for key, value in mapping.items():
            new_key = self.text(key, name=True) if type(key) is str else self.value(key, depth + 1)
            # {"name": "password", "value": ...} is an entry too.
            name = next(filter(None, map(mapping.get, _NAME_KEYS)), key) if key in ("value", "Value") else key
            if key in _ROW_KEYS and type(value) is list and (columns := self._columns(mapping)):
                rows = self._rows(value, columns, depth + 1)
                new_value = value if all(map(operator.is_, rows, value)) else rows
            else:
                new_value = (
                    self.entry(name, value, depth + 1) if isinstance(name, str) else self.value(value, depth + 1)
                )
            changed = changed or new_key is not key or new_value is not value
            result[unique(new_key, result)] = new_value
        return result if changed else mapping

    def _columns(self, table: Mapping[Any, Any]) -> dict[int, str]:
        return header_of(self.rules.scanner.fields, next(filter(None, map(table.get, _HEADER_KEYS)), None), headed=True)

    def entry(self, key: str, value: Any, depth: int) -> Any:
        keys = self.rules.keys
        if (detector := keys.get(key, "?")) == "?":
            detector = self.rules.scanner.fields.classify(key)
            if remember(keys, key):
                keys[key] = detector
        return self.keyed(detector, key, value, depth) if detector else self.value(value, depth)

    def keyed(self, detector: str, key: str, value: Any, depth: int) -> Any:
        if isinstance(value, str) and _A_MARKER.fullmatch(value):
            return self.value(value, depth)
        scanner = self.rules.scanner
        if is_bare_schema(value):
            return self.value(value, depth)
        if not scanner.fields.applies(detector, key, value) or (detector == "phone" and scanner.allows(str(value))):
            return self.value(value, depth)
        if self.recalled is None and detector != "phone":
            self.memory.learn(value, detector)
        return self.mark(detector, _pseudonyms.of_value(detector, value) if self.rules.pseudonyms else "")


def unique(key: Any, taken: Mapping[Any, Any]) -> Any:
    """Two keys can redact to one marker, and neither entry should be lost."""
    return f"{key}#{len(taken)}" if key in taken else key
