"""What to record on a span before redaction, so that it grades alike once its content is gone."""

from collections.abc import Mapping

from evaltrace import _dialects
from evaltrace import _names as names
from evaltrace._content import MARKER, is_clean
from evaltrace._digest import digest, is_digest
from evaltrace._records import Attributes, Span
from evaltrace.contract import Contract
from evaltrace.grading import WHY
from evaltrace.ingest._assembly._plan import Plan, plan_for
from evaltrace.ingest._assembly._sources import Found
from evaltrace.ingest._assembly._steps import approved_digest, is_plain_call, paused_calls, recorded_checks, step_of
from evaltrace.run import Graded


def _entries(checks: Mapping[str, str]) -> list[str]:
    return [f"{key}={word}" for key, word in checks.items()]


def _on_step(span: Span, role: str, plan: Plan) -> Attributes:
    if role == "tool" and not (plan.recorder.reads_steps or plan.sources.reads_steps) and is_plain_call(span):
        arguments = span.attributes[names.ARGUMENTS]
        return {names.DIGEST: digest(arguments)} if is_clean(arguments) else {}
    step = step_of(span, "tool" if role == "tool" else "step", plan.labels)
    added: Attributes = {}
    if step.digest is None and is_clean(step.arguments):
        added[names.DIGEST] = digest(step.arguments or "")
    if step.status != "ok" and step.status != _dialects.span_status(span):
        added[names.STATUS] = step.status
    if plan.recorder.reads_steps or step.outcome or step.checks:
        checks, key = plan.recorder.step(step)
        checks |= step.checks
        if len(checks) > len(recorded_checks(span.attributes)):
            added[names.CHECKS] = _entries(checks)
        if key:
            added[names.IDEMPOTENCY_KEY] = key
    if plan.sources.reads_steps:
        plan.sources.add_step(found := Found(), step)
        added |= {key: ids for key, ids in ((names.RETRIEVED, found.retrieved), (names.CITED, found.cited)) if ids}
    return added


def annotate(span: Span, contract: Contract) -> Attributes:
    """The attributes to add to a span. What an earlier hop recorded is kept; its checks may gain entries."""
    role, added = _dialects.role(span), {}
    if role == "tool" or role == "step":
        added = _on_step(span, role, plan_for(contract))
    elif role == "unread":
        added = {names.UNREAD: True}
    elif role == "retriever":
        plan_for(contract).sources.add_retriever(found := Found(), span)
        added = {names.RETRIEVED: found.retrieved} if found.exists and not found.unread else {}
    elif role == "agent" and (paused := paused_calls(span)):
        added = {
            names.PAUSED_TOOLS: [name for name, _ in paused],
            names.PAUSED_CALL_IDS: [i for _, i in paused],
        }
    elif role == "approval" and (approved := approved_digest(span.attributes)):
        added = {names.DIGEST: approved}
    if role != "tool" and (" " in span.name or not span.name.isascii()) and (nodes := plan_for(contract).nodes):
        node = span.name if span.name in nodes else _dialects.name_of(span)
        added |= {names.NODE: node} if node in nodes and (" " in node or not node.isascii()) else {}
    if (role == "model" or role == "agent") and _dialects.usage(span)[2] is None:
        # The model's name may be redacted, and a later reader may have other prices.
        cost = _dialects.estimated_cost(span, summed=role == "agent")
        added |= {} if cost is None else {names.ESTIMATED_COST: cost}
    return added and {key: value for key, value in added.items() if key not in span.attributes or key == names.CHECKS}


def annotate_run(graded: Graded, contract: Contract) -> Attributes:
    """The attributes to add to the run's root. Its checks include those that the root had already."""
    plan, run = plan_for(contract), graded.run
    added: Attributes = {}
    checks = plan.recorder.run(graded)
    if run.answer or (plan.sources.wanted and run.status == "ok"):
        checks[plan.sources.key] = run.answer or "unknown"
    checks |= run.checks
    if reasons := {key.removeprefix(WHY): checks.pop(key) for key in list(checks) if key.startswith(WHY)}:
        added[names.REASONS] = _entries(reasons)
    if checks:
        added[names.CHECKS] = _entries(checks)
    if run.answer:
        added[names.ANSWER] = run.answer
    if run.cited:
        added[names.CITED], added[names.RETRIEVED] = list(run.cited), list(run.retrieved)
    if run.session and MARKER not in run.session:
        added[names.SESSION_DIGEST] = run.session if is_digest(run.session) else digest(run.session)
    return added
