"""A short keyed name for a value, so that one value has one marker."""

from typing import Any

from evaltrace._content import text_of
from evaltrace._digest import digest
from evaltrace.redaction._decoding import Unescaped
from evaltrace.redaction._hits import Hit, to_bytes, to_text
from evaltrace.redaction._recall import folded

DETAIL = r":[0-9a-f]{6}"
_TO_HEX = str.maketrans("ghijklmnop", "0123456789")
_GROUPED = frozenset(("card", "phone", "iban", "ssn"))


def of_value(detector: str, value: Any) -> str:
    data = value if isinstance(value, bytes) else to_bytes(text_of(value))
    if not data.startswith((b"{", b"[")):  # The digest has its own way to make equal JSON equal.
        data = folded(Unescaped(data).data).strip()
    if detector in _GROUPED:
        data = data.translate(None, b" ()./_-")
    return digest(to_text(data) if data.startswith((b"{", b"[")) else f"pseudonym {data.hex()}")[-6:].translate(_TO_HEX)


def named(data: bytes, hits: list[Hit]) -> list[Hit]:
    return [
        hit
        if hit.detail
        else Hit(hit.start, hit.end, hit.detector, detail=of_value(hit.detector, data[hit.start : hit.end]))
        for hit in hits
    ]
