"""The result of `evaltrace status`, for a person."""

from collections.abc import Iterator

from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from evaltrace._status._report import Status
from evaltrace._text import and_more
from evaltrace.report import Printable, table

MAX_LISTED = 8
_COLOURS = {"pass": "green", "fail": "red", "pending": "yellow"}


def _section(title: str, rows: list[list[str]], printable: Printable) -> Table:
    section = table([title, *("" for _ in rows[0][1:])])
    names = section.columns[0]
    names.min_width, names.no_wrap, names.overflow = 21, True, "ellipsis"
    for name, *cells in rows:
        section.add_row(name.replace("_", " "), *(Text(printable(cell), _COLOURS.get(cell, "")) for cell in cells))
    return section


def status_report(found: Status, printable: Printable) -> Iterator[RenderableType]:
    yield f"{found.feature}: {found.overall}\n"
    levels = [[name, one.state, one.evidence] for name, one in found.levels.items()]
    yield from (_section("Proof level", levels, printable), "")
    blockers = []
    for name, level in found.levels.items():
        reasons = [*level.failures, *level.gaps]
        listed = reasons[:MAX_LISTED] + and_more(len(reasons), MAX_LISTED, "; --json lists all")
        blockers += [["" if at else name, reason] for at, reason in enumerate(listed)]
    if blockers:
        yield from (_section("Blocks a full pass", blockers, printable), "")
    yield _section("Lifecycle", [[name, text] for name, text in found.lifecycle.items()], printable)
    if found.limitations:
        yield "\n".join(["", *found.limitations])
