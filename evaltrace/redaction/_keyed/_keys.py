"""Which keys mark their values as secret."""

import fnmatch
import functools
import re
from collections.abc import Sequence
from typing import Any

import re2

from evaltrace.redaction._hits import Hit, to_bytes, to_text
from evaltrace.redaction._keyed._code import is_placeholder, is_type
from evaltrace.redaction._shapes import PHONE_WORDS

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[^\W_A-Z]+")
_ABROAD = (
    "passwort", "kennwort", "zugangscode", "contraseña", "contrasena", "clave", "clave de acceso", "senha", "mdp",
    "palavra passe", "mot de passe", "wachtwoord", "hasło", "haslo", "heslo", "lösenord", "salasana", "adgangskode",
    "passord", "jelszó", "şifre", "parola", "parolă", "lozinka", "kata sandi", "mật khẩu", "пароль", "парола", "токен",
    "κωδικός", "κωδικός πρόσβασης", "密码", "密碼", "密钥", "口令", "パスワード", "暗証番号", "비밀번호",
    "كلمة المرور", "كلمة السر", "رمز عبور", "סיסמה", "पासवर्ड", "รหัสผ่าน",
)  # fmt: skip
_STRONG = (
    r"pass(?:word|wd|phrase|code)|secret|(?:api|access|secret|private|signing|encryption|account|subscription)[ _-]?key"
)
_STAGES = (
    "prod|production|live|dev|development|test|staging|stage|qa|uat|local|old|new|primary|secondary|backup|b64|base64"
)
_SERVICES = (
    "app|auth|master|client|consumer|service|licen[sc]e|admin|session|ssh|deploy|webhook|jwt|hmac|aes|cipher|recovery"
    "|openai|anthropic|azure|stripe|sendgrid|mailgun|twilio|aws|google|gemini"
)
_ENDINGS = (
    rf"(?:{_STRONG})(?:[ _-]?(?:s|\d|hash|confirm(?:ation)?|again|value|string|base))?"
    r"|pwd|token|auth(?:orization)?|cookies?|credentials?|cvv2?|cvc|security[ _-]?code"
    r"|ssn|social[ _-]?security[ _-]?number"
    r"|(?:pin|otp)(?:[ _-]?code)?|requirepass|psk"
)
_SECRET_KEY = re.compile(
    rf"(?:^|_)(?:{_ENDINGS}|(?:access|auth|api|db|pg|client|root|admin|user)(?:token|password|secret|pass)"
    rf"|(?:{_SERVICES})_key|(?<=_)(?:pass|pw))(?:_(?:{_STAGES}|\d+))?$"
)
# The name of an environment variable says less, so its value must look like a secret.
_VARIABLE = (
    r"[A-Z0-9]_(?:KEY|SALT)(?:_[A-Z0-9]+)?|(?:GH|GITHUB|GITLAB|DEVOPS)_PAT"
    r"|(?:PASSWORD|PASSWD|SECRET|TOKEN|API_?KEY|_PASS)(?:_[A-Z0-9]+)+"
)
_VARIABLE_KEY = re.compile(rf"(?:{_VARIABLE})$")
# Tokens that page through results or that a model emits, business terms, and what describes a secret.
_HARMLESS_KEY = re.compile(
    r"(?:^|_)(?:(?:next|page|prev|continuation|pagination|first|last|per|eos|bos|pad|stop|input|output)_token"
    r"|(?:return|prior|payment|merchandise)_authorization"
    r"|(?:boarding|day|season|ski|rail|bus|first|second|single|one|two|multi|forward|backward|render|low|high|band"
    r"|must|should|did|tests?|all|is|n|num|hard|soft|overall|proxy|rule|eval|check|grade|on|to)_pass(?<!proxy_pass)"
    r"|(?:public|publishable|cache|primary|foreign|partition|sort|idempotency|object|s_3|routing|storage|project"
    r"|issue|row|hash|site)_key)$|(?<!basic)(?<!proxy)(?<!http)_auth$"
    r"|_(?:file|path|dir|url|uri|endpoint|name|id|arn|type|length|ttl|expiry|header|prefix|algorithm|version|regex"
    r"|pattern|field|param|env|var)$"
)
_FLAG_KEY = re.compile(r"(?:^|_)(?:has|is|needs|requires|use|show)_|secrets$")
_PHONE_KEY = re.compile(rf"(?:^|_)(?:{PHONE_WORDS})(?:_number|_no|_nr|_?\d)?$")
_PHONE_VALUE = re.compile(r"\(?\+?(?:[ ()./-]{0,3}\d){7,15}(?: ?(?:x|ext\.?) ?\d{1,6})?")
_FETCH_MODES = ("include", "omit", "same-origin")  # What `credentials` is set to in a browser.
EMPTY = frozenset(b"|null|none|true|false|nan|n/a|-|{}|[]|()".split(b"|"))


@functools.lru_cache(2048)
def _words(key: str) -> str:
    return "_".join(_WORD.findall(key)).lower()


def squashed(key: str) -> str:
    return _words(key).replace("_", "")


def _spelt(name: str) -> bytes:
    """A pattern for a name, however its words are joined. Over bytes, (?i) folds ASCII only."""
    words = name.replace("-", " ").split() if name in _ABROAD else _words(name).split("_")
    forms = (dict.fromkeys([word] if word.isascii() else [word, word.title(), word.upper()]) for word in words)
    return b"[ _.-]?".join(b"(?:%s)" % b"|".join(re2.escape(to_bytes(form)) for form in one) for one in forms)


@functools.cache
def _abroad() -> re.Pattern[str]:
    # Chinese, Japanese and Thai put no space before a word.
    names = ((r"(?<![a-z])" if name[0] < "\u0e00" else "") + "[ _-]?".join(name.split()) for name in _ABROAD)
    return re.compile(rf"(?:{'|'.join(names)})\W*$", re.IGNORECASE)


def is_secret_key(key: str) -> bool:
    words = _words(key := key[-80:])
    if _SECRET_KEY.search(words) or _VARIABLE_KEY.search(key):
        return not _HARMLESS_KEY.search(words)
    return bool(_abroad().search(key))


def looks_random(value: str, length: int) -> bool:
    return len(value) >= length and any(map(str.isdigit, value)) and any(map(str.isalpha, value)) and " " not in value


def _is_named_after(key_words: str, value: str) -> bool:
    """As a constant is: `SEND_MESSAGE_TOKEN = "send_message"`, or `ENV_TOKEN = "ACME_TOKEN"`."""
    if key_words.startswith("env_") and re.fullmatch(r"[A-Z_]+_(?:KEY|TOKEN)", value):
        return True
    return bool(re.fullmatch(r"[A-Za-z_-]+", value)) and f"_{_words(value)}_" in f"_{key_words}_"


def could_be_secret(key: str, value: str) -> bool:
    words = _words(key[-80:])
    if len(value) <= 3 and _FLAG_KEY.search(words):  # A yes, a no or a count.
        return False
    if is_placeholder(to_bytes(value)) or value in _FETCH_MODES or (len(value.strip()) < 3 and not value.isalnum()):
        return False
    if len(value) < 80 and "pass" not in words and _is_named_after(words, value):
        return False
    if words.endswith(("token", "auth")):  # A short one is a word from a model, a count or a method's name.
        return len(value) >= 8
    if words.endswith(("pin", "otp", "pin_code", "otp_code", "pincode")):
        return value.isdigit() and len(value) >= 4
    if words.endswith(("_pass", "_pw", "clave", "parola")):
        return (
            looks_random(value, 5)
            or (len(value) >= 4 and key.isupper())
            or bool(re.search("db|mail|smtp|admin|user|proxy|redis|sql", words))
        )
    if _VARIABLE_KEY.search(key[-80:]) and not _SECRET_KEY.search(words):
        return looks_random(value, 8) or (
            len(value) >= 6 and "PASS" in key and not value.isdigit() and not value.islower()
        )
    if re.search(rf"(?:^|_)(?:{_SERVICES})_key$", words):
        return looks_random(value, 8) or len(value) >= 20
    return not (words.endswith("pwd") and value.startswith("/"))


def password_names() -> bytes:
    """An RE2 pattern."""
    english = rb"pass(?:word|wd|phrase|code)|_pwd|[ \n]pass:|api key|(?:the|your) token"
    return b"(?i:%s)" % b"|".join([english, *map(_spelt, _ABROAD)])


class Keys:
    def __init__(self, designated: Sequence[str], *, secrets: bool, phones: bool) -> None:
        self._designated = frozenset(squashed(name) for name in designated if "*" not in name)
        globs = [fnmatch.translate("*".join(map(squashed, name.split("*")))) for name in designated if "*" in name]
        self._wildcards = re.compile("|".join(globs)) if globs else None
        self._secrets, self._phones = secrets, phones
        # For each detector, an RE2 pattern that matches the end of its keys.
        self.names: dict[str, bytes] = {}
        if designated:
            names = (rb"[\w.-]*".join(map(_spelt, name.lstrip("*").split("*"))) for name in designated)
            self.names["field"] = b"(?i:%s)" % b"|".join(names).replace(rb"[\w.-]*(?:)", rb"[\w-]*(?: [a-z0-9]+){0,2}?")
        if secrets:
            english = (
                rf"(?:{_ENDINGS}|(?:{_SERVICES})[ _-]?key|(?:[_-]|db|user|admin)pass|_pw)(?:[_-]?(?:{_STAGES})|_\d+)?"
            )
            self.names["secret_field"] = b"(?i:%s)|%s" % (
                b"|".join([english.encode(), *map(_spelt, _ABROAD)]),
                _VARIABLE.encode(),
            )
        if phones:
            self.names["phone"] = rf"(?i:(?:{PHONE_WORDS})(?:[ _]?n(?:umber|o|r)\.?)?)".encode()

    def designates(self, key: str) -> bool:
        name = squashed(key[:400])
        return name in self._designated or bool(self._wildcards and self._wildcards.match(name))

    def classify(self, key: str, *, by_part: bool = True) -> str | None:
        """The detector that this key calls for. Dots mark levels, so `user.address.street` is under `address`."""
        if "field" in self.names:
            parts = key.split(".")
            in_schema = "properties" in parts[:-2] and parts[-1] in ("type", "description", "title", "format")
            if not in_schema and any(map(self.designates, [key, *parts * by_part])):
                return "field"
        if self._secrets and is_secret_key(key):
            return "secret_field"
        return "phone" if self._phones and _PHONE_KEY.search(_words(key[-80:])) else None

    @staticmethod
    def applies(detector: str, key: str, value: Any) -> bool:
        if value is None or isinstance(value, bool) or value in ("", [], (), {}):
            return False
        if detector == "phone":
            return isinstance(value, str | int) and bool(_PHONE_VALUE.fullmatch(str(value)))
        return detector == "field" or not isinstance(value, str | int | float) or could_be_secret(key, str(value))

    def label(self, cell: bytes) -> tuple[str, str] | None:
        """The detector that a heading or a label calls for, and the key that it gives."""
        key = to_text(cell).strip(" \t\r\n*_`\"':[]") if len(cell) <= 80 else ""
        key = re.sub(r" ?\([^()]*\)\Z", "", key)
        if not key or key.count(" ") > 4:
            return None
        # "Shipping address" is an address, as it is before a colon.
        tails = [key[space.end() :] for space in re.finditer(r" |\[", key)]
        detector = self.classify(key) or ("field" if any(map(self.designates, tails)) else None)
        return (detector, key) if detector else None

    def hit(self, label: tuple[str, str], data: bytes, start: int, end: int) -> list[Hit]:
        """The value under a label, unless there is none."""
        detector, key = label
        start = end - len(data[start:end].lstrip())
        value = data[start:end].rstrip()
        if (
            value.lower() in EMPTY
            or is_type(value)
            or is_placeholder(value)
            or not self.applies(detector, key, to_text(value))
        ):
            return []
        return [Hit(start, start + len(value), detector, None if detector == "phone" else value)]
