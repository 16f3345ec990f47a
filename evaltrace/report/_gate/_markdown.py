"""The gate's result as a comment on a pull request."""

from collections.abc import Iterator, Sequence

from evaltrace.report._gate import _words as say
from evaltrace.report._gate._words import Document
from evaltrace.report._markdown import escape, table

_MOST_ROWS, _MOST_RUNS = 40, 5  # GitHub refuses a comment of over 65,536 characters.


def _table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    more = f"\n\n{len(rows) - _MOST_ROWS} more are in the JSON and HTML reports." if len(rows) > _MOST_ROWS else ""
    return table(header, rows[:_MOST_ROWS]) + more


def _checks(checks: list[Document]) -> str:
    rows = []
    for check in checks:
        runs = (f"{say.run_label(run)}: {run['reason']}"[:200] for run in check["runs"][:_MOST_RUNS])
        evidence = "<br>".join(map(escape, (check["evidence"], *runs, *say.more_runs(check, _MOST_RUNS))))
        rows.append((escape(check["name"]), say.words(check["kind"]), say.words(check["verdict"]), evidence))
    return _table(("Check", "Kind", "Verdict", "Evidence"), rows)


def _comparisons(title: str, rows: list[Document]) -> str:
    names = (row["name"] + (f" on {row['slice']}" if row["slice"] else "") for row in rows)
    body = [[escape(cell) for cell in (name, *say.cells(row))] for name, row in zip(names, rows, strict=True)]
    return _table((title, *say.HEADER), body)


def _folded(title: str, body: str) -> str:
    return f"<details><summary>{title}</summary>\n\n{body}\n\n</details>"


def _parts(document: Document) -> Iterator[str]:
    yield f"## {escape(document['feature'])}: `{document['decision']}`"
    yield escape(f"{say.headline(document)} {say.basis(document)} {document['summary']}")
    if unmet := say.unmet(document):
        yield _checks(unmet)
    yield from (_comparisons(title, rows) for title, rows in say.by_aspect(document))
    if slices := say.notable_slices(document):
        yield _folded("Slices", _comparisons("Slice", [row for rows in slices.values() for row in rows]))
    if met := [check for check in document["checks"] if check["decision"] == "accept_for_canary"]:
        yield _folded(f"Checks that pass or do not apply ({len(met)})", _checks(met))
    bundle = document["bundle"]
    yield f"**Bundle.** {escape(bundle['summary'])}"
    if names := bundle["differing"]:
        rows = [[escape(c) for c in (n, bundle["baseline"].get(n, ""), bundle["candidate"].get(n, ""))] for n in names]
        yield _table(("Component", "Baseline", "Candidate"), rows)
    if lines := document["limitations"]:
        yield _folded(f"Limitations ({len(lines)})", "\n".join(f"- {escape(line)}" for line in lines))


def gate_markdown(document: Document) -> str:
    return "\n\n".join(_parts(document)) + "\n"
