import sys
from collections.abc import Sequence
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
    say,
    show,
)
from evaltrace.cli._runs import GradedRuns, graded_runs

if TYPE_CHECKING:
    from evaltrace._judge._batch import Batch
    from evaltrace._judge._calibration import Calibration
    from evaltrace._judge._conversation_index import ConversationIndex
    from evaltrace.contract import Contract

MAX_LISTED = 10


def share(value: str) -> float:
    from pydantic import TypeAdapter

    from evaltrace.contract._release import Share

    try:
        return TypeAdapter[float](Share).validate_python(value)
    except ValueError:
        raise click.BadParameter("write a share such as 0.05 or 5%.") from None


def runs_in_context(files: Sequence[str], contract: "Contract") -> tuple[GradedRuns, "ConversationIndex"]:
    """For every command that passes a run's content on."""
    from evaltrace._judge._conversation_index import ConversationIndex, rereadable

    kept = click.get_current_context().with_resource(rereadable(files))
    return graded_runs(kept, contract), ConversationIndex(kept, contract, output_filter())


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
    from evaltrace._judge._batch import judge_runs
    from evaltrace._judge._calibration import calibration

    if only_calibration:
        measured = calibration(contract)
        if as_json:
            print_json({"schema": 1, "calibration": measured.to_json()})
        else:
            _show_calibration(measured)
        raise SystemExit({"failed": FAIL, "pending": UNDECIDED}.get(measured.state, PASS))

    runs, conversations = runs_in_context(files, contract)
    try:
        batch = judge_runs(
            runs, conversations, contract, output_filter(), url=url, sample=sample, concurrency=concurrency,
            again=again, on_progress=lambda done: _status(f"{done:,} results"),
        )  # fmt: skip
    finally:
        _status("")
    measured = calibration(contract)
    if as_json:
        print_json({"schema": 1, **batch.to_json(contract), "calibration": measured.to_json()})
    else:
        _show_batch(batch, contract)
        _show_calibration(measured)
    raise SystemExit({"fail": FAIL, "pass": UNDECIDED if runs.problems else PASS}.get(batch.verdict, UNDECIDED))


def _status(text: str) -> None:
    if sys.stderr.isatty():
        click.echo(f"\r\x1b[K{text}", err=True, nl=False)


def _table(header: list[str], rows: list[list[object]], *, words: int) -> None:
    from rich.table import Column, Table

    columns = [Column(title, justify="left" if at < words else "right") for at, title in enumerate(header)]
    table = Table(*columns, box=None, pad_edge=False)
    for row in rows:
        table.add_row(*("-" if c is None else printable(f"{c:.2f}" if isinstance(c, float) else str(c)) for c in row))
    show(table, "")


def _show_batch(batch: "Batch", contract: "Contract") -> None:
    from evaltrace._judge._results import judgments_file

    if not batch.judgments:
        say("No run was found to judge.")
        return
    keys = ("pass", "fail", "needs_review", "mean_score", "median_seconds")
    rows = [[name, c.aspect, *map(batch.figures(name).get, keys)] for name, c in contract.criteria.items()]
    _table(["Criterion", "Aspect", "Pass", "Fail", "Needs review", "Mean score", "Seconds a call"], rows, words=2)
    for verdict, title in (("fail", "Failed"), ("needs_review", "Needs review")):
        groups: dict[tuple[str, str], list[str]] = {}
        for one in batch.judgments:
            if one.verdict == verdict:
                groups.setdefault((one.criterion, one.reason), []).append(f"case {one.case}" if one.case else one.run)
        if groups:
            say(title)
            for (criterion, reason), names in sorted(groups.items(), key=lambda g: -len(g[1]))[:MAX_LISTED]:
                say(f"  {criterion}, {names[0] if len(names) == 1 else f'{len(names):,} runs'}: {reason}")
            say(f"  and {len(groups) - MAX_LISTED:,} more; --json lists all\n" if len(groups) > MAX_LISTED else "")
    reused = f" {batch.reused:,} of {len(batch.judgments):,} were already there." if batch.reused else ""
    say(f"Results are in {judgments_file(contract)}.{reused}")


def _show_calibration(measured: "Calibration") -> None:
    rows: list[list[object]] = [
        [one.question, one.labels, one.agreement, "{:.2f} to {:.2f}".format(*one.interval), one.kappa,
         one.false_passes, one.false_fails, one.undecided]
        for one in measured.questions
        if one.interval
    ]  # fmt: skip
    if rows:
        header = ["Against people", "Labels", "Agreement", "95% interval", "Kappa", "False passes", "False fails"]
        _table([*header, "Undecided"], rows, words=1)
    say(f"Calibration: {measured.state.replace('_', ' ')}. {measured.summary}.")
    if measured.state == "pending":
        say("People add labels with `evaltrace review FILE... --sample 100%`.")
