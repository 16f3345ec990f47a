"""`evaltrace explain`."""

import json
import sys
from typing import TYPE_CHECKING

import click

from evaltrace.cli._common import UNDECIDED, complain, contract_option, json_option, output_filter, printable, show
from evaltrace.cli._runs import EXIT_CODES, files_argument, graded_runs

if TYPE_CHECKING:
    from evaltrace.contract import Contract


@click.command("explain")
@click.argument("wanted", metavar="RUN_OR_TRACE_ID")
@files_argument
@contract_option()
@json_option
def command(wanted: str, files: tuple[str, ...], contract: "Contract", as_json: bool) -> None:
    """Show why a run got its verdict: the rule, the path and the bundle.

    The id may also be 8 or more first digits of a trace id, a span id, a case or a session. The exit code is the
    verdict's, or 2 if no run has the id.
    """
    from evaltrace.report import MAX_RUNS, explain_document, explanation, find_runs

    runs = graded_runs(files, contract, shows_content=True)
    found, verdicts = find_runs(wanted, runs, output_filter())
    if not found:
        complain("No runs were found. A run is an agent span or a transcript.")
        sys.exit(UNDECIDED)
    if len(verdicts) > len(found):
        complain(f"note: {len(verdicts):,} runs match, and the first {MAX_RUNS} follow.")
    if as_json:
        click.echo(json.dumps(explain_document(found, contract, output_filter()), indent=2))
    else:
        for number, one in enumerate(found):
            show(*["", ""] * bool(number), *explanation(one, contract, printable))
    undecided = "needs_review" in verdicts or runs.problems
    sys.exit(EXIT_CODES["fail" if "fail" in verdicts else "undecided" if undecided else "pass"])
