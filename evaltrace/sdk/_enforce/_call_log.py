"""A conversation's calls, written as they are made. The pipeline's record of a turn comes too late to stop the next."""

from typing import Any

import msgspec

from evaltrace._conversations import Change, Facts, Store, name_of
from evaltrace.grading import MAX_STEPS, Grader, conversation_of
from evaltrace.run import Message, Run, Step
from evaltrace.sdk._enforce._so_far import RUNNING

# A call takes the next numbered place, so of two that race one finds it taken and must be decided again.
_PLACE, _STEP, _SAID, _RUN = "place:", "step:", "said:", "run:"


class CallLog:
    """Each method raises StoreAway. `told` are the fields that this run has written already."""

    def __init__(self, grader: Grader, store: Store) -> None:
        self._grader, self._store = grader, store

    def _apply(self, run: Run, put: Facts, *, read: bool = True) -> Facts | None:
        name = name_of(self._grader.contract.feature, *conversation_of(run))
        seconds = self._grader.contract.monitoring.conversation_memory
        return self._store.apply([Change("calls", name, put, read=read, keep_seconds=seconds)])[0]

    def write(self, run: Run, told: set[str], *, read: bool = False) -> Facts | None:
        """Adds the run's finished steps, and what its user said."""
        steps = tuple(step for step in run.steps if step.end_ns < RUNNING and _STEP + step.id not in told)
        light = self._grader.remembered(msgspec.structs.replace(run, steps=steps))
        put: dict[str, Any] = {_RUN + run.span_id: True} | {_STEP + step.id: step for step in light.steps}
        put |= {f"{_SAID}{run.span_id}:{message.time_ns}:{n}": message for n, message in enumerate(light.messages)}
        put = {field: value for field, value in put.items() if field not in told}
        facts = self._apply(run, put, read=read) if put or read else {}
        told.update(put)
        return facts

    def reserve(self, run: Run, facts: Facts) -> Facts | bool | None:
        """True if the run's last step got the next place. Otherwise the log as it now stands."""
        (call,) = self._grader.remembered(msgspec.structs.replace(run, steps=run.steps[-1:])).steps
        place = f"{_PLACE}{sum(field.startswith(_PLACE) for field in facts)}"
        after = self._apply(run, {place: call})
        return True if after and msgspec.convert(after[place], Step).id == call.id else after

    @staticmethod
    def earlier(run: Run, facts: Facts | None) -> Run | str:
        """All that the conversation did outside this run, or why that is not known."""
        if facts is None or len(facts) > 3 * MAX_STEPS:
            return "the conversation is too long, or too old, to be remembered"
        if run.turn and sum(field.startswith(_RUN) for field in facts) < run.turn:
            return f"this is turn {run.turn}, and an earlier turn is missing"
        steps: dict[str, Step] = {}
        for prefix in (_PLACE, _STEP):
            found = (msgspec.convert(value, Step) for field, value in facts.items() if field.startswith(prefix))
            steps |= {step.id: step for step in found}
        for step in run.steps:
            steps.pop(step.id, None)
        own = _SAID + run.span_id
        said = [value for field, value in facts.items() if field.startswith(_SAID) and not field.startswith(own)]
        ordered = sorted(steps.values(), key=lambda step: step.start_ns)
        return Run(id="", steps=tuple(ordered), messages=msgspec.convert(said, tuple[Message, ...]))
