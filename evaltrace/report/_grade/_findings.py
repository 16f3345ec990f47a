"""The failures that a person is shown. Each rule has its own share, so a common one cannot hide a rare one."""

from collections import Counter
from dataclasses import dataclass

from evaltrace._text import shortened
from evaltrace.redaction import Filter
from evaltrace.report._clean import cleaned
from evaltrace.report._path import OPEN, finding, gap_finding, title
from evaltrace.run import Graded

INCOMPLETE = "incomplete trace"
_MAX_TEXT = 1000


@dataclass(frozen=True, slots=True, kw_only=True)
class RuleFinding:
    rule: str
    verdict: str
    title: str
    run_id: str
    lines: list[tuple[str, str]]


def concerns(graded: Graded) -> list[tuple[str, str]]:
    """Each (rule, verdict) that kept the run from passing."""
    found: list[tuple[str, str]] = [(rule, one.verdict) for rule, one in graded.rules.items() if one.verdict in OPEN]
    # A lost span leaves every rule in doubt, and that is one thing to report.
    if graded.run.completeness == "incomplete":
        return [*(pair for pair in found if pair[1] == "fail"), (INCOMPLETE, "needs_review")]
    return found


class RuleFindings:
    def __init__(self, clean: Filter, per_rule: int) -> None:
        self._clean, self._per_rule = clean, per_rule
        self._counts: Counter[tuple[str, str]] = Counter()
        self._kept: list[RuleFinding] = []

    def add(self, graded: Graded) -> None:
        found = concerns(graded)
        self._counts.update(found)
        if not (wanted := [pair for pair in found if self._counts[pair] <= self._per_rule]):
            return
        safe = cleaned(graded, self._clean)
        run, verdicts = safe.run, dict(zip(graded.rules, safe.rules.items(), strict=False))
        for rule, verdict in wanted:
            name, one = verdicts.get(rule, (rule, None))
            lines = [
                (label, shortened(text, _MAX_TEXT)) for label, text in (finding(run, one) if one else gap_finding(run))
            ]
            self._kept.append(
                RuleFinding(rule=name, verdict=verdict, title=shortened(title(run), 250), run_id=run.id, lines=lines)
            )

    @property
    def listed(self) -> list[RuleFinding]:
        """Failures before doubts, and rule by rule."""
        return sorted(self._kept, key=lambda one: (OPEN.index(one.verdict), one.rule))

    @property
    def unlisted(self) -> int:
        return self._counts.total() - len(self._kept)
