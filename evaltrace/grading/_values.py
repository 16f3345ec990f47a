"""A run's content as the values that expressions and paths read."""

import functools
from collections.abc import Iterator
from typing import Any

from evaltrace._content import MALFORMED, MARKER, parse, value_of
from evaltrace.grading._checks import BARE
from evaltrace.grading._matching import EVERY_ITEM
from evaltrace.run import Run, Step

_MAX_CACHED = 1 << 15


def _decode(text: str) -> Any:
    value = value_of(text)
    # A tool that returns JSON as text has it recorded in quotes by some stacks.
    inner = parse(value) if isinstance(value, str) and value is not text and value.startswith(("{", "[")) else MALFORMED
    return value if inner is MALFORMED else inner


_decode_cached = functools.lru_cache(256)(_decode)


def decoded(text: str) -> Any:
    """Several rules read one text, so the value is shared and must not be changed."""
    return _decode_cached(text) if len(text) < _MAX_CACHED else _decode(text)


def values_of(step: Step) -> dict[str, Any]:
    """`args` and `result`, as far as they are known."""
    found: dict[str, Any] = {"name": step.name}
    if step.arguments is not None and BARE not in step.checks and isinstance(given := decoded(step.arguments), dict):
        found["args"] = given
    if step.result is not None:
        found["result"] = decoded(step.result)
    return found


def labels_of(run: Run) -> dict[str, Any]:
    """A slice is at `labels.slices.NAME`, and at `labels.NAME` too."""
    named = {"session": run.session, "user": run.user}
    slices = {name: value for name, value in run.slices.items() if name not in named}
    return slices | {name: value for name, value in named.items() if value is not None} | {"slices": dict(run.slices)}


def at_path(value: Any, path: str) -> Iterator[Any]:
    """Every value at a dotted path, which walks lists. A marker is given where one hides the way."""
    if isinstance(value, list):
        for item in value:
            yield from at_path(item, path)
    elif not path or (isinstance(value, str) and MARKER in value):
        yield value
    elif isinstance(value, str):  # Models send a nested object as JSON text, and many tools accept it.
        yield from at_path(inner, path) if isinstance(inner := parse(value), dict | list) else ()
    elif isinstance(value, dict):
        head, _, rest = (path, "", "") if path in value else EVERY_ITEM.sub("", path).partition(".")
        if head == "*" and head not in value:
            yield from at_path(list(value.values()), rest)
        else:
            yield from at_path(value[head], rest) if head in value else (key for key in value if MARKER in key)


def leaves(value: Any, *, keys: bool = False) -> Iterator[str]:
    """The texts and numbers in a value, each number in one spelling."""
    pending = [value]
    while pending:
        value = pending.pop()
        if isinstance(value, dict):
            pending += [*value.values(), *(value if keys else ())]
        elif isinstance(value, list):
            pending += value
        elif isinstance(value, float) and value.is_integer():
            yield str(int(value))
        elif not (value is None or isinstance(value, bool) or value == ""):
            yield str(value)
