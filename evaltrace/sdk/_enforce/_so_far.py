"""A run as far as it has come, for the rules that are decided before a call."""

import itertools
import threading
import time
from typing import Any

from msgspec.structs import replace

from evaltrace import _dialects, _names
from evaltrace._content import is_clean, optional_text
from evaltrace._digest import digest
from evaltrace._records import Attributes, Scope, Span
from evaltrace.contract import Contract
from evaltrace.ingest import CallReader, assemble, plan_for, spoken, step_of
from evaltrace.run import Message, Run, Step
from evaltrace.sdk._call import Call
from evaltrace.sdk._collect._open_run import OpenRun
from evaltrace.sdk._otel._private import attributes_of

RUNNING = 1 << 62  # The end of a call that has none yet. It counts as having run, and precedes nothing.
_OURS = Scope(_names.SCOPE)
_AROUND = "\0"  # The name given to a framework's span for a call that has yet to be admitted.
_unrecorded = itertools.count(1)


def _as_span(call: Call, end_ns: int) -> Span:
    if not call.span_id:  # OpenTelemetry is switched off.
        call.span_id = next(_unrecorded)
    parent, start = getattr(call.span, "parent", None), getattr(call.span, "start_time", None) or call.began_ns
    ids = "", f"{call.span_id:016x}", f"{parent.span_id:016x}" if parent else ""
    return Span(*ids, call.spec.span_name, start, end_ns, call.attributes, scope=_OURS)


class RunSoFar:
    """Hold `lock` from reading it until the call has been admitted, so that parallel calls see each other."""

    def __init__(self, contract: Contract) -> None:
        self._contract, self._labels = contract, plan_for(contract).labels
        self.lock = threading.RLock()
        self.logged: set[str] = set()  # What the conversation's log has been told.
        self._steps: dict[str, Step] = {}
        self._own: dict[str, Span] = {}
        self._input: str | None = None
        self._said: tuple[str | None, tuple[Message, ...]] = None, ()
        self._open: dict[int, Any] = {}  # Other instrumentors' live spans.
        self._ended: list[Span] = []

    def started(self, span: Any) -> None:
        self._open[span.context.span_id] = span

    def ended(self, span: Span) -> None:
        self._ended.append(_dialects.condensed(span) if _dialects.role(span) == "model" else span)
        self._open.pop(int(span.span_id, 16), None)

    def put(self, call: Call) -> Step | None:
        """One of our own calls or blocks, as it begins and again as it ends."""
        end_ns = (getattr(call.span, "end_time", None) or time.time_ns()) if call.ended else RUNNING
        span, kind = _as_span(call, end_ns), call.spec.kind
        self._own[span.span_id] = span
        if kind != "tool" and kind != "step":
            self._input = self._input or call.attributes.get(_names.INPUT)
            return None
        if known := self._steps.get(span.span_id):
            step = replace(step_of(span, kind, self._labels, agent=call.agent), digest=known.digest)
        else:
            get = call.attributes.get
            arguments = None if get(_names.CONTENT_MISSING) else get(_names.ARGUMENTS)
            step = Step(
                id=span.span_id,
                name=call.spec.name,
                start_ns=span.start_ns,
                end_ns=end_ns,
                kind=kind,
                arguments=arguments,
                digest=digest(arguments) if arguments and is_clean(arguments) else None,
                agent=get(_names.AGENT_NAME) or call.agent,
                executor=call.executor(),
            )
        self._steps[step.id] = step
        return step

    def run(self, group: OpenRun, last: Step | None = None) -> Run:
        """`last` is the call that is about to run."""
        given = group.attributes
        question = given.get(_names.INPUT) or self._input
        if self._open or self._ended:
            steps, messages = self._assembled(group, question)
            last = last and next((replace(last, agent=one.agent) for one in steps if one.id == last.id), last)
        else:
            if question is not self._said[0]:
                began = min((span.start_ns for span in self._own.values()), default=0)
                self._said = question, tuple(spoken(question, None, Span("", "", "", "", began, 0)))
            steps, messages = list(self._steps.values()), self._said[1]
        if last and steps[-1] is not last:
            steps = [*(step for step in steps if step.id != last.id), last]
        prefix = _names.SLICE_PREFIX
        return Run(
            id="",
            span_id=f"{group.root_id or id(group):016x}",
            start_ns=steps[0].start_ns if steps else 0,
            steps=tuple(steps),
            messages=messages,
            session=group.session,
            user=given.get(_names.USER),
            turn=given.get(_names.TURN),
            trial=given.get(_names.TRIAL),
            variant=given.get(_names.VARIANT),
            slices={key.removeprefix(prefix): value for key, value in given.items() if key.startswith(prefix)},
        )

    def _assembled(self, group: OpenRun, question: str | None) -> tuple[list[Step], tuple[Message, ...]]:
        """Another instrumentor is at work, so the spans are read as they will be when the run is graded."""
        spans = {span.span_id: span for span in map(_open_span, list(self._open.values()))}
        spans |= {span.span_id: replace(span, trace_id="") for span in (*list(self._ended), *self._own.values())}
        root = spans.get(root_id := f"{group.root_id:016x}") or Span("", root_id, "", "", 0, RUNNING)
        attributes: Attributes = root.attributes | ({_names.INPUT: question} if question else {})
        if _dialects.role(root) != "agent":
            attributes[_names.OPERATION] = "invoke_workflow"
        spans = {key: one if one.parent_id in spans else replace(one, parent_id=root_id) for key, one in spans.items()}
        spans[root_id] = replace(root, parent_id="", attributes=attributes)
        read = [one for one in CallReader(self._contract).read(list(spans.values())) if type(one) is Span]
        (run,) = assemble(read, self._contract)
        steps = [step for step in run.steps if step.name != _AROUND and step.status != "pending"]
        return [
            replace(one, digest=self._steps[one.id].digest) if one.id in self._steps else one for one in steps
        ], run.messages


def _open_span(live: Any) -> Span:
    parent = f"{live.parent.span_id:016x}" if live.parent else ""
    scope = Scope(optional_text(getattr(live.instrumentation_scope, "name", "")) or "")
    span = Span(
        "",
        f"{live.context.span_id:016x}",
        parent,
        live.name,
        live.start_time,
        RUNNING,
        attributes_of(live),
        scope=scope,
    )
    if (role := _dialects.role(span)) == "tool":
        named = {_names.AGENT_NAME: agent} if (agent := _dialects.caller(span)) else {}
        return replace(span, attributes={_names.OPERATION: "execute_tool", _names.TOOL_NAME: _AROUND} | named)
    return span if role in ("agent", "chain") else replace(span, name="", attributes={})
