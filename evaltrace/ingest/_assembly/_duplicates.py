"""One call that two instrumentations recorded counts once, and so do its tokens."""

import bisect
from collections.abc import Container, Iterator

from msgspec import structs

from evaltrace import _dialects
from evaltrace import _names as names
from evaltrace._records import Span
from evaltrace.run import Step

# Some instrumentors round their times to microseconds.
_SLACK_NS = 2_000
_MAX_OPEN = 256


def _encloses(outer: Span, inner: Span) -> bool:
    return (
        outer.start_ns - _SLACK_NS <= inner.start_ns <= outer.end_ns
        and outer.start_ns <= inner.end_ns <= outer.end_ns + _SLACK_NS
    )


def enclosed_pairs(spans: list[Span]) -> Iterator[tuple[Span, list[Span]]]:
    """Each span with those of other scopes that enclose it in time, the one that ends soonest first."""
    ordered = sorted(spans, key=lambda span: span.start_ns)
    starts, opened, running = [span.start_ns for span in ordered], 0, list[Span]()
    for inner in ordered:
        until = bisect.bisect_right(starts, inner.start_ns + _SLACK_NS)
        running = [span for span in running[-_MAX_OPEN:] + ordered[opened:until] if span.end_ns >= inner.start_ns]
        opened = until
        outers = [span for span in running if span.scope.name != inner.scope.name and _encloses(span, inner)]
        yield inner, sorted(outers, key=lambda span: (span.end_ns, span.span_id))


def _layer(span: Span) -> tuple[str, int]:
    """One library may trace a call as a client, and again as a server."""
    return span.scope.name, span.kind if _dialects.relays_calls(span) else 0


def _rank(step: Step, span: Span) -> tuple[bool, bool, bool]:
    """Which of two records of a call to believe. Redaction changes none of this."""
    return step.kind == "tool", span.scope.name == names.SCOPE, step.digest is not None or step.arguments is not None


def _candidates(steps: dict[str, Step], spans: dict[str, Span]) -> Iterator[tuple[Step, Step]]:
    """Pairs of outer and inner, the surest first."""
    calls: dict[str, list[Span]] = {}
    for step in steps.values():
        outer, span = steps.get(step.parent or ""), spans[step.id]
        if (
            outer
            and _dialects.relays_calls(span)
            and (outer.name == step.name or _dialects.is_prefixed(outer.name, step.name))
        ):
            yield outer, step
        elif outer and outer.name == step.name:
            # A function that calls itself is not doubled: it has one scope, and no call id or two.
            other_scope = spans[outer.id].scope.name != span.scope.name and outer.kind == step.kind
            other_scope = other_scope or span.scope.name == names.INFERRED_SCOPE
            if other_scope or "span" in (outer.kind, step.kind) or (step.call_id and step.call_id == outer.call_id):
                yield outer, step
        if step.kind == "tool":
            calls.setdefault(step.name, []).append(span)
    for same_name in calls.values():
        if len({span.scope.name for span in same_name}) > 1:
            yield from ((steps[o.span_id], steps[i.span_id]) for i, outers in enclosed_pairs(same_name) for o in outers)


def without_doubles(listed: list[Step], spans: dict[str, Span], known: Container[str]) -> list[Step]:
    """`known` are the names that the contract uses."""
    steps = {step.id: step for step in listed}
    groups = {step.id: [step] for step in listed}

    def scopes(group: list[Step]) -> set[tuple[str, int]]:
        return {_layer(spans[step.id]) for step in group if step.kind != "span"}

    for outer, inner in _candidates(steps, spans):
        a, b = groups[outer.id], groups[inner.id]
        call_ids = {step.call_id for step in a + b} - {None}
        same_id = inner.call_id is not None and inner.call_id == outer.call_id
        if a is not b and len(call_ids) < 2 and (same_id or not scopes(a) & scopes(b)):
            a += b
            groups.update({step.id: a for step in b})
    best = {id(group): max(group, key=lambda step: _rank(step, spans[step.id])) for group in groups.values()}
    kept = []
    for step in listed:
        group = groups[step.id]
        if best[id(group)] is step:
            parents = (groups[one.parent] for one in group if one.parent in groups)
            parent = next((best[id(other)].id for other in parents if other is not group), None)
            call_id = next((one.call_id for one in group if one.call_id), None)
            status = (
                "pending" if step.status == "error" and any(one.status == "pending" for one in group) else step.status
            )
            relayed = [one for one in group if _dialects.relays_calls(spans[one.id])]
            if status == "ok" and any(one.status == "error" for one in relayed):
                status = "error"  # A client may hand its server's failure on as a result.
            # Its server's name for it is the shortest. A contract may have been written with its client's.
            name = min((one.name for one in group), key=lambda name: (name not in known, len(name)))
            kept.append(structs.replace(step, name=name, parent=parent, call_id=call_id, status=status))
    return kept
