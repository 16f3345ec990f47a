"""Matching a rule's patterns against arguments, results and outputs.

Every test here has three answers: True, False, and None for "this content cannot tell".
"""

import functools
import hashlib
import json
import operator
from collections.abc import Callable, Iterable
from typing import Any

from evaltrace._content import MALFORMED, MARKER, parse, text_of
from evaltrace.redaction import compile_pattern

_ABSENT: Any = object()
_LETTERS = str.maketrans("0123456789", "ghijklmnop")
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


def _field(key: str, pattern: Any, value: Any) -> bool | None:
    if isinstance(value, str):
        inner = parse(value)
        if not isinstance(inner, dict) and MARKER in value:
            return None
        value = inner
    if not isinstance(value, dict):
        return matches(pattern, _ABSENT)
    if key in value:
        return matches(pattern, value[key])
    head, dot, rest = key.partition(".")
    if dot and head in value:
        return _field(rest, pattern, value[head])
    return None if any(MARKER in name for name in value) else matches(pattern, _ABSENT)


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
    return matches(next(iter(pattern.values())), value)
