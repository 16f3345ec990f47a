"""A clean copy of recorded traces, which grades as the original does."""

from collections import Counter
from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from evaltrace._records import Record, Span
from evaltrace.contract import Contract
from evaltrace.exporters._base import by_signal
from evaltrace.exporters._json import encode_line
from evaltrace.grading._grader import Grader
from evaltrace.ingest._assembly._annotate import annotate, annotate_run
from evaltrace.ingest._assembly._assemble import assemble
from evaltrace.redaction import Filter


class Copier:
    def __init__(self, contract: Contract) -> None:
        self._contract, self._grader, self._filter = contract, Grader(contract), Filter(contract.redaction)
        self.removed: Counter[str] = Counter()
        self.records = self.withheld = 0

    def _annotated(self, trace: list[Record]) -> list[Record]:
        contract = self._contract
        spans = [replace(s, attributes=s.attributes | annotate(s, contract)) for s in trace if isinstance(s, Span)]
        roots = {run.span_id: annotate_run(self._grader.grade(run), contract) for run in assemble(spans, contract)}
        spans = [replace(s, attributes=s.attributes | roots[s.span_id]) if s.span_id in roots else s for s in spans]
        return [*spans, *(record for record in trace if not isinstance(record, Span))]

    def lines(self, traces: Iterable[list[Record]]) -> Iterator[bytes]:
        for trace in traces:
            for records in by_signal(self._filter.records(self._annotated(trace), counts=self.removed)).values():
                line, kept = encode_line(records), records
                if self._filter.holds_literal(line):
                    kept = [record for record in records if not self._filter.holds_literal(encode_line([record]))]
                    line = encode_line(kept) if kept else b""
                self.records += len(kept)
                self.withheld += len(records) - len(kept)
                yield line
