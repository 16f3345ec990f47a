"""JUnit XML: a test case for each run and each coverage floor. What is undecided is an error, never a pass."""

import html
import re
from collections import Counter
from collections.abc import Iterator

from evaltrace._text import shortened
from evaltrace.report._grade._findings import concerns
from evaltrace.report._grade._spool import Spool
from evaltrace.report._grade._summary import Summary
from evaltrace.report._path import findings_text, title
from evaltrace.run import Graded

_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")


def _xml(text: str) -> str:
    return html.escape(_NOT_XML.sub("\N{REPLACEMENT CHARACTER}", shortened(text, 10_000)))


class JUnitReport:
    def __init__(self, feature: str) -> None:
        self._feature, self._cases = _xml(feature), Spool()
        self._counts: Counter[str] = Counter()

    def _case(self, name: str, kind: str = "", message: str = "", detail: str = "", seconds: float = 0) -> None:
        self._counts[kind] += 1
        inner = f'<{kind} message="{_xml(message)}">{_xml(detail or message)}</{kind}>' if kind else ""
        attributes = f'classname="{self._feature}" name="{_xml(name)}" time="{seconds:.3f}"'
        self._cases.write(f"    <testcase {attributes}>{inner}</testcase>\n".encode())

    def add(self, safe: Graded) -> None:
        run, verdict = safe.run, safe.verdict
        # CI servers follow a test by its name, and an id changes each time.
        name, seconds = title(run) or run.id, run.duration_seconds or 0
        if verdict == "pass":
            self._case(name, seconds=seconds)
            return
        rules = ", ".join(rule for rule, found in concerns(safe) if found == verdict)
        kind = "failure" if verdict == "fail" else "error"
        self._case(name, kind, f"{verdict}: {rules}", f"{findings_text(safe)}\nrun {run.id}", seconds)

    def chunks(self, summary: Summary) -> Iterator[bytes]:
        for name, floor in summary.floors.items() if summary.runs else ():
            short = summary.shortfalls.get(name, "")
            missing = "".join(f"\n  missing: {item}" for item in summary.coverage[name].missing)
            self._case(f"{name} coverage is at least {floor:g}%", short and "failure", short, short + missing)
        for number, problem in enumerate(summary.problems, 1):
            self._case(f"input is readable ({number})", "error", problem)
        if not summary.runs:
            self._case("there are runs to grade", "error", summary.notes[-1])
        counts = f'tests="{self._counts.total()}" failures="{self._counts["failure"]}" errors="{self._counts["error"]}"'
        yield f'<?xml version="1.0" encoding="UTF-8"?>\n<testsuites name="evaltrace" {counts}>\n'.encode()
        yield f'  <testsuite name="{self._feature}" {counts} skipped="0">\n'.encode()
        yield from self._cases.drain()
        yield b"  </testsuite>\n</testsuites>\n"
