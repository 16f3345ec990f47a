"""The built-in detectors: RE2 patterns over UTF-8 bytes, each with a check of what it matched."""

import base64
import re

from evaltrace.redaction._shapes import _numbers
from evaltrace.redaction._shapes._commands import COMMANDS
from evaltrace.redaction._shapes._detector import Bounds, Detector
from evaltrace.redaction._shapes._phones import PHONES

_FILE_ENDINGS = (b".png", b".jpg", b".jpeg", b".gif", b".svg", b".webp", b".js", b".css", b".service")
_URL_USER = re.compile(rb'://[^\s:/@"]*:([^\s/"<>]*)\Z')
_PORT = re.compile(rb"\d+[?#,;'/]")
_VERSION = re.compile(rb"@\d+\.\d+\.\d")
_WEB_HOST = re.compile(rb"(?:http|ws)s?://[^:]*:\Z")


def _emails(data: bytes, start: int, end: int) -> Bounds:
    if data[end : end + 1] == b"(" and data.count(b".", start, end) == 1 and data.index(b"@", start) - start < 3:
        return  # A product of matrices, as in "W@h.reshape(3)".
    if (
        _VERSION.search(data, start, end)
        or data.endswith(_FILE_ENDINGS, start, end)
        or (data.startswith(b"git@", start) and data[end : end + 1] in b":/")
    ):
        return
    # In a URL the part before the @ is a password, which has its own detector, and the host is worth keeping.
    user = (
        _URL_USER.search(data, max(0, start - 80), start) if data.find(b"://", max(0, start - 80), start) >= 0 else None
    )
    if not user or _PORT.match(data, user.start(1)):
        yield start, end


def _url_passwords(data: bytes, start: int, end: int) -> Bounds:
    if not (_PORT.match(data, start, end) and _WEB_HOST.search(data, max(0, start - 300), start)):
        yield start, end


def _bearer_tokens(data: bytes, start: int, end: int) -> Bounds:
    word = data[start:end].rstrip(b".").replace(b"-", b"")
    if len(word) >= 20 or not (word.isalpha() and (word.islower() or word.istitle())):
        yield start, end - data.endswith(b".", start, end)


def _basic_credentials(data: bytes, start: int, end: int) -> Bounds:
    try:
        pair = base64.b64decode(data[start:end] + b"==").decode()
    except ValueError:
        return
    if ":" in pair and pair.isprintable():
        yield start, end


def _api_keys(data: bytes, start: int, end: int) -> Bounds:
    # Hyphenated words, as in "sk-learn-compatible-estimator", are a name.
    words = data[start:end].replace(b"_", b"-").split(b"-")
    if not all(word.isalpha() and word.islower() and len(word) < 16 for word in words):
        yield start, end


_GAP = r"[ \r\n\t.+_/-]{1,3}"
_SHORT_CARD = r"(?:50[1-3]|589|630|67[56])\d{9}|(?:2131|1800)\d{11}\b"  # Maestro's, and JCB's older ones.
# Not a fraction, nor a timestamp, which starts with 1 or 20.
_PLAIN_CARD = rf"(?:^\.?|[^\d.]|\D\.)(?:[3-6]\d{{12}}|(?:2[2-7]|81|97)\d{{14}}|{_SHORT_CARD})"
_GROUPED_CARD = rf"\d{{4}}{_GAP}(?:\d{{4}}{_GAP}\d{{4}}{_GAP}\d|\d{{6}}{_GAP}\d{{4}})|\d{{8}}{_GAP}\d{{8}}"
_SPELT_CARD = r"(?:\d[ -]){14,}\d"
_LETTER = r"(?:[A-Za-z0-9]|[\xc3-\xd3][\x80-\xbf])"  # Latin, Greek and Cyrillic
_DOMAIN = rf"@(?:{_LETTER}(?:{_LETTER}|-)*\.)+(?:[A-Za-z]|[\xc3-\xd3][\x80-\xbf]){{2,}}"
_NAMED_CARD = rf"(?i:{_numbers.CARD_WORDS})[^\d\n]{{0,24}}"
# Counting from every two letters and two digits would make the automaton slow on base64.
_IBAN = (
    r"(?:^|[^A-Za-z0-9+/])(?:[A-Z][A-Za-z]|[g-z][a-z]|[a-z][g-z])\d\d(?:[ +-]?[A-Za-z0-9]{4}){2}[ +-]?[A-Za-z0-9]{3}"
    r"|(?:^|[^A-Za-z0-9+/-])[a-f]{2}\d\d ?\d{4} ?\d{3}"  # Not a piece of a UUID.
    r"|[A-Z]{2}\d\d[ +-]?(?:\d{4}|[A-Z]{4}[ +-]?(?:\d\d|[A-Z]{3}))"
)
_CALLED_SSN = r"(?i:\bssn|social security(?: number| no\.?)?)(?: is| was)?[#:*_` ]{1,6}"
_SIGNED_URL = r"[?&](?i:sig|(?:x-amz-|x-goog-)?signature|key)="
_PEM = r"-----BEGIN [A-Z0-9 ]*PRIVATE KEY(?: BLOCK)?-----"
_KEY_PREFIXES = (
    r"sk-|[sr]k_(?:live|test)_|whsec_|gh[pousr]_|github_pat_|glpat-|xox[abeprs]-|xapp-|AIza|ya29\.|GOCSPX-|gsk_|xai-"
    r"|pplx-|lsv2_|pypi-Ag|dop_v1_|shp(?:at|ss|ca)_|tvly-|nvapi-|pcsk_|glsa_|hvs\.|SG\."
)
_PLAIN_KEYS = r"A[KS]IA[A-Z0-9]{16}|(?:hf|npm|r8)_[A-Za-z0-9]{30,}|dapi[0-9a-f]{32}"

DETECTORS = (
    Detector(
        "card", f"{_PLAIN_CARD}|{_GROUPED_CARD}", rf"\d*(?:\d{{12}}|{_GROUPED_CARD})\d*(?:{_GAP}\d+)*", _numbers.cards
    ),
    Detector("card", _SPELT_CARD, _SPELT_CARD, _numbers.spelt_cards),
    Detector(
        "card",
        rf"(?i:{_numbers.CARD_WORDS})[A-Za-z #:=\"'?.*_]*\d{{4}}[ -]?\d{{4}}[ -]?\d{{4}}",
        rf"{_NAMED_CARD}(\d{{12,}}|\d{{4}}(?:[ -]\d{{4}}){{2}}(?:[ -]?\d{{1,4}}){{0,2}})",
        _numbers.named_cards,
    ),
    Detector("email", _DOMAIN, rf"(?:\b[OoDd]')?{_LETTER}(?:{_LETTER}|[._+-](?:[OoDd]')?)*{_DOMAIN}", _emails, b"@"),
    *PHONES,
    Detector("iban", _IBAN, r"(?:[A-Z]{2}|[A-Za-z][a-z])\d\d", _numbers.ibans),
    Detector("ssn", r"\d{3}-\d\d-\d{4}", r"\d{3}-\d\d-\d{4}", _numbers.ssns),
    Detector("ssn", rf"{_CALLED_SSN}\d", rf"{_CALLED_SSN}(\d{{3}}[ .]?\d\d[ .]?\d{{4}})", _numbers.ssns),
    Detector("jwt", r"eyJ[\w-]+\.", r"eyJ[\w-]{8,}\.[\w-]*(?:\.[\w-]+|\.\B){1,3}|eyJ[\w-]{8,}\.eyJ[\w-]*"),
    Detector("credential", r"(?i)bearer[ +]", r"(?i:bearer)[ +]+([\w.~+/-]{8,}=*)", _bearer_tokens),
    Detector("credential", r"(?i)basic +[a-z0-9+/]{6}", r"(?i:basic) +([A-Za-z0-9+/]{6,}=*)", _basic_credentials),
    *COMMANDS,
    Detector("url_password", r"://[^\s:/@]*:\S+@", r'://[^\s:/@"]*:([^\s/"<>]+|[^\s@"<>:]+)@', _url_passwords),
    # With no end line, as in a value that was cut short, everything that could be the key's body goes.
    Detector("private_key", _PEM, rf"{_PEM}(?:[A-Za-z0-9+/=\s\\:,.]|-[A-Za-z0-9])*(?:-----END [A-Z0-9 ]+-----)?"),
    Detector(
        "api_key",
        rf"(?:^|[^A-Za-z])(?:{_KEY_PREFIXES}|A[KS]IA|(?:hf|npm|r8)_|dapi)[\w-]{{4}}",
        rf"(?:^|[^A-Za-z])((?:{_KEY_PREFIXES})[\w-]{{16,}}(?:\.[\w-]{{16,}})*|{_PLAIN_KEYS})",
        _api_keys,
    ),
    Detector("api_key", r"hooks\.slack\.com/", r"hooks\.slack\.com/(?:services|workflows)/([\w/]{20,})"),
    Detector("credential", rf"{_SIGNED_URL}[\w%]{{4}}", rf"{_SIGNED_URL}([\w%./+=-]{{16,}})", _bearer_tokens),
)
