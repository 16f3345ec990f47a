"""A detector: an RE2 pattern over UTF-8 bytes, with a check of what it matched."""

import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

Bounds = Iterator[tuple[int, int]]

_JOINED_BEFORE, _JOINED_AFTER = re.compile(rb"(?:\d|[A-Za-z0-9]-|\d\.)\Z"), re.compile(rb"\d|[-.]\d|-[A-Z]")


def _as_matched(_data: bytes, start: int, end: int) -> Bounds:
    yield start, end


class Detector(NamedTuple):
    name: str
    # Matches wherever `pattern` might. The gates share two automata, which short gates keep small.
    gate: str
    # If it has a group, the group is the secret and the rest is context.
    pattern: str
    # Takes the bytes and a candidate's bounds, and yields the bounds of what is really there.
    check: Callable[[bytes, int, int], Bounds] = _as_matched
    anchor: bytes = b""  # A rare byte that every match holds.


def stands_alone(data: bytes, start: int, end: int) -> bool:
    """False for a piece of a longer code, such as ORD-415-555-0132."""
    if data[start - 1 : start] == data[end : end + 1] == b'"':
        return True
    return not (_JOINED_BEFORE.search(data, max(0, start - 2), start) or _JOINED_AFTER.match(data, end))
