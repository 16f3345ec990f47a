"""Everything that one `configure` set up, as the app's threads use it."""

import functools
import random
import time
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any, get_args

from opentelemetry import context as otel_context
from opentelemetry import trace

from evaltrace import _diagnostics, _names
from evaltrace._dialects import detached_span
from evaltrace._errors import Denied, InputError
from evaltrace._records import Attributes, Scope, Span
from evaltrace.contract import Contract
from evaltrace.redaction import Memory
from evaltrace.run import Decision, Graded, RunRef
from evaltrace.sdk._call import Call, current
from evaltrace.sdk._collect._delivery import Delivery
from evaltrace.sdk._collect._open_run import OpenRun
from evaltrace.sdk._collect._thread import PipelineThread
from evaltrace.sdk._collect._verify_report import VerifyReporter
from evaltrace.sdk._enforce._enforcer import Enforcer
from evaltrace.sdk._intercept import intercepting
from evaltrace.sdk._origin import is_sure, origin
from evaltrace.sdk._otel import _protect
from evaltrace.sdk._otel._bridge import SpanBridge
from evaltrace.sdk._otel._convert import SAMPLED, Converter
from evaltrace.sdk._otel._lazy_span import LazySpan, can_be_lazy
from evaltrace.sdk._otel._propagation import mark_calls
from evaltrace.sdk._otel._providers import follows_parent, sampled_parent
from evaltrace.sdk._spec import Spec

_SCOPE = Scope(_names.SCOPE)
_ids = random.SystemRandom()


class Runtime:
    def __init__(
        self,
        delivery: Delivery,
        provider: Any,
        spans: SpanBridge,
        *,
        follow_threads: bool,
        reporter: VerifyReporter | None,
        guarded: Collection[str] = (),
    ) -> None:
        self.router = router = delivery.router
        self.engine = engine = router.default
        self.contract, self.spans, self.bridges = engine.contract, spans, delivery.bridges
        self.tracer: trace.Tracer = provider.get_tracer(_names.SCOPE)
        self._may_be_lazy = follows_parent(provider) and can_be_lazy(self.tracer)
        self._enforcers = {name: Enforcer(one.grader, router.store, guarded) for name, one in router.engines.items()}
        self.enforcer = self._enforcers[engine.contract.feature]
        self._follows_runs = any(one.follows_runs for one in self._enforcers.values())
        self.on_end: Callable[[Call], None] | None = self._call_ended if self._follows_runs else None
        self.follow_threads = follow_threads
        self.judging: list[Any] = []
        self._delivery, self._provider, self._reporter = delivery, provider, reporter
        self._enforce = any(one.is_on for one in self._enforcers.values())
        for name, one in self._enforcers.items():
            if one.is_on:
                router.engines[name].subscribe(functools.partial(self._note_unenforced, name), with_spans=True)
        self._start()
        self._connect(self)

    def _connect(self, collector: "Runtime | None") -> None:
        for bridge in self.bridges:
            bridge.collector = collector
        _protect.count_losses_with(collector.lose if collector else None)
        mark_calls(collector._calling if collector else None)

    def _start(self) -> None:
        self.thread = PipelineThread(self.router, self._delivery, self._reporter)
        self.tracker = self.thread.tracker
        self.groups, self.ending = self.tracker.groups, self.tracker.ending
        self.tracker.on_ended = self._span_ended if self._follows_runs else None
        self._losses = self._losses_told = 0

    def enforcer_of(self, group: OpenRun) -> Enforcer:
        return self._enforcers.get(group.attributes.get(_names.FEATURE, ""), self.enforcer)

    @property
    def enforcers(self) -> Iterable[Enforcer]:
        return self._enforcers.values()

    def contract_of(self, group: OpenRun) -> Contract:
        return self.router.engine_for(group.feature).contract

    def _call_ended(self, call: Call) -> None:
        if (enforcer := self.enforcer_of(call.group)).follows_runs:
            enforcer.call_ended(call)

    def _span_ended(self, group: OpenRun, span: Span) -> None:
        if (enforcer := self.enforcer_of(group)).follows_runs:
            enforcer.span_ended(group, span)

    def _note_unenforced(self, feature: str, graded: Graded, spans: Sequence[Span]) -> None:
        (enforcer := self._enforcers[feature]).note_unenforced(graded, spans)
        self.router.engines[feature].monitor.unenforced(len(enforcer.unenforced))

    def _calling(self, span_id: int) -> str | None:
        """The feature of the run in which this span passes its context on."""
        group = self.groups.get(span_id)
        if not (group and group.is_run):
            return None
        group.called_out.add(span_id)
        return self.contract_of(group).feature

    def after_fork(self) -> None:
        """The parent keeps what it had queued, and the spans that it had open."""
        inherited = frozenset(self.groups)
        for enforcer in self._enforcers.values():
            enforcer.after_fork()
        self.router.after_fork()
        self._start()
        self.tracker.inherited = inherited

    def begin(
        self, spec: Spec, args: tuple[Any, ...] | None, kwargs: dict[str, Any], given: Attributes | None = None
    ) -> Call | None:
        """None: we failed, and the call goes ahead untraced. But a tool that we were asked to guard fails closed."""
        call = None
        if (outer := current.get()) and outer.stands_in and outer.spec is spec:
            outer.stands_in = False
            return None
        try:
            call = Call(self, spec)
            if given:
                call.attributes.update(given)
            if args is not None:
                call.take(args, kwargs)
            if self._enforce and (enforcer := self.enforcer_of(call.group)).is_on:
                enforcer.check(call)
        except Denied as denial:
            if call:
                call.raised(denial)
            raise
        except Exception as error:
            _diagnostics.fault("starting a span", error)
            if spec.kind == "tool" and (self._enforce or (call is None and intercepting.get())):
                unchecked = Denied(spec.name, "evaltrace could not check the call")
                if call:
                    call.raised(unchecked)
                raise unchecked from None
        return call

    def current_group(self) -> OpenRun | None:
        """The run that this code is in, if any."""
        if call := current.get():
            return call.group
        group = self.groups.get(trace.get_current_span().get_span_context().span_id)
        if not (group and group.is_run) and (detached := detached_span()):
            group = self.groups.get(detached.get_span_context().span_id)
        if group:
            return group if group.is_run else None
        start = origin(otel_context.get_current())
        return start.group if start and start.group.running and is_sure(start) else None

    def current_call(self) -> Call | None:
        return current.get()

    def start_span(self, spec: Spec, context: otel_context.Context, links: list[trace.Link] | None) -> trace.Span:
        if not self.spans.alone:
            return self.tracer.start_span(spec.span_name, context, attributes=spec.attributes, links=links)
        parent = sampled_parent(context) if self._may_be_lazy and not spec.is_run else None
        if parent and (group := self.groups.get(parent.span_id)) and group.is_run:
            self.tracker.started(span := LazySpan(spec.span_name, parent, self.tracer, self.spans))
            return span
        # The SDK is slow to take attributes, and no processor or sampler will look.
        return self.tracer.start_span(spec.span_name, context, links=links)

    def doubt_open_runs(self) -> None:
        """A step is being taken for one of them, and nothing says which."""
        _diagnostics.warn("a worker thread took a step for an unknown run; hand it work through queue.Queue or a pool")
        for group in list(self.tracker.live):
            if group.is_run and group.running:
                group.lost = group.lost or "a worker thread took a step that may have been this run's"

    def count_withheld(self) -> None:
        self.engine.monitor.redacted({"too_large": 1})

    def started(self, span: Any) -> None:
        self.tracker.started(span)
        if (
            self.on_end
            and span.instrumentation_scope.name != _names.SCOPE
            and (group := self.groups.get(span.context.span_id))
        ):
            self.enforcer_of(group).span_started(group, span)

    def ended(self, span: Any, converter: Converter, *, hidden: bool, inline: bool) -> None:
        group = self.tracker.ended(span, converter, hidden=hidden)
        if inline and not (group and group.is_run and group.running):
            self.thread.work_inline()

    def logged(self, record: Any, converter: Converter, *, inline: bool) -> None:
        if not self.thread.is_here:  # What the pipeline itself logs would come back to it.
            self.tracker.logged(record, converter)
            if inline and self.current_group() is None:
                self.thread.work_inline()

    def run_id(self, group: OpenRun) -> str:
        variant = group.attributes.get(_names.VARIANT) or self.engine.variant()
        stage = group.attributes.get(_names.STAGE) or self.engine.stage or ""
        return str(RunRef(f"{group.trace_id:032x}", f"{group.root_id:016x}", variant, stage)) if group.trace_id else ""

    def memory(self) -> Memory | None:
        """The designated values of the current run so far, for a line that the app logs during it."""
        if group := self.current_group():
            self.router.filter.learn(group.unseen(), group.memory)
            if self.router.filter.policy.fields and (session := group.session) != group.recalled:
                group.recalled = session
                self.engine.recall(str(session), group.memory)
        return group.memory if group else None

    def model_call(self, name: str, values: Attributes) -> None:
        call = Call(self, Spec("model", name))
        call.attributes.update(values)
        call.end()

    def feedback(self, run_id: str, decision: str, correct: bool | None) -> None:
        try:
            ref = RunRef.parse(run_id)
            if decision not in get_args(Decision):
                raise InputError("this is not a decision.", f"Use one of: {', '.join(get_args(Decision))}.")
        except InputError as error:
            _diagnostics.warn("feedback() was ignored", cause=f"{error.cause} {error.fix}")
            return
        values: Attributes = {_names.RUN_ID: str(ref), _names.DECISION: decision}
        if correct is not None:
            values[_names.CORRECT] = bool(correct)
        now, span_id = time.time_ns(), f"{_ids.randrange(1, 1 << 64):016x}"
        resource = self.spans.converter.resource(self._provider.resource)
        span = Span(ref.trace_id, span_id, ref.span_id, _names.FEEDBACK, now, now, values, flags=SAMPLED,
                    resource=resource, scope=_SCOPE)  # fmt: skip
        self.tracker.put(None, span, 0, 0)

    def lose(self, reason: str, count: int) -> None:
        self._losses += count
        self.engine.monitor.dropped(reason, count)

    def flush(self, timeout_seconds: float) -> bool:
        left = _countdown(timeout_seconds)
        results = [self.thread.flush(left())]
        for judging, engine in self.judging:
            results.append(judging.flush(left()))
            engine.monitor.tick()
        results += [self._delivery.flush_guarded(left()), self.engine.outbox.flush(left())]
        results += [push.send(left())] if (push := self.engine.monitor.outlet.push) else []
        told, self._losses_told = self._losses_told, self._losses + self.thread.losses
        return all(results) and told == self._losses_told

    def close(self, timeout_seconds: float, *, final: bool) -> bool:
        self._connect(None)
        left = _countdown(timeout_seconds, at_least=0.1)
        results = [self.thread.stop(left())]
        for judging, _ in self.judging:
            judging(min(2, left()))
        results += [self._delivery.flush_guarded(left()), self.engine.outbox.close(left(), final=final)]
        if self._reporter:
            self._reporter.report(self.engine, self._delivery.bypasses())
        self.engine.monitor.close()
        return all(results) and self._losses_told == self._losses + self.thread.losses


def _countdown(seconds: float, at_least: float = 0) -> Callable[[], float]:
    deadline = time.monotonic() + seconds
    return lambda: max(at_least, deadline - time.monotonic())
