"""The grading report for a person at a terminal. The totals come last, where they stay on the screen."""

from collections.abc import Iterator, Sequence

from rich.console import RenderableType
from rich.text import Text

from evaltrace._text import plural
from evaltrace.report._console import STYLES, Printable, label, labelled_line, one_line, table
from evaltrace.report._grade._findings import RuleFinding, RuleFindings
from evaltrace.report._grade._summary import SCORE_HEADER, Summary

_MAX_SENTENCES = 20


def _finding(found: RuleFinding, safe: Printable) -> Iterator[RenderableType]:
    yield Text.assemble(label(found.verdict), " ", (safe(found.rule), "bold"), safe(f"  {found.title}".rstrip()))
    yield from (labelled_line(name, safe(text), found.verdict) for name, text in [*found.lines, ("run", found.run_id)])
    yield ""


def _sentences(heading: str, sentences: Sequence[str], safe: Printable) -> Iterator[RenderableType]:
    if sentences:
        yield ""
        yield Text(heading, "bold")
        yield from (safe(f"  {sentence}") for sentence in sentences[:_MAX_SENTENCES])
        if len(sentences) > _MAX_SENTENCES:
            yield f"  ... and {len(sentences) - _MAX_SENTENCES:,} more, which --html and --json list."


def _tables(summary: Summary, safe: Printable) -> Iterator[RenderableType]:
    if summary.rules:
        columns = summary.rule_columns
        rows = [
            [
                Text.assemble(safe(rule.id), (safe(f" ({rule.tags})") if rule.tags else "", "dim")),
                *(Text(f"{rule.counts[v]:,}", STYLES.get(v, "") if rule.counts[v] else "dim") for v in columns),
            ]
            for rule in summary.rules
        ]
        yield from (
            table(["Path rule", *(verdict.replace("_", " ") for verdict in columns)], rows, left=(0,), ruled=True),
            "",
        )
    if summary.scores:
        header = ["Output score", *map(str.lower, SCORE_HEADER[1:])]
        yield from (
            table(
                header, ([safe(name), *total.cells] for name, total in summary.scores.items()), left=(0,), ruled=True
            ),
            "",
        )
    if declared := {name: kind for name, kind in summary.coverage.items() if kind.total}:
        cells = ([name, f"{kind.covered} of {kind.total}", f"{kind.percent:g}%"] for name, kind in declared.items())
        yield table(["Coverage", "covered", ""], cells, left=(0,), ruled=True)
    if summary.none_declared:
        kinds = ", ".join(summary.none_declared)
        yield Text(f"None declared: {kinds}" if declared else "Coverage: none declared, as there is no graph", "dim")
    yield from _sentences("Never tried", summary.graph.never_tried, safe)
    if summary.graph.declares_edges:
        undeclared = [
            edge.sentence.replace("; undeclared", "") for edge in summary.graph.edges if edge.state == "undeclared"
        ]
        yield from _sentences("Not in the graph", undeclared, safe)
    yield ""


def grade_report(summary: Summary, findings: RuleFindings, printable: Printable) -> Iterator[RenderableType]:
    safe = one_line(printable)
    for found in findings.listed:
        yield from _finding(found, safe)
    if findings.unlisted:
        yield from (f"{plural(findings.unlisted, 'more finding')}: raise --show, or use --html or --json.", "")
    if summary.runs:
        yield from _tables(summary, safe)
    yield from (Text(safe(note), "yellow") for note in summary.notes)
    yield Text.assemble(label(summary.verdict), safe(f" {summary.feature}, {summary.headline}; {summary.steps_text}"))
