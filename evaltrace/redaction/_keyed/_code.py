"""Telling a secret from the source code, template or type that stands in its place."""

import re

_TYPE_NAME = (
    rb"(?:&(?:'\w+ |mut )?|\*|\[\])?(?:str|int|bytes?|bool|boolean|float|dict|list|char|string|number"
    rb"|any|unknown|void|object"
    rb"|integer|String|Secret(?:Str|Bytes)|Any|Int|Boolean|Buffer|Text|date|datetime|Date|DateTime|EmailStr"
    rb"|(?i:(?:n?var)?char\(\d+\)|varchar)|TEXT|DATE)"
)
_GENERIC = (
    rb"(?:[a-z]+\.)?(?:[A-Z][A-Za-z]{1,30}|list|dict|tuple|set)[\[<][A-Za-z&][A-Za-z_., |\[\]<>&'\"()=]{0,80}[\]>]"
)
TYPE = rb"(?:%s|%s)(?:\[\]|\?)?" % (_GENERIC, _TYPE_NAME)
_TYPE_AHEAD = re.compile(rb"%s(?:[),:;`]*+(?:\s|\Z)|[,;)|=\"])" % TYPE)
_WHOLE_TYPE = re.compile(rb"`?%s`?(?: ?[|(`].{0,80}| [A-Z ]{4,40},?|,)?" % TYPE)
_VARIABLE = (
    rb"\$\{\{[^{}]*+\}\}|\$\{[A-Za-z_][\w.]*+(?::?\?[^}]*+|:-)?\}|\$\([^()]*+\)|\$[A-Z_]{2,}+\d?|\$env:\w++|\{\{[^{}]*+\}\}"
    rb"|[#$]?\{(?:[A-Za-z_.\[\]]*+|\d)\}|%[A-Z_]++%|%(?:\(\w+\))?s|<%=[^%]*+%>"
)
_PLACEHOLDER = re.compile(
    rb"(?:(?:Bearer|[Bb]asic|Token) )?(?:%s|<[A-Za-z _.-]{2,40}>|\*{3,}|(?:[a-z]{2,4}[_-])?\.\.\.|\[REDACTED\]"
    rb"|\xe2\x80\xa6|(?:\xe2\x80\xa2)+|\?|\$\d|(?i:your[_-][a-z_-]+)|REDACTED|%%s:%%s|\{\d?\}:\{\d?\})" % _VARIABLE
)
_PLACEHOLDER_AHEAD = re.compile(rb"%s(?![^\s,;)}\]\"'&<`@/\\])" % _PLACEHOLDER.pattern)
_KEYWORD = re.compile(
    rb"(?:await|new|yield|lambda|async|function|typeof|not|!Ref|!Sub|!GetAtt|!secret|!vault)[ (]"
    rb"|(?:None|null|nil|NULL|undefined|not_given|NOT_GIVEN|True|False|true|false)(?![^\s,;)}\]:])|\(\w*\) ?=>"
    rb"|\(\r?\n *+[a-z_]++[ .(]\w|\[[^\n]{1,60} for \w+ in |\(\"\.[a-z_]++\", "
    rb"|(?:[A-Za-z_$]{1,2}|!\d)[,)}](?:\w+[:.]|[{),])|[:)]\w*\s"
)
_CALL = re.compile(
    rb"[&*$@]?[A-Za-z_]\w{0,60}+(?:(?:\??\.|->|::)[A-Za-z_]\w{0,60}+){0,8}+!?"
    rb"(?:[(\[](?:[frb]?[\"'`]|[ \t\r]*+\n|[(\[{]|[)\]](?!\w)"
    rb"|[$&*:{]{0,2}[A-Za-z_][\w.]{0,60}+(?:[)\](\[](?![0-9])|[,= ]|:\w{0,20}\])"
    rb"|-?\d{0,4}:?-?\d{1,4}:?[)\]](?!\w)))"
)
_PATH = re.compile(rb"[&*]?([$@]?[A-Za-z_]\w{0,60}+)((?:(?:\??\.|->|::)[A-Za-z_]\w{0,60}+){0,8}+)(?=[\s,;:)}\]!]|\Z)")
_OWNERS = re.compile(
    rb"\$?(?:self|this|cls|os|env|process|import|settings|config|conf|cfg|args|opts|options|params|props|req|request"
    rb"|res|response|ctx|form|data|body|user|var|local|z|Joi|DataTypes|[a-z])"
)
_TELLING = re.compile(rb"(?i)key|token|pass|pwd|secret|auth|cred|cookie|hash|value|text|name|addr")
# A class in an annotation. At the end of a line it could be a password, so its name must say more.
_CLASS = re.compile(
    rb"(?:[a-z]\w*\.)?_?(?:[A-Z]{1,6}[a-z]+){2,12}(?: [|=] |[,)]\s)|[A-Z][A-Za-z]{1,80} \| None"
    rb"|_?(?:[A-Z][a-z]{1,20}){1,8}T(?:[,)]| \|)|[a-z]+\d?\.(?:Cookies|Auth|auth|Credentials|Token)[,)\s]"
    rb"|_?[A-Z][A-Za-z]{0,80}(?:Types?|Config|Settings|Credentials|Cookies|Jar|Auth|Headers)\s"
)
_CAMEL_CASE = re.compile(rb"(?:[A-Z]++[a-z]*+){2,20}+\r?\n")
_IN_CLASS = re.compile(rb"class \w++(?:\([^\n]*\))?:(?:\r?\n(?: {4}[^\n]*+)?|\\n[^\n]*+)++(?<=: )\Z")
_ANY_CALL = re.compile(rb"[A-Za-z_][\w.]*+\(|[A-Z]++(?:_[A-Z]++)++[,;)\n]")
_STRING_END = re.compile(rb'(?<=\w)"(?=, ?"\w+":|\})')
_ARGUMENT_END = re.compile(rb"\)|[,;](?:\s|\Z)| ?\}| (?:or|if|and|\|\||\?\??|&&|\+) |:\r?\n")


def is_placeholder(value: bytes) -> bool:
    return len(value) < 200 and bool(_PLACEHOLDER.fullmatch(value))


def is_type(value: bytes) -> bool:
    return len(value) < 200 and bool(_WHOLE_TYPE.fullmatch(value))


def is_code(data: bytes, start: int, key: bytes, *, spaced: bool) -> bool:
    """Whether what starts here gives a value without being one. `spaced`: it follows " = ", as in most programs."""
    ahead = data[start : start + 200]
    if b"\\" in ahead or b'"' in ahead:  # The program may be in a JSON string.
        ahead = _STRING_END.sub(b"\n", ahead).replace(b"\\n", b"\n").replace(b'\\"', b'"')
    if _PLACEHOLDER_AHEAD.match(ahead) or _TYPE_AHEAD.match(ahead) or _KEYWORD.match(ahead) or _CALL.match(ahead):
        return True
    if _CLASS.match(ahead) or (spaced and _ANY_CALL.match(ahead)):
        return True
    if _CAMEL_CASE.match(ahead) and _IN_CLASS.search(data, max(0, start - 600), start):
        return True
    if ahead[:1] in b":@" and ahead[1:].lower().startswith(key.lower()):  # A parameter of a query.
        return True
    if not (path := _PATH.match(ahead)):
        return False
    name, parts = path[1], path[2]
    if name.lower() == key.lower().replace(b"_", b"") and name.istitle() and _ARGUMENT_END.match(ahead, path.end()):
        return True  # Its class, as in "address: Address,".
    digits, ended = bool(re.search(rb"\d", path[0])), bool(_ARGUMENT_END.match(ahead, path.end()))
    if parts:
        return bool(_OWNERS.fullmatch(name) and not digits) or (
            not digits and (spaced or ended or bool(_TELLING.search(parts)))
        )
    if digits or not (ended or spaced):
        return False
    # A lone word is as likely to be a password, unless it is named as a variable would be.
    bare, wanted = name.lstrip(b"$@_").lower().replace(b"_", b""), key.lower().replace(b"_", b"")
    compound = b"_" in name or name[:1] in b"$@" or bool(re.fullmatch(rb"[a-z]+(?:[A-Z][a-z]+)+", name))
    on_self = spaced and re.search(rb"(?:self|this)\.\w+ = \Z", data[max(0, start - 80) : start])
    return (
        bool(on_self)
        or wanted.endswith(bare)
        or bare in (b"token", b"key", b"value", b"auth", b"username")
        or bool(_TELLING.search(name) and (compound or ahead[path.end() : path.end() + 1] == b")"))
    )
