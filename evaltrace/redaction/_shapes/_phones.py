"""Phone numbers. The less the text around a number says, the more closely it must fit libphonenumber's plans."""

import functools
import re
from typing import Any

import re2

from evaltrace.redaction._shapes._detector import Bounds, Detector, stands_alone

PHONE_WORDS = (
    "(?:tele|cell|tele_|cell_)?phones?|mobile?|tel|fax|cell|msisdn|whatsapp|landline|telefon[oe]?|telefonnummer|handy"
    "|rufnummer|telefoon(?:nummer)?|t(?:é|É)l(?:(?:é|É)(?:phone|fono))?|teléfono|móvil|celular|cellulare"
    "|(?:т|Т)ел(?:ефона?)?|電話(?:番号)?|携帯(?:番号)?|电话(?:号码)?|手机号?|手機|전화(?:번호)?|휴대폰|هاتف|טלפון|फ़ोन"
)
_VERBS = (
    "call(?:ed|ing)?|callback|dial(?:l?ed)?|ring|text(?:ed)?|sms|reach(?:ed)?|contact|messages? to|my number"
    "|(?:new|home|work|office|his|her|your|their) number"
    "|anrufen|erreichbar|appele[rz]|joindre|llam(?:ar|e|ame)|chiama(?:mi|re)?"
    "|ligue|(?:по|По)звоните"
)
_EXTENSION = r"(?: ?(?i:x|ext\.?) ?\d{1,6})?"
_DIGITS = r"\(?\d(?:[ ()./-]{0,3}\d)"
_LABEL = rf"(?:(?:^|[^A-Za-z])(?i:{PHONE_WORDS})|[a-z]Phone)"
_AFTER_LABEL = r"(?i:(?:[ _]?n(?:umber|o|r))?(?: is|\.)?)(?:[\"':=#*_` \t|-]|は|是|为|는|：|:\r?\n){0,7}"
_CUE = rf"(?:^|[^A-Za-z_])(?i:{_VERBS}|{PHONE_WORDS})(?:[ ,]+[A-Za-z']+){{0,4}}[ ,:?]+"
_AMERICAN = r"(?:\([2-9]\d\d\)[ +-]?|[2-9]\d\d[ .-])\d{3}[ .-]\d{4}"
_NOT_AMERICAN = (
    r"(?:[01]\d\d|\d{4}|\d\d?[ ./(-]|\(\d|\d{3}[ ./-](?:\d{4}|\d\d?[ .-]|\d{3}[ .-]\d{1,3}(?:\D|$)|\d{3}[ -]\d{5}))"
)
_EDGE = r"(?:^|[^\w.:/+#$-]|\D[.:])"
# With a trunk prefix or an area code in brackets; or else in groups that no date or time has.
_NATIONAL = (
    r"0\d{1,4}[ ./-]{1,3}\d{3}|0\d{1,4}(?:[ .-]\d\d){2}[ .-]?\d\d[ .-]?\d|0\d{8}|\(\d{1,5}\)[ -]?\d\d|\d \(\d{3}\)"
    r"|(?:\d\d?|\d{4})[ -]\d{3,4}[ -]\d\d|\d{3}[ -](?:\d{4}[ -]\d\d|\d{3}[ -](?:\d{2,3}\b|\d{5}))"
    r"|[01]\d\d[ -]\d{3}[ -]\d"
    r"|\d{2,5}[ -]\d{5}|\d{2,3}(?: \d\d){3}"
)

_GROUP = re.compile(rb"\d+")
_ENDING = re.compile(rb"(?i) ?(?:x|ext\.?) ?\d{1,6}\Z")
_AMOUNT_OR_DATE = re.compile(rb"\+\d+\.\d{1,2}\Z|\+\d{1,3}\.\d{4,}+(?!\.)|\+\d{4}-\d\d-\d\d")
_NOT_A_PHONE = re.compile(
    rb"(?:19|20)\d\d([./-])[01]?\d\1[0-3]?\d(?!\d|\1)|[0-3]?\d([./-])[0-3]?\d\2(?:19|20)\d\d(?!\d)|\d+\.\d+\Z"
    rb"|\d{1,3}(?:\.\d{1,3}){3}\Z|\d{3}-\d\d-\d{4}\Z|\d{5}-\d{4}\Z|[1-9]\d{0,2}(?:[ .]\d{3})*[ .]000\Z"
    rb"|(?:19|20)\d\d[ -](?:19|20)\d\d"
)
_OTHER_NUMBER = re.compile(
    rb"(?i)(?:\b(?:order|invoice|ticket|case|ref|reference|tracking|item|sku|part|serial|account|isbn|ean|upc|id|code"
    rb"|version|build|booking|policy|product|parcel|returned|took)s?|_ids?|[a-z](?-i:Id))"
    rb"(?: ?(?:number|no\.?|is|was))*[\"':=# \[]*\Z"
)
_UNIT = re.compile(rb"-?[A-Za-z_%]|[,:]\d| ?(?:\xe2\x82\xac|\$|(?:EUR|USD|GBP|kr|km|ms|bytes|tokens|times|rows)\b)")


def _digits(text: bytes) -> str:
    return b"".join(_GROUP.findall(text)).decode()


def _without_extension(data: bytes, start: int, end: int) -> int:
    return extension.start() if (extension := _ENDING.search(data, max(start, end - 12), end)) else end


def _is_valid(number: str) -> bool:
    import phonenumbers

    try:
        return phonenumbers.is_valid_number(phonenumbers.parse(number))
    except phonenumbers.NumberParseException:
        return False


@functools.cache
def _plans() -> tuple[Any, list[str]]:
    """One automaton for the numbers of every region, as dialled there. Asking each region in turn is slow."""
    import phonenumbers

    options = re2.Options()
    options.max_mem = 32 << 20
    plans, regions = re2.Set.FullMatchSet(options), sorted(phonenumbers.SUPPORTED_REGIONS)
    for region in regions:
        about: Any = phonenumbers.PhoneMetadata.metadata_for_region(region)
        kinds = [kind.national_number_pattern for kind in (about.fixed_line, about.mobile) if kind]
        plans.Add(f"(?:{about.national_prefix or ''})?(?:{'|'.join(filter(None, kinds))})")
    plans.Compile()
    return plans.Match, regions


def _regions(digits: str) -> list[str]:
    match, regions = _plans()
    return [regions[index] for index in match(digits) or ()]


@functools.lru_cache(4096)
def _grouping(region: str, start: str, length: int) -> list[int]:
    """How the region writes such a number. The first digits decide, so no whole number is kept here."""
    import phonenumbers

    try:
        number = phonenumbers.parse(start.ljust(length, "5"), region)
    except phonenumbers.NumberParseException:
        return []
    written = phonenumbers.format_number(number, phonenumbers.PhoneNumberFormat.NATIONAL)
    return [len(group) for group in _GROUP.findall(written.encode())]


def _international(data: bytes, start: int, end: int) -> Bounds:
    if data[start - 1 : start].isalnum() or _AMOUNT_OR_DATE.match(data, start, end):
        return
    count, stop, last = 0, start, _without_extension(data, start, end)
    for group in _GROUP.finditer(data, start, last):
        if count + len(group[0]) > 15:  # E.164's limit; the rest is another number.
            break
        count, stop = count + len(group[0]), group.end()
    if count >= 9 or _is_valid("+" + _digits(data[start:stop])):
        opened = data[start - 1 : start] == b"(" and data.count(b")", start, stop) > data.count(b"(", start, stop)
        yield start - opened, end if stop == last else stop


def _american(data: bytes, start: int, end: int) -> Bounds:
    if stands_alone(data, start, end):
        yield start, end


def _after_aside(data: bytes, start: int, end: int) -> int:
    """A bracket that does not close inside the number is the sentence's."""
    return start + (data[start] == ord("(") and data.find(b")", start, end) < 0)


def _number_at(data: bytes, start: int, end: int) -> tuple[bytes, int]:
    """The candidate without its extension, or a second number that follows it; and where the hit would end."""
    text = data[start : _without_extension(data, start, end)]
    if len(_digits(text)) > 15 and (gap := re.search(rb"(?<=[\d -]{7}) [/-] | \(|(?<=\d{7}) ", text)):
        return text[: gap.start()], start + gap.start()
    return text, end


def _labelled(data: bytes, start: int, end: int) -> Bounds:
    text, end = _number_at(data, start := _after_aside(data, start, end), end)
    dated = _NOT_A_PHONE.match(text)
    if 7 <= len(_digits(text)) <= 15 and stands_alone(data, start, end) and not (dated and dated.lastindex):
        yield start, end


def _could_be_phone(data: bytes, start: int, end: int, text: bytes) -> bool:
    return stands_alone(data, start, end) and not (
        _NOT_A_PHONE.match(text) or _UNIT.match(data, end) or _OTHER_NUMBER.search(data, max(0, start - 32), start)
    )


def _cued(data: bytes, start: int, end: int) -> Bounds:
    text, end = _number_at(data, start := _after_aside(data, start, end), end)
    digits = _digits(text)
    possible = 7 <= len(digits) <= 15 and _could_be_phone(data, start, end, text)
    if possible and (not text.isdigit() or _regions(digits) or _is_valid("+" + digits.removeprefix("00"))):
        yield start, end


def _national(data: bytes, start: int, end: int) -> Bounds:
    text, end = _number_at(data, start := _after_aside(data, start, end), end)
    digits, groups = _digits(text), [len(group) for group in _GROUP.findall(text)]
    bracketed = b"(" in text and b")" in text
    if not (9 - bracketed <= len(digits) <= 15 and _could_be_phone(data, start, end, text)):
        return
    if groups[-1] == 1 or text.startswith((b"0 ", b"0123456789")):  # An ISBN, coordinates, or the digits in order.
        return
    if digits.startswith("00"):
        found = _is_valid("+" + digits[2:])
    elif bracketed:
        found = len(groups) > 2 or bool(_regions(digits))
    elif digits.startswith("0") and len(groups) > 1:
        found = bool(_regions(digits))
    elif digits.startswith("0"):  # A padded id is as likely, unless it has the length that most such numbers have.
        found = len(digits) in (10, 11) and bool(_regions(digits))
    else:
        found = any(_grouping(region, digits[:5], len(digits)) == groups for region in _regions(digits))
    if found:
        yield start, end


PHONES = (
    Detector(
        "phone", r"\+\(?[1-9][\d ()./-]{6}", rf"\+\(?[1-9](?:[ ()./-]{{0,3}}\d){{6,}}{_EXTENSION}", _international
    ),
    Detector("phone", _AMERICAN, rf"(?:\b(?:00)?1[ .-])?{_AMERICAN}{_EXTENSION}", _american),
    Detector(
        "phone",
        f"{_LABEL}{_AFTER_LABEL}{_NOT_AMERICAN}",
        f"{_LABEL}{_AFTER_LABEL}({_DIGITS}{{6,}}{_EXTENSION})",
        _labelled,
    ),
    Detector("phone", f"{_CUE}{_NOT_AMERICAN}", f"{_CUE}({_DIGITS}{{6,}}{_EXTENSION})", _cued),
    Detector("phone", f"{_EDGE}(?:{_NATIONAL})", f"{_EDGE}({_DIGITS}{{7,}}{_EXTENSION})", _national),
)
