"""The one interface behind which conversation state is kept.

State is a set of entries, each a mapping from field to value. A field is only ever set if it is absent, so writes
may be repeated and may come in any order, and whoever reads back their own value knows that they were first.
"""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, Protocol

from msgspec import Struct

Kind = Literal[
    "turns",  # A conversation's runs, for its session rules.
    "failures",  # The session rules that each of those runs has failed.
    "calls",  # The calls that it has begun, for rules that are enforced.
    "said",  # Its runs' content, for the online judge.
    "approvals",
    "values",  # The values of its designated fields.
    "conversations",  # Its outcome so far, until it has been idle long enough to be counted.
    "runs",  # One run's conversation, slices, variant and stage, for its feedback.
    "firsts",  # Feedback that has been counted.
    "parts",  # What one host saw of a trace that others saw more of.
    "pieces",  # A trace that is one of several in its run, as in a bare tool loop.
    "links",  # The pieces that share a call, a session or a team.
    "counts",  # What a pod had counted since its last scrape, when it stopped.
]
NOTES_LOSSES = ("turns", "calls", "values")  # Of these, a forgotten entry must not be taken for a new one.
QUEUED = ("conversations", "parts", "pieces", "counts")  # These can be taken once they are idle.
LOST = "lost"  # The field of an entry that may have had more before.

Facts = Mapping[str, Any]
"""Values are whatever msgspec can encode. They may come back as plain data, so read them with `msgspec.convert`."""


class Change(Struct, frozen=True):
    kind: Kind
    name: str  # It may be personal data, so a store keeps only a hash of it.
    put: Facts = {}
    drop: tuple[str, ...] = ()
    read: bool = True
    keep_seconds: float = 7 * 86_400  # From the last write.
    group: str = ""  # Whose `take_idle` it goes to.


class StoreAway(Exception):
    """The store did not answer in time. The changes may or may not have been made."""


class Store(Protocol):
    def apply(self, changes: Sequence[Change]) -> list[Facts | None]:
        """Makes each change as one act, and gives its entry as it then stands. None: it was forgotten to make room."""

    def take_idle(self, kind: Kind, group: str, idle_seconds: float) -> list[Facts]:
        """Removes the entries that nobody has written for so long. Each goes to one caller."""

    def after_fork(self) -> None: ...


def name_of(*parts: object) -> str:
    return "\0".join("" if part is None else str(part) for part in parts)
