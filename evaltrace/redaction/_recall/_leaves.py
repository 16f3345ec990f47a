"""The parts of a designated value that could tell who someone is. The rest must stay readable elsewhere."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from evaltrace._content import MALFORMED, parse
from evaltrace.redaction._hits import to_bytes, to_text

_TYPES = frozenset(("string", "object", "array", "integer", "number", "boolean", "null", "str", "int", "dict"))
_DESCRIBING = frozenset(
    "type $ref anyOf oneOf allOf description title format pattern properties items required nullable enum deprecated "
    "additionalProperties minLength maxLength minimum maximum minItems maxItems readOnly writeOnly".split()
)
_SAMPLES = frozenset(("default", "example", "examples", "const"))
# What stands in for a value, anywhere.
_NO_VALUE = (
    _TYPES
    | frozenset(
        "none nil nan true false yes n/a unknown undefined missing required optional empty redacted hidden tbd".split()
    )
    | {"not provided", "not set", "not available", "not specified", "same as above", "on file"}
)
_EVERYDAY = frozenset(
    "shipping billing mailing delivery postal home work office business personal residential commercial primary "
    "secondary default other current previous permanent temporary preferred active inactive pending verified "
    "unverified valid invalid confirmed approved enabled disabled open closed new old standard express mobile "
    "landline email phone domestic international local public private basic bearer user admin customer guest "
    "house apartment front back door left right all any same high low medium manual automatic unchanged".split()
)
_TWO_LETTER_WORDS = frozenset(
    b"am an as at be by do go he hi id if in is it me my no of oh ok on or so to up us we al da de du el en es et la "
    b"le ll mi ms re se un ve".split()
)
_SORTING_KEY = re.compile(
    r"(?i)(?:type|kind|status|category|role|source|method|mode|usage|purpose|label|level|format|scope|verified|valid"
    r"|default|primary|preferred|currency|language|locale|tags?)\Z|\A(?:use|is_.*|has_.*)\Z"
)
_NAMING_KEY = re.compile(r"(?i)name|first|last|given|family|city|town|street|line|pass|secret")
_WORDS = re.compile(rb"[A-Za-z _-]{1,24}")
_SENTENCE_START = re.compile(rb"""(?:\A|(?<!M[rs])(?<!Mrs)(?<!Dr)[.!?"\n]|\\n)[ *-]*\Z""")

_CONTAINER = re.compile(rb"(?:[A-Z]\w{0,60})?\(|[\[{]")
_TOKEN = re.compile(
    rb"""(?:"((?:[^"\\]++|\\.?)*+)"?|'((?:[^'\\]++|\\.?)*+)'?|([^\s,:=()\[\]{}"'][^\n,:=()\[\]{}"]*+))(\s*+[:=(])?""",
    re.DOTALL,
)
_LINE = re.compile(rb"""[ \t]*+(?:[-*] ++)?(?:[*"']*+([\w -]{1,40})[*"']*+:\**+(?: ++|\Z))?(.*)""")
_ELEMENT = re.compile(rb"<([\w:.-]++)[^<>]*+>([^<]++)")
_SCHEMA_TEXT = re.compile(rb"""["']?type["']?\s*+[:=]\s*+["']?(?:string|object|array|integer|number|boolean)\b""")


def _is_schema(value: Any) -> bool:
    if not isinstance(value, Mapping) or not value.keys() <= _DESCRIBING | _SAMPLES:
        return False
    kinds = kind if isinstance(kind := value.get("type"), list) else [kind]
    return all(str(one).lower() in _TYPES for one in kinds) or not value.keys().isdisjoint(
        ("$ref", "anyOf", "oneOf", "allOf")
    )


def is_bare_schema(value: Any) -> bool:
    """It describes a field, and gives no value for it, at any depth."""
    if not _is_schema(value):
        return False
    pending = [value]
    while pending:
        if isinstance(part := pending.pop(), Mapping):
            if any(part.get(key) not in (None, "") for key in (*_SAMPLES, "enum")):
                return False
            pending += part.values()
        elif isinstance(part, list):
            pending += part
    return True


def _tells(key: str | None, leaf: bytes) -> bool:
    """`key` is None for a value that is designated by itself, and not as a part of an object."""
    if not _WORDS.fullmatch(leaf) and leaf.lower() != b"n/a":
        return True
    word = leaf.decode().strip().lower()
    if word in _NO_VALUE:
        return False
    return key is None or not (_SORTING_KEY.search(key[-40:]) or (word in _EVERYDAY and not _NAMING_KEY.search(key)))


def is_meant(written: bytes, before: bytes) -> bool:
    """For a remembered value of two letters: "IN" is the state and "Mr He" the name, but "in" and "He said" are not."""
    if written.lower() not in _TWO_LETTER_WORDS:
        return True
    return written.isupper() or (written.istitle() and not _SENTENCE_START.search(before))


def leaves(value: Any) -> Iterator[bytes]:
    pending: list[tuple[str | None, Any]] = [(None, value)]
    seen: set[int] = set()  # A value may hold itself.
    while pending:
        key, value = pending.pop()
        if isinstance(value, Mapping | list | tuple):
            if id(value) not in seen and not _is_schema(value):
                seen.add(id(value))
                items = (
                    [(str(k), v) for k, v in value.items()] if isinstance(value, Mapping) else [(key, v) for v in value]
                )
                pending += reversed(items)
        elif value is not None and not isinstance(value, bool):
            yield from leaves_in_text(value if isinstance(value, bytes) else to_bytes(str(value)), key)


def leaves_in_text(source: bytes, key: str | None = None) -> Iterator[bytes]:
    """`source` is a value as it was written, and may be JSON, a repr, a block of YAML or elements of XML."""
    source = source.strip()
    parts: list[tuple[str | None, bytes]] = []
    if _CONTAINER.match(source):
        if source[:1] in b"[{" and (parsed := parse(to_text(source))) is not MALFORMED:
            yield from leaves(parsed)
            return
        name = ""
        for *groups, separator in _TOKEN.findall(source):
            if separator:
                name = name if separator.endswith(b"(") else to_text(b"".join(groups))
            else:
                parts.append((name, b"".join(groups)))
        if not source.endswith((b")", b"]", b"}")):  # As in "(415) 555-0132".
            parts = [(key, source), *(part for part in parts if part[0])]
    elif source.startswith(b"<") and (elements := _ELEMENT.findall(source)):
        parts = [(name.decode(), text) for name, text in elements]
    elif b"\n" in source:
        lines = (line for line in map(_LINE.match, source.splitlines()) if line)
        parts = [((line[1] or b"").decode(), line[2].strip(b"\"', ")) for line in lines]
    else:
        parts = [(key, source)]
    if not _SCHEMA_TEXT.search(source):
        yield from (leaf for name, leaf in parts if _tells(name, leaf.strip()))
