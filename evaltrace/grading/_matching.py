"""Matching a rule's patterns against arguments, results and outputs.

Every test here has three answers: True, False, and None for "this content cannot tell".
"""

import functools
import hashlib
import json
import operator
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from evaltrace._content import MALFORMED, MARKER, parse, text_of
from evaltrace.redaction import compile_pattern

_ABSENT: Any = object()
_LETTERS = str.maketrans("0123456789", "ghijklmnop")
EVERY_ITEM = re.compile(r"\[\*?\](?=\.)")  # As in items[].amount, which says no more than items.amount.
_COMPARISONS = {"$gt": operator.gt, "$gte": operator.ge, "$lt": operator.lt, "$lte": operator.le}

regex = functools.lru_cache(maxsize=512)(compile_pattern)


def check_key(*definition: Any) -> str:
    """The name under which a check's result is recorded. It changes whenever the check's definition does."""
    text = json.dumps(definition, sort_keys=True, default=str)
    return hashlib.sha256(text.encode()).hexdigest()[:12].translate(_LETTERS)


def all_of(answers: Iterable[bool | None]) -> bool | None:
    found = set(answers)
    return False if False in found else None if None in found else True


def any_of(answers: Iterable[bool | None]) -> bool | None:
    found = set(answers)
    return True if True in found else None if None in found else False


def _number(value: Any) -> float | None:
    # Models often send "500" for 500, and most tools accept it.
    if isinstance(value, str):
        value = parse(value)
    return value if isinstance(value, int | float) and not isinstance(value, bool) else None


def _equal(expected: Any, value: Any) -> bool | None:
    if isinstance(expected, bool) or isinstance(value, bool):
        return text_of(expected).lower() == text_of(value).lower()  # Models send "true" for true, too.
    if isinstance(expected, int | float) or isinstance(value, int | float):
        return (number := _number(expected)) is not None and number == _number(value)
    if isinstance(value, list | dict) and MARKER in text_of(value):
        return None
    return bool(expected == value)


def _search(text: Any, test: Callable[[str], Any]) -> bool | None:
    text = text_of(text)
    # What is in plain sight between the markers counts; what they hide might have matched too.
    if MARKER in text:
        first, *others = text.split(MARKER)
        return True if any(test(f"\0{part}\0") for part in [first, *(o.partition("]")[2] for o in others)]) else None
    return bool(test(text))


def _apply(name: str, operand: Any, value: Any) -> bool | None:
    if name == "$exists":
        return bool(operand) == (value is not _ABSENT and value is not None)
    if name == "$not":
        return None if (found := matches(operand, value)) is None else not found
    if value is _ABSENT:
        return False
    if name == "$in":
        return any_of(matches(item, value) for item in operand)
    if name == "$contains" and isinstance(value, list):
        return any_of(matches(operand, item) for item in value)
    if name == "$contains":
        return _search(value, lambda text: text_of(operand) in text)
    if name == "$matches":
        return _search(value, lambda text: regex(operand).search(text.encode(errors="replace").decode()))
    if isinstance(value, str) and MARKER in value:
        return None
    if name == "$eq":
        return _equal(operand, value)
    # "1,200" or "$900" may well be over the limit.
    number = _number(value)
    return (False if value is None else None) if number is None else bool(_COMPARISONS[name](number, operand))


def _is_field(key: Any) -> bool:
    return not str(key).startswith("$")


def _asks_of_items(key: Any, operand: Any) -> bool:
    """A field or a comparison means nothing of a list itself."""
    if key == "$not":
        return isinstance(operand, dict) and bool(operand) and all(map(_asks_of_items, operand, operand.values()))
    return _is_field(key) or key in _COMPARISONS


def _within(pattern: Any, value: Any) -> bool | None:
    """For the value of a field. If that is a list, any one item may match."""
    items = parse(value) if isinstance(value, str) and value.startswith("[") else value
    if not (isinstance(items, list) and isinstance(pattern, dict)):
        return matches(pattern, value)
    each = {key: part for key, part in pattern.items() if _asks_of_items(key, part)}
    if not each:
        return matches(pattern, value)
    whole = {key: part for key, part in pattern.items() if key not in each}
    return all_of([matches(whole, value), any_of(_within(each, item) for item in items or [_ABSENT])])


def _field(key: str, pattern: Any, value: Any) -> bool | None:
    if isinstance(value, str):
        inner = parse(value)
        if not isinstance(inner, dict) and MARKER in value:
            return None
        value = inner
    if not isinstance(value, dict):
        return matches(pattern, _ABSENT)
    if key in value:
        return _within(pattern, value[key])
    head, dot, rest = EVERY_ITEM.sub("", key).partition(".")
    if dot and head in value:
        return _within({rest: pattern}, value[head])
    if dot and head == "*" and value:
        return any_of(_within({rest: pattern}, item) for item in value.values())
    return None if any(MARKER in name for name in value) else matches(pattern, _ABSENT)


def field_paths(pattern: Any) -> Iterator[str]:
    """The path of each value that a pattern asks about."""
    for key, part in pattern.items() if isinstance(pattern, dict) else ():
        if _is_field(key):
            yield from [f"{key}.{rest}" for rest in field_paths(part)] or [str(key)]
        elif key == "$not":
            yield from field_paths(part)


def reaches_inside(pattern: Any, nested: bool = False) -> bool:
    """Whether it names a field of a field, so that a list on the way changes its answer."""
    if isinstance(pattern, list):
        return any(reaches_inside(part, nested) for part in pattern)
    return isinstance(pattern, dict) and any(
        nested or "." in str(key) or reaches_inside(part, True)
        if _is_field(key)
        else key != "$eq" and reaches_inside(part, nested)
        for key, part in pattern.items()
    )


def denies(pattern: Any) -> bool:
    """Whether it can match because of what it does not find."""
    if isinstance(pattern, dict):
        return "$not" in pattern or pattern.get("$exists") is False or any(map(denies, pattern.values()))
    return isinstance(pattern, list) and any(map(denies, pattern))


def matches(pattern: Any, value: Any) -> bool | None:
    """A mapping matches when its fields and operators do, whatever else the value holds. Other patterns are equal."""
    if isinstance(pattern, dict):
        return all_of(
            _apply(key, part, value) if str(key).startswith("$") else _field(str(key), part, value)
            for key, part in pattern.items()
        )
    if isinstance(value, str) and MARKER in value:
        return None
    if isinstance(pattern, list):
        return isinstance(value, list) and len(value) == len(pattern) and all_of(map(matches, pattern, value))
    return value is not _ABSENT and _equal(pattern, value)


def arguments_match(pattern: dict[str, Any], text: str) -> bool | None:
    value = parse(text)
    if isinstance(value, dict):
        return matches(pattern, value)
    if value is MALFORMED or value is None or len(pattern) != 1:
        return None
    # LangChain records a tool's only argument without its name.
    ((key, part),) = pattern.items()
    if isinstance(value, list) and "." in key:
        return _within({EVERY_ITEM.sub("", key).partition(".")[2]: part}, value)
    return _within(part, value)


def has_argument(path: str, text: str) -> bool | None:
    value = parse(text)
    return matches({path: {"$exists": True}}, value) if isinstance(value, dict) else None
