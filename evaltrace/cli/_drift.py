"""`evaltrace drift`."""

from typing import TYPE_CHECKING

import click

from evaltrace.cli._common import FAIL, PASS, UNDECIDED, contract_option, json_option, print_json, printable, tell
from evaltrace.cli._runs import graded_runs

if TYPE_CHECKING:
    from evaltrace.contract import Contract


@click.command("drift")
@click.option("--baseline", metavar="FILE", required=True, multiple=True,
              help="Traces, or a reference saved by `evaltrace baseline`. May be repeated.")  # fmt: skip
@click.option("--candidate", metavar="FILE", required=True, multiple=True, help="The runs to compare with it.")
@contract_option()
@json_option
@click.pass_context
def command(
    ctx: click.Context, /, baseline: tuple[str, ...], candidate: tuple[str, ...], contract: "Contract", as_json: bool
) -> None:
    """Say what moved between two sets of runs. Exits 1 on drift, and 3 when there are too few runs to tell."""
    from evaltrace.monitors import compare, drift_document, read_profile, trace_files

    old, new = graded_runs(trace_files(baseline), contract), graded_runs(trace_files(candidate), contract)
    comparison = compare(read_profile(baseline, old, contract), read_profile(candidate, new, contract))
    if as_json:
        print_json(drift_document(comparison))
    else:
        from evaltrace.report import drift_report

        tell(drift_report(comparison, printable))
    decided = comparison.drifted is not None and not (old.problems or new.problems)
    ctx.exit(FAIL if comparison.drifted else PASS if decided else UNDECIDED)
