"""The grading report in Markdown, for a pull request or a job summary."""

from collections.abc import Iterator

from evaltrace._text import and_more, plural
from evaltrace.report._grade._findings import RuleFindings
from evaltrace.report._grade._summary import SCORE_HEADER, Summary
from evaltrace.report._markdown import escape, table

MAX_CHARACTERS = 60_000  # GitHub refuses a comment of over 65,536.
_MAX_SENTENCES = 50


def _totals(summary: Summary) -> Iterator[str]:
    if summary.rules:
        columns = summary.rule_columns
        header = ["Rule", *(verdict.replace("_", " ").capitalize() for verdict in columns)]
        rows = (
            [escape(rule.id + (f" ({rule.tags})" if rule.tags else "")), *(f"{rule.counts[v]:,}" for v in columns)]
            for rule in summary.rules
        )
        yield from ("### Path rules", table(header, rows, numbers=range(1, len(header))))
    if summary.scores:
        rows = ([escape(name), *total.cells] for name, total in summary.scores.items())
        yield from ("### Output scores", table(SCORE_HEADER, rows, numbers=range(1, len(SCORE_HEADER))))
    yield "### Coverage"
    if rows_of_kinds := [
        [n, f"{k.covered} of {k.total}", f"{k.percent:g}%"] for n, k in summary.coverage.items() if k.total
    ]:
        yield table(["Kind", "Covered", "Share"], rows_of_kinds, numbers=(1, 2))
    if summary.none_declared:
        yield f"None declared: {', '.join(summary.none_declared)}."
    if sentences := summary.graph.never_tried:
        more = and_more(len(sentences), _MAX_SENTENCES)
        yield from ("Never tried:", "\n".join(f"- {escape(line)}" for line in [*sentences[:_MAX_SENTENCES], *more]))


def markdown_report(summary: Summary, findings: RuleFindings) -> str:
    parts = [f"## {escape(summary.feature)}: {summary.verdict}", f"**{summary.headline}.** {summary.steps_text}."]
    parts += [f"> {escape(note)}" for note in summary.notes]
    parts += _totals(summary) if summary.runs else ()
    parts += ["### Findings"] if findings.listed else []
    room, unlisted = MAX_CHARACTERS - sum(len(part) + 2 for part in parts), findings.unlisted
    for found in findings.listed:
        head = f"**{found.verdict.replace('_', ' ')}: {escape(found.rule)}** {escape(found.title)}".rstrip()
        entry = "\n".join(
            [head, *(f"- {name}: {escape(text)}" for name, text in [*found.lines, ("run", found.run_id)])]
        )
        room -= len(entry) + 2
        if room >= 0:
            parts.append(entry)
        else:
            unlisted += 1
    if unlisted:
        parts.append(f"{plural(unlisted, 'more finding')} did not fit. `--json` lists them all.")
    return "\n\n".join(parts) + "\n"
