"""`evaltrace gate`."""

from typing import TYPE_CHECKING

import click

from evaltrace._files import refuse_to_overwrite, write_atomically
from evaltrace.cli import _common
from evaltrace.cli._runs import graded_runs

if TYPE_CHECKING:
    from evaltrace.contract import Contract

_EXIT_CODES = {"accept_for_canary": _common.PASS, "human_review": _common.UNDECIDED}
_RUNS = "A trace file, transcript or folder. Repeat it for several."


@click.command(
    "gate", epilog="Exit codes: 0 accept_for_canary, 1 reject or block_release, 2 bad input, 3 human_review."
)
@click.option("--baseline", metavar="FILE", multiple=True, required=True, help=f"Runs of the present build. {_RUNS}")
@click.option("--candidate", metavar="FILE", multiple=True, required=True, help="Runs of the new build, likewise.")
@_common.contract_option()
@_common.json_option
@click.option("--markdown", metavar="FILE", help="Write a comment for a pull request; - for stdout.")
@click.option("--html", metavar="FILE", help="Write one self-contained page, with plots.")
@click.pass_context
def command(
    ctx: click.Context,
    baseline: tuple[str, ...],
    candidate: tuple[str, ...],
    contract: "Contract",
    as_json: bool,
    markdown: str | None,
    html: str | None,
) -> None:
    """Decide whether a candidate may go to canary, or compare two architectures on the same cases."""
    if as_json and markdown == "-":
        raise click.UsageError("--json and --markdown - would both print on stdout. Give --markdown a file.")
    if [*baseline, *candidate].count("-") > 1:
        raise click.UsageError("Standard input can be read only once. Give one side a file.")
    refuse_to_overwrite([*baseline, *candidate, contract.file], [html, markdown])
    from evaltrace.release import gate, read_side
    from evaltrace.report import gate_html, gate_markdown, gate_report

    before, after = graded_runs(baseline, contract), graded_runs(candidate, contract)
    result = gate(
        contract,
        read_side(baseline, before, before.problems, contract),
        read_side(candidate, after, after.problems, contract),
    )
    document = _common.output_filter().document(result)
    # Files come first: the reader of stdout may leave early.
    if markdown and markdown != "-":
        write_atomically(markdown, gate_markdown(document))
    if html:
        write_atomically(html, gate_html(document))
    if as_json:
        _common.print_json(result)
    elif markdown == "-":
        click.echo(gate_markdown(document), nl=False)
    else:
        _common.show(*gate_report(document, _common.printable))
    ctx.exit(_EXIT_CODES.get(result["decision"], _common.FAIL))
