"""Seeing through the encodings that hide a secret from a pattern, and finding the way back to the original bytes."""

import array
import base64
import binascii
import bisect
import functools
import html
import itertools
import json
import re
import string
import unicodedata
from collections.abc import Iterator, Sequence

import re2

from evaltrace.redaction._hits import to_bytes

_BLOCK_BYTES, _LONGEST_ESCAPE = 16 << 10, 12
_HEX = "[0-9A-Fa-f]"
# Characters that are invisible, or another way to write an ASCII one, by their UTF-8 bytes.
_DISGUISES = (
    r"\x00|\xc2[\xa0\xad]|\xcc[\x80-\xbf]|\xcd[\x80-\xaf]|\xd8\x9c|\xd9[\xa0-\xa9]|\xdb[\xb0-\xb9]"
    r"|\xe0[\xa5\xa7][\xa6-\xaf]|\xe1\xa0\x8e|\xe2\x80[\x80-\x93\xa4\xaa-\xaf]|\xe2[\x81\x82\x91-\x93][\x80-\xbf]"
    r"|\xe2\x88\x92|\xe3\x80\x80|\xef[\xb8\xb9\xbb-\xbd][\x80-\xbf]|\xf0\x9d[\x90-\x9f][\x80-\xbf]"
    r"|\xf3\xa0[\x80-\x87][\x80-\xbf]"
)
_NO_BACKSLASH = rf"%{_HEX}{{2}}|&#[0-9]{{1,7}};|&#[xX]{_HEX}{{1,6}};|&(?:amp|quot|apos|lt|gt|commat|nbsp);|{_DISGUISES}"
ESCAPE = (
    rf"\\u[dD][89abAB]{_HEX}{{2}}\\u[dD][c-fC-F]{_HEX}{{2}}|\\u{_HEX}{{4}}|\\U00(?:0{_HEX}|10){_HEX}{{4}}|\\x{_HEX}{{2}}"
    rf"""|\\[nrtbf"'/\\]|{_NO_BACKSLASH}"""
).encode()
# Every branch has a fixed length, so Python's engine is linear here, and it has the quicker `split`.
_ESCAPE = re.compile(b"(%s)" % ESCAPE)
_OTHER_ESCAPE = re.compile(_NO_BACKSLASH.encode())


@functools.lru_cache(4096)
def _meaning(escape: bytes) -> bytes:
    if escape.startswith((b"%", b"\\x")):
        return bytes.fromhex(escape[-2:].decode())
    if escape.startswith(b"\\U"):
        return to_bytes(chr(int(escape[2:], 16)))
    if escape.startswith(b"\\"):
        return b"'" if escape == b"\\'" else to_bytes(json.loads(b'"%s"' % escape))
    if escape.startswith(b"&"):
        return to_bytes(html.unescape(escape.decode()))
    character = escape.decode()
    category = unicodedata.category(character)
    if category in ("Cc", "Cf", "Mn"):
        return b""
    if category == "Nd":
        return b"%d" % unicodedata.digit(character)
    return (
        b"-" if category == "Pd" or character == "\N{MINUS SIGN}" else unicodedata.normalize("NFKC", character).encode()
    )


class Unescaped:
    """The bytes with one layer of backslash, percent, entity and Unicode disguise taken off."""

    def __init__(self, data: bytes) -> None:
        self._source = data
        # JSON inside JSON has hundreds of escapes, and mostly of these two kinds.
        self.data = data.replace(b'\\"', b'"').replace(b"\\n", b"\n")
        if b"\\" not in self.data and not _OTHER_ESCAPE.search(data):
            return
        decoded = bytearray()
        for before in _in_parts(data):
            before[1::2] = map(_meaning, before[1::2])
            decoded += b"".join(before)
        self.data = bytes(decoded)

    @functools.cached_property
    def _starts(self) -> tuple[Sequence[int], Sequence[int]]:
        """Where each part starts, before and after. Plain stretches are at even places, escapes at odd ones."""
        before, after = array.array("q"), array.array("q")
        for parts in _in_parts(self._source):
            # A block ends in a plain stretch, and the next starts with one. An empty escape keeps them in step.
            parts.append(b"")
            before.extend(map(len, parts))
            parts[1:-1:2] = map(_meaning, parts[1:-1:2])
            after.extend(map(len, parts))
        return array.array("q", itertools.accumulate(before, initial=0)), array.array(
            "q", itertools.accumulate(after, initial=0)
        )

    def origin(self, start: int, end: int) -> tuple[int, int]:
        """The original bytes that became these."""
        before, after = self._starts
        first, last = bisect.bisect_right(after, start) - 1, bisect.bisect_left(after, end) - 1
        return (
            before[first] + (0 if first % 2 else start - after[first]),
            before[last + 1] if last % 2 else before[last] + end - after[last],
        )

    def escape_around(self, position: int) -> tuple[int, int] | None:
        """The escape that a cut at this place in the original would break."""
        before, _ = self._starts
        index = bisect.bisect_right(before, position) - 1
        return (before[index], before[index + 1]) if index % 2 and before[index] < position else None


def _in_parts(data: bytes) -> Iterator[list[bytes]]:
    """Plain stretches and escapes by turns, a block at a time: a part weighs forty times what an escape does."""
    start = 0
    while start < len(data):
        block = data[start : start + _BLOCK_BYTES]
        parts: list[bytes] = _ESCAPE.split(block)
        size = len(block)
        if start + size < len(data):
            # An escape that starts near the end may go on in the next block, so that much is left for it.
            while len(parts) > 1 and size - len(parts[-1]) - len(parts[-2]) > len(block) - _LONGEST_ESCAPE:
                size -= len(parts.pop()) + len(parts.pop())
            spare = min(len(parts[-1]), max(0, size - len(block) + _LONGEST_ESCAPE))
            parts[-1], size = parts[-1][: len(parts[-1]) - spare], size - spare
        yield parts
        start += size


_ALPHABET = string.ascii_uppercase + string.ascii_lowercase + string.digits + "+/"
_URL_SAFE = {"+": "-", "/": "_"}


def _any_of(values: set[int]) -> str:
    characters = [_ALPHABET[value] for value in sorted(values)]
    return f"[{re.escape(''.join(characters + [_URL_SAFE[c] for c in characters if c in _URL_SAFE]))}]"


def _quad(first: Sequence[int], second: Sequence[int], third: Sequence[int]) -> str:
    """A pattern for the base64 of any three bytes from these sets."""
    return (
        _any_of({a >> 2 for a in first})
        + _any_of({high << 4 | low for high in {a & 3 for a in first} for low in {b >> 4 for b in second}})
        + _any_of({high << 2 | low for high in {b & 15 for b in second} for low in {c >> 6 for c in third}})
        + _any_of({c & 63 for c in third})
    )


_ASCII = [9, 10, 13, *range(32, 127)]
_FULL_WIDTH = [[0xEF], [0xBC, 0xBD], list(range(0x80, 0xC0))]
# Base64 of text has a rhythm that words and ids lack: only some characters can stand in each of four places.
BASE64_TEXT = "|".join(
    [
        f"(?:{_quad(_ASCII, _ASCII, _ASCII)}){{3}}",
        *(f"(?:{_quad(*(_FULL_WIDTH * 2)[shift : shift + 3])}){{3}}" for shift in range(3)),
        *(_quad(*([byte] for byte in invisible.encode())) for invisible in "\u200b\u200c\u200d\u2060\ufeff"),
        f"(?:{_quad(_ASCII, [0], _ASCII)}{_quad([0], _ASCII, [0])}){{2}}",  # UTF-16
    ]
).encode()
_BASE64_BYTES = (_ALPHABET + "-_").encode()
_BASE64_REST = re.compile(rb"[A-Za-z0-9+/_-]*+(?:(?<=[A-Za-z0-9+/]{60})\r?\n[A-Za-z0-9+/]++)*+={0,2}")
_TO_STANDARD = bytes.maketrans(b"-_", b"+/")
_STRETCH_OF_TEXT = re.compile(r"[^\x00-\x08\x0b\x0c\x0e-\x1f\x7f\ufffd]{4,}")


def base64_cores(data: bytes) -> Iterator[bytes]:
    """Patterns for `data` inside longer base64, at each of the three places where it can start."""
    for shift in range(3):
        encoded = base64.b64encode(bytes(shift) + data)[(0, 2, 3)[shift] : (shift + len(data)) * 4 // 3]
        yield re2.escape(encoded[:24]).replace(rb"\+", b"[+-]").replace(rb"\/", b"[/_]")


def base64_token(data: bytes, floor: int, inside: int) -> tuple[int, int]:
    """The bounds of the base64, wrapped or not, that holds this position and starts at `floor` or later."""
    rest = _BASE64_REST.match(data, inside)
    return floor + len(data[floor:inside].rstrip(_BASE64_BYTES)), rest.end() if rest else inside


def base64_text(token: bytes, *, short_too: bool) -> bytes:
    """The text in a token. Something may be glued to its front, so each of the four alignments is tried."""
    token = token.translate(_TO_STANDARD, b"\r\n=")
    stretches: list[str] = []
    for shift in range(4):
        part = token[shift : len(token) - ((len(token) - shift) % 4 == 1)]
        text = binascii.a2b_base64(part + b"==").replace(b"\0", b"").decode(errors="replace") if part else ""
        if shift == 0 and "\ufffd" not in text:
            return text.encode()
        stretches += [found for found in _STRETCH_OF_TEXT.findall(text) if short_too or len(found) >= 9]
    return "\n".join(stretches).encode()
