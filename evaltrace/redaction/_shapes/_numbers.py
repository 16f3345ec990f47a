"""Telling cards, IBANs and SSNs from the order numbers, ids and timestamps that look like them."""

import functools
import re

from evaltrace.redaction._shapes._detector import Bounds, stands_alone

CARD_WORDS = (
    "card|visa|amex|maestro|jcb|\\bcc|\\bpan|karte|carte|tarjeta|carta|cartão|kaart|карт(?:а|ы|у|е)|カード|卡号?|카드"
)

_GROUP = re.compile(rb"\d+")
_PRINTED = {
    (8, 8),
    (4, 6, 4),
    (4, 6, 5),
    (4, 4, 4, 1),
    (4, 4, 4, 2),
    (4, 4, 4, 3),
    (4, 4, 4, 4),
    (4, 4, 4, 4, 3),
    (6, 13),
}
_JCB = re.compile(rb"35\d{14,17}|(?:2131|1800)\d{11}")  # With the older ranges, which the library lacks.
_DOUBLED = bytes.maketrans(b"0123456789", b"0246813579")
_CARD_WORD = re.compile(CARD_WORDS.encode(), re.IGNORECASE)
_ANOTHER_NUMBER = re.compile(rb"(?i)(?:order|invoice|item|tracking|[_ ]id|_at|time|stamp)(?: number)?\W{0,4}\Z")
_HEX = b"0123456789abcdefABCDEF"
# A UUID, a run id of ours, or a traceparent.
_IDS = re.compile(
    rb"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}|(?:r1_|00-)[0-9a-f]{32}[_-][0-9a-f]{16}", re.IGNORECASE
)
_FRACTION_BEFORE, _FRACTION_AFTER = re.compile(rb"\d\.\Z"), re.compile(rb"\.\d")


def _has_checksum(digits: bytes) -> bool:
    return (sum(digits[::-2]) + sum(digits[-2::-2].translate(_DOUBLED)) - ord("0") * len(digits)) % 10 == 0


def _is_card(digits: bytes) -> bool:
    if not (12 <= len(digits) <= 19 and _has_checksum(digits)):
        return False
    if (is_jcb := bool(_JCB.fullmatch(digits))) or digits[0] <= ord("1"):
        return is_jcb
    from pydantic_extra_types.payment import PaymentCardBrand, PaymentCardNumber

    try:
        return PaymentCardNumber.validate_brand(digits.decode()) != PaymentCardBrand.other
    except ValueError:  # Not a length that the library lists. UnionPay also issues those between 16 and 19.
        return len(digits) in (17, 18) and digits.startswith(b"62")


def named_cards(data: bytes, start: int, end: int) -> Bounds:
    """After a word for a card, the checksum is enough, whoever issued it."""
    digits = data[start:end].translate(None, b" -")
    possible = 12 <= len(digits) <= 19 and _has_checksum(digits) and stands_alone(data, start, end)
    if possible and not (_in_hex_id(data, start, end) or _ANOTHER_NUMBER.search(data, max(0, start - 24), start)):
        yield start, end


def _in_hex_id(data: bytes, start: int, end: int) -> bool:
    before, after = data[max(0, start - 32) : start], data[end : end + 32]
    extra = len(before) - len(before.rstrip(_HEX)) + len(after) - len(after.lstrip(_HEX))
    if extra and (end - start + extra == 16 or end - start + extra >= 32):
        return True
    return any(one.start() < end and one.end() > start for one in _IDS.finditer(data, max(0, start - 52), end + 52))


def _in_fraction(data: bytes, start: int, end: int) -> bool:
    if _FRACTION_BEFORE.search(data, max(0, start - 2), start):
        return True
    # A card that was read as a float ends in ".0".
    return bool(_FRACTION_AFTER.match(data, end)) and not (
        data[end + 1] == ord("0") and not data[end + 2 : end + 3].isdigit()
    )


def _is_barcode(data: bytes, start: int, end: int) -> bool:
    """German and Japanese EAN-13 codes start as the old 13-digit Visa numbers do, but have another checksum."""
    digits = [byte - ord("0") for byte in data[start:end]]
    is_ean = len(digits) == 13 and (sum(digits[::2]) + 3 * sum(digits[1::2])) % 10 == 0
    return is_ean and not _CARD_WORD.search(data, max(0, start - 40), start)


def spelt_cards(data: bytes, start: int, end: int) -> Bounds:
    """Read out digit by digit."""
    if _is_card(data[start:end].translate(None, b" -")):
        yield start, end


def cards(data: bytes, start: int, end: int) -> Bounds:
    """The candidate is a row of digit groups, so a year or an expiry date may stand beside the card."""
    groups = list(_GROUP.finditer(data, start, end))
    digits = [group[0] for group in groups]
    lengths = tuple(map(len, digits))
    for first in range(len(groups)):
        for last in range(first + 1, min(first + 5, len(groups)) + 1):
            alone = last == first + 1
            if (alone or lengths[first:last] in _PRINTED) and _is_card(b"".join(digits[first:last])):
                bounds = groups[first].start(), groups[last - 1].end()
                if not (
                    _in_hex_id(data, *bounds) or (alone and (_in_fraction(data, *bounds) or _is_barcode(data, *bounds)))
                ):
                    yield bounds


_LOWER_HEX = re.compile(r"\d*[a-f][0-9a-f]*")
_ACCOUNT = re.compile(rb"account|transfer|bank|konto|compte|cuenta|cont[oa]\b|rekening")
_UNLISTED_IBAN = re.compile(r"[A-Z]{2}\d\d(?:[A-Z]{2}\d{22}|\d{20,24})")
_IBAN_GROUP = re.compile(rb"[ +-]?([A-Za-z0-9]{1,35})")
_AS_NUMBERS = {ord(letter): str(int(letter, 36)) for letter in "ABCDEFGHIJKLMNOPQRSTUVWXYZ"}


@functools.cache
def _iban_length(country: str) -> int | None:
    from stdnum import numdb

    structure = numdb.get("iban").info(country)[0][1].get("bban")
    return 4 + sum(map(int, re.findall(r"\d+", structure))) if structure else None


def ibans(data: bytes, start: int, _end: int) -> Bounds:
    compact, end, found = "", start, 0
    before = data[max(0, start - 24) : start].lower()
    named, is_account = b"iban" in before, bool(_ACCOUNT.search(before))
    while (group := _IBAN_GROUP.match(data, end)) and len(compact := compact + group[1].decode()) <= 34:
        end = group.end()
        if len(compact) < 15 or int((compact[4:] + compact[:4]).upper().translate(_AS_NUMBERS)) % 97 != 1:
            continue
        # Iran and much of Africa issue IBANs that the registry does not list.
        length = _iban_length(compact[:2].upper())
        is_unlisted = (is_account and compact.isupper()) or (length is None and _UNLISTED_IBAN.fullmatch(compact))
        if length != len(compact) and not (named or is_unlisted):
            continue
        if (length or 0) > len(compact) and _IBAN_GROUP.match(data, end):
            found = found or end  # The checksum may be chance, with more of the IBAN to come.
            continue
        # One random id in 97 has the checksum, so it must also look as an IBAN does.
        previous = data[start - 1 : start]
        glued = previous.isalnum() and not (previous.islower() and compact.isupper()) and not named
        is_id = glued or _LOWER_HEX.fullmatch(compact, 2) or _in_hex_id(data, start, end)
        if not is_id and (compact.isupper() or compact.islower() or named):
            found = end
            break
    if found:
        yield start, found


def ssns(data: bytes, start: int, end: int) -> Bounds:
    digits = data[start:end].translate(None, b" .-")
    issued = digits[:3] not in (b"000", b"666") and digits[3:5] != b"00" and digits[5:] != b"0000"
    if issued and digits[0] != ord("9") and stands_alone(data, start, end):
        yield start, end
