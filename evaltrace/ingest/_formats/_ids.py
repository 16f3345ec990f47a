"""Trace and span ids, in the spellings that exporters use."""

import base64
import binascii
import re

from evaltrace._errors import InputError

TRACE, SPAN = 32, 16
_HEX = "0123456789abcdef"
_USUAL = re.compile("0*+[0-9a-f]++").fullmatch


def bad_id(digits: int) -> InputError:
    what = "trace" if digits == TRACE else "span"
    return InputError(f"a {what} id is missing or malformed.", f"It must be {digits} hex digits, not all zero.")


def optional_id(text: str, digits: int) -> str:
    """Lower-case hex, or "" for none."""
    if len(text) != digits or text.strip(_HEX):
        if len(text) == (24 if digits == TRACE else 12) and text.endswith("="):
            try:  # Tempo, and protobuf's own JSON.
                text = base64.b64decode(text.replace("-", "+").replace("_", "/"), validate=True).hex()
            except (binascii.Error, ValueError):
                raise bad_id(digits) from None
        text = text.lower().zfill(digits)  # Jaeger drops leading zeros.
        if len(text) != digits or text.strip(_HEX):
            raise bad_id(digits)
    return text if text.strip("0") else ""


def required_id(text: str, digits: int) -> str:
    if len(text) == digits and _USUAL(text):
        return text
    if found := optional_id(text, digits):
        return found
    raise bad_id(digits)
