"""The pipeline for live runs: it labels and counts them, remembers conversations, and outlives its own faults."""

import time
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Self

from msgspec.structs import replace

from evaltrace import _diagnostics, _names
from evaltrace._errors import InputError
from evaltrace._pipeline import _probe, _verdicts
from evaltrace._pipeline._stages import Evaluation, Pipeline
from evaltrace._records import Record, Span, by_trace
from evaltrace.contract import Contract, bundle_with
from evaltrace.exporters import Destination, Outbox
from evaltrace.grading import JOINED, LiveSessions
from evaltrace.monitors import Monitor
from evaltrace.redaction import Filter, Memory
from evaltrace.run import Graded, Run, RunRef

Subscriber = Callable[[Graded, Sequence[Span]], object]


class Engine(Pipeline):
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
        super().__init__(contract, redactor)
        self.outbox, self.monitor = outbox, monitor
        self.variant, self.stage = variant, stage
        self._bundle = bundle_with(contract, bundle)
        self._sessions = LiveSessions(self.store)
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
            evaluation = self.evaluate(trace)
            clean += self.release(evaluation, (memories or {}).get(trace_id))
            results += evaluation.results
        self.outbox.submit(clean)
        return results

    def _grade(self, run: Run, local: bool) -> Graded:
        return self._sessions.grade(self.grader, self._labelled(run, local))

    def _labelled(self, run: Run, local: bool) -> Run:
        variant, stage = run.variant or self.variant, run.stage or self.stage
        return replace(
            run,
            id=str(RunRef(run.trace_id, run.span_id, variant, stage or "")),
            variant=variant,
            stage=stage,
            # What this process declared outranks a model name read from its spans, but not what another declared.
            bundle={**run.bundle, **self._bundle} if local else {**self._bundle, **run.bundle},
            completeness="verified"
            if local and run.completeness == "assumed" and JOINED not in run.checks
            else run.completeness,
        )

    def _count(self, evaluation: Evaluation, exported: bool) -> None:
        spans = [*evaluation.sent, *(record for record in evaluation.records if type(record) is Span)]
        for graded in evaluation.results:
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

    def _with_verdicts(self, root: Span, graded: Graded) -> Span:
        return _verdicts.on_root(root, graded, self.contract)

    def _failed(self, doing: str, error: Exception, runs: int = 0) -> None:
        _diagnostics.fault(doing, error)
        if runs:
            self.monitor.dropped("internal_error", runs)

    def redacted(
        self, records: Sequence[Record], memory: Memory | None = None, sessions: Iterable[str | None] = ()
    ) -> list[Record]:
        clean = super().redacted(records, memory, sessions)
        if self.removed:
            self.monitor.redacted(self.removed)
            self.removed = Counter()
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
