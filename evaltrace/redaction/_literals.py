"""The policy's literals as one RE2 pattern, in each way that they may be spelt."""

import unicodedata
from collections.abc import Iterable, Iterator

import re2

from evaltrace.redaction._decoding import Unescaped
from evaltrace.redaction._hits import to_bytes


def _spellings(literal: str) -> Iterator[bytes]:
    for text in (literal, literal.lower(), literal.upper()):
        for form in ("NFC", "NFD"):
            data = to_bytes(unicodedata.normalize(form, text.strip()))
            for _ in range(3):  # A literal that holds an escape changes as the text around it is decoded.
                if len(data) >= 4:
                    yield data
                data = Unescaped(data).data


def literal_pattern(literals: Iterable[str]) -> bytes:
    forms = {form for literal in literals for form in _spellings(literal)}
    forms |= {to_bytes(literal).hex().encode() for literal in literals if len(literal) >= 8}
    patterns = (rb"[\s+]+".join(map(re2.escape, form.split())) for form in sorted(forms, key=len, reverse=True))
    return b"(?i)" + b"|".join(patterns)
