"""The six proof levels. Each is worked out from files; none can be declared."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from msgspec import Struct

from evaltrace._evidence import InspectedArtifact, PromptAudit, Tests, current_bundle, read_junit
from evaltrace._files import files_under
from evaltrace._judge import Calibration
from evaltrace._review import CheckedGolden
from evaltrace._status._runs import MODEL_COMPONENTS, Recording, differences
from evaltrace._text import plural, some
from evaltrace.contract import Contract
from evaltrace.datasets import Audit, Case, dataset_hash
from evaltrace.grading import Coverage

_STAND_IN = re.compile(r"(?<![a-z])(script(ed)?|fake|mock(ed)?|stub(bed)?|dummy|replay(ed)?|test(model)?)(?![a-z])")


class Level(Struct, frozen=True):
    """`failures` show that something is wrong. `gaps` only show that it is not yet known to be right."""

    evidence: str
    failures: Sequence[str] = ()
    gaps: Sequence[str] = ()

    @property
    def state(self) -> Literal["pass", "fail", "pending"]:
        return "fail" if self.failures else "pending" if self.gaps else "pass"


def static_validation(
    errors: list[str], dataset: Audit | None, prompts: list[PromptAudit], artifacts: list[InspectedArtifact]
) -> Level:
    failures = [
        *errors,
        *(" ".join(f.message.split()) for f in (dataset.findings if dataset else ()) if f.level == "problem"),
        *(f"{p.path}{f':{flaw.line}' if flaw.line else ''}: {flaw.message}" for p in prompts for flaw in p.flaws),
    ]
    checked = {"case": len(dataset.dataset.cases) if dataset else 0, "prompt": len(prompts), "artifact": len(artifacts)}
    held = [f"{one.path} is in quarantine: {one.quarantine}" for one in artifacts if one.quarantine]
    return Level(", ".join(["the contract", *(plural(n, noun) for noun, n in checked.items() if n)]), failures, held)


def _tests(folder: Path) -> Tests | None:
    files = [file for file in files_under(folder) if file.suffix.lower() == ".xml"]
    return read_junit(files) if files else None


def deterministic_tests(folder: Path) -> Level:
    if (tests := _tests(folder)) is None:
        return Level("", gaps=[f"write a JUnit report into {folder}, as with `pytest --junitxml`"])
    counts = {"passed": tests.passed, "failed": len(tests.failed), "skipped": tests.skipped}
    kinds = ", ".join(f"{number:,} {word}" for word, number in counts.items() if number)
    return Level(
        f"{plural(sum(counts.values()), 'test')} ({kinds or 'none ran'})",
        [f"{folder}: these tests fail: {some(tests.failed, 4, distinct=False)}"] if tests.failed else [],
        [] if tests.passed else [f"{folder}: no test passed"],
    )


def _outdated(recording: Recording, cases: dict[str, Case]) -> bool:
    if not (cases and recording.manifest):
        return False
    ran = [cases.get(case.id) for case in recording.manifest.cases]
    # A set from outside the contract's dataset has nothing here to be compared with.
    return any(ran) and dataset_hash(list(filter(None, ran))) != recording.manifest.dataset_hash


def _faults(recordings: list[Recording], cases: dict[str, Case]) -> tuple[list[str], list[str]]:
    gaps = [gap for one in recordings for gap in one.gaps()]
    gaps += [f"{one.folder}: its cases have changed; run them again" for one in recordings if _outdated(one, cases)]
    return [failure for one in recordings for failure in one.failures()], gaps


def _never_ran(recordings: list[Recording], cases: dict[str, Case]) -> list[str]:
    ran = {name for one in recordings for name in one.cases}
    ran |= {case.id for one in recordings if one.manifest for case in one.manifest.cases}
    # Reserved cases are kept for a final measurement, and need not be spent on this.
    left = [name for name, case in cases.items() if name not in ran and case.split != "reserved"]
    return [f"these cases were not run: {some(left, 4)}"] if left else []


def fixture_coverage(folder: Path, recordings: list[Recording], cases: dict[str, Case], contract: Contract) -> Level:
    if not recordings:
        return Level("", gaps=[f"record the cases with `evaltrace run AGENT --out {folder}`"])
    failures, gaps = _faults(recordings, cases)
    coverage = Coverage(contract)
    for one in recordings:
        coverage.merge(one.coverage)
        if changed := differences(one.bundle, contract, ignore=MODEL_COMPONENTS):
            gaps.append(f"{one.folder}: it was recorded on another bundle ({some(changed, 4)}); run it again")
    kinds = {name: kind for name, kind in coverage.kinds().items() if kind.total}
    gaps += [f"{name} coverage lacks {some(kind.missing, 4)}" for name, kind in kinds.items() if kind.missing]
    gaps += _never_ran(recordings, cases)
    gaps += [] if kinds else ["the contract has no `graph`, so there is nothing to cover"]
    gaps += [] if contract.rubric else ["the contract has no `rubric`, so no run could have failed"]
    runs, full = sum(len(one.verdicts) for one in recordings), sum(not kind.missing for kind in kinds.values())
    return Level(f"{plural(runs, 'run')}; {full} of {len(kinds)} declared coverage kinds are full", failures, gaps)


def _not_this_model(recording: Recording, contract: Contract) -> str | None:
    names = recording.bundle.get("model_name")
    if not (recording.used_tokens and names) or any(_STAND_IN.search(name.lower()) for name in names):
        return "it shows no use of a real model"
    if "model_name" not in contract.bundle_components():
        return "the contract does not say which model ships; set `bundle.model_name`"
    if changed := differences(recording.bundle, contract):
        return f"it measures another bundle than the contract's ({some(changed, 4)})"
    return None


def live_model(folder: Path, recordings: list[Recording], cases: dict[str, Case], contract: Contract) -> Level:
    evidence = [
        f"{some(sorted(one.bundle.get('model_name', ['unknown model'])), 4)}: {one.summary}" for one in recordings
    ]
    counted = [one for one in recordings if not _not_this_model(one, contract)]
    if counted:
        failures, gaps = _faults(counted, cases)
        return Level("; ".join(evidence), failures, gaps + _never_ran(counted, cases))
    gaps = [f"{one.folder} does not count: {_not_this_model(one, contract)}" for one in recordings]
    return Level("; ".join(evidence), gaps=gaps or [f"run the cases on the real model, with `--out {folder}`"])


def live_tool_conformance(
    folder: Path, recordings: list[Recording], fixtures: list[Recording], contract: Contract
) -> Level:
    if not recordings:
        if _tests(folder):
            return deterministic_tests(folder)
        return Level("", gaps=[f"put runs against the real tools, or a JUnit report of such tests, in {folder}"])
    tested = deterministic_tests(folder) if _tests(folder) else Level("")
    failures, gaps = _faults(recordings, {})
    worked: set[tuple[str, str | None]] = set()
    for one in recordings:
        stubbed = one.manifest.settings.get("stubbed_tools") if one.manifest else None
        if any(one.verdicts.keys() & fixture.verdicts.keys() for fixture in fixtures):
            gaps.append(f"{one.folder} does not count: it holds the fixtures' runs")
        elif changed := differences(one.bundle, contract, ignore=MODEL_COMPONENTS):
            gaps.append(f"{one.folder} does not count: it was recorded on another bundle ({some(changed, 4)})")
        else:
            worked |= {call for call in one.worked if not (isinstance(stubbed, list) and call[0] in stubbed)}
    nodes = contract.graph.nodes
    tools = {name for name, node in nodes.items() if node.tier}.union(*(one.tools for one in [*recordings, *fixtures]))
    needed = [(t, v) for t in sorted(tools) for v in (nodes[t].schema_versions if t in nodes else ()) or [None]]
    if lacking := [" ".join(filter(None, call)) for call in needed if call not in worked]:
        gaps.append(f"no successful, unstubbed call was recorded of {some(lacking, 4)}")
    evidence = f"{len(needed) - len(lacking)} of {plural(len(needed), 'tool version')} called"
    return Level(evidence, [*failures, *tested.failures], [*gaps, *tested.gaps])


def human_golden_review(golden: list[CheckedGolden], measured: Calibration, contract: Contract) -> Level:
    failures = [
        f"the golden run {one.name} was tampered with: {some(one.problems, 4)}" for one in golden if one.problems
    ]
    intact = [
        one.record for one in golden if one.record and not one.problems and one.record.feature == contract.feature
    ]
    names = current_bundle(contract)
    current = [one for one in intact if not differences({name: {one.bundle.get(name, "")} for name in names}, contract)]
    gaps = []
    if not current:
        why = "every golden run is of another bundle" if intact else "no person has approved a run"
        gaps.append(f"{why}: see `evaltrace review` and `evaltrace golden promote`")
    if measured.state in ("pending", "failed"):
        (gaps if measured.state == "pending" else failures).append(f"calibration: {measured.summary}")
    reviewers = some(sorted({one.reviewer for one in current}), 4)
    return Level(f"{plural(len(current), 'golden run')}, approved by {reviewers}" if current else "", failures, gaps)
