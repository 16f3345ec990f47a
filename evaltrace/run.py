"""What an agent did, and what the rubric said of it. Frozen values, alike for every source."""

import base64
import functools
import re
from collections.abc import Mapping
from typing import Any, Literal, Self

from msgspec import Struct

from evaltrace._errors import InputError

__all__ = ["Approval", "Graded", "Message", "Run", "Step", "Verdict"]

Status = Literal["ok", "error", "denied", "pending"]
Result = Literal["pass", "fail", "not_applicable", "needs_review", "not_run"]
Completeness = Literal["verified", "assumed", "incomplete"]
Answer = Literal["supported", "none", "fabricated", "abstained"]
Decision = Literal["accepted", "edited", "overridden"]


class Step(Struct, frozen=True, kw_only=True, gc=False):
    """A tool call, an explicit step, or another span that the graph names."""

    id: str
    name: str
    start_ns: int
    end_ns: int
    status: Status = "ok"
    kind: Literal["tool", "step", "span"] = "tool"
    parent: str | None = None  # The id of the step that encloses it.
    outcome: str | None = None
    error: str | None = None  # The error's type.
    # Content is JSON text where the source had JSON. None: not recorded.
    arguments: str | None = None
    result: str | None = None
    digest: str | None = None
    checks: Mapping[str, str] = {}
    call_id: str | None = None
    agent: str | None = None  # The innermost agent above it.
    schema_version: str | None = None
    idempotency_key: str | None = None
    executor: str | None = None

    @property
    def ran(self) -> bool:
        """A failed call ran too, and may have had its effect."""
        return self.status == "ok" or self.status == "error"

    def precedes(self, other: "Step") -> bool:
        """Overlapping steps have no order, and nor have two instants at one time."""
        return self.end_ns <= other.start_ns and self.start_ns < other.end_ns


class Message(Struct, frozen=True, kw_only=True, gc=False):
    """Something that was said. A step that started at or after `time_ns` came later."""

    role: Literal["user", "assistant", "system"]
    text: str | None  # None: not recorded.
    time_ns: int = 0


class Approval(Struct, frozen=True, kw_only=True, gc=False):
    """A person's consent to one call, bound to its arguments (`digest`) or to a paused call (`call_id`)."""

    id: str
    tool: str
    granted_ns: int
    consent: Literal["execute", "plan"] = "execute"
    expires_ns: int | None = None
    digest: str | None = None
    call_id: str | None = None
    executor: str | None = None


class Run(Struct, frozen=True, kw_only=True):
    """One answer by an agent, or one transcript. None always means unknown, never zero."""

    id: str
    trace_id: str = ""
    span_id: str = ""
    name: str = ""
    steps: tuple[Step, ...] = ()  # By start time.
    messages: tuple[Message, ...] = ()  # By time. Those of earlier turns are in their own runs.
    status: Literal["ok", "error", "pending"] = "ok"
    stop_reason: str | None = None
    completeness: Completeness = "assumed"
    gap: str | None = None  # Why it is incomplete.
    start_ns: int = 0
    timed: bool = True  # False: the steps' times give their order only, as in a transcript.
    duration_seconds: float | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    cost_usd: float | None = None
    cost_estimated: bool = False  # Some of the cost comes from list prices, not from a record.
    input: str | None = None
    output: str | None = None
    checks: Mapping[str, str] = {}
    retrieved: tuple[str, ...] = ()
    cited: tuple[str, ...] = ()
    answer: Answer | None = None  # None: it failed or paused, or there is no source of evidence.
    approvals: tuple[Approval, ...] = ()
    session: str | None = None
    user: str | None = None
    turn: int | None = None
    case: str | None = None
    trial: int | None = None
    variant: str | None = None
    stage: str | None = None
    replayed: bool = False
    slices: Mapping[str, str] = {}
    scores: Mapping[str, float] = {}
    signals: Mapping[str, float] = {}
    bundle: Mapping[str, str] = {}
    source: str = ""  # The file it came from.
    _trace: tuple[Any, ...] = ()  # Its records, only where content will be shown: any may name a value to remove.

    @property
    def tokens(self) -> int | None:
        if self.input_tokens is None and self.output_tokens is None:
            return None
        return (self.input_tokens or 0) + (self.output_tokens or 0)


class Verdict(Struct, frozen=True, gc=False):
    """One rule's finding. The reason names steps and never quotes content."""

    verdict: Result
    reason: str = ""
    spans: tuple[str, ...] = ()  # The ids of the steps it rests on, the offending one first.
    _values: str = ""  # The content that it rests on, as JSON. It is shown only through the filter, and never saved.


class Edge(Struct, frozen=True, gc=False):
    """An immediate precedence as it was observed. `status` and `outcome` are the source step's."""

    source: str
    target: str
    status: Status = "ok"
    outcome: str | None = None


class Graded(Struct, frozen=True, kw_only=True):
    """A run with the verdict of every rule."""

    run: Run
    rules: Mapping[str, Verdict]
    edges: tuple[Edge, ...] = ()
    _notes: Mapping[str, str] = {}  # What its rules ask to have recorded, so as to say the same without content.

    @property
    def verdict(self) -> Literal["pass", "fail", "needs_review"]:
        found = {rule.verdict for rule in self.rules.values()}
        if "fail" in found:
            return "fail"
        return "needs_review" if "needs_review" in found or self.run.completeness == "incomplete" else "pass"


_RUN_ID = re.compile(r"r1_([0-9a-f]{32})_([0-9a-f]{16})(?:_([a-z2-7]{1,1024}))?")


@functools.lru_cache(64)
def _ending(variant: str, stage: str) -> str:
    labels = base64.b32encode(f"{variant}\0{stage}".encode(errors="replace"))
    return f"_{labels.decode().rstrip('=').lower()}" if variant or stage else ""


class RunRef(Struct, frozen=True):
    """What a run id holds, so that feedback from any process counts for the build that made the run."""

    trace_id: str
    span_id: str
    variant: str = ""
    stage: str = ""

    def __str__(self) -> str:
        return f"r1_{self.trace_id}_{self.span_id}{_ending(self.variant, self.stage)}"

    @classmethod
    def parse(cls, run_id: str) -> Self:
        try:
            trace_id, span_id, labels = _RUN_ID.fullmatch(run_id.strip()).groups("")  # type: ignore[union-attr]
            variant, _, stage = base64.b32decode(labels.upper() + "=" * (-len(labels) % 8)).decode().partition("\0")
        except (AttributeError, TypeError, ValueError):
            raise InputError("this is not a run id.", "Pass the value of evaltrace.run_id(), unchanged.") from None
        return cls(trace_id, span_id, variant, stage)
