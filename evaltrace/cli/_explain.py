"""`evaltrace explain`."""

import json
import sys
from typing import TYPE_CHECKING

import click

from evaltrace._errors import InputError
from evaltrace.cli._common import UNDECIDED, complain, contract_option, json_option, output_filter, printable, show
from evaltrace.cli._runs import EXIT_CODES, files_argument, graded_runs

if TYPE_CHECKING:
    from evaltrace.contract import Contract
    from evaltrace.run import Graded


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
    from evaltrace.report._clean import cleaned
    from evaltrace.report._explain import MAX_RUNS, explanation, finder
    from evaltrace.report._grade._json import SCHEMA, rule_groups, run_document

    matches, clean, runs = finder(wanted), output_filter(), graded_runs(files, contract, shows_content=True)
    found: list[Graded] = []
    verdicts, read = [], 0
    for graded in runs:
        read += 1
        if matches(graded.run):
            verdicts.append(graded.verdict)
            found += [cleaned(graded, clean, content=True)] if len(found) < MAX_RUNS else []
    if not read:
        complain("No runs were found. A run is an agent span or a transcript.")
        sys.exit(UNDECIDED)
    if not found:
        fix = "Check the id, and that these files cover its time. A passing run may have been sampled out."
        raise InputError(f'no run has the id "{wanted}", of the {read:,} that were read.', fix)
    if len(verdicts) > len(found):
        complain(f"note: {len(verdicts):,} runs match, and the first {MAX_RUNS} follow.")
    if as_json:
        groups = clean.document(rule_groups(contract))
        click.echo(json.dumps({"schema": SCHEMA, "runs": [run_document(one, groups) for one in found]}, indent=2))
    else:
        for number, one in enumerate(found):
            show(*["", ""] * bool(number), *explanation(one, contract, printable))
    undecided = "needs_review" in verdicts or runs.problems
    sys.exit(EXIT_CODES["fail" if "fail" in verdicts else "undecided" if undecided else "pass"])
