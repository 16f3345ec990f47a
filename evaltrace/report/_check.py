"""The result of `evaltrace check`, for a person."""

from collections.abc import Iterator, Sequence

from rich.console import RenderableType
from rich.text import Text

from evaltrace._authoring._lint import Flaw
from evaltrace._text import plural
from evaltrace.contract import Contract
from evaltrace.release._readiness import Readiness
from evaltrace.report._console import Printable, label, one_line

_STYLES = {"error": "bold red", "warning": "bold yellow"}


def undecidable(ready: Readiness) -> list[Flaw]:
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


def check_report(
    contract: Contract, flaws: Sequence[Flaw], ready: Readiness, verdict: str, printable: Printable
) -> Iterator[RenderableType]:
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
    yield Text.assemble(label(verdict), safe(f" {contract.feature}: {found}; {size}"))
