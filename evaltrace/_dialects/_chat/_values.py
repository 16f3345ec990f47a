"""What reading one message gives."""

import re
from collections.abc import Sequence
from typing import Any, Literal, Protocol, TypeVar

from msgspec import Struct

Speaker = Literal["user", "assistant", "system", "tool", "other"]
_KIND = re.compile(r"[A-Za-z_][\w.-]{0,59}", re.ASCII)


class Answer(Struct, frozen=True):
    id: str | None
    name: str | None
    result: str | None
    failed: bool = False
    denied: bool = False  # A person refused the call, so it did not run.
    flagged: bool = False  # It is in a form that has a flag for failure.
    unsure: bool = False  # `failed` is a guess.


class Call(Struct, frozen=True):
    name: str
    id: str | None
    arguments: str | None  # None: left out, as by an instrumentor that records no content.
    answer: Answer | None = None  # Given with the call, as when the provider runs the tool.
    waits: bool = False  # For a person's approval. If it then runs, a call with the same id follows.


class Entry(Struct):
    speaker: Speaker
    text: str | None = None
    calls: list[Call] = []
    answers: list[Answer] = []
    unread: str | None = None  # The kind of something in it that may be a call.
    is_item: bool = False  # Neighbouring items were asked for together, as the calls of one message are.


class _Asked(Protocol):
    call: Call

    @property
    def turn(self) -> int:
        """It ascends with each reply of the model."""


_A = TypeVar("_A", bound=_Asked)


def answered(waiting: Sequence[_A], answer: Answer) -> _A | None:
    """Which of the waiting calls the answer is to."""
    fitting = [one for one in waiting if answer.id and one.call.id == answer.id] or [
        one for one in waiting if not (one.call.id and answer.id) and answer.name in (None, one.call.name)
    ]
    # Ids may repeat: an answer belongs to the latest turn that asked.
    return max(fitting, key=lambda one: (one.turn, one.call.name == answer.name), default=None)


def kind_name(kind: Any) -> str:
    """For a gap, which never quotes content."""
    return kind if isinstance(kind, str) and _KIND.fullmatch(kind) else "unnamed"
