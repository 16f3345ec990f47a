"""JSON as programs really write it, with errors that give a place and never quote it."""

import json
import re
from collections.abc import Iterator
from typing import Any

import msgspec

from evaltrace._errors import InputError

MAX_DEPTH = 100  # Of an attribute's value. A document may go as deep as Python's recursion limit allows.

_BETWEEN = re.compile(r"[\s\ufeff\x1e\x1a]*")
_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")
# What is left when a document ends inside a number, a word or an escape.
_BEGUN = re.compile(
    r"[-+.eE]{0,2}|t(?:ru?)?|f(?:a(?:ls?)?)?|n(?:ul?)?|\\?u[0-9a-fA-F]{0,4}(?:\\u?[0-9a-fA-F]{0,4})?|\\"
)
_decoder = json.JSONDecoder(strict=False)


class CutOff(InputError):
    """The start of a JSON document, without its end."""


def too_deep() -> InputError:
    return InputError(f"it is nested over {MAX_DEPTH} levels deep.", "Flatten the value where it is recorded.")


def _malformed(error: json.JSONDecodeError) -> InputError:
    rest = error.doc[error.pos :].rstrip(" \t\r\n\0")  # A crash can leave zeros where the rest should be.
    ends = error.msg.startswith("Unterminated") or bool(_BEGUN.fullmatch(rest))
    if ends:
        line = error.doc.rstrip().count("\n") + 1
        return CutOff("the JSON is cut off.", "Export or copy the file again.", place=line)
    cause = f"not valid JSON at column {error.colno}: {error.msg[0].lower()}{error.msg[1:]}."
    return InputError(cause, "Repair that place, or export the file again.", place=error.lineno)


def _lenient(data: bytes) -> Iterator[Any]:
    """Also takes NaN, half a surrogate pair, and several documents one after another."""
    try:
        text = data.decode()
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        if error.end >= len(data.rstrip()):
            raise CutOff("the JSON is cut off.", "Export or copy the file again.", place=line) from None
        raise InputError("this is not UTF-8 or UTF-16 text.", "Save the file as UTF-8.", place=line) from None
    position = 0
    while (start := _BETWEEN.match(text, position).end()) < len(text):  # type: ignore[union-attr]
        try:
            value, position = _decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            raise _malformed(error) from None
        except ValueError:
            raise InputError("a number has thousands of digits.", "Record it as text.") from None
        if _SURROGATE.search(text, start, position):
            value = json.loads(json.dumps(value, ensure_ascii=False).encode(errors="replace"))
        yield value


def documents(data: bytes) -> list[Any]:
    try:
        try:
            return [msgspec.json.decode(data)]
        except (msgspec.MsgspecError, ValueError):
            return list(_lenient(data))
    except RecursionError:
        raise too_deep() from None


def without_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: without_nulls(item) for key, item in value.items() if item is not None}
    return [without_nulls(item) for item in value] if isinstance(value, list) else value


def wrong_shape(what: str, error: msgspec.ValidationError) -> InputError:
    # msgspec names types and the path of our own fields, but no values.
    cause, _, path = str(error).partition(" - at ")
    place = path.strip("`$.") or None
    return InputError(f"not valid {what}: {cause[0].lower()}{cause[1:]}.", "Export it again.", place=place)
