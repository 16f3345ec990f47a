"""`evaltrace redact`."""

import sys
from typing import TYPE_CHECKING

import click

from evaltrace._errors import InputError
from evaltrace.cli._common import PASS, UNDECIDED, complain, contract_option
from evaltrace.cli._runs import files_argument

if TYPE_CHECKING:
    from evaltrace.contract import Contract


@click.command("redact")
@files_argument
@contract_option()
def command(files: tuple[str, ...], contract: "Contract") -> None:
    """Write a clean copy of traces or transcripts to stdout, as OTLP JSON lines.

    The copy grades as the original does. Exits 3 if there was nothing to copy, or part had to be left out.
    """
    from evaltrace._verify import Copier
    from evaltrace.ingest import Skipped, read_records

    problems: list[InputError] = []
    copier, stdout = Copier(contract), sys.stdout.buffer
    stdout.writelines(copier.lines(read_records(files, on_problem=problems.append)))
    stdout.flush()
    for problem in problems:
        complain(f"warning: {problem}")
    if copier.withheld:
        complain(f"warning: {copier.withheld:,} records still held a literal after redaction, and were left out.")
    removed = ", ".join(f"{count:,} {name}" for name, count in copier.removed.most_common()) or "no secrets"
    content = "" if contract.redaction.content == "redacted" else " Content was dropped (`content: none`)."
    complain(f"Wrote {copier.records:,} records; removed {removed}.{content}")
    lost = copier.withheld or any(not isinstance(problem, Skipped) for problem in problems)
    raise SystemExit(UNDECIDED if lost or not copier.records else PASS)
