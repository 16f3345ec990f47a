"""Calls that a model asked for, with nothing to show whether they ran. A run is graded both with and without them."""

from collections.abc import Sequence

from msgspec.structs import replace

from evaltrace.grading._checks import UNANSWERED
from evaltrace.run import Run, Step, Verdict

_SETTLED = ("pass", "not_applicable", "not_run")


def unanswered(runs: Sequence[Run]) -> list[Step]:
    """A later run may show the answer."""
    found = [step for run in runs for step in run.steps if step.status == "pending" and UNANSWERED in step.checks]
    if not found:
        return found
    settled = {(step.name, step.call_id) for run in runs[1:] for step in run.steps if step.ran and step.call_id}
    return [step for step in found if (step.name, step.call_id) not in settled or step in runs[-1].steps]


def as_if(run: Run, steps: Sequence[Step], *, ran: bool) -> Run:
    ids = {step.id for step in steps}
    kept = [step for step in run.steps if step.id in ids or UNANSWERED not in step.checks]
    kept = [replace(step, status="ok") if step.id in ids else step for step in kept if ran or step.id not in ids]
    return replace(run, steps=tuple(kept))


def either_way(without: Verdict, with_them: Verdict, steps: Sequence[Step]) -> Verdict:
    if without.verdict == with_them.verdict or (without.verdict in _SETTLED and with_them.verdict in _SETTLED):
        return without
    doubtful = with_them if without.verdict in _SETTLED else without
    step = next((step for step in steps if step.id in doubtful.spans), steps[-1])
    reason = f"the model asked for {step.name}, and nothing shows whether it ran"
    return Verdict(
        "needs_review", f"{reason}; if it did{'' if doubtful is with_them else ' not'}, {doubtful.reason}", (step.id,)
    )
