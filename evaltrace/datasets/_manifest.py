"""The manifest of `evaltrace run`: what ran, on what, and what came of it."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Literal

import msgspec
from msgspec import Struct

from evaltrace._errors import InputError
from evaltrace._files import StrPath, check_schema, read_text
from evaltrace._text import inflected

FORMAT, VERSION = "evaltrace.manifest", 1
MANIFEST, TRACES = "manifest.json", "traces.jsonl"
MAX_BYTES = 256 << 20

Outcome = Literal["pass", "fail", "needs_review", "not_run"]
_WORST_FIRST: tuple[Outcome, ...] = ("fail", "not_run", "needs_review", "pass")


def worst(verdicts: Iterable[str]) -> Outcome:
    """A conjunction. Nothing at all is `not_run`, and a rule that did not apply counts for nothing."""
    found = set(verdicts)
    return next((verdict for verdict in _WORST_FIRST if verdict in found), "pass" if found else "not_run")


class Trial(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """One attempt at a case, all its turns together."""

    case: str
    number: int
    verdict: Outcome
    path: Outcome = "not_run"  # What the rubric said.
    output: Outcome | None = None  # What the case's own expectations and the scores said. None: it has none.
    groups: dict[str, Outcome] = {}
    reasons: tuple[str, ...] = ()
    scores: dict[str, float] = {}
    runs: tuple[str, ...] = ()
    decision: str | None = None  # A hash of the redacted decision, for pairs.
    tags: tuple[str, ...] = ()  # What a node set counts, such as "abstained".
    seconds: float | None = None
    cost_usd: float | None = None
    cost_estimated: bool = False
    tokens: int | None = None


class CaseResult(Struct, frozen=True, kw_only=True):
    id: str
    verdict: Outcome
    groups: dict[str, Outcome]
    stratum: str
    split: str
    family: str
    trials: tuple[Trial, ...]


class PairResult(Struct, frozen=True, kw_only=True):
    case: str
    pair: str
    method: str
    verdict: Outcome
    reason: str = ""


class Figure(Struct, frozen=True):
    count: int
    of: int


class SplitSummary(Struct, frozen=True, kw_only=True):
    cases: int
    families: dict[str, str | None]  # The date each was first exposed, where the ledger has one.

    def __str__(self) -> str:
        dates = sorted(set(filter(None, self.families.values())))
        when = f", exposed {' to '.join(dict.fromkeys([dates[0], dates[-1]]))}" if dates else ""
        cases, families = inflected(self.cases, "case"), inflected(len(self.families), "family", "families")
        return f"{self.cases} {cases} in {len(self.families)} {families}{when}"


class Manifest(Struct, frozen=True, kw_only=True):
    format: str = FORMAT
    schema: int = VERSION
    feature: str
    verdict: Outcome
    agent: str
    evaluator_version: str
    contract_hash: str
    dataset_hash: str
    dataset_version: str = ""
    bundle: dict[str, str] = {}
    unknown_components: tuple[str, ...] = ()
    live_model: bool = False  # A run recorded token usage.
    started: str
    finished: str | None = None  # None: it was interrupted, or is still running.
    settings: dict[str, float | bool | list[str]] = {}
    stray_runs: int = 0  # Runs that belong to no case, such as a tool called with no context.
    cases: tuple[CaseResult, ...] = ()
    pairs: tuple[PairResult, ...] = ()
    node_sets: dict[str, dict[str, Figure]] = {}
    strata: dict[str, Figure] = {}
    scores: dict[str, dict[str, float]] = {}  # By stratum, so that critical cases are never averaged away.
    exposure: dict[str, SplitSummary] = {}

    @property
    def not_run(self) -> tuple[str, ...]:
        """The cases with a trial that left no evidence."""
        return tuple(case.id for case in self.cases if any(trial.verdict == "not_run" for trial in case.trials))


def read_manifest(path: StrPath) -> Manifest | None:
    """The manifest of a folder that `evaltrace run` wrote, given the folder, its manifest or its traces.

    None if there is none.
    """
    file = Path(path)
    if file.is_dir():
        file /= MANIFEST
    elif file.name == TRACES:
        file = file.with_name(MANIFEST)
    if file.name != MANIFEST or not file.exists():
        return None
    text = read_text(file, max_bytes=MAX_BYTES)
    if f'"{FORMAT}"' not in text:
        return None
    try:
        data = msgspec.json.decode(text, type=dict)
        cause = f"this release reads manifests of version {VERSION} only."
        check_schema(data.get("schema"), VERSION, file, cause=cause, fix="Upgrade evaltrace.")
        return msgspec.convert(data, Manifest)
    except (msgspec.MsgspecError, RecursionError):
        raise InputError("this manifest is damaged.", "`evaltrace run --resume` writes it again.", file) from None


def cases_without_evidence(files: Iterable[StrPath]) -> Iterator[InputError]:
    """What the manifest of `evaltrace run` knows, and its traces cannot show."""
    fix = "`evaltrace run --resume` runs what is missing."
    for file in files:
        manifest = read_manifest(file)
        if manifest and manifest.finished is None:
            yield InputError("the run of these cases did not finish.", fix, file)
        elif manifest and (cases := manifest.not_run):
            yield InputError(
                f"these cases did not run: {', '.join(cases[:10])}{', ...' * (len(cases) > 10)}.", fix, file
            )
