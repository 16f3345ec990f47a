"""`evaltrace grade`."""

import sys
from typing import TYPE_CHECKING

import click

from evaltrace._files import refuse_to_overwrite
from evaltrace.cli._common import complain, contract_option, json_option, output_filter, printable, show
from evaltrace.cli._runs import EXIT_CODES, files_argument, graded_runs

if TYPE_CHECKING:
    from evaltrace.contract import Contract

_FILE = click.Path(dir_okay=False, writable=True, readable=False)


@click.command("grade")
@files_argument
@contract_option()
@json_option
@click.option("--html", type=_FILE, help="Write a self-contained page with the graph and each run's timeline.")
@click.option("--junit", type=_FILE, help="Write JUnit XML, with a test case for each run.")
@click.option("--markdown", type=_FILE, help="Write a summary for a pull request.")
@click.option("--fail-under", multiple=True, metavar="KIND=PERCENT", help="Fail below this coverage, such as edge=90.")
@click.option(
    "--show", "per_rule", type=click.IntRange(min=0), default=20, show_default=True, metavar="N",
    help="How many failures of each rule to spell out.",
)  # fmt: skip
def command(
    files: tuple[str, ...],
    contract: "Contract",
    as_json: bool,
    html: str | None,
    junit: str | None,
    markdown: str | None,
    fail_under: tuple[str, ...],
    per_rule: int,
) -> None:
    """Grade traces or transcripts against a contract.

    A FILE may be a folder, or - for standard input. Exits 0 if every run passes, 1 if one fails or coverage is
    under a floor, 2 on bad input, and 3 if a run needs review, a file is cut off or there are no runs.
    """
    from evaltrace.datasets import cases_without_evidence
    from evaltrace.report import Reports, parse_floors

    floors = parse_floors(fail_under)
    refuse_to_overwrite([*files, contract.file], [html, junit, markdown])
    reports = Reports(
        contract, output_filter(), per_rule=per_rule, json=as_json, html=html, junit=junit, markdown=markdown
    )
    runs = graded_runs(files, contract, shows_content=bool(html))
    for graded in runs:
        reports.add(graded)
    summary = reports.finish(floors, [*runs.problems, *cases_without_evidence(files)])
    if as_json:
        for notice in summary.notices:
            complain(f"note: {notice}")
        for chunk in reports.json_chunks(summary):
            click.echo(chunk, nl=False)
    else:
        from evaltrace.report import grade_report

        show(*grade_report(summary, reports.findings, printable))
    sys.exit(EXIT_CODES[summary.verdict])
