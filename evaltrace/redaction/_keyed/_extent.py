"""Where the value after a key starts and ends, in prose, Markdown, YAML, a repr, a query, a header or a program."""

import re

from evaltrace.redaction._hits import to_text
from evaltrace.redaction._keyed._blocks import BLOCK_OPENING, SENTENCE, WORD, Extent, Label, block, line_start
from evaltrace.redaction._keyed._code import TYPE, is_code, is_placeholder
from evaltrace.redaction._keyed._keys import looks_random

_IN_JSON = re.compile(rb' ?(?:"((?:[^"\\]++|\\.)*+)"(?=[,}])|[{\[](?="))')
_BLANKS = re.compile(rb"[ \t]*+")
_SPACE = re.compile(rb"[ \t]*+(?:[\r\n]\s*+(?=[\"'{\[])(?!\"\"\"))?")
# The end of the label's emphasis, a YAML anchor or tag, and the tags between a label and its value.
_DECORATION = re.compile(
    rb"(?:[*_]{1,3}(?=\s|\\[nrt]|\"|\Z))?(?:[ \t]++|\xc2\xa0|&nbsp;|!!\w++|&[a-z_]++(?=\s)"
    rb"|</?(?:b|i|em|strong|span|code|kbd|tt|samp|font|br|label|pre)(?: [^<>]{0,200}+)?/?>)*+"
)
_ANNOTATION = re.compile(rb"(?:%s|[A-Z][a-zA-Z]{1,30})(?: ?\| ?\w{1,20}){0,3} ?= ?(?!=)" % TYPE)
QUOTED = re.compile(
    rb'''[bfru@]?(?:"""(.*?)(?:"""|\Z)|\'\'\'(.*?)(?:\'\'\'|\Z)|"((?:[^"\\]++|\\.?|" ?\+ ?")*+)"?'''
    rb"""|'((?:[^'\\]++|\\.?|''|' ?\+ ?')*+)'?)""",
    re.DOTALL,
)
# The label was the end of a string, as in input("Password: ").
_STRING_END = re.compile(rb"""["'](?:\)+(?:[\s;.,:"\\]|\Z)|, |, ?"\w+":| ?\+ |;?\r?\n|[}\]]+(?:[,\s]|\Z))""")
_MARKED_UP = re.compile(
    rb"\s{0,8}```\w*+\s*+([^`]++)```|`([^`\n]++)`|\*{1,3}([^\s*][^\n*]*+)\*{1,3}(?![^\s.,;)|])|<!\[CDATA\[([^\]]*+)"
    rb"|(?:\xe2\x80[\x98\x9c\x9e]|\xc2\xab ?|\xe3\x80\x8c)(.{1,200}?)(?:\xe2\x80[\x99\x9c\x9d]| ?\xc2\xbb|\xe3\x80\x8d)"
)
_NESTING = re.compile(rb""""(?:[^"\\]++|\\.?)*+"?|'(?:[^'\\]++|\\.?)*+'?|[\[\]{}()]""", re.DOTALL)
_CONSTRUCTOR = re.compile(rb"(?:[A-Z]\w{0,60})?\(|[\[{]")
_WRAPPED = re.compile(
    rb"(?:new )?(?:Secret\w*|String(?:::from|::new)?|\w*Credential|\[\]byte"
    rb"|Some|Buffer\.from|Field|ConvertTo-SecureString"
    rb"|(?i:md5|sha\d*|crypt|\w*hash\w*))"
    rb"[( ](?:default=)?(?=b?[\"'])|\(\r?\n *+(?=[bf]?[\"'])"
)
# What is used when a variable is not set.
_FALLBACK = re.compile(
    rb"""[\w.]{0,40}(?:(?i:env|get|fetch)\(["'][\w.-]++["'], ?(?:default=)?"""
    rb"""|[\w.\[\]()"']{1,80} (?:\|\||\?\?|or) )(?=["'])"""
)
_SHELL_FALLBACK = re.compile(rb"\$\{\w++:[-=]?([^}$?-][^}]{0,200}+)\}")
_FILLED = re.compile(rb"""["'][^"',)\s]|(?<!\w\[)\d""")
_SCALAR = re.compile(rb"[^\s,}\])]*")
# A quote, a bracket or a backslash in the middle of a word is a part of it.
_TOKEN = re.compile(
    rb"""(?:[^\s"'&;,<\\`\xe3\xef]|[&;,](?![\w.-]{1,40}=|[\s"'\xe3-\xed]|\Z)|["'`](?=\w)"""
    rb"""|<(?!/|\w{1,10}(?: ?/?>| \w+=))|\\(?![nrt"'\\]|\s)|\xe3(?![\x80-\x83])|\xef(?!\xbc))*+"""
)
_REST_OF_LINE = re.compile(rb"""(?:[^\r\n"\\<]|\\[^nr"]|<(?!/|br))*+""")
_UNTIL_NEXT_PAIR = re.compile(rb"""(?:[^\r\n"\\&;, ]|[&;, ](?! ?[\w.-]{1,40}=))*+""")
_KOREAN_ENDING = re.compile("(?:입니다|이에요|예요)\\Z".encode())  # "It is", with no space before it.
_ELEMENT = re.compile(rb"[^<]*")


def _end_of(pattern: re.Pattern[bytes], data: bytes, start: int) -> int:
    return match.end() if (match := pattern.match(data, start)) else start


def _group(match: re.Match[bytes]) -> Extent:
    start, end = match.span(match.lastindex or 0)
    value = match[match.lastindex or 0]
    is_template = (
        match[0][:1] in b"f`" and b"{" in value and not re.search(rb"\w{9}", re.sub(rb"\{[^{}]*+\}", b" ", value))
    )
    return Extent(start, end, is_template or is_placeholder(value))


def value_after(data: bytes, label: Label) -> Extent:
    separator = label.separator
    if separator == b'":' and (plain := _IN_JSON.match(data, label.end)):  # By far the most usual.
        return _group(plain) if plain.lastindex else Extent(plain.end() - 1, _end_of_nesting(data, plain.end() - 1))
    if separator.endswith(b">") and b"=" not in separator and separator != b" <>":
        cdata = data.startswith(b"<![", label.end) and _MARKED_UP.match(data, label.end)
        end = _end_of(_ELEMENT, data, label.end)
        # With no closing tag, as in "user:<password>@host", it is a blank to fill in.
        is_blank = data[end : end + 2] not in (b"</", b"") or data[label.end : label.end + 1] in b'@"'
        return _group(cdata) if cdata else Extent(label.end, label.end if is_blank else end)
    space = _BLANKS if separator == b":" else _SPACE  # After a colon, the next line may be a docstring.
    start = _end_of(space, data, label.end)
    if not (separator.endswith(b":") and _ANNOTATION.match(data, start)):
        start = _end_of(space, data, _end_of(_DECORATION, data, label.end))
    if separator[:1] not in b"\"'" and _STRING_END.match(data, start):
        return Extent(start, start, True)
    spaced = separator.endswith((b" =", b":="))
    if separator.endswith(b":") and (annotation := _ANNOTATION.match(data, start)):
        start, spaced = annotation.end(), True
    if wrapped := _WRAPPED.match(data, start) or _FALLBACK.match(data, start):
        start = wrapped.end()
    if quoted := QUOTED.match(data, start) or _MARKED_UP.match(data, start) or _SHELL_FALLBACK.match(data, start):
        return _group(quoted)
    if separator.endswith(b":") and (opening := BLOCK_OPENING.match(data, start)):
        return block(data, label, opening)
    return _unquoted(data, label, start, spaced)


def _unquoted(data: bytes, label: Label, start: int, spaced: bool) -> Extent:
    separator = label.separator
    in_json = separator.endswith(b":") and separator.startswith((b'"', b"'"))
    opening = _CONSTRUCTOR.match(data, start)
    is_repr = opening and len(opening[0]) > 1 and not spaced
    if b"==" in separator or b"!=" in separator or (not is_repr and is_code(data, start, label.key, spaced=spaced)):
        return Extent(start, start, True)
    if opening:
        end = _end_of_nesting(data, opening.end() - 1)
        if data[end : end + 1].isalnum() or (data[start] == ord("(") and re.match(rb" \w", data[end : end + 2])):
            return _words(data, label, start)  # The brackets are a part of it, or an aside before it.
        is_empty = not (in_json or _FILLED.search(data, start, end) or (label.designated and not spaced))
        if is_empty or (spaced and len(opening[0]) > 1):
            return Extent(start, opening.end() if end - start < 200 else end, True)
        return Extent(start, end)
    return Extent(start, _end_of(_SCALAR, data, start)) if in_json else _words(data, label, start)


def _words(data: bytes, label: Label, start: int) -> Extent:
    separator, key = label.separator, label.key.lower()
    end = _end_of(_TOKEN, data, start)
    value = data[start:end]
    # A label in bold or before a row of dots is as plain as one before a colon.
    is_label = label.designated and separator.startswith((b"**", b" ....")) and not value.islower()
    if not (is_label or re.search(rb"[:=]|\xef\xbc\x9a", separator)):  # A verb, or just a space.
        value = _KOREAN_ENDING.sub(b"", value.rstrip(b".!?").removesuffix(b":"))
        if value.replace(b"-", b"").isalpha() and not key.startswith(b"--"):
            return Extent(start, start, True)
        if label.designated and any(map(str.isdigit, to_text(value))) and not key.startswith(b"--"):
            end = _end_of(
                re.compile(rb"(?:,? (?:[A-Z0-9][\w'-]*+|\xc3[\x80-\x9e]\w*+)){0,8}"), data, start + len(value)
            )
            return Extent(start, end)
        return Extent(
            start, start + len(value), value.startswith(b"-") or not (value.isascii() or re.search(rb"\d", value))
        )
    if label.designated or (b"=" not in separator and key.endswith((b"authorization", b"cookie"))):
        end = _end_of(_UNTIL_NEXT_PAIR if b"=" in separator else _REST_OF_LINE, data, start)
        return Extent(start, start + len(data[start:end].rstrip()))
    if b"=" in separator and not separator.endswith(b" ="):
        return Extent(start, end)
    return _among_words(data, label, start, end)


def _among_words(data: bytes, label: Label, start: int, end: int) -> Extent:
    """A passphrase has spaces in it, and an aside may stand before a password."""
    value = data[start:end]
    if value.startswith(b"~~") and (new := WORD.match(data, end)):  # The old one, struck out before the new.
        return Extent(start, new.end(1))
    if data[end : end + 1] != b" ":
        return Extent(
            start, end, label.key.lower() == b"token" and value.isalpha() and value.islower() and len(value) < 12
        )
    line = data[start : start + 200]
    line = line[: _end_of(_REST_OF_LINE, line, 0)].partition(b" #")[0].rstrip()
    is_phrase = len(line) < 190 and not SENTENCE.search(line) and b"=" not in line
    if is_phrase and not re.search(rb"(?i)token|key|auth|pin|otp|cv[vc]|secret", label.key) and line_start(data, label):
        return Extent(start, start + len(line))
    if not (value.strip(b"(),").isalpha() and len(value) < 12) and value not in (b"-", b"->", b"=>"):
        return Extent(start, end)
    for _ in range(4):
        if not (word := WORD.match(data, end)):
            break
        if looks_random(to_text(found := word[1].rstrip(b".,;)")), 8) and not re.search(rb"[=/]|^\d+-", found):
            return Extent(word.start(1), word.start(1) + len(found))
        end = word.end()
    return Extent(start, start, True)


def _end_of_nesting(data: bytes, start: int) -> int:
    depth = 0
    for token in _NESTING.finditer(data, start):
        depth += (token[0] in b"[{(") - (token[0] in b"]})")
        if depth == 0:
            return token.end()
    return len(data)
