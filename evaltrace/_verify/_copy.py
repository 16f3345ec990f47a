"""A clean copy of recorded traces, which grades as the original does."""

from collections.abc import Iterable, Iterator

from evaltrace._pipeline import Pipeline
from evaltrace._records import Record
from evaltrace.contract import Contract
from evaltrace.exporters import by_signal, encode_line


class Copier:
    def __init__(self, contract: Contract) -> None:
        self._pipeline = Pipeline(contract)
        self.removed = self._pipeline.removed
        self.records = self.withheld = 0

    def lines(self, traces: Iterable[list[Record]]) -> Iterator[bytes]:
        holds_literal = self._pipeline.filter.holds_literal
        for evaluation in self._pipeline.evaluate_all(traces):
            for records in by_signal(self._pipeline.release(evaluation)).values():
                line, kept = encode_line(records), records
                if holds_literal(line):
                    kept = [record for record in records if not holds_literal(encode_line([record]))]
                    line = encode_line(kept) if kept else b""
                self.records += len(kept)
                self.withheld += len(records) - len(kept)
                yield line
