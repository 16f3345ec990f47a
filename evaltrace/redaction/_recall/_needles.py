"""Searching for many short strings at once, while more keep coming."""

from collections.abc import Iterator
from typing import Any

NEEDLE_LENGTH = 24  # No needle is longer, so few can match at one place.
_ONE_BY_ONE = 24  # So few are quicker to search for than to build an automaton from.
_WINDOW = 1 << 15


class Needles:
    """One thread may add while another searches: the list only grows, and the automata are replaced whole."""

    __slots__ = ("_automata", "_needles")

    def __init__(self) -> None:
        self._needles: list[bytes] = []
        self._automata: tuple[tuple[int, int, Any], ...] = ()  # Each for a range of the needles.

    def add(self, needle: bytes) -> None:
        self._needles.append(needle)

    def _built(self, count: int) -> tuple[tuple[int, int, Any], ...]:
        automata = self._automata
        first = automata[-1][1] if automata else 0
        if count - first > _ONE_BY_ONE:
            from ahocorasick_rs import BytesAhoCorasick, Implementation

            # Merged only with one of its own size, so a needle is built in again only as often as their number doubles.
            while automata and automata[-1][1] - automata[-1][0] <= 2 * (count - first):
                first, automata = automata[-1][0], automata[:-1]
            automaton = BytesAhoCorasick(self._needles[first:count], implementation=Implementation.ContiguousNFA)
            self._automata = automata = (*automata, (first, count, automaton))
        return automata

    def find(self, data: bytes) -> Iterator[tuple[int, bytes]]:
        """Every needle's every start, overlaps included."""
        automata = self._built(len(self._needles))
        for first, _, automaton in automata:
            for offset in range(0, len(data), _WINDOW):
                window = data[offset : offset + _WINDOW + NEEDLE_LENGTH]
                for index, start, _ in automaton.find_matches_as_indexes(window, overlapping=True):
                    if start < _WINDOW:
                        yield offset + start, self._needles[first + index]
        for needle in self._needles[automata[-1][1] if automata else 0 :]:
            start = data.find(needle)
            while start >= 0:
                yield start, needle
                start = data.find(needle, start + 1)
