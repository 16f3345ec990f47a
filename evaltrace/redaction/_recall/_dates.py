"""A date in its usual spellings. All text here has been folded."""

import functools
import re
import unicodedata
from collections.abc import Iterator

from evaltrace.redaction._recall._folding import folded

Date = tuple[int, int, int]

# English, German, French, Spanish, Italian, Portuguese, Dutch, Polish and Russian.
_MONTH_NAMES = (
    "jan january januar janner janvier janv enero ene gennaio janeiro januari stycznia января",
    "feb february februar fevrier fevr febrero febbraio fevereiro februari lutego февраля",
    "mar march marz maerz mars marzo marco maart marca марта",
    "apr april avril avr abril abr aprile kwietnia апреля",
    "may mai mayo maggio maio mei maja мая",
    "jun june juni juin junio giugno junho czerwca июня",
    "jul july juli juillet juil julio luglio julho lipca июля",
    "aug august aout agosto ago augustus sierpnia августа",
    "sep sept september septembre septiembre settembre setembro wrzesnia сентября",
    "oct october okt oktober octobre octubre ottobre outubro pazdziernika октября",
    "nov november novembre noviembre novembro listopada ноября",
    "dec december dez dezember decembre diciembre dic dicembre dezembro grudnia декабря",
)
_MONTHS = {folded(name.encode()): n for n, names in enumerate(_MONTH_NAMES, 1) for name in names.split()}
_REACH = 36


@functools.cache
def _forms() -> list[re.Pattern[bytes]]:
    """In a form with `a` and `b`, either may be the month."""
    name = "(?P<m>" + "|".join(sorted(map(bytes.decode, _MONTHS), key=len, reverse=True)) + ")"
    day, year, gap = r"(?P<d>\d\d?)(?:st|nd|rd|th|er|o)?", r"'?(?P<y>\d{4}|\d\d)", r"[ ,./-]{0,3}"
    forms = (
        r"(?P<y>\d{4})(?:[./ -]|年|년) ?(?P<m>\d\d?)(?:[./ -]|月|월) ?(?P<d>\d\d?)(?:日|일)?",
        rf"(?P<a>\d\d?)[./ -] ?(?P<b>\d\d?)[./ -] ?{year}",
        r"(?P<y>\d{4})(?P<m>\d\d)(?P<d>\d\d)",
        r"(?P<a>\d\d)(?P<b>\d\d)(?P<y>\d{4})",
        rf"{day}{gap}(?:of |de )?{name}{gap}(?:of |del? )?{year}",
        rf"(?<![a-z]){name}{gap}(?:the )?{day}[ ,./-]{{1,3}}(?:of )?{year}",
        rf"(?P<y>\d{{4}}){gap}{name}{gap}{day}",
    )
    # Folding takes Korean syllables apart.
    return [re.compile(unicodedata.normalize("NFKD", rf"(?<!\d){form}(?!\d)").encode()) for form in forms]


def _meanings(match: re.Match[bytes]) -> Iterator[Date]:
    parts = match.groupdict()
    if "a" in parts:
        pairs = [(int(parts["a"]), int(parts["b"])), (int(parts["b"]), int(parts["a"]))]
    else:
        pairs = [(_MONTHS.get(parts["m"]) or int(parts["m"]), int(parts["d"]))]
    year = int(parts["y"])
    for full in (1900 + year, 2000 + year) if len(parts["y"]) == 2 else (year,):
        yield from ((full, m, d) for m, d in pairs if 1900 <= full < 2100 and 1 <= m <= 12 and 1 <= d <= 31)


_MIGHT_BE = re.compile(rb"\D{0,20}\d.{3,30}\d\D{0,9}")
_TIME = re.compile(rb"[t ]\d\d:\d\d[\d:.z -]*\Z")


def readings(value: bytes) -> list[Date]:
    """The dates that a whole value may stand for."""
    if len(value) > 50 or not _MIGHT_BE.fullmatch(value := _TIME.sub(b"", value)):
        return []
    return [date for form in _forms() if (match := form.fullmatch(value)) for date in _meanings(match)]


def year_spellings(date: Date) -> list[bytes]:
    """Every spelling of the date holds one of these."""
    return [b"%d" % date[0], *(b"%c%02d" % (before, date[0] % 100) for before in b"/.-'")]


def dates_near(data: bytes, position: int) -> Iterator[tuple[int, int, Date]]:
    for form in _forms():
        at = max(0, position - _REACH)
        while (match := form.search(data, at, position + _REACH)) and match.start() <= position:
            at = match.start() + 1
            if match.end() > position:
                yield from ((*match.span(), date) for date in _meanings(match))
