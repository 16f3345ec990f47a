"""Langfuse's observations as CSV."""

import re
from collections.abc import Iterator
from typing import Any

from evaltrace._content import value_of
from evaltrace._csv import read_table

_NEEDED = {"id", "type", "traceid", "starttime"}


def _is_header(cells: list[str]) -> bool:
    return {re.sub(r"[\W_]", "", cell).lower() for cell in cells} >= _NEEDED


def is_table(head: bytes) -> bool:
    lines = head.decode(errors="ignore").splitlines()[:30]
    return any(_is_header(re.split(r"[,;\t|]", line)) for line in lines)


def rows(text: str) -> Iterator[tuple[int, dict[str, Any]]]:
    table = read_table(text, "", _is_header, "id, type, traceId and startTime")
    header = [re.sub(r"\W", "", title) for title in next(table)[1]]
    header = [title.lower() if title.lower() in ("id", "type") else title for title in header]
    for line, cells in table:
        # Some versions write every cell as JSON.
        values = (value_of(cell) if cell.startswith('"') or cell == "null" else cell for cell in cells)
        yield line, dict(zip(header, values, strict=True))
