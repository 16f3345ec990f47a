"""Where a run's messages stand among its steps."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from typing import TypeVar

from msgspec import Struct

from evaltrace.run import Run

_Step = TypeVar("_Step")


class MessageView(Struct, frozen=True):
    role: str
    text: str | None  # None: not recorded.
    steps_before: int


def messages_of(run: Run) -> list[MessageView]:
    starts = [step.start_ns for step in run.steps]
    return [MessageView(one.role, one.text, bisect_left(starts, one.time_ns)) for one in run.messages]


def in_order(messages: Sequence[MessageView], steps: Sequence[_Step]) -> Iterator[MessageView | _Step]:
    done = 0
    for message in messages:
        yield from steps[done : message.steps_before]
        done = max(done, message.steps_before)
        yield message
    yield from steps[done:]
