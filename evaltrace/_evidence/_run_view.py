"""A run as a judge or a reviewer sees it: redacted, and nothing else."""

import hashlib
import json
from collections.abc import Callable, Sequence
from itertools import zip_longest
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from evaltrace._evidence._dialogue import MessageView, messages_of
from evaltrace._evidence._folder import beside
from evaltrace.contract import Contract
from evaltrace.datasets import read_cases
from evaltrace.redaction import Filter, Memory
from evaltrace.run import Run


class StepView(Struct, frozen=True):
    id: str
    name: str
    status: str
    outcome: str | None = None
    arguments: Any = None
    result: Any = None


class TurnView(Struct, frozen=True):
    question: Any
    response: Any
    steps: tuple[StepView, ...] = ()
    messages: tuple[MessageView, ...] = ()


class View(Struct, frozen=True, kw_only=True):
    """Content is text, or data where the run held JSON. None: not recorded."""

    run: str
    case: str | None = None
    models: tuple[str, ...] = ()  # The models under test.
    question: Any = None
    response: Any = None
    ground_truth: Any = None
    steps: tuple[StepView, ...] = ()
    incomplete: bool = False
    crashed: bool = False
    earlier: tuple[tuple[Any, Any], ...] = ()  # The request and the answer of each turn before this one.
    messages: tuple[MessageView, ...] = ()  # Empty where the question and the response are all that was said.
    # The steps and the messages of each of `earlier`. A view that an older release stored has none.
    earlier_detail: tuple[tuple[tuple[StepView, ...], tuple[MessageView, ...]], ...] = ()

    @property
    def earlier_turns(self) -> list[TurnView]:
        both = zip_longest(self.earlier, self.earlier_detail, fillvalue=((), ()))
        return [TurnView(*exchange, *detail) for exchange, detail in both]

    def under(self, contract: Contract) -> "View":
        """As it may be stored and shown. A transcript or a raw trace holds content whatever the contract says."""
        if contract.redaction.content != "none":
            return self
        steps = tuple(replace(step, arguments=None, result=None) for step in self.steps)
        return replace(self, question=None, response=None, steps=steps, earlier=(), messages=(), earlier_detail=())


def _data(text: str | None) -> Any:
    if text is None or not text.lstrip().startswith(("{", "[", '"')):
        return text
    try:
        return json.loads(text, parse_constant=str)
    except (ValueError, RecursionError):
        return text


def _dialogue(run: Run) -> list[MessageView]:
    roles = [message.role for message in run.messages if message.role != "system"]
    one_exchange = roles in ([], ["user"], ["assistant"], ["user", "assistant"])
    return [] if one_exchange or not any(message.text for message in run.messages) else messages_of(run)


def _turn(run: Run, clean: Filter, content: Callable[[Any], Any]) -> TurnView:
    steps = (
        StepView(
            step.id,
            clean.text(step.name),
            step.status,
            step.outcome and clean.text(step.outcome),
            content(_data(step.arguments)),
            content(_data(step.result)),
        )
        for step in run.steps
    )
    messages = (replace(message, text=content(message.text)) for message in _dialogue(run))
    return TurnView(content(_data(run.input)), content(_data(run.output)), tuple(steps), tuple(messages))


def view(run: Run, clean: Filter, memory: Memory, *, ground_truth: Any = None, earlier: Sequence[Run] = ()) -> View:
    """`memory` has the designated values of the run's spans, such as an attribute's, which its text may repeat."""
    content = [ground_truth]
    for turn in (*earlier, run):
        _turn(turn, clean, content.append)
    # In one call, so that a designated field's value is also removed where another part of the run repeats it.
    cleaned = clean.value(content, memory)
    if not isinstance(cleaned, list | tuple) or len(cleaned) != len(content):
        cleaned = [None] * len(content)  # The filter failed closed.
    rest = iter(cleaned[1:])
    *before, own = (_turn(turn, clean, lambda _raw: next(rest)) for turn in (*earlier, run))
    return View(
        run=run.id,
        case=run.case and clean.text(run.case),
        models=tuple(name for name in run.bundle.get("model_name", "").split(",") if name.strip()),
        question=own.question,
        response=own.response,
        ground_truth=cleaned[0],
        steps=own.steps,
        incomplete=run.completeness == "incomplete",
        crashed=run.status == "error",
        earlier=tuple((turn.question, turn.response) for turn in before),
        earlier_detail=tuple((turn.steps, turn.messages) for turn in before),
        messages=own.messages,
    )


class GroundTruth:
    """What the contract's cases expect."""

    def __init__(self, contract: Contract) -> None:
        paths = contract.evaluation_dataset.cases if contract.evaluation_dataset else ()
        cases = read_cases(found for path in paths if (found := beside(contract, path)).exists())
        self._turns = {case.id: case.conversation for case in cases}

    def of(self, run: Run) -> Any:
        turns = self._turns.get(run.case or "", ())
        number = run.turn or len(turns)
        return turns[number - 1].expected if 0 < number <= len(turns) else None


def sampled(run: Run, share: float) -> bool:
    """The same answer in every process and on every day. A larger share holds every run of a smaller one."""
    # Hashed, so that this sample is independent of head sampling, which reads the trace id's own bits.
    key = f"judge:{run.trace_id}:{run.span_id}" if run.trace_id else f"judge:{run.id}"
    return int.from_bytes(hashlib.sha256(key.encode(errors="replace")).digest()[:8]) < share * 2**64
