"""`evaltrace init`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

from evaltrace._errors import InputError
from evaltrace._files import write_atomically
from evaltrace.cli._common import PASS, UNDECIDED, complain, contract_option, output_filter
from evaltrace.cli._runs import files_argument, graded_runs

if TYPE_CHECKING:
    from evaltrace.contract import Contract


@click.command("init")
@files_argument
@click.option("-o", "--out", type=click.Path(dir_okay=False), help="Write to this new file, not to stdout.")
@click.option("--feature", metavar="NAME", help="The feature's name. Default: the agent's.")
@contract_option(required=False)
def command(files: tuple[str, ...], out: str | None, feature: str | None, contract: "Contract | None") -> None:
    """Draft a contract from recorded traces, for a person to prune.

    Given the contract that you have, it also says which arguments its rules name and these traces never show.
    """
    from evaltrace._authoring import Draft
    from evaltrace.contract import load
    from evaltrace.grading import NamedArguments

    if out and Path(out).is_file():
        raise InputError("it exists, and a draft never replaces a file.", "Choose another name, or delete it.", out)
    draft = Draft(output_filter().text)
    empty = load({"feature": feature or "draft"})
    runs, arguments = graded_runs(files, empty), NamedArguments(contract or empty)
    for graded in runs:
        draft.add(graded)
        arguments.add(graded.run)
    if not draft.runs:
        complain("No runs were found, so there is nothing to draft. A run is an agent span or a transcript.")
        sys.exit(UNDECIDED)
    if not draft.has_steps:
        complain(
            "No run has any step, so the draft has no graph. If the agent did call tools, these files do not show it."
        )
    for notice in arguments.unseen():
        complain(f"note: {notice}")
    text = draft.text(feature or draft.feature())
    if out:
        write_atomically(out, text)
        complain(f"Wrote {out}. Prune it, then run: evaltrace check -c {out}")
    else:
        click.echo(text.encode(), nl=False)
    sys.exit(UNDECIDED if runs.problems else PASS)
