"""`evaltrace verify`."""

import json
from typing import TYPE_CHECKING, Any

import click

from evaltrace._files import write_atomically
from evaltrace.cli import _common
from evaltrace.cli._common import complain, output_filter, say
from evaltrace.cli._scan import say_findings

if TYPE_CHECKING:
    from evaltrace.contract import Contract

_NAMES = {"otlp": "OTLP", "files": "named files"}


def _summarise(receipt: dict[str, Any], path: str) -> None:
    searched = ", ".join(f"{_NAMES.get(name, name)} {size:,}" for name, size in receipt["bytes"].items())
    say(f"Arrived      {receipt['records']:,} (spans and log records)")
    say(f"Searched     {searched} (bytes)")
    say(f"Markers in   {receipt['markers_in']:,}")
    say(f"Secrets out  {sum(finding['count'] for finding in receipt['findings']):,}")
    say_findings(receipt["findings"])
    say(f"Receipt      {path}\n")
    say(
        f"{receipt['verdict'].upper()}: "
        + ("; ".join(receipt["reasons"]) or "markers went in, and none came out")
        + "."
    )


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
    from evaltrace._verify._trial import Verification

    trial = Verification(contract)
    result = output_filter().document(trial.run(app, files=files, grpc=grpc, timeout_seconds=timeout))
    write_atomically(receipt, json.dumps(result, indent=2) + "\n")
    if result["exit_code"] and trial.last_errors:
        # Filtered before it is cut, so that no half of a secret is left.
        lines = _common.printable(trial.last_errors.decode(errors="replace")).splitlines()
        complain("\n".join(["The command's stderr ended with:", *(f"  {line[:300]}" for line in lines[-12:])]))
    if as_json:
        _common.print_json(result)
    else:
        _summarise(result, receipt)
    raise SystemExit({"pass": _common.PASS, "fail": _common.FAIL, "undecided": _common.UNDECIDED}[result["verdict"]])
