"""The profile of recorded runs, from traces and from saved references."""

from collections.abc import Iterable, Sequence

from evaltrace.contract import Contract
from evaltrace.monitors import _reference
from evaltrace.monitors._labels import Labels
from evaltrace.monitors._profile import Profile, merge
from evaltrace.monitors._tally import profile_of
from evaltrace.run import Graded


def variant_profile(runs: Iterable[Graded], contract: Contract, variant: str | None = None) -> Profile:
    """Without a variant, of every run."""
    return profile_of((graded for graded in runs if variant in (None, graded.run.variant)), Labels(contract))


def trace_files(files: Sequence[str]) -> list[str]:
    return [file for file in files if not _reference.is_reference(file)]


def read_profile(files: Sequence[str], runs: Iterable[Graded], contract: Contract) -> Profile:
    """`runs` are those of `trace_files(files)`. The other files are saved references, and are added to them."""
    traces = trace_files(files)
    profile = variant_profile(runs if traces else (), contract)
    for file in files:
        if file not in traces:
            merge(profile, _reference.read(file, contract))
    return profile
