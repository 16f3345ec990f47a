"""One call of a wrapped function, or one block, from its span's start to its end.

Content is kept here and joined to the span inside the pipeline, so no other span processor can ever see it raw.
"""

import functools
import time
import traceback
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, Protocol

from opentelemetry import context as otel_context
from opentelemetry import trace

from evaltrace import _diagnostics, _names
from evaltrace._dialects import PAUSES, detached_span
from evaltrace._digest import digest
from evaltrace._errors import Denied
from evaltrace._records import Attributes, Event
from evaltrace.contract import Contract
from evaltrace.redaction import Cut, marker
from evaltrace.sdk._collect._open_run import OpenRun
from evaltrace.sdk._collect._tracker import Ending
from evaltrace.sdk._intercept import Interception, intercepting
from evaltrace.sdk._origin import is_sure, origin
from evaltrace.sdk._snapshot import MAX_BYTES, snapshot, take_aside
from evaltrace.sdk._spec import Spec

_ERROR = trace.Status(trace.StatusCode.ERROR)
_TOO_LARGE = marker("too_large")
_MAX_FRAMES = 40

_Place = tuple[otel_context.Context, "Call | None", list[trace.Link] | None]  # A parent, its call, and links.
_get_context, _attach = otel_context.get_current, otel_context.attach
current: "ContextVar[Call | None]" = ContextVar("evaltrace.current", default=None)
executor_digest = functools.lru_cache(256)(digest)


class Host(Protocol):
    """What a call needs of the runtime."""

    groups: dict[int, OpenRun]
    ending: dict[int, Ending]

    def start_span(self, spec: Spec, context: otel_context.Context, links: list[trace.Link] | None) -> trace.Span: ...

    def contract_of(self, group: OpenRun) -> Contract: ...

    def run_id(self, group: OpenRun) -> str: ...

    def count_withheld(self) -> None: ...

    def doubt_open_runs(self) -> None: ...

    on_end: "Callable[[Call], None] | None"


class Call:
    __slots__ = (
        "agent",
        "attributes", "began_ns",
        "context",
        "ended",
        "events",
        "group",
        "host",
        "inner",
        "interception",
        "outer",
        "outer_context",
        "resumed",
        "size",
        "span",
        "span_id",
        "spec",
        "stands_in",
    )  # fmt: skip

    def __init__(self, host: Host, spec: Spec) -> None:
        self.host, self.spec = host, spec
        self.attributes: Attributes = dict(spec.attributes)
        self.stands_in = False  # For a decorated tool of the same name, should it be called inside.
        self.events: tuple[Event, ...] = ()
        self.size, self.ended, self.began_ns = 0, False, time.time_ns()
        self.outer_context, self.outer = _get_context(), current.get()
        self.interception: Interception | None = intercepting.get()
        context, outer, links = self._new_run() if spec.is_run else self._next_step()
        self.agent: str | None = spec.name if spec.kind == "agent" else outer.agent if outer else None

        self.span = span = host.start_span(spec, context, links)
        self.span_id: int = span.get_span_context().span_id
        # With OpenTelemetry switched off there is no span to follow, and `enforce` still has to hold.
        self.group: OpenRun = host.groups.get(self.span_id) or (outer.group if outer else OpenRun(0, 0, spec.is_run))
        self.context = trace.set_span_in_context(span, context)
        self.inner: Call | None = self
        if spec.feature and self.span_id == self.group.root_id:
            self.group.attributes[_names.FEATURE] = spec.feature

    def _new_run(self) -> _Place:
        context, outer = self.outer_context, self.outer
        parent = trace.get_current_span(context).get_span_context()
        above = outer.group if outer else self.host.groups.get(parent.span_id)
        if above and above.is_run and not above.running:
            # A task that an earlier run started is doing new work. In that run's trace it would be part of it.
            if above.trace_id == parent.trace_id:
                return trace.set_span_in_context(trace.INVALID_SPAN, context), None, [trace.Link(parent)]
            return context, None, None
        return (context, outer, None) if outer else (self._attached(context), None, None)

    def _next_step(self) -> _Place:
        context = self.outer_context
        if self.outer:
            return context, self.outer, None
        if start := origin(context):
            self.interception = self.interception or start.interception
            if not is_sure(start):
                self.host.doubt_open_runs()
            elif start.group.running:
                return start.context, start.call, None
        return self._attached(context), None, None

    def _attached(self, context: otel_context.Context) -> otel_context.Context:
        detached = detached_span()
        return trace.set_span_in_context(detached, context) if detached else context

    def encloses_current(self) -> bool:
        call = current.get()
        while call is not None and call is not self:
            call = call.outer
        return call is self

    def enter(self) -> None:
        _attach(self.context)
        current.set(self.inner)

    def leave(self) -> None:
        # The earlier values are put back without tokens, which would fail in any task but the one that made them.
        _attach(self.outer_context)
        current.set(self.outer)

    def resume(self) -> None:
        """For a generator or coroutine, which may go on in another task."""
        self.outer_context, self.outer, self.resumed = _get_context(), current.get(), True
        self.enter()

    def suspend(self) -> None:
        """Keeps the generator's context from its consumer, and for its own next turn."""
        self.context, self.inner = _get_context(), current.get()
        self.leave()

    def snapshot(self, value: Any) -> str | None:
        text = snapshot(value)
        if aside := take_aside():
            self.group.unexported.extend(aside)
        return text

    def record(self, key: str, value: Any) -> None:
        text = self.snapshot(value)
        if text is None:
            self.withhold(key)
        else:
            self.attributes[key] = text
            self.size += len(text)
            self.group.content.append(text)

    def record_cut(self, key: str, text: str) -> None:
        """For a stream that stopped early, perhaps in the middle of a secret."""
        self.record(key, text)
        self.attributes[key], self.attributes[_names.CONTENT_MISSING] = Cut(text), True

    def withhold(self, key: str) -> None:
        self.attributes[key], self.attributes[_names.CONTENT_MISSING] = _TOO_LARGE, True
        self.host.count_withheld()

    def take(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        spec = self.spec
        arguments = spec.arguments(args, kwargs)
        self.record(spec.input_key, arguments)
        if spec.idempotency_key and (key := arguments.get(spec.idempotency_key)) not in (None, ""):
            self.attributes[_names.IDEMPOTENCY_KEY] = digest(snapshot(key) or "")
        # A step that names no executor has its run's, which is nearly always the right one.
        if spec.kind == "agent" and self.span_id == self.group.root_id:
            self.group.root_executor = self.attributes[_names.EXECUTOR] = executor_digest(spec.name)
        elif spec.kind == "tool" and (executor := self.executor()) and executor != self.group.root_executor:
            self.attributes[_names.EXECUTOR] = executor

    def executor(self) -> str | None:
        name = self.group.executor or self.agent
        return name and executor_digest(name)

    def stub(self) -> Callable[..., Any] | None:
        return self.interception.stubs.get(self.spec.name) if self.interception and self.spec.kind == "tool" else None

    def deny_effects(self) -> None:
        shadowed = self.interception and self.interception.deny_effects and self.spec.kind == "tool"
        if shadowed and self.host.contract_of(self.group).tier(self.spec.name) != "read":
            raise Denied(self.spec.name, "it has effects, and this is a shadow run")

    def returned(self, result: Any) -> None:
        self.keep_result(result)
        self.end()

    def keep_result(self, result: Any) -> None:
        try:
            self.record(self.spec.output_key, result)
        except Exception as error:
            _diagnostics.fault("recording a result", error)

    def raised(self, error: BaseException) -> None:
        try:
            self._describe(error)
        except Exception as fault:
            _diagnostics.fault("recording an exception", fault)
        self.end()

    def _describe(self, error: BaseException) -> None:
        kind = type(error)
        if kind is GeneratorExit:  # The consumer had enough, which is no failure.
            if self.spec.is_run:
                self.attributes[_names.STOP_REASON] = "abandoned"
            return
        if kind.__name__ in PAUSES:
            self.attributes[_names.STATUS] = "pending"
            return
        if isinstance(error, Denied) and error.tool == self.spec.name and not self.spec.is_run:
            self.attributes[_names.STATUS] = "denied"
        self.span.set_status(_ERROR)
        self.attributes[_names.ERROR_TYPE] = kind.__name__
        name = kind.__qualname__ if kind.__module__ == "builtins" else f"{kind.__module__}.{kind.__qualname__}"
        details = {"exception.type": name, "exception.message": _message(error)}
        if details["exception.message"] is not _TOO_LARGE:
            stack = "".join(traceback.format_exception(error, limit=-_MAX_FRAMES))
            details["exception.stacktrace"] = stack if len(stack) <= MAX_BYTES else _TOO_LARGE
        self.size += sum(map(len, details.values()))
        self.events = (Event("exception", time.time_ns(), details),)

    def end(self) -> None:
        if self.ended:
            return
        self.ended = True
        # The span processor is handed a copy of the span, so the call is passed to it by id.
        ending = self.host.ending
        ending[self.span_id] = self
        try:
            self.span.end()
            if self.host.on_end:
                self.host.on_end(self)
        except Exception as error:
            _diagnostics.fault("ending a span", error)
        finally:
            ending.pop(self.span_id, None)
        self.inner = None  # It pointed at this call, and a cycle would keep the content until the next collection.


def _message(error: BaseException) -> str:
    try:
        text = str(error)
    except Exception:
        return "<unprintable>"
    return text if len(text) <= MAX_BYTES else _TOO_LARGE
