"""For `evaltrace verify`: the values of designated fields, found with none of the filter's code."""

import ast
import contextlib
import fnmatch
import json
import re
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

_MAX_DEPTH = 40
_PLACEHOLDERS = ("string", "none", "null", "true", "false", "unknown")


def _plain(name: object) -> str:
    return re.sub(r"[^\w*]|_", "", str(name).rpartition(".")[2].casefold())


def _parsed(text: str) -> Any:
    for parse in (json.loads, ast.literal_eval) if text.lstrip().startswith(("{", "[", '"')) else ():
        with (
            warnings.catch_warnings(action="ignore"),
            contextlib.suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError),
        ):
            return parse(text)
    return None


def designated(value: Any, fields: Sequence[str], under: int = 0, depth: int = 0) -> Iterator[str]:
    """`under`: how many levels below a designated key. Deep inside one, a plain word such as "yes" is no secret."""
    if depth > _MAX_DEPTH:
        return
    if isinstance(value, Mapping):
        for key, item in value.items() if not {"type", "properties"} <= value.keys() else ():
            is_field = any(fnmatch.fnmatchcase(_plain(key), _plain(field)) for field in fields)
            is_convention = depth == 0 and str(key).startswith(("gen_ai.", "llm.", "tool.", "server.", "evaltrace."))
            yield from designated(item, fields, 1 if is_field and not is_convention else under and under + 1, depth + 1)
    elif isinstance(value, list | tuple):
        for item in value:
            yield from designated(item, fields, under, depth + 1)
    elif isinstance(value, str) and (inner := _parsed(value)) is not None:
        yield from designated(inner, fields, under, depth + 1)
    elif under and (text := str(value)).casefold() not in _PLACEHOLDERS and not text.startswith("[REDACTED"):
        yield from [text] if under == 1 or (len(text) >= 8 and not text.isalpha()) else ()
