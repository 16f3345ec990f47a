"""`evaltrace baseline`."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from evaltrace.cli._common import PASS, UNDECIDED, complain, contract_option
from evaltrace.cli._runs import files_argument, graded_runs

if TYPE_CHECKING:
    from evaltrace.contract import Contract


@click.command("baseline")
@files_argument
@contract_option()
@click.option("-o", "--out", metavar="FILE", type=click.Path(dir_okay=False, path_type=Path),
              help="Write it here, and not to stdout.")  # fmt: skip
@click.option("--variant", metavar="NAME", help="Take only this variant's runs.")
@click.pass_context
def command(
    ctx: click.Context, /, files: tuple[str, ...], contract: "Contract", out: Path | None, variant: str | None
) -> None:
    """Save a reference to measure drift against. It holds counts, and no content.

    Give it to `evaltrace drift --baseline`, or name it under `monitoring.drift.reference` in the contract.
    """
    from evaltrace.monitors import STABLE_RUNS, encode_reference, run_count, save_reference, variant_profile

    runs = graded_runs(files, contract)
    profile = variant_profile(runs, contract, variant)
    if (count := run_count(profile)) < STABLE_RUNS:
        complain(f"Nothing was saved: a reference needs {STABLE_RUNS} runs or more, and there are {count}.")
        ctx.exit(UNDECIDED)
    if out:
        save_reference(profile, contract, out)
    else:
        click.echo(encode_reference(profile, contract), nl=False)
    complain(f"A reference of {count:,} runs" + (f" is saved in {out}." if out else "."))
    ctx.exit(UNDECIDED if runs.problems else PASS)
