"""The judge's results: their file, and what they add to graded runs."""

import hashlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Literal

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from evaltrace._errors import InputError
from evaltrace._evidence import RULE_PREFIX, ReviewFinding, View, proof_folder, read_findings
from evaltrace._files import check_schema, read_text, write_atomically
from evaltrace._judge._prompt import PROMPT_VERSION
from evaltrace._records import Attributes, Log, Record
from evaltrace.contract import Contract
from evaltrace.run import Graded, Run, Verdict

SCHEMA = 1
MAX_BYTES = 256 << 20
JUDGE_PREFIX = "judge:"
_SETUP = "evaltrace.judge.setup"

Cause = Literal["unsure", "disagreement", "bad_output", "outage", "own_model", "instructions", "no_content", "too_long"]


class Ballot(Struct, frozen=True, kw_only=True):
    """One reply of one model. Without a score, `text` is the start of the reply that could not be read."""

    model: str
    score: float | None
    confidence: float | None
    text: str
    seconds: float


class Judgment(Struct, frozen=True, kw_only=True):
    schema: int = SCHEMA
    run: str
    case: str | None = None
    criterion: str
    verdict: Literal["pass", "fail", "needs_review"]
    score: float | None = None  # From 0 to 1. None with `needs_review`.
    cause: Cause | None = None
    reason: str = ""
    setup: str  # A result holds only for the judge, prompt and criterion that gave it.
    seen: str  # A hash of the redacted run.
    ballots: list[Ballot] = []


Judgments = dict[tuple[str, str], Judgment]  # By run and criterion.


def _hash(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def fingerprint(view: View) -> str:
    # An empty field is left out, so that judgments from before it existed still match.
    shown = ascii(view).removesuffix(")").removesuffix(", earlier_detail=()").removesuffix(", messages=()")
    return _hash(shown + ")")


def was_given_on(judgment: Judgment, view: View) -> bool:
    """An older release showed the judge no earlier turn's steps, and its judgments still count."""
    return judgment.seen in (fingerprint(view), fingerprint(replace(view, earlier_detail=())))


def task_of(contract: Contract) -> str:
    return (contract.judge and contract.judge.task) or str(contract.business_goal or contract.feature)


def setup_hash(contract: Contract, name: str) -> str:
    judge = contract.judge
    assert judge
    criterion, models = judge.criteria[name], sorted(member.name for member in judge.model)
    settings = judge.repeats, judge.min_confidence, float(judge.temperature)
    return _hash(ascii((PROMPT_VERSION, task_of(contract), criterion.hash, criterion.pass_at, models, settings)))


def judgments_file(contract: Contract) -> Path:
    return proof_folder(contract) / "judgments.jsonl"


def _read(path: Path) -> list[tuple[str, Judgment]]:
    lines = read_text(path, max_bytes=MAX_BYTES).split("\n") if path.exists() else []
    found = []
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        try:
            data = msgspec.json.decode(line, type=dict)
            check_schema(data.get("schema"), SCHEMA, path, number)
            found.append((line, msgspec.convert(data, Judgment)))
        except (msgspec.MsgspecError, RecursionError):
            # With no line end after it, it is a write that a crash cut short: that run is judged again.
            if number < len(lines):
                fix = "Delete the line; `evaltrace judge` will write it again."
                raise InputError("this is not a judgment.", fix, path, number) from None
    return found


def read_judgments(contract: Contract) -> Judgments:
    """The latest result for each run and criterion, from the judge as the contract now sets it up."""
    setups = {name: setup_hash(contract, name) for name in contract.criteria}
    stored = _read(judgments_file(contract)) if setups else []
    return {(one.run, one.criterion): one for _, one in stored if setups.get(one.criterion) == one.setup}


def prepare_to_append(path: Path) -> None:
    """Makes the file plain UTF-8 that ends in a whole line."""
    whole = "".join(f"{line}\n" for line, _ in _read(path)).encode()
    if not path.exists() or path.read_bytes() != whole:
        write_atomically(path, whole)


def as_attributes(judgment: Judgment, *, with_content: bool) -> Attributes:
    """As a `gen_ai.evaluation.result` event. A model's reason may quote the run, so it counts as content."""
    attributes = {
        "gen_ai.evaluation.name": judgment.criterion,
        "gen_ai.evaluation.score.label": judgment.verdict,
        "gen_ai.evaluation.score.value": judgment.score,
        "gen_ai.evaluation.explanation": judgment.reason if judgment.cause or with_content else None,
        "error.type": judgment.cause,
        _SETUP: judgment.setup,
    }
    return {key: value for key, value in attributes.items() if value is not None}


def online_doubts(records: Iterable[Record]) -> dict[tuple[str, str], list[str]]:
    """Why the online judge gave no verdict, from its exported events, by trace and span id."""
    found: dict[tuple[str, str], list[str]] = {}
    for record in (record for record in records if isinstance(record, Log)):
        values = record.attributes
        if _SETUP in values and values.get("gen_ai.evaluation.score.label") == "needs_review":
            reason = values.get("gen_ai.evaluation.explanation") or values.get("error.type")
            found.setdefault((record.trace_id, record.span_id), []).append(str(reason))
    return found


def with_judgments(runs: Iterable[Graded], contract: Contract) -> Iterator[Graded]:
    """Adds the judge's scores and doubts, and people's answers.

    A person outranks the judge, and settles a rule that could not be decided. Nobody overrules a failed rule.
    """
    judgments, findings = read_judgments(contract), read_findings(contract)
    for graded in runs:
        yield _joined(graded, contract, judgments, findings) if judgments or findings else graded


def failed_criteria(run: Run, contract: Contract) -> list[str]:
    return [name for name, c in contract.criteria.items() if name in run.scores and not c.passes(run.scores[name])]


def _joined(
    graded: Graded, contract: Contract, judgments: Judgments, findings: dict[tuple[str, str], ReviewFinding]
) -> Graded:
    run, rules, scores = graded.run, dict(graded.rules), dict(graded.run.scores)
    for rule, verdict in graded.rules.items():
        if verdict.verdict == "needs_review" and (finding := findings.get((run.id, RULE_PREFIX + rule))):
            rules[rule] = Verdict(finding.verdict, "decided by a reviewer", verdict.spans)
    for name in contract.criteria:
        if finding := findings.get((run.id, name)):
            scores[name] = finding.score
        elif judgment := judgments.get((run.id, name)):
            if judgment.score is None:
                rules[JUDGE_PREFIX + name] = Verdict("needs_review", judgment.reason)
            else:
                scores[name] = judgment.score
    return replace(graded, run=replace(run, scores=scores), rules=rules)
