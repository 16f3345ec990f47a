"""Images, sound, video and PDFs, known by how they start. Searching one is slow, and finds only false hits."""

import re
from collections.abc import Iterator

from evaltrace.redaction._hits import Hit

NAME = "media"
LONG = 4096
_MIN_LENGTH = 64  # Of base64 that only its first bytes declare.
_IN_BASE64 = {
    "image/png": r"iVBORw0KGg",
    "image/jpeg": r"\\*/9j\\*/[247]|_9j_[247]",
    "image/gif": r"R0lGOD[dl]",
    "image/webp": r"UklGR[\w+/-]{6}XRUJQ",
    "image/tiff": r"SUkqAA|TU0AKg",
    "image/heif": r"AAAA[\w+/-][GW]Z0eXB(?:oZW|taW|hdm)",
    "audio/wav": r"UklGR[\w+/-]{6}XQVZF",
    "audio/mpeg": r"SUQz[AB][Agw]A",
    "audio/ogg": r"T2dnUwA",
    "audio/flac": r"ZkxhQ[w4]",
    "video/mp4": r"AAAA[\w+/-][GW]Z0eX",
    "video/webm": r"GkXfo",
    "application/pdf": r"JVBERi0[xy]",
}
_IN_BYTES = {
    "image/png": rb"\x89PNG\r\n\x1a\n",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8[79]a",
    "image/webp": rb"RIFF....WEBP",
    "image/tiff": rb"II\*\0|MM\0\*",
    "image/heif": rb"\0\0\0.ftyp(?:hei|mif|avi)",
    "audio/wav": rb"RIFF....WAVE",
    "audio/mpeg": rb"ID3[\2-\4]\0|\xff[\xfb\xf3\xf2]",
    "audio/ogg": rb"OggS\0",
    "audio/flac": rb"fLaC[\0\x80]",
    "video/mp4": rb"\0\0\0.ftyp",
    "video/webm": rb"\x1a\x45\xdf\xa3",
    "application/pdf": rb"%PDF-[12]\.",
}
_IN_REPR = {"image/png": r"\\+x89PNG", "image/jpeg": r"\\+xff\\+xd8\\+xff", "application/pdf": r"%PDF-[12]\."}
_TYPES = [*_IN_BASE64, *_IN_REPR]
_TYPE = r"(?:image|audio|video)\\*/[a-z0-9.+-]{1,24}|application\\*/pdf"
# In a data URL, or beside its type as the providers' APIs have it.
_DECLARED = (
    rf"({_TYPE})(?:;[\w=.-]+)*(?:;base64,|\\*[\"'], ?\\*[\"'](?:data|content|base64)\\*[\"']: ?\\*[\"'])"
    r"[\w+/\\-]{16}"
)
_OPENINGS = [*_IN_BASE64.values(), *(f"b'(?:{opening})" for opening in _IN_REPR.values())]
GATE = "|".join([*_OPENINGS, _DECLARED]).encode()
PATTERN = "|".join([*(f"({opening})" for opening in _OPENINGS), _DECLARED]).encode()
# What a marker of media says after its name.
DETAIL = r":(?:(?:image|audio|video)/[a-z0-9.+-]{1,24}|application/pdf):\d{1,10}"

_BYTES = re.compile(b"|".join(b"(%s)" % opening for opening in _IN_BYTES.values()), re.DOTALL)
_LINE = re.compile(rb"(?:[A-Za-z0-9+/_-]++|\\++/)*+")
_BREAK = re.compile(rb"(?:\r?\n|(?:\\++r)?\\++n)(?=[A-Za-z0-9+/])")
_STRETCH = re.compile(rb"[A-Za-z0-9+/_\\\r\n-]{128}")
_PADDING = re.compile(rb"={0,2}")
_REPR = re.compile(rb"(?:[^'\\]++|\\++.?)*+", re.DOTALL)


def _hit(start: int, end: int, media_type: str, size: int) -> Hit:
    return Hit(start, end, NAME, detail=f"{media_type}:{size}")


def may_be_in(data: bytes) -> bool:
    """Whether there is a long stretch of base64, judged from a few bytes here and there."""
    return any(_STRETCH.match(data, position) for position in range(LONG // 2, len(data), LONG))


def in_bytes(data: bytes) -> Hit | None:
    opening = _BYTES.match(data)
    return _hit(0, len(data), list(_IN_BYTES)[(opening.lastindex or 1) - 1], len(data)) if opening else None


def _end(pattern: re.Pattern[bytes], data: bytes, start: int) -> int:
    return match.end() if (match := pattern.match(data, start)) else start


def _base64_at(data: bytes, start: int) -> tuple[int, int]:
    """Its end, and how many characters it has. It goes on after a line break only while its lines are full."""
    count = 0
    while True:
        end = _end(_LINE, data, start)
        count += (width := end - start - data.count(b"\\", start, end))
        if width not in (60, 64, 76) or (start := _end(_BREAK, data, end)) == end:
            return _end(_PADDING, data, end), count


def in_text(pattern: "re.Pattern[bytes]", data: bytes) -> Iterator[Hit]:
    """`pattern` is `PATTERN`, compiled by RE2."""
    end = 0
    while match := pattern.search(data, end):
        index, start = (match.lastindex or 1) - 1, match.start()
        if index == len(_TYPES):
            end, count = _base64_at(data, start := match.end() - 16)
            media_type = match[index + 1].replace(b"\\", b"").decode()
            if count >= 16 and (count >= _MIN_LENGTH or data.endswith(b";base64,", 0, start)):
                yield _hit(start, end, media_type, count * 3 // 4)
        elif index >= len(_IN_BASE64):
            end = _end(_REPR, data, start := start + 2)
            if end - start >= _MIN_LENGTH:  # Or it is a program that looks for these bytes.
                yield _hit(start, end, _TYPES[index], end - start - 3 * data.count(b"\\x", start, end))
        else:
            end, count = _base64_at(data, start)
            if count >= _MIN_LENGTH and (not data[start - 1 : start].isalnum() or data[start - 2 : start] == b"\\n"):
                yield _hit(start, end, _TYPES[index], count * 3 // 4)
        end = max(end, match.start() + 1)
