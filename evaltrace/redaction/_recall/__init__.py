"""What `Memory` needs: which values are worth keeping, and finding them again however they are spelt."""

from evaltrace.redaction._recall._dates import Date, dates_near, readings, year_spellings
from evaltrace.redaction._recall._folding import Folded, folded
from evaltrace.redaction._recall._leaves import is_bare_schema, is_meant, leaves, leaves_in_text
from evaltrace.redaction._recall._needles import NEEDLE_LENGTH, Needles

__all__ = [
    "NEEDLE_LENGTH", "Date", "Folded", "Needles", "dates_near", "folded", "is_bare_schema", "is_meant",
    "leaves", "leaves_in_text", "readings", "year_spellings",
]  # fmt: skip
