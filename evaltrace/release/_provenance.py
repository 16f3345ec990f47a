"""What produced each side, and whether the two may be compared at all."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from msgspec import Struct

from evaltrace._errors import InputError
from evaltrace._judge import with_judgments
from evaltrace._text import plural, some
from evaltrace.contract import BUNDLE_COMPONENTS, Contract
from evaltrace.datasets import Manifest, read_manifest
from evaltrace.release._checks import Check
from evaltrace.release._sample import Row, to_row
from evaltrace.run import Graded

# These say when and how a build was measured. They are no part of it.
_NOT_CAUSES = ("evaluation_date", "dataset_version", "evaluator_version")


class Side(Struct, frozen=True, kw_only=True):
    rows: Sequence[Row]
    manifests: Sequence[Manifest] = ()
    unreadable: Sequence[str] = ()  # Parts of its files that could not be read.

    @property
    def cases(self) -> set[str]:
        return {row.run.case for row in self.rows if row.run.case is not None}

    def bundle(self) -> dict[str, list[str]]:
        """Every value recorded for each component. One build has one."""
        found: dict[str, set[str]] = defaultdict(set)
        for bundle in (*(row.run.bundle for row in self.rows), *(manifest.bundle for manifest in self.manifests)):
            for name, value in bundle.items():
                if value and value.lower() != "unknown":
                    found[name].add(value)
        return {name: sorted(values) for name, values in found.items()}


def read_side(files: Sequence[str], runs: Iterable[Graded], problems: Sequence[InputError], contract: Contract) -> Side:
    """`problems` fills while `runs` are read, so it is looked at last."""
    rows = [to_row(graded) for graded in with_judgments(runs, contract)]
    manifests = [manifest for file in files if (manifest := read_manifest(file))]
    return Side(rows=rows, manifests=manifests, unreadable=[str(problem) for problem in problems])


class BundleDifference(Struct, frozen=True, kw_only=True):
    baseline: dict[str, str]
    candidate: dict[str, str]
    differing: list[str]
    unknown: list[str]  # On either side.
    attributable: bool
    summary: str


def bundle_difference(baseline: Side, candidate: Side) -> BundleDifference:
    before, after = ({name: some(values) for name, values in side.bundle().items()} for side in (baseline, candidate))
    old, new = baseline.bundle(), candidate.bundle()
    differing = sorted(name for name in old if name in new and old[name] != new[name])
    unknown = [name for name in dict.fromkeys((*BUNDLE_COMPONENTS, *old, *new)) if name not in old or name not in new]
    causes = [name for name in differing if name not in _NOT_CAUSES]
    if len(causes) > 1:
        summary = (
            f"{len(causes)} components differ ({', '.join(causes)}), so the change cannot be attributed to any one."
        )
    elif causes:
        summary = f"Only {causes[0]} differs{', among the known components' if unknown else ''}."
    elif old.keys() & new.keys():
        summary = "No known component of the build differs."
    else:
        summary = "The runs do not record what produced them, so the change cannot be attributed."
    return BundleDifference(
        baseline=before,
        candidate=after,
        differing=differing,
        unknown=unknown,
        attributable=len(causes) == 1,
        summary=summary,
    )


def _doubt(name: str, evidence: str) -> Check:
    return Check(name=name, kind="evidence", verdict="needs_review", evidence=evidence)


def _datasets(side: Side) -> tuple[set[str], set[str]]:
    return {manifest.dataset_hash for manifest in side.manifests}, set(side.bundle().get("dataset_version", ()))


def comparable(baseline: Side, candidate: Side) -> Iterator[Check]:
    """A candidate must not pass by leaving out the cases that it would fail."""
    for name, side in (("baseline", baseline), ("candidate", candidate)):
        if not side.rows:
            yield _doubt(f"{name} runs", f"the {name} has no runs")
        if side.unreadable:
            yield _doubt(f"{name} files", f"part could not be read: {side.unreadable[0].splitlines()[0]}")
    if any(old and new and old != new for old, new in zip(_datasets(baseline), _datasets(candidate), strict=True)):
        yield _doubt("one dataset", "the two sides ran on different versions of the dataset")
    if any(manifest.finished is None for manifest in candidate.manifests):
        yield _doubt("finished", "the candidate's evaluation was interrupted; finish it with `evaltrace run --resume`")

    not_run = {case for manifest in candidate.manifests for case in manifest.not_run}
    if missing := sorted(not_run | (baseline.cases - candidate.cases if candidate.rows else set())):
        yield _doubt("every case ran", f"the candidate lacks runs of {plural(len(missing), 'case')}: {some(missing)}")
    elif shared := baseline.cases & candidate.cases:
        evidence = f"{plural(len(shared), 'case')} ran on both sides"
        yield Check(name="every case ran", kind="evidence", verdict="pass", evidence=evidence)

    held = {(p.case, p.pair) for manifest in baseline.manifests for p in manifest.pairs if p.verdict == "pass"}
    pairs = [pair for manifest in candidate.manifests for pair in manifest.pairs]
    if broken := [f"{p.case} with {p.pair}" for p in pairs if p.verdict == "fail" and (p.case, p.pair) in held]:
        evidence = f"{len(broken)} of {plural(len(pairs), 'pair')} no longer agree: {some(broken)}"
        yield Check(name="paired cases", kind="regression", verdict="fail", evidence=evidence)
