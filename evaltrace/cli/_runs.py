"""Reading traces for a command: a progress bar on a terminal, and problems reported as they are met."""

import contextlib
import sys
from collections.abc import Callable, Generator, Iterator, Sequence
from typing import TYPE_CHECKING

import click

from evaltrace._errors import InputError
from evaltrace._files import StrPath
from evaltrace.cli._common import FAIL, PASS, UNDECIDED, complain, output_filter

if TYPE_CHECKING:
    from evaltrace._judge import ConversationIndex
    from evaltrace._records import Record
    from evaltrace.contract import Contract
    from evaltrace.run import Graded, Run

MAX_PROBLEMS = 100
EXIT_CODES = {"pass": PASS, "fail": FAIL, "needs_review": UNDECIDED, "undecided": UNDECIDED}

files_argument = click.argument("files", metavar="FILE...", nargs=-1, required=True)


@contextlib.contextmanager
def progress_bar(description: str) -> Iterator[Callable[[int, int | None], None] | None]:
    """Gives `advance(done, total)`, or None where stderr is no terminal. The bar is gone afterwards."""
    if not sys.stderr.isatty():
        yield None
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False, refresh_per_second=4) as bar:
        task = bar.add_task(description, total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)


class GradedRuns(Iterator["Graded"]):
    """Streams graded runs. If `problems` is not empty afterwards, part was unreadable: do not report a pass."""

    def __init__(
        self, files: Sequence[StrPath], contract: "Contract", shows_content: bool, *, as_it_ran: bool = False
    ) -> None:
        """`as_it_ran`: a rule that failed when the run was live fails now, whatever the files show."""
        self._as_it_ran = as_it_ran
        self._keeps_traces = shows_content and contract.redaction.content == "redacted"
        self.problems: list[InputError] = []
        self._runs = self._read(files, contract)
        if context := click.get_current_context(silent=True):
            context.call_on_close(self._runs.close)  # A reader that stops early must not leave the bar running.

    def __next__(self) -> "Graded":
        # What a `python` rule prints must not land in a JSON document.
        with contextlib.redirect_stdout(sys.stderr):
            return next(self._runs)

    def _read(self, files: Sequence[StrPath], contract: "Contract") -> Generator["Graded", None, None]:
        from msgspec.structs import replace

        from evaltrace.grading import Grader, live_failures, with_live_failures
        from evaltrace.ingest import Skipped, runs_and_traces

        def report(problem: InputError) -> None:
            if isinstance(problem, Skipped):
                complain(f"note: {problem}")
            elif len(self.problems) < MAX_PROBLEMS:
                self.problems.append(problem)
                complain(f"warning: {problem}")

        def kept(run: "Run", trace: "Sequence[Record]") -> "Run":
            if self._as_it_ran and (failures := live_failures(run, trace)):
                failed_live[run.trace_id, run.span_id] = failures
            return replace(run, _trace=tuple(trace)) if self._keeps_traces else run

        grader, failed_live = Grader(contract), dict[tuple[str, str], dict[str, str]]()
        with progress_bar("Reading traces") as advance:
            found = runs_and_traces(files, contract, report, advance)
            for graded in grader.grade_all(kept(*pair) for pair in found):
                failures = failed_live.get((graded.run.trace_id, graded.run.span_id))
                yield with_live_failures(graded, failures) if failures else graded


def graded_runs(files: Sequence[StrPath], contract: "Contract", *, shows_content: bool = False) -> GradedRuns:
    return GradedRuns(files, contract, shows_content)


def runs_in_context(files: Sequence[str], contract: "Contract") -> tuple[GradedRuns, "ConversationIndex"]:
    """For every command that passes a run's content on."""
    from evaltrace._judge import ConversationIndex, rereadable

    kept = click.get_current_context().with_resource(rereadable(files))
    return graded_runs(kept, contract), ConversationIndex(kept, contract, output_filter())
