from typing import TYPE_CHECKING

import click

from evaltrace.cli._common import FAIL, PASS, UNDECIDED, contract_option, json_option, print_json, printable, say, show

if TYPE_CHECKING:
    from rich.table import Table

    from evaltrace._status._report import Status
    from evaltrace.contract import Contract

MAX_LISTED = 8
_COLOURS = {"pass": "green", "fail": "red", "pending": "yellow"}


@click.command("status")
@contract_option()
@click.option("--strict", is_flag=True, help="Exit 3 unless all six levels pass.")
@json_option
def command(contract: "Contract", strict: bool, as_json: bool) -> None:
    """Show what has been proven, and what blocks a full pass.

    Everything is worked out from the contract and the files in its proof folder. Nothing is written.
    """
    from evaltrace._status._report import PENDING, status
    from evaltrace.release._readiness import readiness

    found = status(contract, authority=readiness(contract).summary)
    if as_json:
        print_json(found.to_json())
    else:
        _show(found)
    raise SystemExit({"pass": PASS, "fail": FAIL, PENDING: UNDECIDED if strict else PASS}.get(found.overall, UNDECIDED))


def _table(title: str, rows: list[list[str]]) -> "Table":
    from rich.table import Column, Table
    from rich.text import Text

    columns = [Column(title, min_width=21, no_wrap=True), *(Column(overflow="fold") for _ in rows[0][1:])]
    table = Table(*columns, box=None, pad_edge=False)
    for name, *cells in rows:
        table.add_row(name.replace("_", " "), *(Text(printable(cell), _COLOURS.get(cell, "")) for cell in cells))
    return table


def _show(found: "Status") -> None:
    say(f"{found.feature}: {found.overall}\n")
    show(_table("Proof level", [[name, one.state, one.evidence] for name, one in found.levels.items()]), "")
    blockers = []
    for name, level in found.levels.items():
        reasons = [*level.failures, *level.gaps]
        more = [f"and {len(reasons) - MAX_LISTED:,} more; --json lists all"] if len(reasons) > MAX_LISTED else []
        blockers += [["" if at else name, reason] for at, reason in enumerate(reasons[:MAX_LISTED] + more)]
    if blockers:
        show(_table("Blocks a full pass", blockers), "")
    show(_table("Lifecycle", [[name, text] for name, text in found.lifecycle.items()]))
    if found.limitations:
        say("\n".join(["", *found.limitations]))
