"""A password some words after its name, as in "the password for the guest network is Vx7qLm2pTz", in any language."""

import re
from collections.abc import Iterator
from typing import Any

from evaltrace.redaction._hits import Hit

_MAX_WORDS = 7
# What follows the name. A letter beside a digit is rare in prose, so little text that is clean gets past it.
GATE_END = rb"(?:[^\s:=]*|[a-z\x80-\xff]+:)(?:\s+\S+){0,%d}\s+\S*(?:[A-Za-z]\d|\d[A-Za-z])" % (_MAX_WORDS - 1)
_REST_OF_NAME = re.compile(rb"[a-z\x80-\xff]{0,6}+[*_`\"']{0,3}+(?P<colon>[:=])?(?=\s)")
_WORD = re.compile(rb"""(\s{1,8}+)(?:[*`"'(]|\xe2\x80[\x98\x9c\x9e]|\xc2\xab)*+([^\s"`]{1,80}+)["`]?[^\s"]{0,4}+""")
_FENCE = re.compile(rb"\s{1,8}+```\w{0,12}+(?=\s)")
_ENDING = re.compile(rb"(?:[*'.,;)]|\\+[nr]?|\xe2\x80[\x99\x9c\x9d]|\xc2\xbb)+\Z")
_MIXED = re.compile(rb"(?=.*[a-z])(?=.*\d)(?=.*[A-Z!#$%^&*])[A-Za-z0-9][A-Za-z0-9!#$%^&*@?+_-]{7,63}")
_IDENTIFIER = re.compile(rb"(?:i?[A-Z]*+[a-z]{2,}+|[A-Z]{2,}+|[vV]?\d{1,3}+(?!\d)|[_-])++")  # Such as OAuth2Scheme.
_ID_PREFIXES = (b"req_", b"msg_", b"call_", b"toolu_", b"chatcmpl-")
_ANOTHER_THING = re.compile(rb"(?i)\W*+(?:\w*ids?|user(?:name)?|login|ticket|order|ref|reference|request|case)\W*+")


def find(names: Any, data: bytes) -> Iterator[Hit]:
    for name in names.finditer(data):
        # Directly before a colon it is a key, and the syntax says where its value is.
        if not (rest := _REST_OF_NAME.match(data, name.end())) or (rest["colon"] and data[name.end()] in b":=*_`\"'"):
            continue
        position, is_another = rest.end(), False
        for place in range(_MAX_WORDS):
            fence = _FENCE.match(data, position)
            word = _WORD.match(data, fence.end() if fence else position)
            if not word or (place and b"\n" in word[1] and data[position - 1] != ord(":")):
                break
            value, position = _ENDING.sub(b"", word[2]), word.end()
            if _MIXED.fullmatch(value) and not (
                is_another or _IDENTIFIER.fullmatch(value) or value.startswith(_ID_PREFIXES)
            ):
                yield Hit(word.start(2), word.start(2) + len(value), "secret_field", value)
                break
            if word[0].endswith((b".", b"?", b"!")):
                break
            is_another = bool(_ANOTHER_THING.fullmatch(word[2]))
