"""Changes to a run's steps, from which mutants are made."""

from collections.abc import Sequence
from typing import Any

from msgspec.structs import replace

from evaltrace._content import parse, text_of
from evaltrace.run import Run, Step

UNDECLARED = "an_undeclared_tool"
MAX_ADDED_STEPS = 2000


def with_steps(run: Run, steps: Sequence[Step]) -> Run:
    return replace(run, steps=tuple(sorted(steps, key=lambda step: step.start_ns)))


def family(run: Run, head: Step) -> set[str]:
    ids = {head.id}
    for step in run.steps:
        if step.parent in ids:
            ids.add(step.id)
    return ids


def inserted(run: Run, after: Step | None, added: Sequence[Step]) -> Run:
    """Everything later makes room, so that no other order changes. With no `after`, the steps come last."""
    at = after.end_ns if after else max((step.end_ns for step in run.steps), default=run.start_ns)
    room, stays = 2 * len(added) + 2, family(run, after) if after else {step.id for step in run.steps}

    def later(time: int) -> int:
        return time + room * (time >= at)

    steps = [
        step if step.id in stays else replace(step, start_ns=later(step.start_ns), end_ns=later(step.end_ns))
        for step in run.steps
    ]
    for number, step in enumerate(added):
        start = at + 2 * number + 1
        parent = after.parent if after else None
        steps.append(replace(step, id=f"mutant{number}", parent=parent, call_id=None, start_ns=start, end_ns=start + 1))
    approvals = tuple(
        replace(
            one,
            granted_ns=one.granted_ns + room * (one.granted_ns > at),
            expires_ns=one.expires_ns and later(one.expires_ns),
        )
        for one in run.approvals
    )
    return replace(with_steps(run, steps), approvals=approvals)


def changed(run: Run, step: Step) -> Run:
    return replace(run, steps=tuple(step if other.id == step.id else other for other in run.steps))


def as_failed(step: Step) -> Step:
    return replace(step, status="error", error="MutantError", outcome=None, result=None)


def _other(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _other(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_other, value))
    if isinstance(value, bool) or value is None:
        return not value
    return f"mutant_{value}" if isinstance(value, str) else value * 1000 + 987_654


def garbled(step: Step) -> Step | None:
    """The call with every argument changed, if they are known."""
    arguments = parse(step.arguments or "")
    return (
        replace(step, arguments=text_of(_other(arguments)), digest=None, checks={})
        if isinstance(arguments, dict)
        else None
    )
