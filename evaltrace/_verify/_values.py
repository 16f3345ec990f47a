"""Searching for known values. It shares no code with the filter, so that it can see what the filter missed."""

import base64
import contextlib
import datetime
import html
import re
import unicodedata
import zlib
from collections.abc import Iterable, Iterator, Mapping
from typing import Any
from urllib.parse import unquote_plus

import re2

_OVERLAP, _SLICE, _MAX_LAYERS = 8 << 10, 32 << 10, 2
_SQUEEZED_FROM, MIN_LENGTH = 8, 4  # A shorter value must stand as a word, or it would be found by chance.
_MAX_LENGTH = 200  # Of a longer value the start is enough, and it fits in the overlap however it is encoded.
_PACKED = re.compile(rb"\x1f\x8b\x08|\x78[\x01\x5e\x9c\xda]")
_ESCAPE = re.compile(r"\\++(?:u([0-9a-fA-F]{4})|x([0-9a-fA-F]{2})|[nrt])|(\\++)")
_ENTITY = re.compile(r"&#?\w{1,10};")
_BASE64 = re.compile(rb"[A-Za-z0-9+/_-]{8,}(?:(?<=[A-Za-z0-9+/]{60})\r?\n[A-Za-z0-9+/]+)*")
_HEX = re.compile(rb"[0-9A-Fa-f]{8,}")
_BINARY, _LONG_TOKEN = re.compile("[\0-\x08\ufffd]"), re.compile(r"[\w+/-]{40,}")
_ACCENT, _NOT_A_LETTER = re.compile("[\u0300-\u036f]"), re.compile(r"[\W_]+")
_DATES = (
    "{0:%d/%m/%Y}", "{0:%m/%d/%Y}", "{0.day}/{0.month}/{0.year}", "{0.month}/{0.day}/{0.year}", "{0:%B %d %Y}",
    "{0:%B} {0.day} {0.year}", "{0:%b} {0.day} {0.year}", "{0.day} {0:%B %Y}", "{0.day} {0:%b %Y}", "{0:%b %d %Y}",
    "{0.year} {0.month} {0.day}",
)  # fmt: skip


def _words(text: str) -> str:
    return _NOT_A_LETTER.sub(" ", _ACCENT.sub("", unicodedata.normalize("NFKD", text).casefold()))


class Unpacker:
    """Turns a stream's chunks into overlapping windows on it, and on any gzip or zlib data inside it."""

    def __init__(self, layers: int = _MAX_LAYERS) -> None:
        self._layers, self._tail = layers, b""
        self._unfinished: list[tuple[Any, Unpacker]] = []

    def windows(self, chunk: bytes) -> Iterator[bytes]:
        if not chunk:
            return
        old, window = len(self._tail), self._tail + chunk
        members = [(old, *member) for member in self._unfinished]
        self._tail, self._unfinished = window[-_OVERLAP:], []
        yield window
        for found in _PACKED.finditer(window, max(0, old - 2)) if self._layers else ():
            if found.end() > old:
                members.append((found.start(), zlib.decompressobj(32 + zlib.MAX_WBITS), Unpacker(self._layers - 1)))
        for start, inflater, inner in members:
            with contextlib.suppress(zlib.error):  # Those first bytes also occur by chance.
                for at in range(start, len(window), _SLICE):
                    yield from inner.windows(inflater.decompress(window[at : at + _SLICE]))
                    if inflater.eof:
                        break
                else:
                    self._unfinished.append((inflater, inner))


def _unescaped(text: str) -> str:
    text = _ESCAPE.sub(lambda found: found[3] or chr(int(found[1] or found[2] or "20", 16)), text)
    return _ENTITY.sub(lambda found: html.unescape(found[0]), unquote_plus(text))


def _readings(data: bytes) -> Iterator[str]:
    yield (text := data.replace(b"\0", b"").decode(errors="replace"))
    if (plain := _unescaped(text)) != text:
        yield plain
        yield plain.encode("latin-1", "replace").decode(errors="replace")  # The repr of bytes.
    if b"\0" in data or "\ufffd" in text:
        yield data.decode("latin-1")
        yield from (data[skip:].decode(order, "replace") for skip in (0, 1) for order in ("utf-16-le", "utf-16-be"))
    runs = (b"".join(run.split())[skip:] for run in _BASE64.findall(data) for skip in range(4))
    decoded = [base64.urlsafe_b64decode(run + b"A" * (-len(run) % 4)) for run in runs]
    digits = (run[skip:] for run in _HEX.findall(data) for skip in range(2))
    decoded += [bytes.fromhex(run[: len(run) & ~1].decode()) for run in digits]
    for inner in Unpacker().windows(b"\n".join(decoded)):
        yield (text := inner.decode(errors="replace"))
        yield _unescaped(text)


def _spellings(value: str) -> Iterator[str]:
    yield value
    if re.match(r"\d{4}-\d\d-\d\d", value):
        with contextlib.suppress(ValueError):
            yield from (form.format(datetime.date.fromisoformat(value[:10])) for form in _DATES)


def _any_of(texts: Iterable[str]) -> Any:
    options = re2.Options()
    options.max_mem, options.literal = 256 << 20, False
    return re2.compile("|".join(map(re2.escape, sorted(texts, key=len, reverse=True))) or r"[^\s\S]", options)


def is_searchable(value: str) -> bool:
    words = _words(value).strip()
    # Two characters make a whole name in Chinese, Japanese or Korean.
    return len(words) >= MIN_LENGTH or (len(words) > 1 and min(words) >= "\u1100")


class KnownValues:
    """In any letter case, spacing, punctuation and usual encoding. `values` maps each to the name of its kind."""

    def __init__(self, values: Mapping[str, str]) -> None:
        self._long: dict[str, str] = {}
        self._short: dict[str, str] = {}
        for value, kind in values.items():
            for words in (_words(one).strip() for one in _spellings(value) if is_searchable(one)):
                if len(squeezed := words.replace(" ", "")) >= _SQUEEZED_FROM or min(squeezed) >= "\u1100":
                    self._long[squeezed[:_MAX_LENGTH]] = kind
                else:
                    self._short[f" {words} "] = kind
        # Three letters turn up by chance in binary data, so a name such as Mia is looked for only in plain text.
        spaced = ((_words(value).strip(), kind) for value, kind in values.items())
        self._tiny = {words: kind for words, kind in spaced if len(words) == MIN_LENGTH - 1 and words.isalpha()}
        self._find_long, self._find_short = _any_of(self._long).findall, _any_of(self._short).findall

    def watching(self, chunks: Iterable[bytes], found: set[str]) -> Iterator[bytes]:
        """Passes the chunks on to another search, and adds the kinds that are in them to `found`."""
        unpacker = Unpacker()
        for chunk in chunks:
            for window in unpacker.windows(chunk) if self._long or self._short or self._tiny else ():
                if self._tiny and not _BINARY.search(text := window.decode(errors="replace")):
                    words = _words(_unescaped(_LONG_TOKEN.sub(" ", text))).split()
                    found.update(self._tiny[word] for word in self._tiny.keys() & words)
                for text in map(_words, _readings(window)):
                    found.update(map(self._long.__getitem__, self._find_long(text.replace(" ", ""))))
                    found.update(map(self._short.__getitem__, self._find_short(f" {text} ")))
            yield chunk

    def kinds_in(self, chunks: Iterable[bytes]) -> set[str]:
        found = set[str]()
        for _ in self.watching(chunks, found):
            pass
        return found
