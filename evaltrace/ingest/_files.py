"""Files, folders and standard input to whole traces, and to runs."""

import contextlib
import os
import re
import stat
import sys
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from evaltrace import _diagnostics
from evaltrace._errors import InputError
from evaltrace._files import StrPath, file_error
from evaltrace._records import Record, Span
from evaltrace.contract import Contract
from evaltrace.ingest._assembly._assemble import assemble
from evaltrace.ingest._by_trace import Trace, Traces
from evaltrace.ingest._calls._reading import CallReader
from evaltrace.ingest._formats._format import Copies, OtherJson, Piece, Unknown
from evaltrace.ingest._formats._spans._platforms import finished
from evaltrace.ingest._skipped import seems_to_hold_calls
from evaltrace.ingest._streams import read_pieces
from evaltrace.run import Run

STDIN = "-"
_ENDINGS = (".json", ".jsonl", ".ndjson", ".pb", ".binpb", ".otlp", ".traj", ".eval", ".gz")
_PACKED = re.compile(r"\.(?:zst|zstd|bz2|xz|lz4|br|zip)$")

OnProblem = Callable[[InputError], None]
OnProgress = Callable[[int, int | None], None]


class Skipped(InputError):
    """A file in a folder holds something other than traces. Nothing was lost."""


def _stem(name: str) -> str:
    """A rotated file has a number, as in traces.jsonl.1 or traces.jsonl.1.gz."""
    return re.sub(r"\.\d+(?=(\.gz)?$)", "", name.lower())


def _in_folder(folder: Path, others: list[str]) -> Iterator[str]:
    def refuse(error: OSError) -> None:
        raise file_error(error.filename, error)

    for parent, folders, files in os.walk(folder, onerror=refuse):
        folders[:] = sorted(name for name in folders if name == ".evaltrace" or not name.startswith("."))
        for name in sorted(files):
            if name.startswith("."):
                continue
            if _stem(name).endswith(_ENDINGS):
                yield str(Path(parent, name))
            else:
                others.append(str(Path(parent, name)))


def _listed(paths: StrPath | Iterable[StrPath]) -> tuple[dict[str, bool], int | None, list[str]]:
    """Each file once, with whether it was asked for by name; their size, if known; and the folders' other files."""
    others: list[str] = []
    files: dict[str, bool] = {}
    sizes: dict[str, int | None] = {}
    known: dict[object, str] = {}
    for path in [os.fspath(paths)] if isinstance(paths, str | os.PathLike) else [os.fspath(one) for one in paths]:
        if path == STDIN:
            files[path], sizes[path] = True, None
            continue
        try:
            for name in _in_folder(Path(path), others) if Path(path).is_dir() else [path]:
                status = Path(name).stat()
                name = known.setdefault((status.st_dev, status.st_ino or name), name)
                files[name] = files.get(name, False) or not Path(path).is_dir()
                sizes[name] = status.st_size if stat.S_ISREG(status.st_mode) else None
        except OSError as error:
            raise file_error(error.filename or path, error) from None
    if others:
        read = {os.path.realpath(name) for name in files}
        others = [name for name in dict.fromkeys(others) if os.path.realpath(name) not in read]
    return files, None if None in sizes.values() else sum(filter(None, sizes.values())), others


def _holds_calls(name: str) -> bool:
    try:
        return seems_to_hold_calls(name)
    except OSError:
        return False


def _left_out(name: str) -> InputError | None:
    """A file with another ending is not read, which must not hide a run."""
    if _PACKED.search(name.lower()) and _stem(_PACKED.sub("", name.lower())).endswith(_ENDINGS):
        return InputError("it is named like packed traces, and was not read.", "Unpack it first.", name)
    if _holds_calls(name):
        fix = "Name it beside the folder to have it read, or move it out of the folder."
        return InputError("it seems to hold tool calls, but was not read because of its ending.", fix, name)
    return None


def _warn(problem: InputError) -> None:
    _diagnostics.warn("part of the input was left out", problem=str(problem))


class _Reader:
    def __init__(self, total: int | None, on_problem: OnProblem | None, on_progress: OnProgress | None) -> None:
        self._total, self._on_problem, self._on_progress = total, on_problem or _warn, on_progress
        self._copies = Copies()
        self._read = 0
        self._shown = 0.0
        self._waiting = False

    def _advance(self, size: int) -> None:
        # Spans are graded only once all are read, so reading them is half the work.
        self._read += size
        self.show(self._shown + (size / 2 if self._waiting and self._total else size))

    def show(self, done: float) -> None:
        self._shown = done
        if self._on_progress:
            self._on_progress(int(min(done, self._total or done)), self._total)

    def pieces(self, path: str, named: bool, gathered: Traces) -> Iterator[Piece]:
        name = "standard input" if path == STDIN else path

        def on_cut(problem: InputError) -> None:
            self._on_problem(InputError(problem.cause, problem.fix, name, problem.place))

        try:
            with contextlib.nullcontext(sys.stdin.buffer) if path == STDIN else Path(path).open("rb") as source:
                for piece in read_pieces(source, self._copies, self._advance, on_cut, gathered.expect):
                    self._waiting = not piece[1]
                    yield piece
        except InputError as error:
            if named or not isinstance(error, Unknown):
                raise InputError(error.cause, error.fix, name, error.place) from None
            if _holds_calls(path):
                self._on_problem(InputError(f"it seems to hold tool calls, but {error.cause}", error.fix, name))
            elif isinstance(error, OtherJson) or not _stem(path).removesuffix(".gz").endswith(_ENDINGS):
                self._on_problem(Skipped(f"skipped: {error.cause}", file=name))
            else:  # It is named like traces, so runs may be lost in it.
                self._on_problem(InputError(error.cause, error.fix, name, error.place))
        except OSError as error:
            raise file_error(name, error) from None

    def traces(self, files: dict[str, bool]) -> Iterator[Trace]:
        with contextlib.closing(Traces()) as gathered:
            for path, named in files.items():
                for records, whole in self.pieces(path, named, gathered):
                    if whole:
                        yield records, path
                        continue
                    if alone := [record for record in records if not record.trace_id]:
                        yield alone, path
                        records = [record for record in records if record.trace_id]
                    gathered.add(records, path)
            start = self._shown
            for number, ((records, source), share) in enumerate(gathered.drain()):
                yield finished(records), source
                if not number % 64:
                    self.show(start + share * (self._read - start))
            self.show(self._read)


def _traces(
    paths: StrPath | Iterable[StrPath], on_problem: OnProblem | None, on_progress: OnProgress | None
) -> Iterator[Trace]:
    files, total, others = _listed(paths)
    for problem in filter(None, map(_left_out, others)):
        (on_problem or _warn)(problem)
    yield from _Reader(total, on_problem, on_progress).traces(files)


def read_records(
    paths: StrPath | Iterable[StrPath], *, on_problem: OnProblem | None = None, on_progress: OnProgress | None = None
) -> Iterator[list[Record]]:
    """The records of each trace. A transcript becomes spans that grade as it does."""
    return (records for records, _ in _traces(paths, on_problem, on_progress))


def read_runs(
    paths: StrPath | Iterable[StrPath],
    contract: Contract,
    *,
    on_problem: OnProblem | None = None,
    on_progress: OnProgress | None = None,
) -> Iterator[Run]:
    """The runs in these files and folders; "-" is standard input. Raises InputError for a file it cannot use.

    `on_problem` hears of what was left out, such as a cut-off last line. `on_progress(done, total)` counts in
    bytes of input; the total is None for a pipe.
    """
    return (run for run, _ in runs_and_traces(paths, contract, on_problem, on_progress))


def _with_calls(traces: Iterable[Trace], contract: Contract) -> Iterator[Trace]:
    reader, source = CallReader(contract), ""
    for records, source in traces:
        yield reader.read(records), source
    for spans in reader.chains.overdue(everything=True):
        yield [*spans], source


def runs_and_traces(
    paths: StrPath | Iterable[StrPath], contract: Contract, on_problem: OnProblem | None, on_progress: OnProgress | None
) -> Iterator[tuple[Run, list[Record]]]:
    for records, source in _with_calls(_traces(paths, on_problem, on_progress), contract):
        try:
            for run in assemble([record for record in records if type(record) is Span], contract, source):
                yield run, records
        except InputError as error:
            raise InputError(error.cause, error.fix, source, f"trace {records[0].trace_id}") from None
