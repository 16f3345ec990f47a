"""Annotates, grades, counts, redacts and submits, in that order."""

import time
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Self

from msgspec.structs import replace

from evaltrace import _diagnostics, _names
from evaltrace._errors import InputError
from evaltrace._pipeline import _probe, _verdicts
from evaltrace._records import Record, Span, by_trace
from evaltrace.contract import Contract
from evaltrace.contract._contract import bundle_with
from evaltrace.exporters._base import Destination
from evaltrace.exporters._outbox import Outbox
from evaltrace.grading._grader import Grader
from evaltrace.grading._sessions import Sessions
from evaltrace.ingest._assembly._annotate import annotate
from evaltrace.ingest._assembly._assemble import assemble
from evaltrace.monitors._monitor import Monitor
from evaltrace.redaction import Filter
from evaltrace.redaction._memory import Memory
from evaltrace.run import Graded, Run, RunRef

Subscriber = Callable[[Graded, Sequence[Span]], object]


class Engine:
    """One thread at a time may use it. A fault in one stage costs that stage's work, and is counted."""

    def __init__(
        self,
        contract: Contract,
        *,
        outbox: Outbox,
        monitor: Monitor,
        variant: str = "baseline",
        stage: str | None = None,
        bundle: Mapping[str, object] | None = None,
        redactor: Filter | None = None,
    ) -> None:
        self.contract, self.outbox, self.monitor = contract, outbox, monitor
        self.variant, self.stage = variant, stage
        self.filter = redactor or Filter(contract.redaction)
        self.grader = Grader(contract)
        self._bundle = bundle_with(contract, bundle)
        self._sessions = Sessions()
        self._subscribers: tuple[Subscriber, ...] = ()
        self._probe_due = 0.0

    @classmethod
    def build(
        cls,
        contract: Contract,
        destinations: Sequence[Destination],
        *,
        registry: Any = None,
        variant: str = "baseline",
        stage: str | None = None,
        bundle: Mapping[str, object] | None = None,
        spool: Any = None,
    ) -> Self:
        redactor = Filter(contract.redaction)
        monitor = Monitor(contract, variant=variant, bundle=bundle, registry=registry)
        try:
            outbox = Outbox(destinations, holds_literal=redactor.holds_literal, on_drop=monitor.dropped, spool=spool)
        except BaseException:
            monitor.close()
            raise
        return cls(
            contract, outbox=outbox, monitor=monitor, variant=variant, stage=stage, bundle=bundle, redactor=redactor
        )

    def subscribe(self, callback: Callable[..., object], *, with_spans: bool = False) -> Callable[[], None]:
        """Calls back with each Graded, which holds raw content. Returns the function that ends the subscription."""
        subscriber: Subscriber = callback if with_spans else lambda graded, _spans: callback(graded)
        self._subscribers += (subscriber,)

        def unsubscribe() -> None:
            self._subscribers = tuple(other for other in self._subscribers if other is not subscriber)

        return unsubscribe

    def process(self, records: Sequence[Record], memories: Mapping[str, Memory] | None = None) -> list[Graded]:
        """Takes whole traces, or a late piece of one, from another process. `memories` are by trace id."""
        results: list[Graded] = []
        clean: list[Record] = []
        for trace_id, trace in by_trace(records).items():
            spans = self.annotated(record for record in trace if isinstance(record, Span))
            graded = self.graded(spans)
            self.count(graded, spans, exported=True)
            logs = [record for record in trace if not isinstance(record, Span)]
            clean += self.redacted([*self.with_verdicts(spans, graded), *logs], (memories or {}).get(trace_id))
            results += graded
        self.outbox.submit(clean)
        return results

    def annotated(self, spans: Iterable[Span]) -> list[Span]:
        """Records on each span what grading needs of its content, while that is still there."""
        result = []
        for span in spans:
            try:
                added = annotate(span, self.contract)
            except Exception as error:
                _diagnostics.fault("reading a span", error)
                added = {_names.CONTENT_MISSING: True}
            result.append(replace(span, attributes=span.attributes | added) if added else span)
        return result

    def graded(self, spans: Sequence[Span], *, local: bool = False) -> list[Graded]:
        """`local`: this process saw every span start, so it can vouch that none is missing."""
        try:
            return [
                self._sessions.grade(self.grader, self._labelled(run, local)) for run in assemble(spans, self.contract)
            ]
        except Exception as error:
            _diagnostics.fault("grading", error)
            self.monitor.dropped("internal_error", 1)
            return []

    def _labelled(self, run: Run, local: bool) -> Run:
        variant, stage = run.variant or self.variant, run.stage or self.stage
        return replace(
            run,
            id=str(RunRef(run.trace_id, run.span_id, variant, stage or "")),
            variant=variant,
            stage=stage,
            # What this process declared outranks a model name read from its spans, but not what another declared.
            bundle={**run.bundle, **self._bundle} if local else {**self._bundle, **run.bundle},
            completeness="verified" if local and run.completeness == "assumed" else run.completeness,
        )

    def count(self, results: Sequence[Graded], spans: Sequence[Span], *, exported: bool) -> None:
        for graded in results:
            for callback in (
                lambda graded, _spans: self.monitor.observe(graded, exported=exported),
                *self._subscribers,
            ):
                try:
                    callback(graded, spans)
                except Exception as error:
                    _diagnostics.fault("counting a run", error)
        for span in spans:
            if span.name == _names.FEEDBACK:
                self._count_feedback(span)

    def _count_feedback(self, span: Span) -> None:
        values = span.attributes
        correct = values.get(_names.CORRECT)
        try:
            named = values.get(_names.RUN_ID)
            ref = RunRef.parse(named) if named else RunRef(span.trace_id, span.parent_id)
            self.monitor.queue_feedback(
                ref, values.get(_names.DECISION, ""), correct if isinstance(correct, bool) else None
            )
        except InputError as error:
            _diagnostics.warn("a feedback span was not counted", cause=str(error))
        except Exception as error:
            _diagnostics.fault("counting feedback", error)

    def with_verdicts(self, spans: list[Span], results: Sequence[Graded]) -> list[Span]:
        if not results:
            return spans
        try:
            roots = {graded.run.span_id: graded for graded in results}
            return [_verdicts.on_root(s, roots[s.span_id], self.contract) if s.span_id in roots else s for s in spans]
        except Exception as error:
            _diagnostics.fault("recording verdicts", error)
            return spans

    def redacted(self, records: Sequence[Record], memory: Memory | None = None) -> list[Record]:
        counts: Counter[str] = Counter()
        clean = self.filter.records(records, memory, counts)
        if counts:
            self.monitor.redacted(counts)
        return clean

    def tick(self, *, bypassed: bool = False) -> None:
        """Call about once a second. `bypassed`: some exporter is known not to be behind the filter."""
        try:
            if bypassed:
                self.monitor.probe(False)
                self._probe_due = 0
            elif time.monotonic() >= self._probe_due:
                self._probe_due = time.monotonic() + _probe.EVERY_SECONDS
                self.monitor.probe(_probe.passes(self.filter))
            self.monitor.tick()
        except Exception as error:
            _diagnostics.fault("publishing metrics", error)
