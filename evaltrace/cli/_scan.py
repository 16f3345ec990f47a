"""`evaltrace scan`."""

from typing import TYPE_CHECKING

import click

from evaltrace.cli._common import FAIL, PASS, UNDECIDED, contract_option, json_option, output_filter, print_json, tell

if TYPE_CHECKING:
    from evaltrace.contract import Contract


@click.command("scan")
@click.argument("paths", metavar="PATH...", nargs=-1, required=True)
@contract_option(required=False)
@json_option
def command(paths: tuple[str, ...], contract: "Contract | None", as_json: bool) -> None:
    """Search files, folders or standard input (-) for secrets.

    It prints places and detectors, never the values. Without a contract the built-in detectors apply.
    Exits 1 if it finds any, and 3 if something could not be searched or there was nothing to search.
    """
    from evaltrace._verify import scan, scan_report

    result = scan(paths, output_filter().policy, ignoring=contract.file if contract else None)
    if as_json:
        print_json(result)
    else:
        tell(scan_report(result))
    raise SystemExit({"pass": PASS, "fail": FAIL, "undecided": UNDECIDED}[result["verdict"]])
