"""`evaltrace verify`."""

import json
from typing import TYPE_CHECKING

import click

from evaltrace._files import write_atomically
from evaltrace.cli import _common
from evaltrace.cli._common import complain, output_filter, tell

if TYPE_CHECKING:
    from evaltrace.contract import Contract


@click.command("verify", context_settings={"allow_interspersed_args": False})
@_common.contract_option()
@click.option(
    "--file", "files", metavar="PATH", multiple=True, help="A file or folder that the app writes. Repeatable."
)
@click.option(
    "--receipt", metavar="FILE", default="evaltrace-receipt.json", show_default=True, help="Where the receipt goes."
)
@click.option("--grpc", is_flag=True, help="The app exports over gRPC.")
@click.option(
    "--timeout", type=click.FloatRange(0, min_open=True), default=600, show_default=True, metavar="SECONDS",
    help="Then the command is asked to stop, as it is by Ctrl-C.",
)  # fmt: skip
@_common.json_option
@click.argument("app", metavar="-- COMMAND...", nargs=-1, required=True)
def command(
    contract: "Contract",
    files: tuple[str, ...],
    receipt: str,
    grpc: bool,
    timeout: float,
    as_json: bool,
    app: tuple[str, ...],
) -> None:
    """Run your app against a loopback receiver, and search what it sent, printed, counted and wrote.

    Exits 1 if a secret came out or an exporter bypasses the filter, and 3 if nothing arrived or no marker went in.
    """
    from evaltrace._verify import Verification, last_errors, receipt_report

    verification = Verification(contract)
    result = output_filter().document(verification.run(app, files=files, grpc=grpc, timeout_seconds=timeout))
    write_atomically(receipt, json.dumps(result, indent=2) + "\n")
    if result["exit_code"] and verification.last_errors:
        complain(last_errors(verification.last_errors, _common.printable))
    if as_json:
        _common.print_json(result)
    else:
        tell(receipt_report(result, receipt))
    raise SystemExit({"pass": _common.PASS, "fail": _common.FAIL, "undecided": _common.UNDECIDED}[result["verdict"]])
