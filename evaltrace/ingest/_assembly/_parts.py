"""A run's spans, sorted into what they stand for."""

import operator
from fnmatch import fnmatchcase

from msgspec import structs

from evaltrace import _dialects
from evaltrace import _names as names
from evaltrace._content import is_clean, optional_text
from evaltrace._records import STATUS_ERROR, Span
from evaltrace.grading import UNANSWERED, without_resumed
from evaltrace.ingest._assembly._duplicates import without_doubles
from evaltrace.ingest._assembly._plan import Plan
from evaltrace.ingest._assembly._sources import Found
from evaltrace.ingest._assembly._steps import decisions, paused_calls, step_of
from evaltrace.ingest._assembly._trees import Trace, Tree
from evaltrace.run import Approval, Step

_EVIDENCE = frozenset((names.RETRIEVED, names.CITED, names.ABSTAINED))
_step_order = operator.attrgetter("start_ns", "id")


class Parts:
    __slots__ = ("agents", "approvals", "doubt", "found", "models", "pauses", "spanless", "steps")

    def __init__(self, tree: Tree, trace: Trace, plan: Plan) -> None:
        self.steps: list[Step] = []
        self.spanless: list[Step] = []  # Calls that were refused or paused before they began.
        self.approvals: list[Approval] = []
        self.models: list[Span] = []
        self.agents: list[Span] = []  # Those under the root, the outermost first.
        self.pauses: list[int] = []
        self.found = Found()
        self.doubt: str | None = None
        root, roles, labels = tree.root, trace.roles, plan.labels
        executor = optional_text(root.attributes.get(names.EXECUTOR))
        above: dict[str, str | None] = {}
        scopes, nested, unread = set(), False, []
        agents: dict[str, str | None] = {}
        for span in tree.spans:
            role, parent, step = roles[span.span_id], above.get(span.parent_id), None
            agent = agents.get(span.parent_id)
            is_agent = role == "agent" or (role == "chain" and span is root)
            agents[span.span_id] = (is_agent and _dialects.agent_name(span)) or agent
            if role == "tool" or role == "step":
                step = step_of(span, role, labels, "", parent, executor, agent)
                step = _as_declared(step, span, plan) if "-" in step.name else step
            elif role == "model":
                self.models.append(span)
            elif role != "ignored" and (span is not root or tree.stray):
                step = self._other(span, role, plan, parent, root)
                step = step and structs.replace(step, agent=agent)
                unread += [span] if role == "unread" and not (step or parent) else []
            if step is not None:
                self.steps.append(step)
                scopes.add(span.scope.name)
                nested = nested or parent is not None
                above[span.span_id] = span.span_id
            elif parent:
                above[span.span_id] = parent
            if span.events or span.status == STATUS_ERROR or role == "approval":
                self._events(span, is_call=role == "tool")
            if not _EVIDENCE.isdisjoint(span.attributes):
                self.found.add_recorded(span)
        self.steps.sort(key=_step_order)
        if nested or len(scopes) > 1:
            self.steps = sorted(without_doubles(self.steps, trace.spans, plan.names), key=_parents_first)
        self._endings(root, trace.spans)
        for span in unread:
            if not any(roles[one.span_id] == "tool" for one in trace.under(span)):
                self.doubt = f'the span "{span.name[:80]}" looks like a call, and is not understood'

    def _endings(self, root: Span, spans: dict[str, Span]) -> None:
        if self.models and None in [step.arguments for step in self.steps]:
            self._hidden_pauses(spans)
        for span in (root, *self.agents):
            if paused := paused_calls(span):
                seen = {step.name for step in self.steps if step.status == "pending"}
                for number, (name, call_id) in enumerate(paused):
                    if name not in seen:
                        at, step_id, call_id = (
                            span.end_ns,
                            f"{span.span_id}.p{number}",
                            call_id if is_clean(call_id) else "",
                        )
                        self.spanless.append(
                            Step(
                                id=step_id, name=name, start_ns=at, end_ns=at, status="pending", call_id=call_id or None
                            )
                        )

    def _other(self, span: Span, role: str, plan: Plan, parent: str | None, root: Span) -> Step | None:
        if role == "agent" or (
            role == "chain" and span.parent_id == root.span_id and span.scope.name != root.scope.name
        ):
            self.agents.append(span)
        elif role == "retriever":
            plan.sources.add_retriever(self.found, span)
        agent = optional_text(span.attributes.get(names.AGENT_NAME)) if span.name == "invoke_agent" else None
        for name in (span.name, _dialects.name_of(span), agent) if plan.nodes else ():
            if name and name in plan.nodes:
                return step_of(span, "span", plan.labels, name, parent)
        return None

    def _events(self, span: Span, *, is_call: bool) -> None:
        approvals, refused = decisions(span)
        self.approvals += approvals
        self.spanless += refused
        if not is_call and _dialects.span_status(span) == "pending":
            self.pauses.append(span.end_ns)

    def _last_model_call(self) -> int:
        return max((span.start_ns for span in self.models), default=0)

    def _hidden_pauses(self, spans: dict[str, Span]) -> None:
        """Where only its result shows a pause, a call without content that no model call followed may be one."""
        went_on = self._last_model_call()
        for index, step in enumerate(self.steps):
            blank = step.kind == "tool" and step.digest is None and step.arguments is None
            last = blank and 0 < went_on < step.end_ns and step.status == "ok"
            if last and (dialect := _dialects.hiding_pauses(spans[step.id])) and step.name not in dialect.ending_tools:
                self.steps[index] = structs.replace(step, status="pending")
                self.doubt = f"without content, {dialect.label} does not show whether {step.name} ran or was paused"

    def settle(self, spans: dict[str, Span]) -> bool:
        """Joins paused calls to their resumptions, and says whether the run ended paused."""
        if self.spanless:
            self.steps = sorted(self.steps + self.spanless, key=lambda step: step.start_ns)
        if not (self.pauses or "pending" in [step.status for step in self.steps if UNANSWERED not in step.checks]):
            return False
        went_on = self._last_model_call()
        self.steps = steps = without_resumed(self.steps)
        for index, step in enumerate(steps):
            passed = step.status == "pending" and went_on >= step.end_ns > 0
            if passed and step.id in spans and _dialects.seems_paused(spans[step.id]) is not None:
                # The run went on, so the tool just returned nothing; unless the next call takes this one up.
                again = next((other for other in steps[index : index + 20] if step.precedes(other)), None)
                if not (again and again.name == step.name and again.start_ns < self._next_model_call(step)):
                    steps[index] = structs.replace(step, status="ok")
        waiting = [step.end_ns for step in steps if step.status == "pending" and UNANSWERED not in step.checks]
        last = max([went_on, *(step.start_ns for step in steps if step.ran and step.kind == "tool")])
        if paused := any(end > went_on for end in waiting) or any(end > last for end in self.pauses):
            # What the model asked for last is held back too.
            self.steps = [
                _held(step) if UNANSWERED in step.checks and step.end_ns >= went_on else step for step in steps
            ]
        return paused

    def _next_model_call(self, step: Step) -> int:
        return min(span.start_ns for span in self.models if span.start_ns >= step.end_ns)


def _as_declared(step: Step, span: Span, plan: Plan) -> Step:
    """A contract may have been written with the framework's name for the tool."""
    declared = _dialects.declared_name(span, step.name)
    if declared == step.name:
        return step
    knows = [any(fnmatchcase(name, known) for known in plan.names) for name in (declared, step.name)]
    return step if knows == [False, True] else structs.replace(step, name=declared)


def _held(step: Step) -> Step:
    return structs.replace(step, checks={key: word for key, word in step.checks.items() if key != UNANSWERED})


def _parents_first(step: Step) -> tuple[int, int, bool, str]:
    return step.start_ns, -step.end_ns, step.parent is not None, step.id
