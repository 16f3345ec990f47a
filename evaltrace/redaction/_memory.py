"""The values of designated fields, kept so that they are removed wherever else they appear."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

from evaltrace._content import MARKER
from evaltrace.redaction import _recall
from evaltrace.redaction._decoding import Unescaped
from evaltrace.redaction._hits import Hit, OverLimit

MAX_VALUES = 2000
MAX_BYTES = 1 << 20
_WHOLE_WORD_BELOW = 8  # "Main" must not take a bite out of "remaining".
_MAX_WORK = 64  # Bytes compared for each byte given.

_MARKER = MARKER.lower().encode()
# A letter or digit of a script that puts spaces between its words.
_WORD_BEFORE = re.compile(rb"(?:[a-z0-9]|[\xc3-\xd6][\x80-\xbf])\Z")
_WORD_AFTER = re.compile(rb"[a-z0-9]|[\xc3-\xd6]")
_UMLAUTS = str.maketrans({"ä": "ae", "ö": "oe", "ü": "ue", "å": "aa", "ø": "oe", "æ": "ae"})


def _is_worth_keeping(spelling: bytes) -> bool:
    return (len(spelling) > 2 or (len(spelling) == 2 and spelling.isalpha())) and not spelling.startswith(_MARKER)


def _is_whole(data: bytes, start: int, end: int) -> bool:
    if len(data[start : min(end, start + 40)].decode(errors="replace")) >= _WHOLE_WORD_BELOW or data[start] >= 0xE0:
        return True
    return not (_WORD_BEFORE.search(data, max(0, start - 2), start) or _WORD_AFTER.match(data, end))


class Memory:
    __slots__ = ("_blind", "_bytes", "_dates", "_identity", "_lengths", "_needles", "_spellings", "_values")

    def __init__(self) -> None:
        self._values: list[tuple[bytes, str]] = []
        self._bytes = 0
        self._blind = False
        self._identity: frozenset[tuple[bytes, str]] = frozenset()
        self._spellings: dict[bytes, str] = {}  # Folded, with their detectors.
        self._dates: dict[_recall.Date, str] = {}
        # For each needle, the lengths of the spellings that start with it. 0: it is the year of a date.
        self._lengths: dict[bytes, tuple[int, ...]] = {}
        self._needles = _recall.Needles()

    def __bool__(self) -> bool:
        return bool(self._values) or self._blind

    @property
    def size(self) -> int:
        """About how many bytes it holds."""
        return 500 + 2 * self._bytes + 150 * (len(self._values) + len(self._lengths))

    @property
    def full(self) -> bool:
        """Some values are not in it."""
        return self._blind or self.over_limit

    def overflow(self) -> None:
        """Values are known to exist that it cannot be given. It still learns."""
        self._blind = True

    @property
    def over_limit(self) -> bool:
        return len(self._values) > MAX_VALUES or self._bytes > MAX_BYTES

    def values(self) -> list[tuple[bytes, str]]:
        """What was learnt, each once and in order, with its detector."""
        return self._values.copy()

    @property
    def identity(self) -> frozenset[tuple[bytes, str]]:
        """Equal for memories that would find the same."""
        if len(self._identity) != len(self._values):
            self._identity = frozenset(self._values)
        return self._identity

    def absorb(self, other: "Memory") -> None:
        """Takes on another's values, if there is room to spare."""
        if len(self._values) + len(other._values) <= MAX_VALUES // 2 and self._bytes + other._bytes <= MAX_BYTES // 2:
            for value, detector in other.values():
                self.add(value, detector)

    def add(self, value: bytes, detector: str) -> None:
        """Takes one value as it is, such as one that `values` gave."""
        spelling = _recall.folded(value).strip()
        if spelling in self._spellings or self.over_limit or not _is_worth_keeping(spelling):
            return
        value = value.strip().lower()
        text = value.decode(errors="surrogateescape").lower()
        others = (
            [Unescaped(value).data] if b"\\" in value or b"%" in value or b"&" in value or not text.isascii() else []
        )
        if not text.isascii():
            others.append(text.translate(_UMLAUTS).encode(errors="surrogateescape"))
        for one in (spelling, *(_recall.folded(other).strip() for other in others)):
            if _is_worth_keeping(one):
                self._spellings.setdefault(one, detector)
                self._watch(one[: _recall.NEEDLE_LENGTH], len(one))
        for date in _recall.readings(spelling):
            self._dates.setdefault(date, detector)
            for year in _recall.year_spellings(date):
                self._watch(year, 0)
        self._values.append((value, detector))
        self._bytes += len(value)

    def _watch(self, needle: bytes, length: int) -> None:
        known = self._lengths.get(needle, ())
        if length not in known:
            self._lengths[needle] = (*known, length)
        if not known:
            self._needles.add(needle)

    def learn(self, value: Any, detector: str) -> None:
        self._add_all(_recall.leaves(value), detector)

    def learn_text(self, source: bytes, detector: str) -> None:
        """`source` is a value as it was written, and may be a mapping or a list of them."""
        self._add_all(_recall.leaves_in_text(source), detector)

    def _add_all(self, leaves: Iterable[bytes], detector: str) -> None:
        for leaf in leaves:
            if self.over_limit:
                return
            self.add(leaf, detector)

    def find(self, data: bytes) -> Iterator[Hit]:
        if self.full:  # Values have gone unrecorded, and any text might hold one.
            raise OverLimit("too_large")
        view = _recall.Folded(data)
        text, budget = view.data, _MAX_WORK * len(data) + (1 << 16)
        for start, needle in self._needles.find(text):
            for length in self._lengths[needle]:
                if start + length > len(text):
                    continue
                if (budget := budget - 8 - length // 16) < 0:  # Values and text both made of one repeated letter.
                    raise OverLimit("too_large")
                if not length:
                    for first, last, date in _recall.dates_near(text, start):
                        if date in self._dates:
                            yield Hit(*view.origin(first, last), self._dates[date])
                elif (detector := self._spellings.get(text[start : start + length])) and _is_whole(
                    text, start, start + length
                ):
                    first, last = view.origin(start, start + length)
                    if length > 2 or _recall.is_meant(data[first:last], data[max(0, first - 8) : first]):
                        yield Hit(first, last, detector)
