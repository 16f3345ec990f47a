"""`evaltrace explain`."""

import json
import sys
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING

import click

from evaltrace.cli._common import UNDECIDED, complain, contract_option, json_option, output_filter, printable, show
from evaltrace.cli._runs import EXIT_CODES, GradedRuns

if TYPE_CHECKING:
    from evaltrace.contract import Contract


@click.command("explain")
@click.argument("wanted", metavar="RUN_OR_TRACE_ID")
@click.argument("files", metavar="[FILE]...", nargs=-1)
@click.option("--from", "backend", metavar="URL", help="Fetch the trace and its conversation from Jaeger or Tempo.")
@contract_option()
@json_option
def command(wanted: str, files: tuple[str, ...], backend: str | None, contract: "Contract", as_json: bool) -> None:
    """Show why a run got its verdict: the rule, the path and the bundle.

    The id may also be 8 or more first digits of a trace id, a span id, a case or a session. The exit code is the
    verdict's, or 2 if no run has the id.
    """
    from evaltrace.report import MAX_RUNS, explain_document, explanation, find_runs

    if backend:
        from evaltrace.ingest import Backend

        folder = click.get_current_context().with_resource(tempfile.TemporaryDirectory())
        files = (*Backend(backend, Path(folder)).fetch(wanted), *files)
    elif not files:
        raise click.UsageError("Give trace files, or --from with the URL of Jaeger or Tempo.")
    runs = GradedRuns(files, contract, shows_content=True, as_it_ran=True)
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
        if len(found) == 1 and (run := found[0].run).session not in (None, wanted) and run.turn != 1:
            show("", printable(f"To see every turn of this conversation, give its session as the id: {run.session}"))
    undecided = "needs_review" in verdicts or runs.problems
    sys.exit(EXIT_CODES["fail" if "fail" in verdicts else "undecided" if undecided else "pass"])
