"""Finding the values of keys in text. Each syntax has a gate, so text that has none of them is not parsed."""

import functools
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from evaltrace._content import MARKER, parse
from evaltrace.redaction._hits import Hit, to_text
from evaltrace.redaction._keyed import _markup, _nearby, _rows, _tables
from evaltrace.redaction._keyed._blocks import Label
from evaltrace.redaction._keyed._extent import value_after
from evaltrace.redaction._keyed._keys import EMPTY, Keys, could_be_secret, is_secret_key, looks_random, password_names
from evaltrace.redaction._policy import compile_pattern
from evaltrace.redaction._recall import is_bare_schema

_CLOSING = r"""(?:["'`]?\]?|[*_]{1,3}|</(?:b|strong|em|span|label)>| \([\w ]+\)\**|\[\]|" \[[\w=]+\])"""
_VERB = (
    r" (?:is|was|(?:(?:is|was|has been) )?(?:(?:re)?set|changed) to|ist|lautet|es|est|é|è|jest) "
    r"|は|是|为|는 |은 |[*_]* (?:-|—|–|->|→|\.\.\.\.+) "
)
# After a key: a colon or the like; a verb; the comma of a pair; or what leads from `name: key` to its `value:`.
_SEPARATOR = (
    rf"""{_CLOSING}\s*(?::=?|[!=]==?|\??=>?|：)|\?:|>|(?: for [\w@.-]+(?: [\w@.-]+)?)?(?:{_VERB}| is:)| (?i:string) ="""
    r"""|["'],(?:\s*["'][Vv]alue["']:)?|["']?(?:\r?\n\s*|, )value:|</name>\s*<value>"""
)
# These are words or signs of other things too, so a string must follow.
_OPERATOR = rb"""(\) =| (?i:(?:not )?(?:i?like|in)|<>|<-)) ?\(?N?["']"""
# With only a space between, the value must give itself away.
_BARE_NAMES = r"password|passwd|requirepass|cvv2?|cvc|security code|\bpin(?: code)?|_token|_secret|_key"
_BARE = rf"""(?i:({_BARE_NAMES})( ))[A-Za-z]*[\d"'`]"""
_SETTER = r"""([sS]et_?(?i:password|secret|token|api_?key))(\()["']"""
_FLAG_NAMES = r"(?:[\w-]*-)?(?:password|passwd|passphrase|(?:require)?pass|secret|token|(?:api|access|secret)-?key)"
_AFTER_FLAG = r"""( |["'],)"""
_PAIR_BEFORE = re.compile(
    rb"""(?:(?:\[|[\])],)\s*[\[(]|(?i:define|\b(?:set|put|add|with)\w*|header|env|fill|type)\( ?)b?["'][\w.#-]*\Z"""
)
_PAIR_AFTER = re.compile(rb"""["']?\s*[\])]""")
_KEY_BYTES = b"abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-"
_SCHEMA = re.compile(
    rb'\{\s*"(?:type|title|description|default|format|items|properties|[$]ref|\w+Of|additional\w+|m..Length)"'
)
_DOCUMENTED = re.compile(rb" \((?:str|bool|bytes|int|dict)\):")
_MARKER = MARKER.encode()
# In a tool's description, "address: The address to ship to" gives no one's address.
_DESCRIPTION = re.compile(
    rb"(?:\(?(?:str|string|int|dict|object|optional|required)\b|(?:The|An?|Their|Your) [a-z]+[ ']|Where |Which )"
)

Finder = Callable[[bytes], Iterable[Hit]]


class Fields(Keys):
    def __init__(self, designated: Sequence[str], *, secrets: bool, phones: bool) -> None:
        super().__init__(designated, secrets=secrets, phones=phones)
        self.finders: list[tuple[bytes, Finder]] = []
        separator = _SEPARATOR.encode()
        if names := self.names.get("field"):
            pattern = rb"(%s)(?:\.\w+)*(?:(%s)|%s)|(--%s)%s" % (
                names,
                separator,
                _OPERATOR,
                names,
                _AFTER_FLAG.encode(),
            )
            self._add(pattern, functools.partial(self._after_keys, "field"))
        if names := self.names.get("secret_field"):
            others = rf"""(?i:(--{_FLAG_NAMES})){_AFTER_FLAG}|{_BARE}|{_SETTER}"""
            self._add(
                b"(%s)(?:(%s)|( <-) [\"'])|%s" % (names, separator, others.encode()),
                functools.partial(self._after_keys, "secret_field"),
            )
            self._add(names := password_names(), _nearby.find, names + _nearby.GATE_END)
        if self.names:
            names = b"(?:%s)" % b"|".join(self.names.values())
            for syntax in (_markup, _rows, _tables):
                gate, pattern = (
                    one.replace(b"KEY", names) for one in (syntax.GATE, getattr(syntax, "PATTERN", syntax.GATE))
                )
                self._add(pattern, functools.partial(syntax.find, self), gate)

    def _add(self, pattern: bytes, find: Callable[[Any, bytes], Iterable[Hit]], gate: bytes = b"") -> None:
        compiled = functools.cache(lambda: compile_pattern(pattern, latin1=True))
        self.finders.append((gate or pattern, lambda data: find(compiled(), data)))

    def _after_keys(self, detector: str, pattern: Any, data: bytes) -> Iterator[Hit]:
        position = 0
        while match := pattern.search(data, position):
            name, separator = (group for group in match.groups() if group is not None)
            position = match.end(match.lastindex)
            before = data[max(0, match.start() - 64) : match.start()]
            if (key := self._key(detector, before, name, separator)) is None or _is_no_key(separator, data, position):
                continue
            start, end, harmless = value_after(
                data, Label(match.start(), key, separator, position, detector == "field")
            )
            value, position = data[start:end], max(end, position)
            if (
                harmless
                or (value == key and key.isupper())
                or value.lower() in EMPTY
                or (_SCHEMA.match(value) and is_bare_schema(parse(to_text(value))))
            ):
                continue
            if separator.endswith(b",") and not name.startswith(b"--") and not self._is_pair(data, start, end):
                continue
            bare = data[start - 1 : start] not in b"\"'`"
            if detector == "field":
                yield Hit(start, end, detector, None if bare and _DESCRIPTION.match(value) else value)
            elif _is_secret(key, separator, value, bare):
                # A bare word may be a variable's name, and must not be removed all through the run.
                is_word = value.replace(b"_", b"").isalpha() and bare and len(value) < 12
                yield Hit(start, end, detector, None if is_word else value)

    def _is_pair(self, data: bytes, start: int, end: int) -> bool:
        return bool(_PAIR_AFTER.match(data, end)) and not _rows.is_heading(self, data[start:end])

    def _key(self, detector: str, before: bytes, name: bytes, separator: bytes) -> bytes | None:
        """The whole key that ends in `name`, or None if it is no key of this detector's."""
        if name.startswith(b"--"):
            return name
        prefix = before[len(before.rstrip(_KEY_BYTES)) :]
        if before.endswith((_MARKER + prefix, b":param " + prefix)) or (
            separator.endswith(b",") and not _PAIR_BEFORE.search(before)
        ):
            return None
        if separator == b">" and not re.search(rb"<(?:\w+:)?%s\Z" % prefix, before):
            return None
        key = (prefix + name).lstrip(b"-")
        if detector == "field":
            return key if not prefix.strip(b"-_") or self.designates(to_text(key)) else None
        return key if is_secret_key(to_text(key)) else None


def _is_no_key(separator: bytes, data: bytes, end: int) -> bool:
    """The colon starts a docstring's ":param" on the next line, or follows a documented parameter's type."""
    if b"\n" in separator and separator.rstrip(b":").isspace():
        return data[end : end + 1].isalpha()
    return bool(_DOCUMENTED.fullmatch(separator) and re.match(rb" \w+ \w", data[end : end + 40]))


def _is_secret(key: bytes, separator: bytes, value: bytes, bare: bool) -> bool:
    text = to_text(value)
    if separator.lstrip(b"*_") in (b" ", b" - ", b" -> ", " → ".encode()) and not key.startswith(b"--"):
        if re.search(rb"(?i)cv[vc]|code|pin", key):
            return text.isdigit() and 3 <= len(text) <= 8 and could_be_secret(to_text(key), text)
        if not (looks_random(text, 6) or (not bare and len(text) > 3 and not re.search(r"^\W|\s", text))):
            return False
    return could_be_secret(to_text(key), text)
