"""`evaltrace mutate`."""

import sys
from typing import TYPE_CHECKING

import click

from evaltrace.cli._common import (
    FAIL,
    PASS,
    UNDECIDED,
    complain,
    contract_option,
    json_option,
    print_json,
    printable,
    show,
)
from evaltrace.cli._runs import files_argument, graded_runs

if TYPE_CHECKING:
    from evaltrace.contract import Contract


@click.command("mutate")
@files_argument
@contract_option()
@json_option
@click.option(
    "--fail-under", type=click.FloatRange(0, 100), metavar="PERCENT", help="Fail if fewer mutants are killed."
)
@click.option("--strict", is_flag=True, help="Fail if a rule never kills a mutant.")
@click.option(
    "--max-runs", type=click.IntRange(min=1), default=200, show_default=True, metavar="N",
    help="How many passing runs with distinct paths to mutate.",
)  # fmt: skip
def command(
    files: tuple[str, ...], contract: "Contract", as_json: bool, fail_under: float | None, strict: bool, max_runs: int
) -> None:
    """Break passing runs, and list the mutants that survive and the rules that never kill one.

    Some mutants are harmless, so survivors fail the command only with --fail-under. Exits 3 if no run passes.
    """
    from evaltrace._authoring import Mutation
    from evaltrace.report import mutation_report

    mutation, runs = Mutation(contract, max_runs=max_runs), graded_runs(files, contract)
    for graded in runs:
        mutation.add(graded)
    result = mutation.document()
    if as_json:
        print_json(result)
    else:
        show(*mutation_report(result, printable))
    if not result["mutants"]:
        sys.exit(UNDECIDED)
    if too_few := result["killed"] * 100 < (fail_under or 0) * result["mutants"]:
        complain(f"Fewer than {fail_under:g}% of the mutants were killed.")
    sys.exit(FAIL if too_few or (strict and result["idle_rules"]) else UNDECIDED if runs.problems else PASS)
