"""Calls of which nothing shows whether they ran, or whether they succeeded. A run is graded each way."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from evaltrace.grading._checks import UNANSWERED, UNCONFIRMED
from evaltrace.run import Graded, Run, Step, Verdict

_SETTLED = ("pass", "not_applicable", "not_run")
_MAX_ALONE, _MAX_TOOLS = 8, 32


class _Supposition(NamedTuple):
    steps: Sequence[Step]  # Those that it makes otherwise than the run shows them.
    status: dict[str, str]  # By their ids.


def in_doubt(runs: Sequence[Run]) -> list[Step]:
    """A later run may show the answer."""
    found = [
        step
        for run in runs
        for step in run.steps
        if step.checks and (UNCONFIRMED in step.checks or (step.status == "pending" and UNANSWERED in step.checks))
    ]
    if not found:
        return found
    settled = {(step.name, step.call_id) for run in runs[1:] for step in run.steps if step.ran and step.call_id}
    return [step for step in found if step.ran or (step.name, step.call_id) not in settled or step in runs[-1].steps]


def _groups(steps: list[Step]) -> Iterator[list[Step]]:
    """Every combination would be too many: each of the latest alone, each tool's together, and all that look alike."""
    yield from ([step] for step in steps[-_MAX_ALONE:])
    for name in list(dict.fromkeys(step.name for step in steps))[-_MAX_TOOLS:]:
        yield [step for step in steps if step.name == name]
    for status in ("ok", "error"):
        yield [step for step in steps if step.status == status]


def _suppositions(steps: list[Step]) -> Iterator[_Supposition]:
    if unanswered := [step for step in steps if not step.ran]:
        yield _Supposition(unanswered, {step.id: "ok" for step in unanswered})
    groups = {tuple(step.id for step in group): group for group in _groups([s for s in steps if s.ran]) if group}
    for group in groups.values():
        status = {step.id: "error" if step.status == "ok" else "ok" for step in group}
        yield _Supposition(group, status)
        if unanswered:
            yield _Supposition(group, status | {step.id: "ok" for step in unanswered})


def _as_if(run: Run, status: dict[str, str]) -> Run:
    kept = (step for step in run.steps if step.id in status or UNANSWERED not in step.checks)
    return replace(run, steps=tuple(replace(s, status=status[s.id]) if s.id in status else s for s in kept))


def _doubt(shown: Verdict, supposed: Verdict, steps: Sequence[Step]) -> Verdict | None:
    if shown.verdict == supposed.verdict or (shown.verdict in _SETTLED and supposed.verdict in _SETTLED):
        return None
    doubtful = supposed if shown.verdict in _SETTLED else shown
    step = next((step for step in steps if step.id in doubtful.spans), steps[-1])
    reason, did = f"the model asked for {step.name}, and nothing shows whether it ran", doubtful is supposed
    if step.ran:
        reason, did = f"nothing shows whether {step.name} succeeded", did == (step.status == "error")
    return Verdict("needs_review", f"{reason}; if it did{'' if did else ' not'}, {doubtful.reason}", (step.id,))


def each_way(
    grade: Callable[[Run, Sequence[Run] | None], Graded], run: Run, earlier: Sequence[Run] | None, steps: list[Step]
) -> Graded:
    """A verdict stands if it is the same whatever became of these steps."""

    def graded(status: dict[str, str]) -> Graded:
        return grade(_as_if(run, status), earlier and [_as_if(one, status) for one in earlier])

    shown = graded({})
    doubts, notes = dict[str, Verdict](), dict(shown._notes)
    for changed, status in _suppositions(steps):
        supposed = graded(status)
        notes |= supposed._notes
        for name, found in shown.rules.items():
            if name not in doubts and (doubt := _doubt(found, supposed.rules[name], changed)):
                doubts[name] = doubt
    return replace(shown, run=run, rules={**shown.rules, **doubts}, _notes=notes)
