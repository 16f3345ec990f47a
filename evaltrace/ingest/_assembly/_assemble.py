"""The spans of one trace to runs."""

import operator
from collections.abc import Sequence
from typing import Any, Literal

from evaltrace import _dialects
from evaltrace import _names as names
from evaltrace._content import MARKER, flag, number, optional_text
from evaltrace._errors import InputError
from evaltrace._records import Span
from evaltrace.contract import Contract
from evaltrace.grading import LABEL, PARTIAL, RESUMES
from evaltrace.ingest._assembly._messages import recorded_messages, spoken
from evaltrace.ingest._assembly._parts import Parts
from evaltrace.ingest._assembly._plan import Plan, plan_for
from evaltrace.ingest._assembly._sources import ANSWERS
from evaltrace.ingest._assembly._steps import recorded_checks
from evaltrace.ingest._assembly._trees import Trace, Tree
from evaltrace.ingest._assembly._usage import total_usage
from evaltrace.run import Answer, Completeness, Run, RunRef

_TEXT_LABELS = {names.CASE: "case", names.VARIANT: "variant", names.STAGE: "stage", names.STOP_REASON: "stop_reason"}
_COUNT_LABELS = {names.TRIAL: "trial", names.TURN: "turn"}
_GROUPS = {
    names.SLICE_PREFIX: ("slices", optional_text), names.BUNDLE_PREFIX: ("bundle", optional_text),
    names.SCORE_PREFIX: ("scores", number), names.SIGNAL_PREFIX: ("signals", number),
}  # fmt: skip
_by_start, _by_end = operator.attrgetter("start_ns", "span_id"), operator.attrgetter("end_ns", "span_id")
_by_grant = operator.attrgetter("granted_ns", "id")


def _labels(root: Span) -> dict[str, Any]:
    """The fields of a run that its root gives outright. A service may set them once, on its resource."""
    fields: dict[str, Any] = {}
    for attributes in (root.resource.attributes, root.attributes):
        for key, value in attributes.items():
            if key[:10] != "evaltrace.":
                continue
            if key in _TEXT_LABELS:
                fields[_TEXT_LABELS[key]] = optional_text(value) or None
            elif key in _COUNT_LABELS:
                fields[_COUNT_LABELS[key]] = None if (count := number(value)) is None else int(count)
            elif (prefix := key[: key.find(".", 10) + 1]) in _GROUPS:
                field, read = _GROUPS[prefix]
                if (value := read(value)) is not None:
                    fields.setdefault(field, {})[key[len(prefix) :]] = value if read is optional_text else float(value)
    return fields


def _ending(tree: Tree, parts: Parts, paused: bool) -> tuple[Literal["ok", "error", "pending"], Span]:
    """The run's status, and the span that shows it."""
    last = tree.root
    if parts.agents and _dialects.root_hides_crash(last):
        last = max(parts.agents, key=lambda span: span.end_ns)
    status = _dialects.declared_status(last) or _dialects.span_status(last)
    if status == "error":
        return "error", last
    return "pending" if paused or status == "pending" else "ok", last


def _completeness(tree: Tree, parts: Parts) -> tuple[Completeness, str | None]:
    attributes = tree.root.attributes
    if said := attributes.get(names.INCOMPLETE) or parts.doubt:
        return "incomplete", said if isinstance(said, str) else "its process did not see all of it"
    counted = number(attributes[names.STEP_COUNT]) if names.STEP_COUNT in attributes else None
    seen = 0 if counted is None else sum([step.kind != "span" for step in parts.steps])
    if counted is not None and seen < counted:
        return "incomplete", f"{seen} of its {counted:.0f} steps arrived"
    # The process that counted a stray call knew that no agent was above it.
    if tree.broken and not (tree.stray and seen == counted):
        return "incomplete", "a span's parent is missing"
    if not tree.root.end_ns or 0 in [step.end_ns for step in parts.steps]:
        return "incomplete", "a span has no times, or never ended"
    return "verified" if seen == counted else "assumed", None


def _session(tree: Tree) -> str | None:
    found = _dialects.session(tree.root)
    if found is None and not tree.stray:
        keys = _dialects.SESSION_KEYS
        holders = [span for span in tree.spans if not keys.isdisjoint(span.attributes)]
        found = _dialects.session(min(holders, key=_by_start)) if holders else None
    # Redacted ids all look alike, and would join strangers' conversations.
    return optional_text(tree.root.attributes.get(names.SESSION_DIGEST)) if found is None or MARKER in found else found


def _talk(root: Span, parts: Parts) -> tuple[str | None, str | None]:
    """The question and the answer: the root's, or else an inner agent's or a model's."""
    question = answer = None
    if _dialects.has_words(root):
        question, answer = _dialects.question(root), _dialects.answer(root)
    if root.attributes.get(names.CONTENT_MISSING):
        return question, answer
    for spans in (parts.agents, parts.models):
        if (question is None or answer is None) and any(map(_dialects.has_words, spans)):
            question = _dialects.question(min(spans, key=_by_start)) if question is None else question
            answer = _dialects.answer(max(spans, key=_by_end)) if answer is None else answer
    return question, answer


def _answer(root: Span, parts: Parts, plan: Plan, output: str | None, checks: dict[str, str]) -> Answer | None:
    found, sources, answer = parts.found, plan.sources, None
    if found.exists or sources.wanted:
        answer = sources.answer(found, output, ours=root.scope.name == names.SCOPE)
    if sources.key in checks:
        return ANSWERS.get(checks[sources.key])
    return (
        ANSWERS.get(optional_text(root.attributes[names.ANSWER]))
        if not answer and names.ANSWER in root.attributes
        else answer
    )


def _stop_reason(given: str | None, failed: Span | None, plan: Plan, checks: dict[str, str]) -> str | None:
    if given:
        return plan.labels.restore(given, checks.get(LABEL))
    return "exhausted" if failed and (_dialects.error_type(failed) or "").endswith(_dialects.EXHAUSTED) else None


def _run(tree: Tree, trace: Trace, plan: Plan, source: str) -> Run:
    root, parts = tree.root, Parts(tree, trace, plan)
    attributes, label, checks = root.attributes, _labels(root).get, recorded_checks(root.attributes)
    if names.FORMAT in attributes and (number(attributes[names.FORMAT]) or 0) > names.FORMAT_VERSION:
        raise InputError("a newer evaltrace wrote this trace.", "Upgrade evaltrace to read it.")
    status, last = _ending(tree, parts, parts.settle(trace.spans))
    # Under `capture()` the framework's own root is one level down.
    for span in (root, *parts.agents[:2]):
        if resumes := _dialects.resumption(span):
            checks.setdefault(RESUMES, resumes)
    bundle, found = label("bundle", {}), parts.found
    if models := set(filter(None, map(_dialects.model_name, parts.models))):
        bundle.setdefault("model_name", ",".join(sorted(models)))
    for step in parts.steps if plan.sources.reads_steps else ():
        plan.sources.add_step(found, step)
    question, output = _talk(root, parts) if not tree.stray or names.CALLS_READ in attributes else (None, None)
    answer = _answer(root, parts, plan, output, checks) if status == "ok" and not tree.stray else None
    timed = names.UNTIMED not in attributes
    completeness, gap = _completeness(tree, parts)
    duration = max(root.end_ns - root.start_ns, 0) / 1e9 if timed else number(attributes.get(names.DURATION))
    (input_tokens, output_tokens, cost), partial, estimated = total_usage(root, parts.models, trace.spans, trace.roles)
    if partial:
        checks[PARTIAL] = partial
    return Run(
        id=str(RunRef(root.trace_id, root.span_id, label("variant") or "", label("stage") or "")),
        trace_id=root.trace_id,
        span_id=root.span_id,
        name=optional_text(attributes.get(names.AGENT_NAME)) or (_dialects.name_of(root) if timed else "transcript"),
        steps=tuple(parts.steps),
        messages=recorded_messages(root) or tuple(spoken(question, output if status == "ok" else None, root)),
        status=status,
        stop_reason=_stop_reason(label("stop_reason"), last if status == "error" else None, plan, checks),
        completeness=completeness,
        start_ns=root.start_ns,
        duration_seconds=None if (tree.stray and gap) or not root.end_ns else duration,
        input_tokens=input_tokens,
        output_tokens=output_tokens,
        cost_usd=cost,
        cost_estimated=estimated,
        input=question,
        output=output if status == "ok" or names.OUTPUT in attributes else None,
        checks=checks,
        answer=answer,
        session=_session(tree),
        bundle=bundle,
        source=source,
        gap=gap,
        timed=timed,
        retrieved=tuple(dict.fromkeys(found.retrieved)) if found.retrieved else (),
        cited=tuple(dict.fromkeys(found.cited)) if found.cited else (),
        approvals=tuple(sorted(parts.approvals, key=_by_grant)) if parts.approvals else (),
        user=optional_text(attributes.get(names.USER)),
        turn=label("turn"),
        case=label("case"),
        trial=label("trial"),
        variant=label("variant"),
        stage=label("stage"),
        replayed=flag(attributes.get(names.REPLAYED)),
        slices=label("slices", {}),
        scores=label("scores", {}),
        signals=label("signals", {}),
    )


def assemble(spans: Sequence[Span], contract: Contract, source: str = "") -> list[Run]:
    """The runs of one trace, by start time. The order of the spans, and repeats among them, make no difference."""
    plan = plan_for(contract)
    trace = Trace(spans, plan.nodes)
    return [_run(tree, trace, plan, source) for tree in trace.trees()]
