"""Spans to steps and approvals."""

from typing import Any, Literal

from evaltrace import _names as names
from evaltrace._content import is_clean, parse
from evaltrace._dialects import _lookup, _payloads
from evaltrace._dialects._lookup import text
from evaltrace._digest import digest, is_digest
from evaltrace._records import STATUS_ERROR, Attributes, Span
from evaltrace.grading._checks import BARE, LABEL, UNRUN, YES
from evaltrace.grading._recording import Labels
from evaltrace.run import Approval, Step

_DECISION = "pydantic_ai.approval.decision"
# A tool span with these attributes and no others of note needs none of the dialects' special cases.
_UNUSUAL = frozenset(
    (
        names.STATUS, names.OUTCOME, names.CHECKS, names.CONTENT_MISSING, names.SCHEMA_VERSION, names.IDEMPOTENCY_KEY,
        names.EXECUTOR, names.ERROR_TYPE, _lookup.KIND, "traceloop.span.kind", "traceloop.entity.name",
        "gcp.vertex.agent.tool_response", "gen_ai.tool.status", "pydantic_ai.tool.deferral.name", "tool_response",
    )
)  # fmt: skip
_NO_CHECKS: dict[str, str] = {}


def strings(value: Any) -> list[str]:
    """A list attribute. Jaeger turns one into JSON text."""
    if isinstance(value, str):
        value = listed if value.startswith("[") and isinstance(listed := parse(value), list) else [value]
    return [text(item) or "" for item in value] if isinstance(value, list | tuple) else []


def recorded_checks(attributes: Attributes) -> dict[str, str]:
    if names.CHECKS not in attributes:
        return {}
    return dict(entry.partition("=")[::2] for entry in strings(attributes[names.CHECKS]))


def is_plain_call(span: Span) -> bool:
    """A tool call that succeeded, with its name, arguments and result where the conventions put them."""
    if span.events or span.status == STATUS_ERROR or span.end_ns < span.start_ns:
        return False
    get = span.attributes.get
    if span.scope.name == _lookup.ADK_SCOPE or not _UNUSUAL.isdisjoint(span.attributes):
        return False
    name = get(names.TOOL_NAME)
    return type(name) is type(get(names.ARGUMENTS)) is type(get(names.RESULT)) is str and bool(name)


def _plain_call(span: Span, parent: str | None, executor: str | None) -> Step | None:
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
        executor=executor,
    )


def step_of(
    span: Span,
    kind: Literal["tool", "step", "span"],
    labels: Labels,
    name: str = "",
    parent: str | None = None,
    executor: str | None = None,
) -> Step:
    """`executor` is the run's, for a step that names none."""
    if kind == "tool" and (plain := _plain_call(span, parent, executor)):
        return plain
    get, checks = span.attributes.get, recorded_checks(span.attributes)
    status, arguments, result = _lookup.span_status(span), None, None
    if kind == "tool":
        name = _lookup.tool_name(span)
        (arguments, bare), (result, shown) = _payloads.arguments(span), _payloads.result(span)
        if status == "ok" or shown in ("pending", "denied"):
            status = "pending" if shown == "ok" and _lookup.seems_paused(span) else shown
        if bare:
            checks[BARE] = YES
        if get("pydantic_ai.tool.failure_stage") == "validation":
            checks[UNRUN] = YES
    elif kind == "step":
        name = text(get(names.STEP)) or span.name
    declared = _lookup.declared_status(span)
    # To a decorator, the exception that pauses a run looks like any other.
    status = declared if declared and not (declared == "error" and status == "pending") else status
    outcome = text(get(names.OUTCOME))
    return Step(
        id=span.span_id,
        name=name,
        start_ns=span.start_ns,
        end_ns=max(span.end_ns, span.start_ns),
        status=status,
        kind=kind,
        parent=parent,
        outcome=outcome and labels.restore(outcome, checks.get(LABEL)),
        error=_lookup.error_type(span) if status == "error" else None,
        arguments=arguments,
        result=result,
        digest=get(names.DIGEST) if is_digest(get(names.DIGEST)) else None,
        checks=checks,
        call_id=_lookup.call_id(span) if kind == "tool" else None,
        schema_version=text(get(names.SCHEMA_VERSION)),
        idempotency_key=text(get(names.IDEMPOTENCY_KEY)),
        executor=text(get(names.EXECUTOR)) or executor,
    )


def paused_calls(span: Span) -> list[tuple[str, str]]:
    """The names and ids of the calls that an agent span says it stopped before."""
    if names.PAUSED_TOOLS in span.attributes:
        tools, ids = (strings(span.attributes.get(key)) for key in (names.PAUSED_TOOLS, names.PAUSED_CALL_IDS))
        return list(zip(tools, ids + [""] * len(tools), strict=False))
    return [(call["tool_name"], text(call.get("tool_call_id")) or "") for call in _payloads.deferred(span)]


def approved_digest(attributes: Attributes) -> str | None:
    arguments = text(attributes.get(names.ARGUMENTS))
    return text(attributes.get(names.DIGEST)) or (digest(arguments or "") if is_clean(arguments) else None)


def _approval(attributes: Attributes, default_id: str, granted_ns: int) -> Approval:
    get = attributes.get
    # An expiry that cannot be read has passed.
    expires = None if get(names.APPROVAL_EXPIRES) is None else int(_lookup.number(get(names.APPROVAL_EXPIRES)) or 0)
    given_id = text(get(names.APPROVAL_ID))
    return Approval(
        id=given_id if given_id and is_clean(given_id) else default_id,
        tool=text(get(names.APPROVAL_TOOL)) or "",
        granted_ns=granted_ns,
        consent="execute" if get(names.APPROVAL_CONSENT) == "execute" else "plan",
        expires_ns=expires,
        digest=approved_digest(attributes),
        call_id=text(get(names.CALL_ID)),
        executor=text(get(names.EXECUTOR)),
    )


def decisions(span: Span) -> tuple[list[Approval], list[Step]]:
    """The approvals that a span records, and the calls that a person refused, which have no span of their own."""
    approvals, refused = [], []
    if span.name == names.APPROVAL and span.status != STATUS_ERROR:
        approvals.append(_approval(span.attributes, span.span_id, span.end_ns))
    for number, event in enumerate(span.events):
        if event.name == names.APPROVAL:
            approvals.append(_approval(event.attributes, f"{span.span_id}.{number}", event.time_ns))
        elif event.name == _DECISION:
            get, at, own_id = event.attributes.get, event.time_ns, f"{span.span_id}.{number}"
            tool, call_id = text(get(names.TOOL_NAME)) or "", text(get(names.CALL_ID))
            if _lookup.flag(get("pydantic_ai.approval.approved")):
                # It is written on the span of the call that it let run.
                approvals.append(Approval(id=own_id, tool=tool, granted_ns=min(at, span.start_ns), call_id=call_id))
            else:
                refused.append(Step(id=own_id, name=tool, start_ns=at, end_ns=at, status="denied", call_id=call_id))
    return approvals, refused
