"""What has been proven about a feature, and where it stands in its life. It reads files and writes none."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal

import msgspec
from msgspec import Struct

from evaltrace._authoring import lint
from evaltrace._errors import InputError
from evaltrace._evidence import (
    InspectedArtifact,
    PromptAudit,
    audit_prompts,
    current_bundle,
    inspect_artifacts,
    proof_folder,
)
from evaltrace._files import check_schema, read_text
from evaltrace._judge import Calibration, calibration
from evaltrace._review import verify
from evaltrace._status import _levels as levels
from evaltrace._status._levels import Level
from evaltrace._status._runs import read_recordings
from evaltrace._text import plural
from evaltrace.contract import BUNDLE_COMPONENTS, Contract
from evaltrace.datasets import Audit, audit, open_dataset

MAX_BYTES = 64 << 20
OFFLINE = ("static_validation", "deterministic_tests", "fixture_coverage")
PENDING = "pass_with_external_measurements_pending"

Overall = Literal["pass", "pass_with_external_measurements_pending", "incomplete", "fail"]


class Status(Struct, frozen=True, kw_only=True):
    feature: str
    levels: dict[str, Level]
    lifecycle: dict[str, str]
    limitations: list[str]
    dataset: dict[str, Any] | None
    prompts: list[PromptAudit]
    artifacts: list[InspectedArtifact]
    calibration: Calibration

    @property
    def overall(self) -> Overall:
        states = {name: level.state for name, level in self.levels.items()}
        if "fail" in states.values():
            return "fail"
        if any(states[name] != "pass" for name in OFFLINE):
            return "incomplete"
        return "pass_with_external_measurements_pending" if "pending" in states.values() else "pass"

    def to_json(self) -> dict[str, Any]:
        blockers = {name: [*level.failures, *level.gaps] for name, level in self.levels.items()}
        return {
            "schema": 1,
            "feature": self.feature,
            "status": self.overall,
            "levels": {name: {"state": one.state, "evidence": one.evidence} for name, one in self.levels.items()},
            "blockers": [{"level": name, "reason": reason} for name, own in blockers.items() for reason in own],
            "lifecycle": self.lifecycle,
            "limitations": self.limitations,
            "dataset": self.dataset,
            "prompts": msgspec.to_builtins(self.prompts),
            "artifacts": msgspec.to_builtins(self.artifacts),
            "calibration": self.calibration.to_json(),
        }


def status(contract: Contract, *, authority: str) -> Status:
    """`authority` is the release module's sentence on the tier that the contract earns."""
    folder = proof_folder(contract)
    errors = [
        f"{contract.file}:{flaw.line}: {flaw.cause} {flaw.fix}" for flaw in lint(contract) if flaw.severity == "error"
    ]
    dataset = None
    if contract.evaluation_dataset and contract.evaluation_dataset.cases:
        try:
            dataset = audit(open_dataset(contract))
        except InputError as error:
            errors.append(" ".join(str(error).split()))
    cases = {case.id: case for case in dataset.dataset.cases} if dataset else {}
    prompts, artifacts, measured = audit_prompts(contract), inspect_artifacts(contract), calibration(contract)
    fixtures, model, tools = (folder / name for name in ("fixtures", "live-model", "live-tools"))
    recorded = functools.cache(lambda path: read_recordings(path, contract))
    found = {
        "static_validation": levels.static_validation(errors, dataset, prompts, artifacts),
        "deterministic_tests": levels.deterministic_tests(folder / "tests"),
        "fixture_coverage": levels.fixture_coverage(fixtures, recorded(fixtures), cases, contract),
        "live_model": levels.live_model(model, recorded(model), cases, contract),
        "live_tool_conformance": levels.live_tool_conformance(tools, recorded(tools), recorded(fixtures), contract),
        "human_golden_review": levels.human_golden_review(verify(contract), measured, contract),
    }
    known = {*current_bundle(contract), *(name for one in recorded(fixtures) for name in one.bundle)}
    unknown = [name for name in BUNDLE_COMPONENTS if name not in known]
    limitations = [f"Unknown bundle components: {', '.join(unknown)}."] if unknown else []
    limitations += [] if prompts else ["No prompt was audited: list them under `proof.prompts`."]
    if dataset and not any(case.split == "reserved" and not dataset.exposure.cause(case) for case in cases.values()):
        limitations.append("No case is unseen, so nothing here measures behaviour on new questions.")
    return Status(
        feature=contract.feature,
        levels=found,
        lifecycle={
            "contract": authority,
            "dataset": _dataset(dataset, contract),
            "redaction": _saved(folder / "verify.json", "`evaltrace verify --receipt`", _receipt, contract),
            "calibration": f"{measured.state.replace('_', ' ').capitalize()}: {measured.summary}.",
            "gate": _saved(folder / "gate.json", "`evaltrace gate --json`", _gate, contract),
            "rollout": _saved(folder / "rollout.json", "`evaltrace rollout --state`", _rollout, contract),
        },
        limitations=limitations,
        dataset=dataset.document() if dataset else None,
        prompts=prompts,
        artifacts=artifacts,
        calibration=measured,
    )


def _dataset(dataset: Audit | None, contract: Contract) -> str:
    if dataset is None:
        return "Declared, but no cases could be read." if contract.evaluation_dataset else "None is declared."
    document = dataset.document()
    strata = ", ".join(f"{number} {name}" for name, number in document["strata"].items() if number)
    splits = "; ".join(f"{split}: {own}" for split, own in dataset.exposure.summary(dataset.dataset.cases).items())
    return f"{plural(document['cases'], 'case')}: {strata}. {splits.capitalize()}."


def _saved(file: Path, source: str, describe: Callable[[dict[str, Any], Contract], str], contract: Contract) -> str:
    if not file.exists():
        return f"No record ({file.name}, from {source})."
    try:
        document = msgspec.json.decode(read_text(file, max_bytes=MAX_BYTES), type=dict)
        check_schema(document.get("schema"), 1, file)
        return describe(document, contract)
    except (msgspec.MsgspecError, RecursionError, LookupError, TypeError):
        raise InputError(f"this is not what {source} writes.", "Write it again, or remove it.", file) from None


def _since(recorded: object, current: str, what: str = "contract") -> str:
    return "." if recorded == current else f", but the {what} has changed since."


def _receipt(document: dict[str, Any], contract: Contract) -> str:
    return (
        f"The last check said {document['verdict']}{_since(document['policy_hash'], contract.redaction.hash, 'policy')}"
    )


def _gate(document: dict[str, Any], contract: Contract) -> str:
    return f"The last decision was {document['decision']}{_since(document['contract_hash'], contract.hash)}"


def _rollout(document: dict[str, Any], contract: Contract) -> str:
    stage = document["stage"] + "%" * str(document["stage"]).isdecimal()
    state = str(document["status"]).replace("_", " ").capitalize()
    return f"{state}, at {stage}{_since(document['contract_hash'], contract.hash)}"
