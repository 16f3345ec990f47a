"""The result of `evaltrace check`, for a person and as JSON."""

from collections.abc import Iterator
from dataclasses import asdict
from typing import Any, Literal

from msgspec import Struct
from rich.console import RenderableType
from rich.text import Text

from evaltrace._authoring import Flaw, lint
from evaltrace._text import plural
from evaltrace.contract import Contract
from evaltrace.grading import Grader
from evaltrace.release import Readiness, readiness
from evaltrace.report._console import Printable, label, one_line

_STYLES = {"error": "bold red", "warning": "bold yellow"}


def _undecidable(ready: Readiness) -> list[Flaw]:
    return [
        Flaw(
            code="undecidable",
            severity="warning",
            line=c.line,
            cause=f'no metric can decide "{c.text}".',
            fix=f"{c.problem[:1].upper()}{c.problem[1:]}{'' if c.problem.endswith('?') else '.'}",
        )
        for c in ready.undecidable
    ]


class ContractCheck(Struct, frozen=True):
    contract: Contract
    flaws: list[Flaw]
    ready: Readiness
    verdict: Literal["pass", "fail"]

    def to_json(self) -> dict[str, Any]:
        head = {"schema": 1, "feature": self.contract.feature, "contract": self.contract.hash, "verdict": self.verdict}
        return head | {"findings": [asdict(flaw) for flaw in self.flaws], "readiness": self.ready.to_json()}


def check(contract: Contract, *, strict: bool) -> ContractCheck:
    Grader(contract)  # Loads each `python` rule.
    ready = readiness(contract)
    flaws = [*lint(contract), *_undecidable(ready)]
    failed = any(flaw.severity == "error" for flaw in flaws) or (strict and (flaws or ready.missing))
    return ContractCheck(contract, flaws, ready, "fail" if failed else "pass")


def check_report(result: ContractCheck, printable: Printable) -> Iterator[RenderableType]:
    contract, flaws, ready = result.contract, result.flaws, result.ready
    safe = one_line(printable)
    for flaw in flaws:
        place = safe(f"{contract.file}:{flaw.line}: ")
        yield Text.assemble(
            place, (flaw.severity, _STYLES[flaw.severity]), safe(f": {flaw.cause}"), (f" [{flaw.code}]", "dim")
        )
        yield safe(f"  {flaw.fix}")
    if flaws:
        yield ""
    if read := [condition for condition in ready.conditions if not condition.problem]:
        yield Text("How each threshold was read", "bold")
        for condition in read:
            yield safe(f"  {condition.key}: {condition.text}")
            yield Text(safe(f"    as {condition.reading}"), "cyan")
        yield ""
    yield Text(safe(ready.summary), "bold")
    yield from (safe(f"  {line}") for line in ready.missing)
    yield ""
    graph, errors = contract.graph, sum(flaw.severity == "error" for flaw in flaws)
    if not graph.edges:
        yield Text("The graph has no edges, so its paths were not checked.", "dim")
    size = ", ".join(map(plural, map(len, (graph.nodes, graph.edges, contract.rubric)), ("node", "edge", "rule")))
    found = f"{plural(errors, 'error')}, {plural(len(flaws) - errors, 'warning')}"
    yield Text.assemble(label(result.verdict), safe(f" {contract.feature}: {found}; {size}"))
