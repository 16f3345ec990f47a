"""The record in which a kind of JSON document says how it is recognised and read."""

from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any

from msgspec import Struct

from evaltrace._records import Record

Piece = tuple[list[Record], bool]
"""Records, and whether they are surely a whole trace."""

Copies = Counter[bytes]
"""How often each document without ids has been met in this reading, so that equal ones stay different runs."""


class Format(Struct, frozen=True, kw_only=True):
    name: str  # As the message that refuses a file lists it.
    matches: Callable[[dict[str, Any]], bool]
    read: Callable[[dict[str, Any], Copies], Iterable[Piece]]
