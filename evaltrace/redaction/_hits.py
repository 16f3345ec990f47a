"""Where a secret is in some bytes, and replacing it with a marker."""

import functools
import operator
from collections.abc import Iterable

from msgspec import Struct

from evaltrace._content import MARKER

_START = operator.attrgetter("start")


class Hit(Struct, frozen=True, gc=False):
    start: int
    end: int
    detector: str
    field_value: bytes | None = None  # As decoded, so that it can be recognised elsewhere.
    detail: str = ""  # What its marker says after the detector's name.

    def moved(self, start: int, end: int) -> "Hit":
        return Hit(start, end, self.detector, self.field_value, self.detail)


class OverLimit(Exception):
    """The value cannot be searched within our limits, so none of it may be kept. The argument names the marker."""


def marker(detector: str, detail: str = "") -> str:
    return f"{MARKER}{detector}:{detail}]" if detail else f"{MARKER}{detector}]"


def merged(hits: Iterable[Hit]) -> list[Hit]:
    """In order, with overlaps joined under the name of the hit that starts first, or else the longest."""
    result: list[Hit] = []
    end = 0
    for hit in sorted(hits, key=_START):
        if hit.start >= end:
            result.append(hit)
        elif hit.end > end:
            result[-1] = hit if hit.start == result[-1].start else result[-1].moved(result[-1].start, hit.end)
        else:
            continue
        end = hit.end
    return result


def splice(data: bytes, hits: list[Hit]) -> bytes:
    """`hits` must be merged."""
    parts: list[bytes] = []
    position = 0
    for hit in hits:
        text = marker(hit.detector, hit.detail).encode() if hit.detail else _marker_bytes(hit.detector)
        parts += data[position : hit.start], text
        position = hit.end
    parts.append(data[position:])
    return b"".join(parts)


@functools.cache
def _marker_bytes(detector: str) -> bytes:
    return marker(detector).encode()


def to_bytes(text: str) -> bytes:
    return text.encode(errors="surrogatepass")


def to_text(data: bytes) -> str:
    try:
        return data.decode(errors="surrogatepass")
    except UnicodeDecodeError:
        return data.decode(errors="replace")
