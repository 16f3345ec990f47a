"""Selectors: which steps a rule is about."""

import fnmatch
import functools
import re
from collections.abc import Callable
from typing import Annotated, Any, Self

from pydantic import AfterValidator, Field, model_validator

from evaltrace._errors import suggest
from evaltrace._schema import Invalid, Many, Model, Path, Text
from evaltrace.contract._expressions import Expression, expression
from evaltrace.contract._graph import Tier
from evaltrace.redaction import valid_pattern
from evaltrace.run import Status

_NUMBER = (int | float, "a number")
_OPERANDS: dict[str, tuple[Any, str]] = {
    "$eq": (object, ""), "$not": (object, ""), "$contains": (object, ""), "$in": (list, "a list"),
    "$gt": _NUMBER, "$gte": _NUMBER, "$lt": _NUMBER, "$lte": _NUMBER,
    "$matches": (str, "an RE2 pattern"), "$exists": (bool, "true or false"),
}  # fmt: skip
_COMPARISON = re.compile(r"\s*(>=|<=|>|<)\s*-?[\d.]+\s*")
_SIGNS = {">": "$gt", ">=": "$gte", "<": "$lt", "<=": "$lte"}


def _check_operator(name: str, operand: Any, at: Path) -> None:
    if name not in _OPERANDS:
        raise Invalid(f'unknown operator "{name}".', suggest(name, _OPERANDS), *at)
    kind, words = _OPERANDS[name]
    if not isinstance(operand, kind):
        raise Invalid(f"`{name}` has the wrong type.", f"Give it {words}.", *at)
    if name == "$matches":
        valid_pattern(operand)


def _valid_match(pattern: Any, at: Path = ()) -> Any:
    if isinstance(pattern, list):
        for index, item in enumerate(pattern):
            _valid_match(item, (*at, index))
    elif isinstance(pattern, str) and (found := _COMPARISON.fullmatch(pattern)):
        fix = f'Write {{{_SIGNS[found[1]]}: {pattern[found.end(1) :].strip()}}}, or put it under "$eq" if it is text.'
        raise Invalid(f'"{pattern}" looks like a comparison.', fix, *at)
    elif isinstance(pattern, dict):
        for key, value in pattern.items():
            if str(key).startswith("$"):
                _check_operator(key, value, (*at, key))
            elif at and all(f"${name}" in _OPERANDS for name in pattern):
                # Read as a field it would never match, and a `never` rule would pass for ever.
                fix = f'Write "${key}", or put the mapping under "$eq" if it is a value.'
                raise Invalid(f'"{key}" looks like an operator.', fix, *at, key)
            if key != "$eq" and not (key in ("$contains", "$matches") and isinstance(value, str)):
                _valid_match(value, (*at, key))
    return pattern


def compiled(text: str, variables: tuple[str, ...], key: str) -> Expression:
    try:
        return expression(text, variables)
    except Invalid as error:
        raise Invalid(error.cause, error.fix, key) from None


@functools.lru_cache(1024)
def _pattern(name: str) -> Callable[[str], object]:
    return re.compile(fnmatch.translate(re.sub(r"[?[]", r"[\g<0>]", name))).match


def fits(pattern: str, name: str) -> bool:
    """In a selector's name, `*` stands for any text."""
    return pattern == name or ("*" in pattern and bool(_pattern(pattern)(name)))


class Selector(Model):
    """A name, a list of names, or a mapping. Without `status` it matches the steps that ran."""

    node: Many[Text] = ()
    tier: Many[Tier] = ()
    status: Many[Status] = ()
    outcome: Many[Text] = ()
    agent: Many[Text] = Field((), description="The innermost agent above the step.")
    args: Annotated[dict[str, Any] | None, AfterValidator(lambda value: _valid_match(value))] = None
    result: Annotated[Any, AfterValidator(lambda value: _valid_match(value))] = None
    where: Text | None = Field(None, description="A CEL expression over `args`, `result` and `labels`.")

    @functools.cached_property
    def condition(self) -> Expression | None:
        """`call` is for a guard's needs, and `Rule` refuses it elsewhere."""
        return None if self.where is None else compiled(self.where, ("args", "result", "labels", "call"), "where")

    @property
    def is_foreseeable(self) -> bool:
        """Whether it can be told before a call that the call will match."""
        reads_result = self.result is not None or (self.condition and "result" in self.condition.reads)
        return not (reads_result or self.outcome) and "ok" in (self.status or ("ok",))

    @property
    def is_empty(self) -> bool:
        given = (self.condition, self.node, self.tier, self.status, self.outcome, self.agent, self.args)
        return not any(given) and self.result is None

    @classmethod
    def expand(cls, data: Any) -> Any:
        if isinstance(data, bool) or (isinstance(data, list) and any(isinstance(item, dict) for item in data)):
            raise Invalid("this is not a selector.", "Give a name, a list of names, or one mapping: {tier: execute}.")
        return {"node": data} if isinstance(data, str | list | tuple) else data

    @model_validator(mode="after")
    def _selects(self) -> Self:
        if self.is_empty:
            raise Invalid("this selector is empty.", "Give a step's name, or a `node`, `tier` or `status`.")
        return self
