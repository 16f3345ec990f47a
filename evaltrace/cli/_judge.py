"""`evaltrace judge`."""

import sys
from typing import TYPE_CHECKING

import click

from evaltrace.cli._common import (
    FAIL,
    PASS,
    UNDECIDED,
    contract_option,
    json_option,
    output_filter,
    print_json,
    printable,
    share,
    tell,
)
from evaltrace.cli._runs import runs_in_context

if TYPE_CHECKING:
    from evaltrace.contract import Contract


@click.command("judge")
@click.argument("files", metavar="[FILE]...", nargs=-1)
@contract_option()
@click.option("--url", metavar="URL", help="The endpoint, in place of `judge.url`.")
@click.option(
    "--sample",
    type=share,
    metavar="SHARE",
    default="100%",
    show_default=True,
    help="Judge this stable share of the runs.",
)
@click.option("--concurrency", type=click.IntRange(1, 64), default=4, show_default=True, help="Requests at a time.")
@click.option("--again", is_flag=True, help="Ask again about runs that already have a result.")
@click.option("--calibration", "only_calibration", is_flag=True, help="Judge nothing; report agreement with people.")
@json_option
def command(
    files: tuple[str, ...],
    contract: "Contract",
    url: str | None,
    sample: float,
    concurrency: int,
    again: bool,
    only_calibration: bool,
    as_json: bool,
) -> None:
    """Score the runs in FILE... with the contract's judge, and measure it against people.

    Results are saved in the proof folder, where `gate` and `review` find them.
    """
    if bool(files) == only_calibration:
        raise click.UsageError("Give either trace files or --calibration.")
    from evaltrace._judge import calibration, judge_runs

    if only_calibration:
        measured = calibration(contract)
        if as_json:
            print_json({"schema": 1, "calibration": measured.to_json()})
        else:
            from evaltrace.report import calibration_report

            tell(calibration_report(measured, printable))
        raise SystemExit({"failed": FAIL, "pending": UNDECIDED}.get(measured.state, PASS))

    runs, conversations = runs_in_context(files, contract)
    try:
        batch = judge_runs(
            runs, conversations, contract, output_filter(), url=url, sample=sample, concurrency=concurrency,
            again=again, on_progress=lambda done: _progress(f"{done:,} results"),
        )  # fmt: skip
    finally:
        _progress("")
    measured = calibration(contract)
    if as_json:
        print_json({"schema": 1, **batch.to_json(contract), "calibration": measured.to_json()})
    else:
        from evaltrace.report import batch_report, calibration_report

        tell(batch_report(batch, contract, printable))
        tell(calibration_report(measured, printable))
    raise SystemExit({"fail": FAIL, "pass": UNDECIDED if runs.problems else PASS}.get(batch.verdict, UNDECIDED))


def _progress(text: str) -> None:
    if sys.stderr.isatty():
        click.echo(f"\r\x1b[K{text}", err=True, nl=False)
