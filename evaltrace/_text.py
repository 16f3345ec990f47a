"""Numbers, lists and times as a person reads them."""

import datetime
import math
from collections.abc import Iterable


def figure(value: float, unit: str, *, signed: bool = False) -> str:
    """`unit` is "rate", "seconds", "usd", or "" for a plain number."""
    sign = "-" if value < 0 else "+" if signed and value > 0 else ""
    size = abs(value)
    if unit == "rate":
        # 99.96% is not shown as 100%, nor 0.04% as 0%.
        percent = min(max(size * 100, 0.1), 99.9) if 1e-9 < size < 1 - 1e-9 else size * 100
        return sign + f"{percent:.1f}".removesuffix(".0") + ("" if signed else "%")
    if unit == "seconds" and 0 < size < 0.9995:
        return f"{figure(value * 1000, '', signed=signed)} ms"
    digits = max(0, 2 - math.floor(math.log10(size))) if size else 0
    text = f"{size:,.{min(digits, 6)}f}"
    text = text.rstrip("0").rstrip(".") if "." in text else text
    return sign + {"usd": f"${text}", "seconds": f"{text} s"}.get(unit, text)


def inflected(number: float, noun: str, many: str = "") -> str:
    """`many` is the plural, where adding an s does not make it."""
    return noun if round(number) == 1 else many or f"{noun}s"


def plural(number: float, noun: str) -> str:
    return f"{number:,.0f} {inflected(number, noun)}"


def and_more(total: int, shown: int, hint: str = "") -> list[str]:
    """The item that ends a list which was cut short, or no item."""
    return [f"and {total - shown:,} more{hint}"] if total > shown else []


def some(names: Iterable[str], most: int = 5, *, distinct: bool = True) -> str:
    # No name is shortened: the filter comes later, and could not recognise half a secret.
    listed = list(dict.fromkeys(names) if distinct else names)
    return " ".join([", ".join(listed[:most]), *and_more(len(listed), most)])


def shortened(text: str, limit: int) -> str:
    """For text that has been through the filter."""
    return text if len(text) <= limit else f"{text[:limit]}... ({len(text) - limit:,} more characters)"


def duration(seconds: float) -> str:
    for size, unit in ((3600, "h"), (60, "min")):
        if seconds >= size:
            return f"{int(seconds / size * 10) / 10:g} {unit}"
    return f"{max(seconds, 0):.0f} s"


def utc_now() -> str:
    """As stored files give a time."""
    return datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds")
