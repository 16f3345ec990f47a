"""The pipeline for live runs: it labels and counts them, remembers conversations, and outlives its own faults."""

import time
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence

from msgspec import Struct
from msgspec.structs import replace

from evaltrace import _diagnostics, _names
from evaltrace._conversations import Change, Store
from evaltrace._errors import InputError
from evaltrace._pipeline import _probe, _values, _verdicts
from evaltrace._pipeline._stages import Evaluation, Pipeline, sessions_of
from evaltrace._pipeline._unwatched import unwatched
from evaltrace._records import Record, Span
from evaltrace.contract import Contract, bundle_with
from evaltrace.exporters import Outbox
from evaltrace.grading import JOINED, LiveSessions
from evaltrace.monitors import Monitor
from evaltrace.redaction import Filter, Memory
from evaltrace.run import Graded, Run, RunRef

Subscriber = Callable[[Graded, Sequence[Span]], object]

_PART = "it is only a part of its run"
_CALLED_OUT = "it called another service, whose steps were not seen here"
_MAX_STEP_NAMES = 2000


class Sight(Struct, frozen=True):
    """How much of a trace this host could see."""

    local: bool = False  # This process saw every span start, so it can vouch that none of its own is missing.
    called_out: bool = False  # It passed its context to another service.
    tools: Collection[str] = ()  # Those that this process is known to have.
    parent: str | None = None  # The span that called, if that was in a run on another host.
    gap: str | None = None
    is_part: bool = False  # Its run is counted with another piece.
    counted: Collection[str] = ()  # The spans of this trace's runs that have been counted already.


class Prepared(Struct):
    """A trace that is ready to be graded."""

    records: list[Record]
    runs: list[Run]
    sent: Sequence[Span]
    sight: Sight
    parts: Sequence[Run] = ()
    written: bool = False


def _top_parent(span_id: str, parents: Mapping[str, str]) -> str:
    for _ in parents:
        span_id = parents.get(span_id, span_id)
    return span_id


def _with_gap(run: Run, gap: str) -> Run:
    return replace(run, completeness="incomplete", gap=run.gap or gap)


class Engine(Pipeline):
    """One thread at a time may use it. A fault in one stage costs that stage's work, and is counted."""

    def __init__(
        self, contract: Contract, *, outbox: Outbox, monitor: Monitor, variant: str = "baseline",
        stage: str | None = None, bundle: Mapping[str, object] | None = None, redactor: Filter | None = None,
        store: Store | None = None, nearby: Store | None = None, limits_time: bool = False,
    ) -> None:  # fmt: skip
        """`nearby` is a store in this process, for the app's own threads."""
        super().__init__(contract, redactor, store)
        if limits_time:
            self.grader.limit_time()
        self.outbox, self.monitor, self._nearby = outbox, monitor, nearby or self.store
        self.variant: Callable[[], str] = lambda: variant  # A pod's changes when it is promoted.
        self.stage = stage
        self._bundle = bundle_with(contract, bundle)
        self._sessions = LiveSessions(self.store)
        self._subscribers: tuple[Subscriber, ...] = ()
        self._steps_here: set[str] = set()
        self._is_about_calls = any(True for rule in contract.rubric.values() for _ in rule.selectors())
        self._probe_due = 0.0

    def after_fork(self) -> None:
        self._sessions.after_fork()

    def subscribe(self, callback: Callable[..., object], *, with_spans: bool = False) -> Callable[[], None]:
        """Calls back with each Graded, which holds raw content. Returns the function that ends the subscription."""
        subscriber: Subscriber = callback if with_spans else lambda graded, _spans: callback(graded)
        self._subscribers += (subscriber,)

        def unsubscribe() -> None:
            self._subscribers = tuple(other for other in self._subscribers if other is not subscriber)

        return unsubscribe

    def prepare(
        self, records: Sequence[Record], sent: Sequence[Span], sight: Sight, *, is_annotated: bool = False
    ) -> Prepared:
        """Takes one trace, or what this host has of it."""
        annotated = [
            self.with_slices(one) if type(one) is Span and one.name == _names.FEEDBACK else one
            for one in self._prepared(records, sent, is_annotated)
        ]
        try:
            runs = [self._labelled(run, sight.local) for run in self._runs([*sent, *annotated])]
        except Exception as error:
            self._failed("grading", error, runs=1)
            runs = []
        if sight.local and self._is_about_calls and not (sight.tools or self._steps_here):
            annotated, runs = unwatched(annotated, runs)
        if sight.gap:
            runs = [_with_gap(run, sight.gap) for run in runs]
        if not (sight.parent or sight.is_part or sight.counted):
            return Prepared(annotated, runs, sent, sight)
        parents = {one.span_id: one.parent_id for one in annotated if type(one) is Span}

        def is_part(run: Run) -> bool:
            is_rest = run.completeness == "incomplete" or _top_parent(run.span_id, parents) in sight.counted
            return bool(sight.parent or sight.is_part or is_rest)

        parts = [_with_gap(run, _PART) for run in runs if is_part(run)]
        return Prepared(annotated, [run for run in runs if not is_part(run)], sent, sight, parts)

    def with_slices(self, feedback: Span) -> Span:
        """So that a backend can find the overrides in one slice."""
        slices = self.monitor.slices_of(RunRef(feedback.trace_id, feedback.parent_id))
        added = {_names.SLICE_PREFIX + name: value for name, value in slices.items()}
        return replace(feedback, attributes=added | feedback.attributes)

    def announce(self, prepared: Prepared, memory: Memory) -> list[Change]:
        """Writes what the conversation's other turns need of this one. Gives the reads that `finish` will make."""
        prepared.written = True
        reads = [read for run in prepared.runs if (read := self._sessions.write(self.grader, run))]
        if self.contract.redaction.fields:
            self.filter.learn_records(prepared.records, memory)
            for session in sessions_of(prepared.records, (run.session for run in prepared.runs)):
                self._keep(session, memory, set())
                reads.append(_values.reading(session))
        return reads

    def awaits_a_turn(self, prepared: Prepared) -> bool:
        return any(self._sessions.awaits_a_turn(self.grader, run) for run in prepared.runs)

    def finish(self, prepared: Prepared) -> Evaluation:
        results, parts = [], []
        try:
            parts = list(map(self.grader.grade, prepared.parts))
            results = [self._grade(run, prepared) for run in prepared.runs]
        except Exception as error:
            self._failed("grading", error, runs=1)
        return Evaluation(prepared.records, results, prepared.sent, parts, learnt=prepared.written)

    def _grade(self, run: Run, prepared: Prepared) -> Graded:
        graded = self._sessions.grade(self.grader, run, written=prepared.written)
        if not prepared.sight.local:
            return graded
        if len(self._steps_here) < _MAX_STEP_NAMES:
            self._steps_here.update([step.name for step in run.steps])
        failed = (
            [name for name, found in graded.rules.items() if found.verdict == "fail"]
            if prepared.sight.called_out
            else []
        )
        here = {*self._steps_here, *prepared.sight.tools} if failed else ()
        if doubted := [name for name in failed if self.grader.names_others(name, here)]:
            unsure = self._sessions.grade(self.grader, _with_gap(run, _CALLED_OUT), written=True).rules
            return replace(graded, rules={**graded.rules, **{name: unsure[name] for name in doubted}})
        return graded

    def recall(self, session: str, memory: Memory) -> None:
        """Adds the designated values that this process has seen in the conversation. Any thread may call it."""
        _values.recall(self._nearby, session, memory)

    def _keep(self, session: str, memory: Memory, known: set[bytes]) -> None:
        super()._keep(session, memory, known)
        if self._nearby is not self.store:
            _values.keep(self._nearby, session, memory, set(), self.contract.monitoring.conversation_memory)

    def _labelled(self, run: Run, local: bool) -> Run:
        variant, stage = run.variant or self.variant(), run.stage or self.stage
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
        for graded in evaluation.parts:
            self.monitor.observe(graded, exported=exported, is_part=True)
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
        self, records: Sequence[Record], memory: Memory | None = None, sessions: Iterable[str | None] = (),
        *, learnt: bool = False,
    ) -> list[Record]:  # fmt: skip
        clean = super().redacted(records, memory, sessions, learnt=learnt)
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
