"""`--fail-under KIND=PERCENT`, for the command line and for pytest."""

import re
from collections.abc import Iterable, Mapping

from evaltrace._errors import InputError, suggest
from evaltrace.grading import KINDS, Kind


def parse_floors(options: Iterable[str]) -> dict[str, float]:
    """Each option holds one `kind=percent`, or several with commas between."""
    floors = {}
    for text in (part.strip() for option in options for part in option.split(",")):
        found = re.fullmatch(r"([\w-]+)\s*=\s*(\d{1,3}(?:\.\d+)?)\s*%?", text)
        if not found or float(found[2]) > 100:
            raise InputError(f'"{text}" is not a coverage floor.', "Write a kind and 0 to 100, such as edge=90.")
        kind = found[1].lower().replace("-", "_")
        if kind not in KINDS:
            raise InputError(f'"{found[1]}" is not a kind of coverage.', suggest(kind, KINDS))
        if 0 < float(found[2]) < 1 and not text.endswith("%"):
            raise InputError(f'"{text}" asks for less than 1%.', f"Write {kind}={float(found[2]) * 100:g}, or add a %.")
        floors[kind] = float(found[2])
    return floors


def _shortfall(name: str, kind: Kind, floor: float) -> str | None:
    if not kind.total:
        return f"{name} coverage cannot reach {floor:g}%: the graph declares none."
    if kind.covered * 100 < round(floor * kind.total, 6):
        return f"{name} coverage is {kind.percent:g}% ({kind.covered} of {kind.total}), under the floor of {floor:g}%."
    return None


def shortfalls(kinds: Mapping[str, Kind], floors: Mapping[str, float]) -> dict[str, str]:
    """For each floor that is not reached, a sentence that says so."""
    return {name: text for name, floor in floors.items() if (text := _shortfall(name, kinds[name], floor))}
