"""`evaltrace golden`."""

from typing import TYPE_CHECKING, Any

import click

from evaltrace.cli._common import (
    FAIL,
    PASS,
    UNDECIDED,
    contract_option,
    json_option,
    output_filter,
    print_json,
    say,
    tell,
)
from evaltrace.cli._runs import files_argument, runs_in_context

if TYPE_CHECKING:
    from evaltrace.contract import Contract


@click.group("golden")
def command() -> None:
    """Promote a reviewed run, or check the promoted ones for tampering."""


@command.command()
@click.argument("run")
@files_argument
@contract_option()
@click.option("--manifest", metavar="FILE", help="What ran.  [default: manifest.json beside the traces]")
@click.option("--artifact", "artifacts", metavar="FILE", multiple=True, help="What the run produced. May be repeated.")
@click.option("--verification", "verifications", metavar="FILE", multiple=True, help="Checks made. May be repeated.")
@click.option(
    "--residual-issue", "residual_issues", metavar="TEXT", multiple=True, help='Still open, or "none". May be repeated.'
)
@click.option("--reviewer", metavar="NAME", default="", help="The person who reviewed the run.")
@click.option("--decision", type=click.Choice(["approve", "reject"]), help="That person's decision.")
@click.option("--rationale", metavar="TEXT", default="", help="Why.")
@click.option("--name", metavar="NAME", help="Its folder's name.  [default: the case, or the trace id]")
@json_option
def promote(run: str, files: tuple[str, ...], contract: "Contract", as_json: bool, **parts: Any) -> None:
    """Make one run golden. RUN is its id, its trace's id or its case, in the traces FILE..."""
    from evaltrace._review import Refused, Request, find_run, promote

    runs, conversations = runs_in_context(files, contract)
    graded = find_run(run, runs, contract)
    folder, reasons = None, []
    try:
        folder = str(promote(graded, conversations, Request(**parts), contract, output_filter()))
    except Refused as refused:
        reasons = refused.reasons
    if as_json:
        print_json({"schema": 1, "run": graded.run.id, "promoted": not reasons, "folder": folder, "reasons": reasons})
    elif reasons:
        say("\n  ".join(["Not promoted:", *reasons]))
    else:
        say(f"Promoted to {folder}. Commit it together with its seal.")
    raise SystemExit(FAIL if reasons else PASS)


@command.command()
@contract_option()
@json_option
def verify(contract: "Contract", as_json: bool) -> None:
    """Check every golden run against its hashes. Exits 3 when there is none."""
    import msgspec

    from evaltrace._review import describe
    from evaltrace._review import verify as verify_all

    checked = verify_all(contract)
    if as_json:
        print_json({"schema": 1, "golden": msgspec.to_builtins(checked)})
    else:
        tell(describe(checked, contract))
    raise SystemExit(FAIL if any(one.problems for one in checked) else PASS if checked else UNDECIDED)
