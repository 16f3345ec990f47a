"""Everything about one rate. It is data only: the queries, rules and panels are written from it elsewhere."""

from collections.abc import Callable, Mapping, Sequence
from typing import Protocol

from msgspec import Struct

from evaltrace.run import Run, Verdict

HEALTHY_RUN = ("runs", "pass", "ok")


class Count(Struct, frozen=True):
    """The events of one counter in FAMILIES. A label matches one value, or any of several."""

    family: str
    labels: Mapping[str, str | Sequence[str]] = {}


class Sample(Struct, frozen=True, kw_only=True):
    """The series that one made-up event adds to, each as (family, *label values). It feeds the promtool tests."""

    counted: Sequence[tuple[str, ...]]  # An event in the numerator.
    other: Sequence[tuple[str, ...]]  # An event in the denominator alone.


class GatedRun(Protocol):
    """What the gate keeps of a graded run."""

    @property
    def run(self) -> Run: ...  # Without its steps and content.
    @property
    def verdict(self) -> str: ...
    @property
    def rules(self) -> Mapping[str, Verdict]: ...
    @property
    def calls(self) -> Mapping[tuple[str, str], int]: ...  # By node and status.


class Offline(Struct, frozen=True):
    counts: Callable[[GatedRun], bool | None]  # Whether the run is in the numerator. None: it does not say.
    excused: tuple[str, ...] = ()  # The statuses of runs that need not say.


class Tile(Struct, frozen=True):
    """A figure under "Is it healthy?" on the dashboard, which turns red at the limit."""

    title: str
    about: str


class RateAlert(Struct, frozen=True, kw_only=True):
    """Its name, its limit and the limit's default come from the rate's field in the contract's `RateLimits`."""

    summary: str  # Follows the percentage.
    runbook: str
    is_floor: bool = False  # Whether it is a low rate that fires it.
    tile: Tile | None = None


class Rate(Struct, frozen=True, kw_only=True):
    name: str
    numerator: Count
    denominator: Count
    sample: Sample
    misses: Count | None = None  # For a rate that is better high: the events that keep it under 1.
    needs_numerator_family: bool = False  # While that counter stands still the rate is unknown, and not 0.
    offline: Offline | None = None
    alert: RateAlert | None = None
    graph_title: str | None = None  # For a graph under "Which variant?".
    canary_check: str | None = None  # The count by conversation, one of CHECKS, that a rollout compares for it.
    failed_conversations: Count | None = None  # Stands in for that count, where there is no such check.

    @property
    def conversations(self) -> Count | None:
        """The conversations that had one of its bad events, where they are counted."""
        if self.canary_check:
            return Count("conversation_failures", {"check": self.canary_check})
        return self.failed_conversations

    @property
    def needs_feedback(self) -> bool:
        return self.denominator.family == "feedback"
