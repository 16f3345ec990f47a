"""Which of many patterns occur in some bytes, in one pass or two."""

from collections.abc import Sequence
from typing import Any

import re2

from evaltrace.redaction._policy import re2_options

_ALIVE = [0]  # RE2 reports its own failure as "no match", so each automaton's first pattern always matches.


class Gate:
    """With `apart`, words in any letter case get an automaton of their own.

    RE2 builds a state as it is first needed, and in one automaton every state of a word meets every count of digits.
    On text with random ids that never settles, and costs four times as much as a second pass.
    """

    def __init__(self, patterns: Sequence[bytes], *, latin1: bool = True, apart: bool = False) -> None:
        groups: dict[bool, list[int]] = {}
        for place, pattern in enumerate(patterns):
            groups.setdefault(apart and b"(?i" in pattern, []).append(place)
        self._automata = [(_compiled([patterns[at] for at in places], latin1), places) for places in groups.values()]

    def signs(self, data: bytes) -> list[int]:
        """The places of the patterns that occur, in order. Raises if RE2 gave up, so that the filter fails closed."""
        found: list[int] = []
        for match, places in self._automata:
            if (matched := match(data)) != _ALIVE:
                matched.remove(*_ALIVE)
                found += [places[number - 1] for number in matched]
                found.sort()
        return found


def _compiled(patterns: list[bytes], latin1: bool) -> Any:
    automaton = re2.Set.SearchSet(re2_options(latin1=latin1))
    for pattern in (b"^", *patterns):
        automaton.Add(pattern)
    automaton.Compile()
    return automaton.Match
