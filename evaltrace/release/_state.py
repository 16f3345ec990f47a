"""A rollout's state file and its decision log. Both survive a kill at any moment."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal, Self

import msgspec
from msgspec import Struct

from evaltrace._errors import InputError
from evaltrace._files import StrPath, append_lines, check_schema, file_error, read_text, write_atomically

SCHEMA = 1
MAX_BYTES = 4 << 20
SHADOW = "shadow"


class StageFinding(Struct, frozen=True):
    """What one check would have the rollout do."""

    check: str
    decision: Literal["promote", "hold", "rollback"]
    reason: str


class Entry(Struct, frozen=True, kw_only=True):
    """One line of the log."""

    schema: int = SCHEMA
    sequence: int
    time: str
    action: str  # start, step, abort, or shift: a controller moves traffic
    stage: str  # The stage that was judged.
    decision: Literal["promote", "hold", "rollback"]
    percent: int  # The canary's share from now on.
    reasons: tuple[str, ...]
    checks: tuple[StageFinding, ...] = ()
    limitations: tuple[str, ...] = ()


class State(Struct, frozen=True, kw_only=True):
    schema: int = SCHEMA
    feature: str
    contract: str  # Relative to the state file.
    contract_hash: str
    prometheus: str = ""
    baseline: str = "baseline"
    canary: str = "canary"
    salt: str  # New for each rollout, so that the same people do not get every canary.
    stages: tuple[str, ...]
    stage: str
    status: Literal["running", "complete", "rolled_back"] = "running"
    started: float
    stage_started: float
    ready_since: float | None = None  # When this stage first had all it needs but late feedback.
    revision: str = ""  # The build that a controller is asking about.
    granted: int = 0  # The share that a controller is known to be at.
    granted_at: float = 0
    offered_at: float | None = None  # When Flagger was told yes, until it is known what it did.
    asked_again_at: float | None = None  # Its first call after that.
    misrouted: bool = False  # This stage's counts hold conversations that were split.
    offline: tuple[dict[str, Any], ...] = ()  # The gate's figures.
    last: Entry

    def __post_init__(self) -> None:
        if self.stage not in self.stages or not all(s == SHADOW or s.isdecimal() for s in self.stages):
            raise ValueError("unknown stage")

    @property
    def percent(self) -> int:
        return 0 if self.status == "rolled_back" or self.stage == SHADOW else int(self.stage)

    def has_passed(self, stage: str) -> bool:
        ahead = self.stages.index(self.stage) > self.stages.index(stage)
        return self.status == "complete" or (self.status == "running" and ahead)

    def but(self, **changes: Any) -> Self:
        return msgspec.structs.replace(self, **changes)


def log_path(path: StrPath) -> Path:
    return Path(f"{os.fspath(path)}.log")


def read_state(path: StrPath) -> State:
    if not Path(path).exists():
        raise InputError("there is no rollout here.", "Check the path, or run `evaltrace rollout start`.", path)
    text = read_text(path, max_bytes=MAX_BYTES)
    try:
        data = msgspec.json.decode(text)
        if isinstance(data, dict) and isinstance(found := data.get("schema"), int) and found > SCHEMA:
            check_schema(found, SCHEMA, path, cause=f"this state has schema {found}; we read up to {SCHEMA}.")
        return msgspec.convert(data, State)
    except (msgspec.MsgspecError, RecursionError) as error:
        fix = "Check the path. If the file was edited, restore it, or move it away and start again."
        raise InputError(f"this is not a rollout's state ({error}).", fix, path) from None


def _log(path: StrPath, entry: Entry) -> None:
    append_lines(log_path(path), [msgspec.json.encode(entry)], repeatable=True)


def write_state(path: StrPath, state: State) -> None:
    # The state goes first and holds its own entry, so `locked` can finish a write that was interrupted.
    write_atomically(path, msgspec.json.format(msgspec.json.encode(state)) + b"\n")
    _log(path, state.last)


@contextlib.contextmanager
def locked(path: StrPath, *, create: bool = False) -> Iterator[None]:
    """One writer at a time. The system frees the lock when its holder dies."""
    from filelock import FileLock  # Slow to import, and an app that only reads the state never needs it.

    if not create or Path(path).exists():
        read_state(path)  # Leaves no file beside a path that was mistyped.
    with contextlib.ExitStack() as stack:
        try:
            stack.enter_context(FileLock(f"{os.fspath(path)}.lock"))
        except OSError as error:
            raise file_error(log_path(path), error, "write") from None
        if Path(path).exists():
            _log(path, read_state(path).last)
        yield
