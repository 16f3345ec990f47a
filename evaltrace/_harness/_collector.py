"""Holds each trace's verdicts and redacted records until its trial collects them."""

import threading
from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from evaltrace._records import Attributes, Record, Span
from evaltrace.exporters import JSON, Batch, Delivered, Destination, Outcome
from evaltrace.run import Graded


class RunCollector(Destination):
    """A destination like any other, so it sits behind the filter and the last check on the bytes."""

    codec = JSON
    needs_records = True

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._records: dict[str, list[Record]] = {}
        self._graded: dict[str, list[Graded]] = {}
        self._raw: dict[str, dict[str, Span]] = {}
        self._taken: set[str] = set()

    def describe(self) -> str:
        return "the case runner"

    def send(self, batch: Batch, timeout_seconds: float) -> Outcome:
        with self._lock:
            for record in batch.records:
                self._records.setdefault(record.trace_id, []).append(record)
        return Delivered()

    def note(self, graded: Graded, spans: Sequence[Span]) -> None:
        with self._lock:
            self._graded.setdefault(graded.run.trace_id, []).append(graded)
            self._raw.setdefault(graded.run.trace_id, {}).update((span.span_id, span) for span in spans)

    def take(self, trace_id: str) -> tuple[list[Graded], list[Record], list[Span]]:
        """The runs, the redacted records, and the spans as they were before the filter."""
        with self._lock:
            self._taken.add(trace_id)
            raw = list(self._raw.pop(trace_id, {}).values())
            return self._graded.pop(trace_id, []), self._records.pop(trace_id, []), raw

    def leftovers(self) -> tuple[int, list[Record]]:
        """How many runs no trial accounts for, with their records and those that came late for a trial."""
        with self._lock:
            stray = {trace_id for trace_id, runs in self._graded.items() if any(found.run.steps for found in runs)}
            stray -= self._taken
            kept = self._taken.union(stray)
            return len(stray), [record for trace_id in kept for record in self._records.pop(trace_id, [])]


def on_root(records: Iterable[Record], span_id: str, added: Attributes) -> list[Record]:
    """`added` must have been through the filter."""
    return [
        replace(record, attributes=record.attributes | added)
        if isinstance(record, Span) and record.span_id == span_id
        else record
        for record in records
    ]
