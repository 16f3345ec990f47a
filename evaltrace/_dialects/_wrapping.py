"""Wrappings that several stacks put around arguments, results and words."""

from evaltrace._content import parse, text_of
from evaltrace._dialects._dialect import Arguments, Result

_PARTS = frozenset(("args", "kwargs", "sanitize_inputs_outputs"))  # The last is smolagents' own option.


def keyword_arguments(_key: str, text: str) -> Arguments | None:
    """Takes `{"args": [], "kwargs": {...}}` apart. Positional values have lost their names."""
    value = parse(text) if 'args"' in text else None
    if not (isinstance(value, dict) and isinstance(named := value.get("kwargs"), dict) and value.keys() <= _PARTS):
        return None
    if not (unnamed := value.get("args")):
        return Arguments(text_of(named))
    if not isinstance(unnamed, list):
        return None
    if len(unnamed) == 1 and not named:
        return Arguments(text_of(unnamed)[1:-1], bare=not isinstance(unnamed[0], dict))
    return Arguments(None)  # Any of them may be the one that a rule names.


def unquoted(text: str) -> str | None:
    """For a stack that writes every value as JSON, text too."""
    return value if text.startswith('"') and isinstance(value := parse(text), str) else None


def quoted_result(_key: str, text: str) -> Result | None:
    return None if (found := unquoted(text)) is None else Result(found)
