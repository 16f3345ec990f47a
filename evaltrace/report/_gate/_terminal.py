"""The gate's result for a terminal."""

from collections.abc import Iterator

from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from evaltrace._text import plural, some
from evaltrace.report import _console
from evaltrace.report._console import Printable
from evaltrace.report._gate import _words as say
from evaltrace.report._gate._words import Document

_STYLES = _console.STYLES | {
    "reject": "red", "block_release": "red", "human_review": "yellow", "accept_for_canary": "green",
    "worse": "red", "better": "green",
}  # fmt: skip
_PLAIN = ("evidence", "calibration", "threshold", "budget")  # Their names say what they are.
_MOST_RUNS, _MOST_ROWS, _MOST_SLICES = 5, 20, 4


def _short(label: str) -> str:
    # A run's id stays whole, for `evaltrace explain`.
    return f"{label[:18]}…{label[-17:]}" if len(label) > 36 and label.startswith("case ") else label


def _checks(document: Document, clean: Printable) -> Table:
    table = _console.table(["Check", "", "Evidence"])
    table.columns[0].max_width, table.columns[1].no_wrap = 38, True
    named: set[str] = set()  # One bad run often trips several checks.
    loud = [check for check in document["checks"] if not say.is_quiet(check)]
    thin = [check for check in loud if (check["kind"], check["verdict"]) == ("regression", "needs_review")]
    for check in (check for check in loud if check not in thin[_MOST_RUNS:]):
        runs = [] if check in thin else [run for run in check["runs"] if run["id"] not in named][:_MOST_RUNS]
        named.update(run["id"] for run in runs)
        lines = [check["evidence"], *(f"- {run['reason']} ({_short(say.run_label(run))})" for run in runs)]
        lines += [f"- {line}" for line in say.more_runs(check, len(runs))]
        verdict = Text(say.words(check["verdict"]), _STYLES.get(check["verdict"], "dim"))
        table.add_row(
            clean(check["name"] if check["kind"] in _PLAIN else f"{say.words(check['kind'])}: {check['name']}"),
            verdict,
            clean("\n".join(lines)),
        )
    if more := thin[_MOST_RUNS:]:
        table.add_row("regression", Text("needs review", "yellow"), f"{len(more)} more on slices too thin to tell")
    if held := [check["name"] for check in document["checks"] if say.is_quiet(check)]:
        allowance = f"{document['allowance'] * 100:g}%"
        table.add_row("regression", Text("pass", "green"), clean(f"no fall of {allowance} or more in {some(held, 8)}"))
    return table


def _add_rows(table: Table, title: str, rows: list[Document], clean: Printable) -> None:
    table.add_row(Text(title, "bold"))
    # A long rubric that did not move would push what did off the screen.
    still = [row for row in rows if row["aspect"] == "path" and row["difference"] and not say.moved(row)]
    shown = [row for row in rows if len(still) < 4 or row not in still]
    for row in shown[:_MOST_ROWS]:
        *figures, finding = say.cells(row)
        name = clean(f"  {row['name']}")
        table.add_row(name, *figures, Text(finding, _STYLES.get(row["finding"], "dim")))
    if len(shown) > _MOST_ROWS:
        table.add_row(Text(f"  {len(shown) - _MOST_ROWS} more in --html", "dim"))
    if len(shown) < len(rows):
        table.add_row(Text(f"  {plural(len(still), 'measure')} unchanged", "dim"))


def gate_report(document: Document, clean: Printable) -> Iterator[RenderableType]:
    decision = document["decision"]
    yield Text.assemble(
        (clean(document["feature"]), "bold"),
        ": ",
        (decision, f"bold {_STYLES[decision]}"),
        clean(f". {say.headline(document)}"),
    )
    yield clean(f"{say.basis(document)}\n{document['summary']}\n")
    yield _checks(document, clean)
    table = _console.table(["", *say.HEADER])
    table.columns[3].no_wrap = True
    slices = [(clean(name), rows) for name, rows in say.notable_slices(document).items()]
    for title, rows in (*say.by_aspect(document), *slices[:_MOST_SLICES]):
        _add_rows(table, title, rows, clean)
    if more := len(slices[_MOST_SLICES:]):
        table.add_row(Text(f"{plural(more, 'more slice')} in --html", "dim"))
    yield from ("", table, "")
    bundle = document["bundle"]
    yield clean(f"Bundle: {bundle['summary']}")
    for name in bundle["differing"]:
        yield clean(f"  {name}: {bundle['baseline'].get(name)} -> {bundle['candidate'].get(name)}")
    if document["limitations"]:
        yield from ("", Text("Limitations", "bold"))
        yield from (clean(f"  - {line}") for line in document["limitations"])
