"""What the reports for a terminal share."""

from collections.abc import Callable, Collection, Iterable, Sequence

from rich import box
from rich.console import OverflowMethod
from rich.table import Table
from rich.text import Text

Printable = Callable[[str], str]
STYLES = {"pass": "green", "fail": "red", "needs_review": "yellow", "undecided": "yellow"}


def table(
    header: Sequence[str],
    rows: Iterable[Sequence[str | Text]] = (),
    *,
    left: Collection[int] | None = None,
    ruled: bool = False,
    padded: bool = False,
    overflow: OverflowMethod = "fold",
) -> Table:
    """`left` lists the columns that hold words, if some hold numbers. A header with no titles is not shown."""
    made = Table(box=box.SIMPLE_HEAD if ruled else None, show_edge=False, show_header=any(header), pad_edge=padded)
    for column, title in enumerate(header):
        made.add_column(title, justify="left" if left is None or column in left else "right", overflow=overflow)
    for row in rows:
        made.add_row(*row)
    return made


def label(verdict: str) -> Text:
    return Text(verdict.replace("_", " ").upper(), f"bold {STYLES.get(verdict, 'dim')}")


def one_line(printable: Printable) -> Printable:
    """A name with a line break in it must not pass for a line of ours."""
    return lambda text: " ".join(printable(text).splitlines())


def labelled_line(name: str, text: str, verdict: str) -> Text:
    """One line of a finding, with the offending step in the verdict's colour."""
    line = Text.assemble((f"  {name:<4}  ", "dim"), (text, "dim" if name == "run" else ""))
    line.highlight_regex(r">>.*?<<", f"bold {STYLES[verdict]}")
    return line
