"""What the demo shows, a section at a time. It fits 80 columns."""

import json
import textwrap
import time
from collections.abc import Iterator

from rich.console import RenderableType
from rich.padding import Padding
from rich.text import Text

from evaltrace._demo._tour import CONVERSATIONS, SENTINEL, Rates, Tour
from evaltrace._harness import groups_of, verdict_text
from evaltrace.datasets import worst
from evaltrace.redaction import Filter
from evaltrace.report import offending_index, path_text, table
from evaltrace.run import Graded, Run, Verdict

Shown = Iterator[RenderableType]
_WIDTH = 79


def _indented(renderable: RenderableType) -> Padding:
    return Padding(renderable, (0, 0, 0, 2), expand=False)


def _heading(title: str, rest: str) -> Text:
    return Text.assemble("\n", (title, "bold cyan"), f"  {rest}\n")


def _verdicts(tour: Tour, good: list[Graded], faulty: list[Graded]) -> Shown:
    groups = groups_of(tour.contract)
    builds = [{graded.run.case: graded for graded in runs} for runs in (good, faulty)]
    grid = table(["\ncase", "good build\nall four", f"faulty build\n{groups[0]}", *(f"\n{g}" for g in groups[1:])])
    for case in tour.shop.core:
        all_four = worst(tour.group_verdict(builds[0].get(case), group) for group in groups)
        row = [all_four, *(tour.group_verdict(builds[1].get(case), group) for group in groups)]
        grid.add_row(case, *map(verdict_text, row))
    yield _indented(grid)
    for group in groups:
        failures = [
            (graded, rule, found)
            for graded in faulty
            for rule, found in graded.rules.items()
            if found.verdict == "fail" and tour.contract.rubric[rule].group == group
        ]
        for graded, rule, found in failures[:1]:
            yield from _failure(tour, graded.run, rule, found)


def _failure(tour: Tour, run: Run, rule: str, found: Verdict) -> Shown:
    yield Text.assemble("\n  ", (run.case or "", "bold"), " fails ", (rule, "red"))
    description = tour.contract.rubric[rule].description
    lines = {"rule": description} if description else {"why": found.reason}
    if (index := offending_index(run, found)) is not None:
        lines["path"] = path_text(run, index)
    else:
        lines["said"] = '"' + Filter(tour.contract.redaction).text(json.loads(run.output or "{}").get("text", "")) + '"'
    for label, text in lines.items():
        wrapped = Text(textwrap.fill(text, _WIDTH, initial_indent=f"    {label:<6}", subsequent_indent=" " * 10))
        wrapped.stylize("dim", 0, 10)
        wrapped.highlight_regex(r">>.*<<", "bold red")
        yield wrapped


def _coverage(tour: Tour, good: list[Graded]) -> Shown:
    core, everything, cases = tour.coverage(good)
    edges = core["edge"]
    yield f"  The twelve cases take {edges.covered} of its {edges.total} edges. They never try:"
    yield from (Text(f"    {edge}", style="yellow") for edge in edges.missing)
    full = sum(kind.percent == 100 for kind in everything.values())
    taken, kinds = everything["edge"], len(everything)
    yield f"  All {cases} cases take {taken.covered} of {taken.total}, and fill {full} of {kinds} kinds of coverage."


def _drift(rates: Rates) -> Text:
    moved = [name for name, signal in rates.drift.signals.items() if signal.drifted]
    return Text(f"{rates.drift.score or 0:.2f}").append(f"  moved: {', '.join(moved)}" if moved else "", "red")


def _rates(tour: Tour) -> Shown:
    good, faulty = tour.rates()
    grid = table(["", "good build", "faulty build"])
    grid.add_row("override rate", f"{good.override:.1%}", f"{faulty.override:.1%}")
    grid.add_row("no-evidence rate", f"{good.no_evidence:.1%}", f"{faulty.no_evidence:.1%}")
    grid.add_row("drift score", _drift(good), _drift(faulty))
    yield _indented(grid)
    yield Text("  Drift compares paths with earlier traffic of the good build; 1 is the limit.", style="dim")


def _redaction(tour: Tour) -> Shown:
    found = tour.redaction()
    grid = table(["", "searched", "found"])
    grid.add_row(
        "filter on",
        f"{found['received_bytes']:,} bytes received over OTLP",
        Text.assemble((str(found["received"]), "bold red" if found["received"] else "bold green"),
                      f"  ({found['markers']} replaced)"),
    )  # fmt: skip
    grid.add_row("filter off", f"{found['control_bytes']:,} bytes of an in-memory control", str(found["control"]))
    yield _indented(grid)


def story(tour: Tour) -> Shown:
    """Each section is measured when its turn comes, so the first ones can be read meanwhile."""
    began = time.monotonic()
    yield Text("ShopFlow, the support assistant of a fictional shop", style="bold")
    yield "Its policy is scripted: there is no model, key or network. The SDK, the filter,"
    yield "the grader and the OTLP export, to a receiver on loopback, are the real ones."
    yield _heading("1. Verdicts", "twelve cases, through a good build and one with planted faults")
    good, faulty = tour.verdicts()
    yield from _verdicts(tour, good, faulty)
    yield _heading("2. Coverage", "what the cases leave untested in the contract's graph")
    yield from _coverage(tour, good)
    yield _heading("3. Monitors", f"{CONVERSATIONS} simulated conversations a build, with simulated feedback")
    yield from _rates(tour)
    yield _heading("4. Redaction", f"customers typed {SENTINEL} for a card number")
    yield from _redaction(tour)
    yield ""
    if missed := [claim for claim, held in tour.checks.items() if not held]:
        yield from (Text(f"Expected, and not so: {claim}.", style="bold red") for claim in missed)
        return
    took = time.monotonic() - began
    yield Text(f"All {len(tour.checks)} checks came out as they should, in {took:.1f} s.", style="bold green")
    yield Text("\nNext", style="bold")
    yield "  evaltrace demo --serve   keep traffic and /metrics running; inject incidents"
    yield "  evaltrace init TRACES    draft a contract from your own agent's traces"
    yield f"  This app, its contract and its cases are in {tour.shop.folder}"
