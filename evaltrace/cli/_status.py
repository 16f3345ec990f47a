"""`evaltrace status`."""

from typing import TYPE_CHECKING

import click

from evaltrace.cli._common import FAIL, PASS, UNDECIDED, contract_option, json_option, print_json, printable, tell

if TYPE_CHECKING:
    from evaltrace.contract import Contract


@click.command("status")
@contract_option()
@click.option("--strict", is_flag=True, help="Exit 3 unless all six levels pass.")
@json_option
def command(contract: "Contract", strict: bool, as_json: bool) -> None:
    """Show what has been proven, and what blocks a full pass.

    Everything is worked out from the contract and the files in its proof folder. Nothing is written.
    """
    from evaltrace._status import PENDING, status
    from evaltrace.release import readiness

    found = status(contract, authority=readiness(contract).summary)
    if as_json:
        print_json(found.to_json())
    else:
        from evaltrace._status import status_report

        tell(status_report(found, printable))
    raise SystemExit({"pass": PASS, "fail": FAIL, PENDING: UNDECIDED if strict else PASS}.get(found.overall, UNDECIDED))
