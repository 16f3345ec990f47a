"""Promotion: a machine's reference run becomes golden only with every part, and a person's name on it."""

import gzip
import io
import json
import zlib
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import asdict

from evaltrace._errors import InputError
from evaltrace._evidence import View, current_bundle, inspect_artifacts, names_a_person, read_findings, read_junit
from evaltrace._files import file_name, read_bytes
from evaltrace._judge import ConversationIndex, failed_criteria, with_judgments
from evaltrace._review._golden_store import Golden, pretty, save
from evaltrace._text import some, utc_now
from evaltrace.contract import OVERALL, Contract
from evaltrace.datasets import detectors_in, read_manifest
from evaltrace.redaction import Filter, Memory
from evaltrace.run import Graded

MAX_BYTES = 32 << 20
_NO_RATIONALE = ("", "tbd", "todo", "n/a", "na", "none")


class Request(Struct, frozen=True, kw_only=True):
    manifest: str | None
    artifacts: Sequence[str]
    verifications: Sequence[str]
    residual_issues: Sequence[str]
    reviewer: str
    decision: str | None
    rationale: str
    name: str | None = None


class Refused(Exception):
    """Every part was given, and they show that the run should not be golden."""

    def __init__(self, reasons: list[str]) -> None:
        self.reasons = reasons


def find_run(wanted: str, runs: Iterable[Graded], contract: Contract) -> Graded:
    """By its id, its trace's id or its case."""
    found = {g.run.id: g for g in runs if wanted and wanted in (g.run.id, g.run.trace_id, g.run.case)}
    if len(found) != 1:
        cause = f'"{wanted}" names {len(found) or "no"} runs in these files.'
        raise InputError(cause, f"Give one run's id: {some(list(found), 4) or 'see `evaltrace grade --json`'}.")
    return next(with_judgments(found.values(), contract))


def promote(
    graded: Graded, conversations: ConversationIndex, request: Request, contract: Contract, clean: Filter
) -> Path:
    run, memory = graded.run, conversations.memory(graded.run)
    manifest = Path(request.manifest) if request.manifest else Path(run.source).with_name("manifest.json")
    if missing := list(_missing(request, manifest, contract)):
        raise InputError("a golden run needs every part, and these are missing:", "\n  ".join(missing))
    sources = {f"manifest{manifest.suffix}": manifest}
    for folder, paths in (("artifacts", request.artifacts), ("verification", request.verifications)):
        for path in map(Path, paths):
            if sources.setdefault(f"{folder}/{path.name}", path) != path:
                raise InputError("another file given has the same name.", "Rename one.", path)
    files = {name: read_bytes(path, max_bytes=MAX_BYTES) for name, path in sources.items()}
    reasons = [
        *_against_run(graded, request, contract),
        *_against_manifest(graded, manifest),
        *_quarantined(request, contract),
        *(reason for path in request.verifications for reason in _against_verification(Path(path))),
        *(reason for name, path in sources.items() for reason in _against_content(path, files[name], clean, memory)),
    ]
    if reasons:
        raise Refused(reasons)
    recorded = read_manifest(manifest)
    golden = Golden(
        name=file_name(clean.text(request.name or run.case or run.trace_id or run.id)),
        feature=contract.feature,
        run=run.id,
        case=run.case and clean.text(run.case),
        contract_hash=contract.hash,
        bundle=clean.document({**current_bundle(contract), **run.bundle, **(recorded.bundle if recorded else {})}),
        reviewer=" ".join(request.reviewer.split()),
        decision="approve",
        rationale=clean.text(request.rationale.strip()),
        residual_issues=[clean.text(text) for text in request.residual_issues if text.strip().lower() != "none"],
        promoted_at=utc_now(),
    )
    return save(
        contract, golden, files | {"evidence.json": pretty(_snapshot(graded, conversations.view(run), contract, clean))}
    )


def _missing(request: Request, manifest: Path, contract: Contract) -> Iterator[str]:
    if not (request.manifest or manifest.is_file()):
        yield "--manifest FILE: what ran, and on which bundle (`evaltrace run` writes one)"
    if not request.artifacts:
        yield "--artifact FILE: what the run produced"
    if not request.verifications:
        yield "--verification FILE: the checks that were made, such as a JUnit report"
    if not request.residual_issues or not all(map(str.strip, request.residual_issues)):
        yield '--residual-issue TEXT: what is still wrong or unknown, or "none"'
    if not names_a_person(request.reviewer, contract):
        yield "--reviewer NAME: the person who reviewed it; a model or a placeholder does not count"
    if not request.decision:
        yield "--decision approve: the reviewer's decision"
    if request.rationale.strip(" .-?\t\n").lower() in _NO_RATIONALE:
        yield "--rationale TEXT: why"


def _against_run(graded: Graded, request: Request, contract: Contract) -> Iterator[str]:
    if request.decision != "approve":
        yield "the reviewer did not approve it"
    if graded.run.completeness == "incomplete" or graded.run.status != "ok":
        yield "the run did not finish, or part of it was lost"
    for rule, verdict in graded.rules.items():
        if verdict.verdict in ("fail", "needs_review"):
            yield f"{rule} {'fails' if verdict.verdict == 'fail' else 'needs review'}: {verdict.reason}"
    for name in failed_criteria(graded.run, contract):
        yield f"its score for {name} does not pass"
    if (finding := read_findings(contract).get((graded.run.id, OVERALL))) and finding.verdict == "fail":
        yield "people who reviewed it said that it was not handled properly"


def _against_manifest(graded: Graded, path: Path) -> Iterator[str]:
    if manifest := read_manifest(path):
        trials = [trial for case in manifest.cases for trial in case.trials if graded.run.id in trial.runs]
        if not trials:
            yield f"{path} is the manifest of other runs"
        elif trials[0].output in ("fail", "not_run"):
            yield f"{path} says that the output is not what its case expects"
        elif trials[0].output == "needs_review":
            yield f"{path} says that a score of the output could not be had"


def _quarantined(request: Request, contract: Contract) -> Iterator[str]:
    given = {Path(path).resolve() for path in request.artifacts}
    for found in inspect_artifacts(contract):
        if found.quarantine and Path(found.path).resolve() in given:
            yield f"{found.path} is in quarantine: {found.quarantine}"


def _against_verification(path: Path) -> Iterator[str]:
    """Any file may stand as verification, but one that we can read must not say that the check failed."""
    data = read_bytes(path, max_bytes=MAX_BYTES)
    text = data.decode(json.detect_encoding(data), errors="replace")
    if "<testsuite" in text[:1000]:
        tests = read_junit([path])
        if tests.failed or not tests.passed:
            yield f"{path} shows {'failed tests' if tests.failed else 'no test that passed'}"
        return
    try:
        report = msgspec.json.decode(text, type=dict)
    except (msgspec.MsgspecError, RecursionError):
        return
    outcome = report.get("verdict") or report.get("decision") or report.get("status")
    if outcome in ("fail", "undecided", "needs_review", "not_run", "reject", "human_review", "block_release"):
        yield f"{path} says {outcome}"


def _against_content(path: Path, data: bytes, clean: Filter, memory: Memory) -> Iterator[str]:
    try:
        data = gzip.GzipFile(fileobj=io.BytesIO(data)).read(MAX_BYTES + 1) if data[:2] == b"\x1f\x8b" else data
    except (OSError, EOFError, zlib.error):
        yield f"{path} is damaged"
        return
    encoding = json.detect_encoding(data)
    text = data.decode(encoding, errors="replace")
    if not text.strip():
        yield f"{path} is empty"
    # With no byte order mark it may be binary data, whose secrets decoding hides.
    readings = [text, data.decode(errors="replace")] if encoding.endswith(("-le", "-be")) else [text]
    detectors = (name for reading in readings for name in detectors_in(reading, clean, memory))
    # The copy goes into git, and its hash must be of the very file that was reviewed: so refuse, rather than redact.
    if found := ["too_large"] if len(data) > MAX_BYTES else sorted(set(detectors)):
        yield f"{path} holds what the filter would remove ({', '.join(found)})"


def _snapshot(graded: Graded, seen: View, contract: Contract, clean: Filter) -> dict[str, Any]:
    run, seen = graded.run, seen.under(contract)
    facts = {
        "trace_id": run.trace_id, "verdict": graded.verdict, "completeness": run.completeness,
        "rules": msgspec.to_builtins(graded.rules), "retrieved": run.retrieved, "cited": run.cited,
        "scores": run.scores, "duration_seconds": run.duration_seconds, "tokens": run.tokens, "cost_usd": run.cost_usd,
    }  # fmt: skip
    facts |= {"cost_estimated": True} if run.cost_estimated else {}
    shown = {name: getattr(seen, name) for name in ("run", "case", "question", "steps", "messages", "response")}
    shown["earlier"] = [asdict(turn) for turn in seen.earlier_turns]
    return {"schema": 1, **shown, **clean.document(facts)}
