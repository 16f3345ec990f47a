"""The stages in their one order. `evaluate` reads calls, annotates, assembles and grades; `release` does the rest."""

import itertools
import pickle
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from msgspec import Struct
from msgspec.structs import replace

from evaltrace import _dialects, _names
from evaltrace._conversations import EmbeddedStore, Store
from evaltrace._pipeline import _values
from evaltrace._records import Record, Span
from evaltrace.contract import Contract
from evaltrace.grading import Grader
from evaltrace.ingest import CallReader, Piece, annotate, annotate_run, assemble
from evaltrace.redaction import Filter, Memory
from evaltrace.run import Graded, Run

_SPOOL_BYTES = 32 << 20


class Evaluation(Struct, frozen=True):
    """The verdicts on a trace, which is still raw."""

    records: list[Record]  # Annotated, and yet to be released.
    results: list[Graded]
    sent: Sequence[Span] = ()  # Released before the run ended, or by another host.
    parts: Sequence[Graded] = ()  # Of runs that are counted elsewhere.
    learnt: bool = False  # The records' designated values are in the memory already.


def sessions_of(records: Iterable[Record], known: Iterable[str | None]) -> set[str]:
    named = (_dialects.session(record) for record in records if type(record) is Span)
    return {session for session in (*known, *named) if session}


class Pipeline:
    """By itself it serves recorded traces, where a fault stops the work. `Engine` adds what live ones need."""

    def __init__(self, contract: Contract, redactor: Filter | None = None, store: Store | None = None) -> None:
        self.store = store or EmbeddedStore()
        self.contract, self.grader = contract, Grader(contract)
        self.filter = redactor or Filter(contract.redaction)
        self._calls = CallReader(contract)
        self.removed: Counter[str] = Counter()

    def evaluate(self, records: Sequence[Record]) -> Evaluation:
        """Takes one trace."""
        annotated = self._prepared(records)
        return Evaluation(annotated, list(map(self.grader.grade, self._runs(annotated))))

    def evaluate_all(self, traces: Iterable[Sequence[Record]]) -> Iterator[Evaluation]:
        """For traces that are all there. Any may hold the start of a conversation, so for session rules they wait."""
        traces = itertools.chain(traces, self.overdue(everything=True))
        if not self.grader.has_session_rules:
            yield from map(self.evaluate, traces)
            return
        starts: list[int] = []
        verdicts: dict[str, list[int]] = {}
        with tempfile.SpooledTemporaryFile(_SPOOL_BYTES) as spool:

            def put(value: object) -> int:
                start = spool.tell()
                pickle.dump(value, spool)
                return start

            def runs() -> Iterator[Run]:
                for records in map(self._prepared, traces):
                    starts.append(put(records))
                    yield from self._runs(records)

            for graded in self.grader.grade_all(runs()):
                verdicts.setdefault(graded.run.trace_id + graded.run.span_id, []).append(put(graded))
            for start in starts:
                spool.seek(start)
                records, results = pickle.load(spool), []
                for place in [at for one in records for at in verdicts.pop(one.trace_id + one.span_id, ())]:
                    spool.seek(place)
                    results.append(pickle.load(spool))
                yield Evaluation(records, results)

    def release(
        self, evaluation: Evaluation, memory: Memory | None = None, *, chosen: Sequence[Record] | None = None,
        exported: bool = True, by: "Pipeline | None" = None,
    ) -> list[Record]:  # fmt: skip
        """The records as they may leave, or the `chosen` ones among them, under the filter of `by` or of this.

        `exported`: the runs' roots will leave.
        """
        self._count(evaluation, exported)
        records = evaluation.records if chosen is None else chosen
        try:
            failed = (graded for graded in evaluation.parts if graded.verdict == "fail")
            roots = {graded.run.span_id: graded for graded in (*evaluation.results, *failed)}
            records = [
                self._with_verdicts(one, roots[one.span_id]) if one.span_id in roots and type(one) is Span else one
                for one in records
            ]
        except Exception as error:
            self._failed("recording verdicts", error)
        sessions = {graded.run.session for graded in evaluation.results}
        return (by or self).redacted(records, memory, sessions, learnt=evaluation.learnt and by in (None, self))

    def overdue(self, *, everything: bool = False) -> Iterator[list[Span]]:
        """The runs that waited in vain for their next trace. Evaluate each like any other."""
        return self._calls.chains.overdue(everything=everything)

    def pieces(self, records: Sequence[Record], sent: Sequence[Span]) -> list[tuple[Piece, bool]]:
        try:
            return self._calls.pieces(records, sent)
        except Exception as error:
            self._failed("reading a model's messages", error)
            return []

    def _prepared(
        self, records: Sequence[Record], sent: Sequence[Span] = (), is_annotated: bool = False
    ) -> list[Record]:
        given = records
        try:
            records = self._calls.read(records, sent)
        except Exception as error:
            self._failed("reading a model's messages", error)
            unread = {_names.INCOMPLETE: "its models' messages could not be read"}
            records = [
                replace(one, attributes=unread | one.attributes) if type(one) is Span else one for one in records
            ]
        if not is_annotated:
            return self.annotated(records)
        unchanged = set(map(id, given))
        return [one if id(one) in unchanged else self.annotated([one])[0] for one in records]

    def annotated(self, records: Iterable[Record]) -> list[Record]:
        """Records on each span what grading needs of its content, while that is still there."""
        result: list[Record] = []
        for record in records:
            try:
                added = annotate(record, self.contract) if type(record) is Span else None
            except Exception as error:
                self._failed("reading a span", error)
                added = {_names.CONTENT_MISSING: True}
            result.append(replace(record, attributes=record.attributes | added) if added else record)
        return result

    def redacted(
        self, records: Sequence[Record], memory: Memory | None = None, sessions: Iterable[str | None] = (),
        *, learnt: bool = False,
    ) -> list[Record]:  # fmt: skip
        """The records belong to these conversations, and to any that they name."""
        if not (records and self.contract.redaction.fields):
            return self.filter.records(records, memory, self.removed) if records else []
        memory = Memory() if memory is None else memory
        known = {session: _values.recall(self.store, session, memory) for session in sessions_of(records, sessions)}
        clean = self.filter.records(records, memory, self.removed, _learnt=learnt)
        for session, values in known.items():
            self._keep(session, memory, values)
        return clean

    def _keep(self, session: str, memory: Memory, known: set[bytes]) -> None:
        _values.keep(self.store, session, memory, known, self.contract.monitoring.conversation_memory)

    def _runs(self, records: Iterable[Record]) -> list[Run]:
        spans = [record for record in records if type(record) is Span]
        return assemble(spans, self.contract) if spans else []

    def _count(self, evaluation: Evaluation, exported: bool) -> None:
        """Recorded runs were counted when they ran."""

    def _with_verdicts(self, root: Span, graded: Graded) -> Span:
        return replace(root, attributes=root.attributes | annotate_run(graded, self.contract))

    def _failed(self, doing: str, error: Exception, runs: int = 0) -> None:
        raise error
