"""The result of `evaltrace drift`, for a person."""

from collections.abc import Iterator

from rich.console import RenderableType
from rich.text import Text

from evaltrace.monitors import Comparison, lines, status, summary
from evaltrace.report._console import Printable, table

_STYLES = {"drifted": "bold red", "stable": "green", "unknown": "yellow"}


def drift_report(comparison: Comparison, printable: Printable) -> Iterator[RenderableType]:
    signals = table(["Signal", "Result", "Score", "Before -> after"], overflow="ellipsis")
    for column in signals.columns[:3]:
        column.no_wrap = True
    for name, signal in comparison.signals.items():
        result = Text(status(signal), _STYLES[status(signal)])
        score = "" if signal.score is None else f"{int(signal.score * 100) / 100:.2f}"
        signals.add_row(printable(name), result, score, printable("\n".join(lines(name, signal))))
    yield signals
    yield "\n" + "\n".join(summary(comparison))
