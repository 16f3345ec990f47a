"""Conversations: the runs that a session rule sees together."""

import pickle
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from msgspec import structs

from evaltrace.grading._checks import RESUMES
from evaltrace.run import Message, Run, Step

# Each run is judged with all those before it, so the work grows with the square of these.
MAX_RUNS = 200
MAX_STEPS = 5_000
_SPOOL_BYTES = 32 << 20


def conversation_of(run: Run) -> tuple[str | None, str | None, int | None]:
    """A shadow run or a repeated trial may reuse a session id, and is another conversation."""
    return run.session, run.variant, run.trial


def too_long(runs: Sequence[Run]) -> bool:
    return len(runs) >= MAX_RUNS or sum(len(run.steps) for run in runs) > MAX_STEPS


def unseen(run: Run, earlier: Sequence[Run] | None) -> str | None:
    """Why these are not all the runs of the conversation so far."""
    if run.session is None:
        return "the run has no session id" if run.timed else None  # A transcript is a whole conversation.
    if earlier is None:
        return "the conversation's earlier runs are not at hand"
    runs = [*earlier, run]
    if run.turn is not None:
        turns = {one.turn for one in runs if one.turn is not None and 0 < one.turn < run.turn}
        if len(turns) + sum(one.turn is None for one in runs) < run.turn - 1:
            return f"this is turn {run.turn}, and an earlier turn is missing"
    return "the run that this conversation began with is missing" if RESUMES in runs[0].checks else None


def without_resumed(steps: Sequence[Step]) -> list[Step]:
    """A paused call and its resumption are one call."""
    resumed, kept = set(), []
    for step in reversed(steps):
        if step.status != "pending" or (step.name, step.call_id) not in resumed:
            kept.append(step)
        if step.call_id:
            resumed.add((step.name, step.call_id))
    return kept[::-1]


def _total(runs: Sequence[Run], attribute: str) -> Any:
    known = [value for run in runs if (value := getattr(run, attribute)) is not None]
    return sum(known) if known else None


def heard(run: Run) -> tuple[Message, ...]:
    """A turn whose user's words were not recorded still had some. An earlier turn's must not pass for them."""
    if RESUMES in run.checks or any(message.role == "user" for message in run.messages):
        return run.messages
    return (Message(role="user", text=None, time_ns=run.start_ns), *run.messages)


def joined(runs: Sequence[Run]) -> Run:
    """The last run, with the steps, approvals, sources and spending of them all."""
    if len(runs) == 1:
        return runs[0]
    gap = next((run.gap or "a step is missing" for run in runs if run.completeness == "incomplete"), None)
    steps = sorted((step for run in runs for step in run.steps), key=lambda step: step.start_ns)
    return structs.replace(
        runs[-1],
        steps=tuple(without_resumed(steps)),
        messages=tuple(sorted((one for run in runs for one in heard(run)), key=lambda one: one.time_ns)),
        approvals=tuple({approval.id: approval for run in runs for approval in run.approvals}.values()),
        retrieved=tuple(dict.fromkeys(source for run in runs for source in run.retrieved)),
        completeness="incomplete" if gap else runs[-1].completeness,
        gap=gap,
        cost_estimated=any(run.cost_estimated for run in runs),
        **{name: _total(runs, name) for name in ("input_tokens", "output_tokens", "cost_usd", "duration_seconds")},
    )


def conversations(runs: Iterable[Run]) -> Iterator[tuple[Run, Sequence[Run] | None, bool]]:
    """Each run with those before it, and whether more follow. Any run may come last, so they wait in a spool."""
    places: dict[object, list[tuple[int, int, int]]] = {}
    with tempfile.SpooledTemporaryFile(_SPOOL_BYTES) as spool:
        for run in runs:
            key = spool.tell() if run.session is None else conversation_of(run)
            places.setdefault(key, []).append((run.start_ns, run.turn or 0, spool.tell()))
            pickle.dump(run, spool)
        for found in places.values():
            earlier: list[Run] | None = []
            for index, (_, _, offset) in enumerate(sorted(found)):
                spool.seek(offset)
                run = pickle.load(spool)
                yield run, earlier, index + 1 < len(found)
                earlier = None if earlier is None or too_long(earlier) else [*earlier, run]
