"""A run's spans, sorted into what they stand for."""

import operator

from msgspec import structs

from evaltrace import _names as names
from evaltrace._content import is_clean
from evaltrace._dialects import _lookup
from evaltrace._dialects._lookup import text
from evaltrace._records import STATUS_ERROR, Span
from evaltrace.grading._sessions import without_resumed
from evaltrace.ingest._assembly._duplicates import without_doubles
from evaltrace.ingest._assembly._plan import Plan
from evaltrace.ingest._assembly._sources import Found
from evaltrace.ingest._assembly._steps import decisions, paused_calls, step_of
from evaltrace.ingest._assembly._trees import Trace, Tree
from evaltrace.run import Approval, Step

_EVIDENCE = frozenset((names.RETRIEVED, names.CITED, names.ABSTAINED))
_step_order = operator.attrgetter("start_ns", "id")
# ADK's own tools that end a run.
_FINAL_TOOLS = ("exit_loop", "set_model_response", "transfer_to_agent")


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
        executor = text(root.attributes.get(names.EXECUTOR))
        above: dict[str, str | None] = {}
        scopes, nested = set(), False
        for span in tree.spans:
            role, parent, step = roles[span.span_id], above.get(span.parent_id), None
            if role == "tool" or role == "step":
                step = step_of(span, role, labels, "", parent, executor)
            elif role == "model":
                self.models.append(span)
            elif role != "ignored" and (span is not root or tree.stray):
                step = self._other(span, role, plan, parent, root)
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
            self.steps = sorted(without_doubles(self.steps, trace.spans), key=_parents_first)
        self._endings(root, trace.spans, scopes)

    def _endings(self, root: Span, spans: dict[str, Span], scopes: set[str]) -> None:
        if _lookup.ADK_SCOPE in scopes:
            self._adk_ending(spans)
        for span in (root, *self.agents):
            if "final_result" in span.attributes or names.PAUSED_TOOLS in span.attributes:
                seen = {step.name for step in self.steps if step.status == "pending"}
                for number, (name, call_id) in enumerate(paused_calls(span)):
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
        agent = text(span.attributes.get(names.AGENT_NAME)) if span.name == "invoke_agent" else None
        for name in (span.name, _lookup.name_of(span), agent) if plan.nodes else ():
            if name and name in plan.nodes:
                return step_of(span, "span", plan.labels, name, parent)
        return None

    def _events(self, span: Span, *, is_call: bool) -> None:
        approvals, refused = decisions(span)
        self.approvals += approvals
        self.spanless += refused
        if not is_call and _lookup.span_status(span) == "pending":
            self.pauses.append(span.end_ns)

    def _last_model_call(self) -> int:
        return max((span.start_ns for span in self.models), default=0)

    def _adk_ending(self, spans: dict[str, Span]) -> None:
        """Only its result shows that ADK paused a call. Without content, one that no model call followed may have."""
        went_on = self._last_model_call()
        for index, step in enumerate(self.steps):
            blank = step.kind == "tool" and step.digest is None and step.arguments is None
            last = 0 < went_on < step.end_ns and step.status == "ok" and step.name not in _FINAL_TOOLS
            if blank and last and spans[step.id].scope.name == _lookup.ADK_SCOPE:
                self.steps[index] = structs.replace(step, status="pending")
                self.doubt = f"without content, ADK does not show whether {step.name} ran or was paused"

    def settle(self, spans: dict[str, Span]) -> bool:
        """Joins paused calls to their resumptions, and says whether the run ended paused."""
        if self.spanless:
            self.steps = sorted(self.steps + self.spanless, key=lambda step: step.start_ns)
        if not (self.pauses or "pending" in [step.status for step in self.steps]):
            return False
        went_on = self._last_model_call()
        self.steps = steps = without_resumed(self.steps)
        for index, step in enumerate(steps):
            passed = step.status == "pending" and went_on >= step.end_ns > 0
            if passed and step.id in spans and _lookup.pauses_silently(spans[step.id]):
                # The run went on, so the tool just returned nothing; unless the next call takes this one up.
                again = next((other for other in steps[index : index + 20] if step.precedes(other)), None)
                if not (again and again.name == step.name and again.start_ns < self._next_model_call(step)):
                    steps[index] = structs.replace(step, status="ok")
        waiting = [step.end_ns for step in steps if step.status == "pending"]
        last = max([went_on, *(step.start_ns for step in steps if step.ran and step.kind == "tool")])
        return any(end > went_on for end in waiting) or any(end > last for end in self.pauses)

    def _next_model_call(self, step: Step) -> int:
        return min(span.start_ns for span in self.models if span.start_ns >= step.end_ns)


def _parents_first(step: Step) -> tuple[int, int, bool, str]:
    return step.start_ns, -step.end_ns, step.parent is not None, step.id
