"""Spans to steps and approvals."""

from typing import Literal

from evaltrace import _dialects
from evaltrace import _names as names
from evaltrace._content import is_clean, number, optional_text, strings
from evaltrace._digest import digest, is_digest
from evaltrace._records import STATUS_ERROR, Attributes, Span
from evaltrace.grading import BARE, LABEL, UNRUN, WHY, YES, Labels
from evaltrace.run import Approval, Step

# A tool span without these, and of no dialect with ways of its own, needs none of the special cases.
_UNUSUAL = frozenset(
    (
        names.STATUS, names.OUTCOME, names.CHECKS, names.CONTENT_MISSING, names.SCHEMA_VERSION, names.IDEMPOTENCY_KEY,
        names.EXECUTOR, names.ERROR_TYPE,
    )
)  # fmt: skip
_NO_CHECKS: dict[str, str] = {}


def recorded_checks(attributes: Attributes) -> dict[str, str]:
    if names.CHECKS not in attributes:
        return {}
    entries = [*strings(attributes[names.CHECKS]), *(WHY + one for one in strings(attributes.get(names.REASONS)))]
    return dict(entry.partition("=")[::2] for entry in entries)


def is_plain_call(span: Span) -> bool:
    """A tool call that succeeded, with its name, arguments and result where the conventions put them."""
    if span.events or span.status == STATUS_ERROR or span.end_ns < span.start_ns:
        return False
    get = span.attributes.get
    if not _UNUSUAL.isdisjoint(span.attributes) or _dialects.dialects_of(span):
        return False
    name = get(names.TOOL_NAME)
    return (
        type(name) is type(get(names.ARGUMENTS)) is type(get(names.RESULT)) is str
        and bool(name)
        and not _dialects.is_failure(get(names.RESULT))
    )


def _plain_call(span: Span, parent: str | None, executor: str | None, agent: str | None) -> Step | None:
    if not is_plain_call(span):
        return None
    attributes = span.attributes
    get = attributes.get
    name, arguments, result = attributes[names.TOOL_NAME], attributes[names.ARGUMENTS], attributes[names.RESULT]
    call_id, recorded = get(names.CALL_ID), get(names.DIGEST)
    if call_id is not None and not (type(call_id) is str and call_id and "[" not in call_id):
        return None
    return Step(
        id=span.span_id,
        name=name,
        start_ns=span.start_ns,
        end_ns=span.end_ns,
        parent=parent,
        arguments=arguments,
        result=result,
        digest=recorded if recorded and is_digest(recorded) else None,
        checks=_NO_CHECKS,
        call_id=call_id,
        agent=optional_text(get(names.AGENT_NAME)) or agent,
        executor=executor,
    )


def step_of(
    span: Span,
    kind: Literal["tool", "step", "span"],
    labels: Labels,
    name: str = "",
    parent: str | None = None,
    executor: str | None = None,
    agent: str | None = None,
) -> Step:
    """`executor` is the run's and `agent` the one above it, for a step that names none."""
    if kind == "tool" and (plain := _plain_call(span, parent, executor, agent)):
        return plain
    get, checks = span.attributes.get, recorded_checks(span.attributes)
    status, arguments, result = _dialects.span_status(span), None, None
    if kind == "tool":
        name = _dialects.tool_name(span)
        (arguments, bare), (result, shown) = _dialects.arguments(span), _dialects.result(span)
        if status == "ok" or shown in ("pending", "denied"):
            status = "pending" if shown == "ok" and _dialects.seems_paused(span) else shown
        if bare:
            checks[BARE] = YES
        if _dialects.never_ran(span):
            checks[UNRUN] = YES
    elif kind == "step":
        name = optional_text(get(names.STEP)) or span.name
    declared = _dialects.declared_status(span)
    # To a decorator, the exception that pauses a run looks like any other.
    status = declared if declared and not (declared == "error" and status == "pending") else status
    outcome = optional_text(get(names.OUTCOME))
    return Step(
        id=span.span_id,
        name=name,
        start_ns=span.start_ns,
        end_ns=max(span.end_ns, span.start_ns),
        status=status,
        kind=kind,
        parent=parent,
        outcome=outcome and labels.restore(outcome, checks.get(LABEL)),
        error=_dialects.error_type(span) if status == "error" else None,
        arguments=arguments,
        result=result,
        digest=get(names.DIGEST) if is_digest(get(names.DIGEST)) else None,
        checks=checks,
        call_id=_dialects.call_id(span) if kind == "tool" else None,
        agent=(_dialects.caller(span) if kind == "tool" else None) or agent,
        schema_version=optional_text(get(names.SCHEMA_VERSION)),
        idempotency_key=optional_text(get(names.IDEMPOTENCY_KEY)),
        executor=optional_text(get(names.EXECUTOR)) or executor,
    )


def paused_calls(span: Span) -> list[tuple[str, str]]:
    """The names and ids of the calls that an agent span says it stopped before."""
    if names.PAUSED_TOOLS in span.attributes:
        tools, ids = (strings(span.attributes.get(key)) for key in (names.PAUSED_TOOLS, names.PAUSED_CALL_IDS))
        return list(zip(tools, ids + [""] * len(tools), strict=False))
    return _dialects.deferred(span)


def approved_digest(attributes: Attributes) -> str | None:
    arguments = optional_text(attributes.get(names.ARGUMENTS))
    return optional_text(attributes.get(names.DIGEST)) or (digest(arguments or "") if is_clean(arguments) else None)


def _approval(attributes: Attributes, default_id: str, granted_ns: int) -> Approval:
    get = attributes.get
    # An expiry that cannot be read has passed.
    expires = None if get(names.APPROVAL_EXPIRES) is None else int(number(get(names.APPROVAL_EXPIRES)) or 0)
    given_id = optional_text(get(names.APPROVAL_ID))
    return Approval(
        id=given_id if given_id and is_clean(given_id) else default_id,
        tool=optional_text(get(names.APPROVAL_TOOL)) or "",
        granted_ns=granted_ns,
        consent="execute" if get(names.APPROVAL_CONSENT) == "execute" else "plan",
        expires_ns=expires,
        digest=approved_digest(attributes),
        call_id=optional_text(get(names.CALL_ID)),
        executor=optional_text(get(names.EXECUTOR)),
    )


def decisions(span: Span) -> tuple[list[Approval], list[Step]]:
    """The approvals that a span records, and the calls that a person refused, which have no span of their own."""
    approvals, refused = [], []
    if span.name == names.APPROVAL and span.status != STATUS_ERROR:
        approvals.append(_approval(span.attributes, span.span_id, span.end_ns))
    for place, event in enumerate(span.events):
        if event.name == names.APPROVAL:
            approvals.append(_approval(event.attributes, f"{span.span_id}.{place}", event.time_ns))
        elif decision := _dialects.decision(event):
            (tool, call_id, approved), at, own_id = decision, event.time_ns, f"{span.span_id}.{place}"
            if approved:
                # It is written on the span of the call that it let run.
                approvals.append(Approval(id=own_id, tool=tool, granted_ns=min(at, span.start_ns), call_id=call_id))
            else:
                refused.append(Step(id=own_id, name=tool, start_ns=at, end_ns=at, status="denied", call_id=call_id))
    return approvals, refused
