"""One pass over graded runs, feeding every report that was asked for."""

from collections.abc import Iterator, Mapping, Sequence

from evaltrace._files import StrPath, write_atomically
from evaltrace.contract import Contract
from evaltrace.redaction import Filter
from evaltrace.report._clean import cleaned
from evaltrace.report._grade._findings import RuleFindings
from evaltrace.report._grade._json import JsonReport, rule_groups
from evaltrace.report._grade._junit import JUnitReport
from evaltrace.report._grade._markdown import markdown_report
from evaltrace.report._grade._summary import Summary, Tally
from evaltrace.run import Graded


class Reports:
    def __init__(
        self,
        contract: Contract,
        clean: Filter,
        *,
        per_rule: int,
        json: bool = False,
        html: StrPath | None = None,
        junit: StrPath | None = None,
        markdown: StrPath | None = None,
    ) -> None:
        self._clean, self._tally, self._markdown = clean, Tally(contract), markdown
        self.findings = RuleFindings(clean, per_rule)
        self._json = JsonReport(clean.document(rule_groups(contract))) if json else None
        self._junit = (junit, JUnitReport(clean.text(contract.feature))) if junit else None
        self._page = None
        if html:
            from evaltrace.report._grade._page import Page

            self._page = html, Page(clean)

    def add(self, graded: Graded) -> None:
        self._tally.add(graded)
        self.findings.add(graded)
        if self._page:
            self._page[1].add(graded)
        if self._json or self._junit:
            safe = cleaned(graded, self._clean)
            if self._json:
                self._json.add(safe)
            if self._junit:
                self._junit[1].add(safe)

    def finish(self, floors: Mapping[str, float], problems: Sequence[Exception]) -> Summary:
        """Writes the files."""
        summary = self._tally.summary(self._clean, floors, problems)
        if self._junit:
            write_atomically(self._junit[0], self._junit[1].chunks(summary))
        if self._page:
            write_atomically(self._page[0], self._page[1].chunks(summary))
        if self._markdown:
            write_atomically(self._markdown, markdown_report(summary, self.findings))
        return summary

    def json_chunks(self, summary: Summary) -> Iterator[bytes]:
        return self._json.chunks(summary) if self._json else iter(())
