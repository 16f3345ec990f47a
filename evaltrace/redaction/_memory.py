"""The values of designated fields, kept for one run so that they are removed wherever else they appear."""

import re
from collections.abc import Iterator
from typing import Any

from evaltrace._content import MARKER
from evaltrace.redaction._decoding import Unescaped
from evaltrace.redaction._hits import Hit, OverLimit, to_bytes

MAX_VALUES = 2000
MAX_BYTES = 1 << 20
MIN_LENGTH = 3
_WHOLE_WORD_BELOW = 8  # "Main" must not take a bite out of "remaining".

_LEAF = re.compile(rb"""(?:"((?:[^"\\]++|\\.?)*+)"?|'((?:[^'\\]++|\\.?)*+)'?|(\d[\d.]*+))(\s*+:)?""", re.DOTALL)
_CONTAINER = re.compile(rb"(?:[A-Z]\w{0,60})?\(|[\[{]")


class Memory:
    __slots__ = ("_blind", "_bytes", "_values")

    def __init__(self) -> None:
        self._values: dict[bytes, str] = {}
        self._bytes = 0
        self._blind = False

    def __bool__(self) -> bool:
        return bool(self._values) or self._blind

    @property
    def size(self) -> int:
        """About how many bytes it holds."""
        return 200 + self._bytes + 120 * len(self._values)

    def absorb(self, other: "Memory") -> None:
        """Takes on another's values, if there is room to spare."""
        if len(self._values) + len(other._values) <= MAX_VALUES // 2 and self._bytes + other._bytes <= MAX_BYTES // 2:
            for value, detector in other._values.copy().items():
                self.add(value, detector)

    def values(self) -> list[tuple[bytes, str]]:
        """What was learnt, each once and in order, with its detector."""
        return list(self._values.copy().items())

    def add(self, value: bytes, detector: str) -> None:
        """Takes one value as it is, such as one that `values` gave."""
        value = value.strip().lower()
        if len(value) < MIN_LENGTH or value in self._values or value.startswith(MARKER.lower().encode()):
            return
        if not self.over_limit:
            self._values[value] = detector
            self._bytes += len(value)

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

    def learn(self, value: Any, detector: str) -> None:
        pending = [value]
        while pending and not self.over_limit:
            value = pending.pop()
            if isinstance(value, dict | list | tuple):
                pending.extend(value.values() if isinstance(value, dict) else value)
            elif value is not None and not isinstance(value, bool):
                self.learn_text(value if isinstance(value, bytes) else to_bytes(str(value)), detector)

    def learn_text(self, source: bytes, detector: str) -> None:
        """`source` is a value as it was written, and may be a mapping or a list of them."""
        leaves = [source]
        if _CONTAINER.match(source):
            leaves += [a or b or c for a, b, c, colon in _LEAF.findall(source) if not colon]
        for leaf in leaves:
            self.add(leaf, detector)
            self.add(Unescaped(leaf).data, detector)

    def find(self, data: bytes) -> Iterator[Hit]:
        if self.full:  # Values have gone unrecorded, and any text might hold one.
            raise OverLimit("too_large")
        lowered = data.lower().replace(b"+", b" ")
        for value, detector in self._values.copy().items():  # A logging thread may add to it meanwhile.
            value = value.replace(b"+", b" ")
            start = lowered.find(value)
            while start >= 0:
                end = start + len(value)
                if len(value) >= _WHOLE_WORD_BELOW or not (
                    data[start - 1 : start].isalnum() or data[end : end + 1].isalnum()
                ):
                    yield Hit(start, end, detector)
                start = lowered.find(value, end)
