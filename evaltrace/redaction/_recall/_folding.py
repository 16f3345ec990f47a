"""One spelling for text that differs only in case, accents or spacing, and the way back to the original bytes."""

import bisect
import functools
import re
import unicodedata

_ASCII = bytes.maketrans(b"ABCDEFGHIJKLMNOPQRSTUVWXYZ+\t\n\r", b"abcdefghijklmnopqrstuvwxyz    ")
_ACCENTS = re.compile("[\u0300-\u036f]+")
_GAPS = re.compile(rb"  +")
_PIECE = re.compile(rb"[ +\t\n\r]{2,}|[\xc2-\xdf][\x80-\xbf]|[\xe0-\xef][\x80-\xbf]{2}|[\xf0-\xf4][\x80-\xbf]{3}")


def folded(data: bytes) -> bytes:
    data = data.translate(_ASCII)
    if b"  " in data:
        data = _GAPS.sub(b" ", data)
    if data.isascii():
        return data
    text = _ACCENTS.sub("", unicodedata.normalize("NFKD", data.decode(errors="surrogateescape")).casefold())
    return text.replace("\u0131", "i").replace("\u2019", "'").encode(errors="surrogateescape")


@functools.lru_cache(8192)
def _folded_length(piece: bytes) -> int:
    return len(folded(piece))


class Folded:
    def __init__(self, source: bytes) -> None:
        self._source, self.data = source, folded(source)

    @functools.cached_property
    def _shifts(self) -> tuple[list[int], list[int]]:
        """Where each piece that changed its length ends, before and after."""
        before, after = [0], [0]
        if not self._source.isascii() or len(self._source) != len(self.data):
            for piece in _PIECE.finditer(self._source):
                old = len(piece[0])
                if (new := _folded_length(piece[0]) if old < 5 else 1) != old:
                    after.append(after[-1] + piece.start() - before[-1] + new)
                    before.append(piece.end())
        return before, after

    def origin(self, start: int, end: int) -> tuple[int, int]:
        (before, after), source = self._shifts, self._source
        start, end = (
            min(before[index] + at - after[index], before[index + 1] if index + 1 < len(before) else len(source))
            for at in (start, end)
            for index in [bisect.bisect_right(after, at) - 1]
        )
        for _ in range(3):  # Never inside a character.
            start -= 0 < start < len(source) and source[start] & 0xC0 == 0x80
            end += end < len(source) and source[end] & 0xC0 == 0x80
        return start, end
