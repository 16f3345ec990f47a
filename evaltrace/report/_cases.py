"""The result of `evaltrace cases check`, for a person."""

from collections.abc import Iterator

from evaltrace._text import plural
from evaltrace.datasets import Audit


def audit_report(found: Audit, recorded: int) -> Iterator[str]:
    def counts(numbers: dict[str, int]) -> str:
        return ", ".join(f"{number} {name}" for name, number in numbers.items()) or "none"

    document = found.document()
    yield f"{plural(document['cases'], 'case')} in {plural(len(found.dataset.files), 'file')}"
    yield f"  {'strata':<12} {counts(document['strata'])}"
    yield f"  {'methods':<12} {counts(document['methods'])}"
    for split, summary in found.exposure.summary(found.dataset.cases).items():
        yield f"  {split:<12} {summary}"
    for failure in document["first_failures"]:
        yield f"  {failure['case']} first failed on {failure['date']}: {failure['detail']}"
    for finding in found.findings:
        yield f"\n{finding.level}: " + finding.message.replace("\n", "\n  ")
    if recorded:
        yield f"\nAdded {plural(recorded, 'line')} to {found.dataset.ledger.path}. Commit it with the cases."
    problems = sum(finding.level == "problem" for finding in found.findings)
    words = {"pass": "No problems.", "fail": f"{plural(problems, 'problem')}.", "not_run": "There are no cases."}
    yield f"\n{words[found.verdict]}"
