"""Arguments, results and outputs as text and as values. They may be absent, malformed or redacted."""

import json
import math
from typing import Any

import msgspec

MARKER = "[REDACTED:"  # How whatever the filter put in place of a secret begins.
MALFORMED: Any = object()


def parse(text: str | bytes) -> Any:
    """The value of JSON text, or MALFORMED."""
    try:
        return msgspec.json.decode(text)
    except (ValueError, RecursionError, msgspec.MsgspecError):
        return MALFORMED


def value_of(text: str) -> Any:
    """The value of a result or an output, which may be plain text."""
    value = parse(text)
    return text if value is MALFORMED else value


def text_of(value: Any) -> str:
    if isinstance(value, str):
        return value
    try:
        return msgspec.json.encode(value, enc_hook=str).decode()
    except (TypeError, UnicodeError):
        return json.dumps(value, default=str, skipkeys=True)


def is_clean(text: str | None) -> bool:
    return text is not None and MARKER not in text


def unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """An `object_pairs_hook`. `json` alone would keep the last of two values, and say nothing."""
    if len(found := dict(pairs)) < len(pairs):
        raise ValueError("a key is given twice")
    return found


def refuse_constant(name: str) -> None:
    """A `parse_constant`. `json` alone would read NaN and Infinity, which are not JSON."""
    raise ValueError(f"{name} is not a number")


def optional_text(value: Any) -> str | None:
    return value if value is None or type(value) is str else text_of(value)


def number(value: Any) -> float | None:
    if isinstance(value, str):
        value = parse(value)
    return value if isinstance(value, int | float) and abs(value) < 1e300 and math.isfinite(value) else None


def flag(value: Any) -> bool:
    return value is not None and (value is True or value in ("true", "True"))


def strings(value: Any) -> list[str]:
    """A list attribute. Jaeger turns one into JSON text."""
    if isinstance(value, str):
        value = listed if value.startswith("[") and isinstance(listed := parse(value), list) else [value]
    return [optional_text(item) or "" for item in value] if isinstance(value, list | tuple) else []


def dig(value: Any, *path: str | int) -> Any:
    """What lies at a path of keys and indexes, or None."""
    for part in path:
        try:
            value = None if isinstance(value, str) else value[part]
        except (LookupError, TypeError):
            return None
    return value


def encoded_size(value: object) -> int:
    """Serialising in C is several times quicker than walking the value in Python."""
    try:
        return len(msgspec.msgpack.encode(value))
    except (UnicodeEncodeError, OverflowError, TypeError):
        return len(repr(value))
