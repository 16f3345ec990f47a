"""Recorded runs as proof. They are graded again on every reading, so a verdict cannot outlive its rule."""

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from evaltrace._errors import InputError
from evaltrace._evidence import current_bundle, same_model
from evaltrace._files import files_under
from evaltrace._judge import failed_criteria, with_judgments
from evaltrace._text import plural, some
from evaltrace.contract import Contract
from evaltrace.datasets import MANIFEST, TRACES, Manifest, read_manifest
from evaltrace.grading import Coverage, Grader
from evaltrace.ingest import read_runs

# These say when and how a result was measured, not what was measured.
_INCIDENTAL = ("evaluation_date", "evaluator_version", "dataset_version")
# Where a script stands in for the model, or only the tools are on trial, these make no difference.
MODEL_COMPONENTS = ("model_name", "model_version", "temperature", "system_prompt_hash")


@dataclass
class Recording:
    """One folder of traces, with its manifest if `evaltrace run` wrote it."""

    folder: Path
    coverage: Coverage
    manifest: Manifest | None
    verdicts: dict[str, str] = field(default_factory=dict)  # By run.
    cases: set[str] = field(default_factory=set)
    broken_rules: Counter[str] = field(default_factory=Counter)
    bundle: dict[str, set[str]] = field(default_factory=dict)
    tools: set[str] = field(default_factory=set)
    worked: set[tuple[str, str | None]] = field(default_factory=set)  # Tool and schema version.
    used_tokens: bool = False
    problems: list[InputError] = field(default_factory=list)

    @property
    def summary(self) -> str:
        # A run can keep every rule and still give the wrong answer, which only its case shows.
        if self.manifest and (cases := self.manifest.cases):
            return f"{sum(case.verdict == 'pass' for case in cases)} of {plural(len(cases), 'case')} passed"
        counts = Counter(self.verdicts.values())
        kinds = [f"{counts[v]:,} {v.replace('_', ' ')}" for v in ("pass", "fail", "needs_review") if counts[v]]
        return f"{plural(len(self.verdicts), 'run')} ({', '.join(kinds)})"

    def failures(self) -> list[str]:
        found = [f"{rule} fails {plural(n, 'run')}" for rule, n in self.broken_rules.most_common()]
        if manifest := self.manifest:
            # The path was graded again just now. What the cases expect of the output, only the manifest knows.
            if wrong := [c.id for c in manifest.cases if any(t.output == "fail" for t in c.trials)]:
                found.append(f"the output is not as expected in {some(wrong, 4)}")
            if pairs := [f"{p.case}/{p.pair}" for p in manifest.pairs if p.verdict == "fail"]:
                found.append(f"these pairs disagree: {some(pairs, 4)}")
        return [f"{self.folder}: {text}" for text in found]

    def gaps(self) -> list[str]:
        found = [f"part of it cannot be read: {problem.cause}" for problem in self.problems[:1]]
        if not (self.verdicts or self.manifest):
            found.append("it holds no run")
        if undecided := sum(verdict == "needs_review" for verdict in self.verdicts.values()):
            found.append(f"{plural(undecided, 'run')} still to be reviewed")
        if manifest := self.manifest:
            trials = [trial for case in manifest.cases for trial in case.trials]
            if not (manifest.finished and trials):
                found.append("`evaltrace run` did not finish")
            if unsure := sorted({*manifest.not_run, *(t.case for t in trials if t.output == "needs_review")}):
                found.append(f"these cases have no result: {some(unsure, 4)}")
            if lost := sorted({t.case for t in trials if not self.verdicts.keys() >= set(t.runs)}):
                found.append(f"the traces lack runs that the manifest lists: {some(lost, 4)}")
        return [f"{self.folder}: {text}" for text in found]


def differences(bundle: dict[str, set[str]], contract: Contract, *, ignore: tuple[str, ...] = ()) -> list[str]:
    """The components that were recorded with another value than the contract now declares."""

    def same(name: str, found: str, declared: str) -> bool:
        return found == declared or (name == "model_name" and same_model(found, declared))

    return [
        name
        for name, declared in current_bundle(contract).items()
        if name not in (*_INCIDENTAL, *ignore) and not all(same(name, v, declared) for v in bundle.get(name, ()))
    ]


def read_recordings(folder: Path, contract: Contract) -> list[Recording]:
    groups: dict[Path, list[Path]] = {}
    for file in files_under(folder):
        if file.suffix.lower() != ".xml":
            groups.setdefault(file.parent, []).append(file)
    return [_read(parent, files, contract) for parent, files in groups.items()]


def _read(folder: Path, files: list[Path], contract: Contract) -> Recording:
    recording = Recording(folder, Coverage(contract), read_manifest(folder))
    traces = [file for file in files if (file.name.startswith(TRACES) if recording.manifest else file.name != MANIFEST)]
    declared = recording.manifest.bundle if recording.manifest else {}
    runs = read_runs(traces, contract, on_problem=recording.problems.append) if traces else iter(())
    for graded in with_judgments(Grader(contract).grade_all(runs), contract):
        run = graded.run
        recording.coverage.add(graded)
        recording.verdicts[run.id] = graded.verdict
        recording.cases.update(filter(None, [run.case]))
        recording.broken_rules.update(rule for rule, verdict in graded.rules.items() if verdict.verdict == "fail")
        recording.broken_rules.update(failed_criteria(run, contract))
        recording.used_tokens |= bool(run.tokens)
        for name, value in {**run.bundle, **declared}.items():
            recording.bundle.setdefault(name, set()).add(value)
        for step in (step for step in run.steps if step.kind == "tool" and step.ran):
            recording.tools.add(step.name)
            if step.status == "ok":
                recording.worked |= {(step.name, None), (step.name, step.schema_version)}
    return recording
