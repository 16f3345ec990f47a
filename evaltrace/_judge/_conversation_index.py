"""What trace files hold around a run, and the run itself does not. They are read once for this, before grading."""

import contextlib
import shutil
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from evaltrace._evidence import View, view
from evaltrace._files import file_error
from evaltrace._judge._results import online_doubts
from evaltrace._records import Span
from evaltrace.contract import Contract
from evaltrace.grading import conversation_of
from evaltrace.ingest import STDIN, assemble, read_records
from evaltrace.redaction import Filter, Memory
from evaltrace.run import Run


@contextlib.contextmanager
def rereadable(files: Sequence[str]) -> Iterator[list[str]]:
    """The same files, with a private copy in place of each pipe."""

    def copied(number: int, file: str) -> str:
        if file != STDIN and not (Path(file).is_fifo() or Path(file).is_char_device()):
            return file
        copy = Path(stack.enter_context(tempfile.TemporaryDirectory()), f"piped-input-{number}")
        try:
            with (
                contextlib.nullcontext(sys.stdin.buffer) if file == STDIN else Path(file).open("rb") as source,
                copy.open("wb") as target,
            ):
                shutil.copyfileobj(source, target)
        except OSError as error:
            raise file_error(file, error) from None
        return str(copy)

    with contextlib.ExitStack() as stack:
        yield [copied(number, file) for number, file in enumerate(files, 1)]


class ConversationIndex:
    """Designated values from anywhere in a run's conversation, its earlier turns, and the online judge's doubts."""

    def __init__(self, files: Sequence[str], contract: Contract, clean: Filter) -> None:
        self._clean = clean
        self._memories: dict[object, Memory] = {}
        self._turns: dict[object, dict[str, Run]] = {}
        self.doubts: dict[tuple[str, str], list[str]] = {}
        # Whatever is unreadable is reported when the runs are graded.
        for records in read_records(files, on_problem=lambda _problem: None):
            self.doubts |= online_doubts(records)
            runs = list(assemble([record for record in records if isinstance(record, Span)], contract))
            for key in dict.fromkeys(map(_key, runs)):
                memory = self._memories.get(key, Memory())
                clean.records(records, memory)
                if memory:
                    self._memories[key] = memory
            for run in runs:
                if run.session is not None:
                    self._turns.setdefault(_key(run), {})[run.id] = run

    def memory(self, run: Run) -> Memory:
        return self._memories.get(_key(run), Memory())

    def view(self, run: Run, ground_truth: object = None) -> View:
        turns = sorted(self._turns.get(_key(run), {}).values(), key=lambda turn: turn.start_ns)
        earlier = [turn for turn in turns if turn.start_ns < run.start_ns]
        return view(run, self._clean, self.memory(run), ground_truth=ground_truth, earlier=earlier)


def _key(run: Run) -> object:
    return run.trace_id if run.session is None else conversation_of(run)
