"""The record in which a kind of JSON document says how it is recognised and read."""

from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any

from msgspec import Struct

from evaltrace._content import parse
from evaltrace._errors import InputError
from evaltrace._records import Record

SPAN_KINDS = {"INTERNAL": 1, "SERVER": 2, "CLIENT": 3, "PRODUCER": 4, "CONSUMER": 5}

Piece = tuple[list[Record], bool]
"""Records, and whether they are surely a whole trace."""

Copies = Counter[bytes]
"""How often each document without ids has been met in this reading, so that equal ones stay different runs."""


class Format(Struct, frozen=True, kw_only=True):
    name: str  # As the message that refuses a file lists it.
    matches: Callable[[dict[str, Any]], bool]
    read: Callable[[dict[str, Any], Copies], Iterable[Piece]]


class LogFormat(Struct, frozen=True, kw_only=True):
    """A kind of file whose lines mean something only together."""

    name: str
    matches: Callable[[dict[str, Any]], bool]  # Shown one line.
    read: Callable[[list[Any], Copies], Iterable[Piece]]


class Unknown(InputError):
    """A file that is of no kind we read."""


class OtherJson(Unknown):
    """Sound JSON about something else."""


def listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def mapping(value: Any) -> dict[str, Any]:
    """An object, which a table's export may have written as JSON text."""
    value = parse(value) if isinstance(value, str) else value
    return value if isinstance(value, dict) else {}


def objects(value: Any, what: str) -> list[dict[str, Any]]:
    """A list in which a call could be lost, so nothing in it is passed over."""
    if value is None:
        return []
    if not (isinstance(value, list) and all(isinstance(item, dict) for item in value)):
        raise InputError(f"`{what}` is not a list of objects.", "Export the file again, and do not edit it.")
    return value
