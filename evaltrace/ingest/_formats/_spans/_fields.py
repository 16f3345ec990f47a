"""Ids, times and attributes, in the many spellings of exports that are not OTLP."""

import hashlib
import re
from datetime import UTC, datetime, timedelta
from typing import Any

from evaltrace._content import number, text_of
from evaltrace._errors import InputError
from evaltrace._records import Attributes
from evaltrace.ingest._formats._ids import bad_id, optional_id

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_COUNT_KEY = re.compile(r"tokens|token_count|cost")
_NONE = (None, "", "None", "null", "nan", "NaN")


def by_plain_key(row: dict[str, Any]) -> dict[str, Any]:
    """`traceId`, `trace_id` and `TraceID` are all `traceid`. Empty values are left out."""
    plain = ((key.replace("_", "").replace(".", "").lower(), value) for key, value in row.items())
    return {key: value for key, value in plain if value is not None and value != "" and value == value}


def some_id(value: Any, digits: int) -> str:
    """An OpenTelemetry id stays as it is. Any other, such as a UUID for a span, is digested."""
    if value in _NONE:
        return ""
    if type(value) is int and 0 <= value < 16**digits:
        return optional_id(f"{value:x}", digits)
    text = text_of(value).removeprefix("0x").removeprefix("tr-")
    try:
        return optional_id(text.replace("-", "") if len(text) == 36 else text, digits)
    except InputError:
        return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:digits]


def needed_id(value: Any, digits: int) -> str:
    if found := some_id(value, digits):
        return found
    raise bad_id(digits)


def nanoseconds(value: Any, unit: int | None = None) -> int:
    """0 for none. A number with no unit has the one that puts it after 1973; a date with no zone is in UTC."""
    if value in _NONE or value == "NaT":
        return 0
    if (count := number(value)) is not None:
        unit = unit or next((10**power for power in (0, 3, 6) if count >= 10 ** (17 - power)), 10**9)
        found = count * unit if isinstance(count, int) else round(count * unit / 1000) * 1000
    else:
        try:
            time = datetime.fromisoformat(text_of(value).strip().removesuffix(" UTC"))
            found = (time.replace(tzinfo=time.tzinfo or UTC) - _EPOCH) // timedelta(microseconds=1) * 1000
        except (ValueError, OverflowError):
            found = -1
    if not 0 <= found < 1 << 63:
        raise InputError("a span's time is not a date after 1970.", "Write it in ISO 8601, or as a Unix time.")
    return found


def with_numbers(attributes: Attributes) -> Attributes:
    """Where every value was made text, counts become numbers again: text under such a key would be content."""
    counts = {key: number(value) for key, value in attributes.items() if type(value) is str and _COUNT_KEY.search(key)}
    return attributes | {key: count for key, count in counts.items() if count is not None}
