"""The result of `evaltrace mutate`, for a person."""

from collections.abc import Iterator, Mapping
from itertools import groupby
from typing import Any

from rich.console import RenderableType
from rich.text import Text

from evaltrace._authoring import FATES
from evaltrace._text import plural
from evaltrace.report._console import Printable, one_line, table

_PER_OPERATOR = 5


def _survivors(result: Mapping[str, Any], safe: Printable) -> Iterator[RenderableType]:
    yield Text("Mutants that survived: add a rule for each that would matter", "bold")
    for operator, group in groupby(result["survivors"], lambda survivor: survivor["operator"]):
        found = list(group)
        for one in found[:_PER_OPERATOR]:
            yield Text.assemble(safe(f"  {one['change']}"), (f"  ({one['survived']:,} of {one['mutants']:,})", "dim"))
        if len(found) > _PER_OPERATOR:
            yield Text(f"  ... and {len(found) - _PER_OPERATOR:,} more from {operator}, which --json lists", "dim")
    yield ""


def mutation_report(result: Mapping[str, Any], printable: Printable) -> Iterator[RenderableType]:
    safe, runs = one_line(printable), result["runs"]
    if not result["mutants"]:
        yield f"Nothing to mutate: {plural(runs['read'], 'run')} read, and none passes. `evaltrace grade` says why."
        return
    if result["survivors"]:
        yield from _survivors(result, safe)
    used = {name: fates for name, fates in result["operators"].items() if any(fates.values())}
    yield table(
        ["Operator", *FATES],
        ([name, *(f"{n:,}" for n in fates.values())] for name, fates in used.items()),
        left=(0,),
        ruled=True,
    )
    if unused := [name for name in result["operators"] if name not in used]:
        yield Text(f"Nothing to work on: {', '.join(unused)}", "dim")
    rows = ([safe(rule), f"{n['kills']:,}", f"{n['sole_kills']:,}"] for rule, n in result["rules"].items())
    yield from ("", table(["Rule", "kills", "kills alone"], rows, left=(0,), ruled=True), "")
    if result["idle_rules"]:
        yield Text(safe(f"Rules that never killed a mutant: {', '.join(result['idle_rules'])}."), "yellow")
        yield "  They cannot fail, no passing run exercises them, or no operator changes what they read."
    if runs["over_limit"]:
        yield f"{plural(runs['over_limit'], 'passing run')} with other paths went unused: raise --max-runs."
    percent = result["killed"] * 1000 // result["mutants"] / 10
    source = f"{plural(runs['mutated'], 'distinct run')} of the {runs['passing']:,} that pass"
    yield f"Killed {result['killed']:,} of {plural(result['mutants'], 'mutant')} ({percent:g}%), made from {source}."
