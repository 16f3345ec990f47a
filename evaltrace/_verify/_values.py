"""Searching for known values. It shares no code with the filter, so that it can see what the filter missed."""

import base64
import contextlib
import html
import re
import unicodedata
import zlib
from collections.abc import Iterable, Iterator, Mapping
from typing import Any
from urllib.parse import unquote_plus

import re2

_OVERLAP, _MAX_UNPACKED, _MAX_MEMBERS = 64 << 10, 64 << 20, 1000
_SQUEEZED_FROM, _MIN_LENGTH = 8, 4  # A shorter value must stand as a word, or it would be found by chance.
_ESCAPE = re.compile(r"\\+(?:u([0-9a-fA-F]{4})|x([0-9a-fA-F]{2})|[nrt])")
_BASE64 = re.compile(rb"[A-Za-z0-9+/_-]{16,}")
_NOT_A_LETTER = re.compile(r"[\W_]+")


def _words(text: str) -> str:
    return _NOT_A_LETTER.sub(" ", unicodedata.normalize("NFKC", text).casefold())


def unpacked(data: bytes) -> Iterator[bytes]:
    """The data, and any gzip inside it, such as a request's body."""
    yield data
    for found, _ in zip(re.finditer(b"\x1f\x8b\x08", data), range(_MAX_MEMBERS), strict=False):
        with contextlib.suppress(zlib.error):
            yield zlib.decompressobj(31).decompress(memoryview(data)[found.start() :], _MAX_UNPACKED)


def _readings(data: bytes) -> Iterator[str]:
    for plain in unpacked(data):
        yield (text := plain.replace(b"\0", b"").decode(errors="replace"))
        unescaped = _ESCAPE.sub(lambda found: chr(int(found[1] or found[2] or "20", 16)), text)
        yield html.unescape(unquote_plus(unescaped))
        runs = (run[skip:] for run in _BASE64.findall(plain) for skip in range(4))
        yield b"\n".join(base64.urlsafe_b64decode(run + b"A" * (-len(run) % 4)) for run in runs).decode(
            errors="replace"
        )


def _any_of(texts: Iterable[str]) -> Any:
    options = re2.Options()
    options.max_mem, options.literal = 256 << 20, False
    return re2.compile("|".join(map(re2.escape, sorted(texts, key=len, reverse=True))) or r"[^\s\S]", options)


class KnownValues:
    """In any letter case, spacing, punctuation and usual encoding. `values` maps each to the name of its kind."""

    def __init__(self, values: Mapping[str, str]) -> None:
        spaced = {_words(value).strip(): kind for value, kind in values.items()}
        squeezed = {value.replace(" ", ""): kind for value, kind in spaced.items()}
        self._long = {value: kind for value, kind in squeezed.items() if len(value) >= _SQUEEZED_FROM}
        short = {value: kind for value, kind in spaced.items() if value.replace(" ", "") not in self._long}
        self._short = {f" {value} ": kind for value, kind in short.items() if len(value) >= _MIN_LENGTH}
        self._find_long, self._find_short = _any_of(self._long).findall, _any_of(self._short).findall

    def __len__(self) -> int:
        return len(self._long) + len(self._short)

    def kinds_in(self, chunks: Iterable[bytes]) -> set[str]:
        found, tail = set[str](), b""
        for chunk in chunks if self else ():
            for text in map(_words, _readings(tail + chunk)):
                found.update(map(self._long.__getitem__, self._find_long(text.replace(" ", ""))))
                found.update(map(self._short.__getitem__, self._find_short(f" {text} ")))
            tail = chunk[-_OVERLAP:]
        return found
