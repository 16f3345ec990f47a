"""`evaltrace verify`."""

import json
import os
from typing import TYPE_CHECKING, Any

import click

from evaltrace._files import read_text, write_atomically
from evaltrace.cli import _common
from evaltrace.cli._common import complain, output_filter, tell

if TYPE_CHECKING:
    from evaltrace.contract import Contract


@click.command("verify", context_settings={"allow_interspersed_args": False})
@_common.contract_option()
@click.option(
    "--file", "files", metavar="PATH", multiple=True, help="A file or folder to search, beside those seen written."
)
@click.option(
    "--receipt", metavar="FILE", default="evaltrace-receipt.json", show_default=True, help="Where the receipt goes."
)
@click.option(
    "--ignore",
    "ignored",
    metavar="PATH",
    multiple=True,
    help="A file or folder that may hold secrets, such as a database.",
)
@click.option("--strict", is_flag=True, help="A secret that is sent to any host fails, unless that host is allowed.")
@click.option(
    "--allow", "allowed", metavar="HOST", multiple=True, help="Such as *.example.com; or a program or library to trust."
)
@click.option("--key-file", metavar="FILE", help="Signs the receipt with this key; or set EVALTRACE_RECEIPT_KEY.")
@click.option("--grpc", is_flag=True, help="The app exports over gRPC.")
@click.option(
    "--timeout", type=click.FloatRange(0, min_open=True), default=600, show_default=True, metavar="SECONDS",
    help="Then the command is asked to stop, as it is by Ctrl-C.",
)  # fmt: skip
@_common.json_option
@click.argument("app", metavar="-- COMMAND...", nargs=-1, required=True)
def command(
    contract: "Contract",
    receipt: str,
    key_file: str | None,
    timeout: float,
    as_json: bool,
    app: tuple[str, ...],
    **options: Any,
) -> None:
    """Run your app against a loopback receiver, and search what it sent, printed, counted and wrote.

    Exits 1 if a secret came out or an exporter bypasses the filter, and 3 if it could not tell.
    """
    from evaltrace._verify import Verification, last_errors, receipt_report, signed

    # Taken out of the environment, so that the command cannot sign for itself.
    key = os.environ.pop("EVALTRACE_RECEIPT_KEY", "")
    key = read_text(key_file, max_bytes=4096) if key_file else key
    verification = Verification(contract)
    result = output_filter().document(verification.run(app, timeout_seconds=timeout, **options))
    result = signed(result, key.strip().encode()) if key.strip() else result
    write_atomically(receipt, json.dumps(result, indent=2) + "\n")
    if result["exit_code"] and verification.last_errors:
        complain(last_errors(verification.last_errors, _common.printable))
    if as_json:
        _common.print_json(result)
    else:
        tell(receipt_report(result, receipt))
    raise SystemExit({"pass": _common.PASS, "fail": _common.FAIL, "undecided": _common.UNDECIDED}[result["verdict"]])
