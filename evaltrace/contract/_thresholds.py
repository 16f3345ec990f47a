"""Thresholds: `[name or quantile] comparison number [unit] [on|in SLICE slice|suite]`, which may end in prose."""

import operator
import re
from collections.abc import Callable, Mapping
from typing import Literal

from msgspec import Struct

Unit = Literal["", "seconds", "usd", "tokens", "steps"]
Per = Literal["run", "session", "day"]
MAX_LENGTH = 500

_COMPARISONS: dict[str, Callable[[float, float], bool]] = {
    "<=": operator.le, ">=": operator.ge, "==": operator.eq, "!=": operator.ne, "<": operator.lt, ">": operator.gt,
}  # fmt: skip
_SPELLINGS = {
    spelling: comparison
    for comparison, spellings in {
        "<=": "<=,=<,≤,at most,no more than,not more than,up to,within,not exceed,never exceed,"
        "never exceeds,not above,not over,never above,never over",
        ">=": ">=,=>,≥,at least,no less than,not less than,not below,never below,not fall below,not drop below",
        "==": "==,=,equals,exactly",
        "!=": "!=,≠",
        "<": "<,under,below,less than,fewer than,lower than",
        ">": ">,over,above,more than,greater than,higher than,exceeds,exceed",
    }.items()
    for spelling in spellings.split(",")
}
_UNIT_WORDS: dict[str, tuple[Unit, float]] = {
    "% percent": ("", 0.01),
    "ms msec millisecond milliseconds": ("seconds", 0.001),
    "s sec secs second seconds": ("seconds", 1),
    "m min mins minute minutes": ("seconds", 60),
    "h hr hrs hour hours": ("seconds", 3600),
    "d day days": ("seconds", 86400),
    "usd dollar dollars $": ("usd", 1),
    "cent cents": ("usd", 0.01),
    "token tokens": ("tokens", 1),
    "step steps": ("steps", 1),
}
UNITS = {word: unit for words, unit in _UNIT_WORDS.items() for word in words.split()}

_COMPARISON = "|".join(
    rf"(?<![\w-]){text}\b" if text[0].isalpha() else text for text in sorted(_SPELLINGS, key=len, reverse=True)
)
_AMOUNT = (
    r"(?P<dollar>\$|usd\s*)?"
    r"(?P<number>-?(?:[1-9]\d{0,2}(?:,\d{3})+|\d+|(?=\.\d))(?:\.\d+)?(?:e-?\d{1,2})?)(?![,.]?\d)"
    r"(?P<space>\s*)(?P<unit>[%$]|[a-z]+\b)?"
)
_FORM = re.compile(rf"(?P<subject>[\w.@: -]*?)\s*(?P<comparison>{_COMPARISON})\s*{_AMOUNT}", re.IGNORECASE)
_ANOTHER = re.compile(r"[<>≤≥≠]|==|\b(?:and|or|but|unless|except)\b.*\d", re.IGNORECASE)
_QUANTILE = re.compile(r"p(\d{1,2}(?:\.\d+)?|100|999)", re.IGNORECASE)
_QUANTILE_WORDS = {"median": 0.5, "max": 1.0, "maximum": 1.0, "min": 0.0, "minimum": 0.0}
_LATE_QUANTILE = re.compile(r"\(?\b(?:at\s+(?:the\s+)?)?(p\d{1,3}(?:\.\d+)?)\b\)?", re.IGNORECASE)
_PERCENTILE = re.compile(r"\b(\d{1,2}(?:\.\d+)?)(?:th|st|nd|rd) percentile\b", re.IGNORECASE)
_SLICE = re.compile(r"\b(?:on|in|for)\s+(?:the\s+)?([\w.=:-]+)\s+(?:slice|suite|stratum)\b", re.IGNORECASE)
_PER = re.compile(r"(?:\bper\s+|/\s*)(run|request|session|conversation|day)\b|\b(daily|a day)\b", re.IGNORECASE)
_TIME_UNITS = "|".join(word for word, (unit, _) in UNITS.items() if unit == "seconds")
_FOR = re.compile(
    rf"\bfor\s+(?:at least\s+|more than\s+|over\s+)?((?:\d{{1,6}}(?:\.\d+)?\s*(?:{_TIME_UNITS})(?![a-z])\s*)+"
    r"|(?:an?|one) (?:minute|hour|day)\b)",
    re.IGNORECASE,
)
_PER_WORDS: dict[str, Per] = {"run": "run", "request": "run", "session": "session", "conversation": "session"}
# Prose that changes what the number means. To ignore it would decide a different condition.
_CHANGES_MEANING = re.compile(
    r"^(?:x|times|points?|pp|k|thousand|million|eur|euros?|gbp|jpy|chf|cad|aud|inr|cny)\b|^[-\u2013\u20ac\u00a3]"
    r"|\bbaseline\b|(?:\bper\s+|/\s*)(?:\d|hour|week|month|year|thousand|million)|\b(?:slices?|suites?)\b",
    re.IGNORECASE,
)
_FILLER = {"the", "is", "be", "must", "should", "stay", "stays", "if", "when", "of", "mean", "average", "avg",
           "drops", "falls", "rises", "goes", "does"}  # fmt: skip


class Threshold(Struct, frozen=True, kw_only=True):
    text: str
    name: str | None  # None: the key that it stands under says what is measured.
    quantile: float | None
    comparison: str
    value: float  # In `unit`; a percentage is a fraction.
    unit: Unit
    slice: str | None  # A slice's value, or `key=value`.
    ignored: str  # The prose that was not read.
    per: Per = "run"
    percent: bool = False
    for_seconds: float = 0  # How long it must last, live, to count.

    def holds(self, observed: float) -> bool:
        # Rounded, so that the mean of ten scores of 0.9 is not under 0.9.
        return _COMPARISONS[self.comparison](round(observed, 9), self.value)


def in_slice(wanted: str, slices: Mapping[str, str]) -> bool:
    """`critical` matches that value under any key, or a key of that name that is true; `risk=high` matches one key."""
    key, _, value = wanted.casefold().replace(":", "=").rpartition("=")
    return any(
        (have.casefold() == value and key in ("", name.casefold()))
        or (not key and name.casefold() == value and have.casefold() in ("true", "yes", "1"))
        for name, have in slices.items()
    )


def _quantile(word: str) -> float | None:
    if found := _QUANTILE.fullmatch(word):
        return 0.999 if found[1] == "999" else round(float(found[1]) / 100, 9)
    return _QUANTILE_WORDS.get(word.lower())


def _subject(text: str) -> tuple[str, float | None]:
    quantile, words = None, []
    for word in text.replace(":", " ").split():
        head, _, tail = word.partition("_")
        front, _, last = word.rpartition("_")
        if _quantile(word) is not None:
            quantile = _quantile(word)
        elif _QUANTILE.fullmatch(head) or _QUANTILE.fullmatch(last):  # p95_latency, latency_p95
            quantile, rest = (_quantile(head), tail) if _QUANTILE.fullmatch(head) else (_quantile(last), front)
            words.append(rest)
        elif word.lower() not in _FILLER:
            words.append(word)
    return "_".join(words), quantile


def _take(pattern: re.Pattern[str], text: str) -> tuple[str | None, str]:
    found = pattern.search(text)
    return (next(filter(None, found.groups())), pattern.sub(" ", text, count=1)) if found else (None, text)


def _seconds(text: str) -> float:
    parts = re.findall(r"([\d.]+|an? |one )\s*([a-z]+)", text.lower())
    return sum((float(number) if number[0].isdigit() else 1) * UNITS[unit][1] for number, unit in parts)


def parse_threshold(text: str, *, name: str | None = None) -> Threshold | None:
    """None when the text is prose alone, or its number is ambiguous, as "0,9", "5k" and "10% over baseline" are."""
    if len(text) > MAX_LENGTH:
        return None
    where, line = _take(_SLICE, _PERCENTILE.sub(r"p\1", text))
    lasting, line = _take(_FOR, line)
    per, line = _take(_PER, line)
    match = _FORM.match(" ".join(line.split()))
    if not match:
        return None
    written = (match["unit"] or "").lower()
    if written and written not in UNITS and not match["space"]:
        return None
    unit, scale = UNITS.get("$" if match["dollar"] else written, ("", 1))
    rest = match.string[match.end() if written in UNITS else match.end("number") :].strip()
    subject, quantile = _subject(match["subject"])
    if not subject and name:
        subject, named_quantile = _subject(name)
        quantile = named_quantile if quantile is None else quantile
    if quantile is None:
        late, rest = _take(_LATE_QUANTILE, rest)
        quantile = _quantile(late or "")
    if (
        _ANOTHER.search(rest)
        or _CHANGES_MEANING.search(rest)
        or {"not", "never"} & set(match["subject"].lower().split())
    ):
        return None
    return Threshold(
        text=text,
        name=subject or None,
        quantile=quantile,
        comparison=_SPELLINGS[match["comparison"].lower()],
        value=round(float(match["number"].replace(",", "")) * scale, 12),
        unit=unit,
        slice=where,
        ignored=" ".join(rest.split()).strip(" ,.;"),
        per=_PER_WORDS.get(per.lower(), "day") if per else "run",
        percent=written in ("%", "percent"),
        for_seconds=_seconds(lasting or ""),
    )
