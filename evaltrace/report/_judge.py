"""The result of `evaltrace judge`, for a person."""

from collections.abc import Iterator

from rich.console import RenderableType
from rich.table import Table

from evaltrace._judge import Batch, Calibration, judgments_file
from evaltrace._text import and_more, plural
from evaltrace.contract import Contract
from evaltrace.report._console import Printable, table

MAX_LISTED = 10


def _figures(header: list[str], rows: list[list[object]], printable: Printable, *, word_columns: int) -> Table:
    def cell(value: object) -> str:
        return "-" if value is None else printable(f"{value:.2f}" if isinstance(value, float) else str(value))

    return table(header, ([*map(cell, row)] for row in rows), left=range(word_columns), overflow="ellipsis")


def _reasons(batch: Batch, verdict: str, title: str) -> Iterator[str]:
    groups: dict[tuple[str, str], list[str]] = {}
    for one in batch.judgments:
        if one.verdict == verdict:
            groups.setdefault((one.criterion, one.reason), []).append(f"case {one.case}" if one.case else one.run)
    if groups:
        yield title
        for (criterion, reason), names in sorted(groups.items(), key=lambda group: -len(group[1]))[:MAX_LISTED]:
            yield f"  {criterion}, {names[0] if len(names) == 1 else plural(len(names), 'run')}: {reason}"
        yield from (f"  {more}" for more in and_more(len(groups), MAX_LISTED, "; --json lists all"))
        yield ""


def batch_report(batch: Batch, contract: Contract, printable: Printable) -> Iterator[RenderableType]:
    if not batch.judgments:
        yield "No run was found to judge."
        return
    header = ["Criterion", "Aspect", "Pass", "Fail", "Needs review", "Mean score", "Seconds a call"]
    keys = ("pass", "fail", "needs_review", "mean_score", "median_seconds")
    rows = [[name, c.aspect, *map(batch.figures(name).get, keys)] for name, c in contract.criteria.items()]
    yield from (_figures(header, rows, printable, word_columns=2), "")
    yield from _reasons(batch, "fail", "Failed")
    yield from _reasons(batch, "needs_review", "Needs review")
    reused = f" {batch.reused:,} of {len(batch.judgments):,} were already there." if batch.reused else ""
    yield f"Results are in {judgments_file(contract)}.{reused}"


def calibration_report(measured: Calibration, printable: Printable) -> Iterator[RenderableType]:
    rows: list[list[object]] = [
        [one.question, one.labels, one.agreement, "{:.2f} to {:.2f}".format(*one.interval), one.kappa,
         one.false_passes, one.false_fails, one.undecided]
        for one in measured.questions
        if one.interval
    ]  # fmt: skip
    if rows:
        header = ["Against people", "Labels", "Agreement", "95% interval", "Kappa", "False passes", "False fails"]
        yield from (_figures([*header, "Undecided"], rows, printable, word_columns=1), "")
    yield f"Calibration: {measured.state.replace('_', ' ')}. {measured.summary}."
    if measured.state == "pending":
        yield "People add labels with `evaltrace review FILE... --sample 100%`."
