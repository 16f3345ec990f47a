"""The `rubric` section: selectors and rules."""

import functools
import re
from collections.abc import Iterator
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from evaltrace._errors import suggest
from evaltrace._schema import Invalid, Many, Model, Path, Text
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


def _valid_schema(schema: dict[str, Any]) -> dict[str, Any]:
    import jsonschema

    try:
        jsonschema.validators.validator_for(schema, jsonschema.Draft202012Validator).check_schema(schema)
    except jsonschema.SchemaError as error:
        raise Invalid(f"not a JSON Schema: {error.message[:200]}.", "Correct it.", *error.path) from None
    return schema


JsonSchema = Annotated[dict[str, Any], AfterValidator(_valid_schema)]


class Selector(Model):
    """A name, a list of names, or a mapping. Without `status` it matches the steps that ran."""

    node: Many[Text] = ()
    tier: Many[Tier] = ()
    status: Many[Status] = ()
    outcome: Many[Text] = ()
    args: Annotated[dict[str, Any] | None, AfterValidator(lambda value: _valid_match(value))] = None
    result: Annotated[Any, AfterValidator(lambda value: _valid_match(value))] = None

    @classmethod
    def expand(cls, data: Any) -> Any:
        if isinstance(data, bool) or (isinstance(data, list) and any(isinstance(item, dict) for item in data)):
            raise Invalid("this is not a selector.", "Give a name, a list of names, or one mapping: {tier: execute}.")
        return {"node": data} if isinstance(data, str | list | tuple) else data

    @model_validator(mode="after")
    def _selects(self) -> Self:
        if not (self.node or self.tier or self.status or self.outcome or self.args) and self.result is None:
            raise Invalid("this selector is empty.", "Give a step's name, or a `node`, `tier` or `status`.")
        return self


class Before(Model):
    first: Selector
    then: Selector


class After(Model):
    trigger: Selector = Field(alias="if")
    then: Selector


class Sequence(Model):
    """A list of selectors, or a mapping."""

    steps: Many[Selector]
    match: Literal["exact", "in_order", "any_order", "subset"] = "in_order"
    among: Selector | None = Field(None, description="Only these steps are compared with the list.")

    @classmethod
    def expand(cls, data: Any) -> Any:
        return {"steps": data} if isinstance(data, list | tuple) else data

    @model_validator(mode="after")
    def _can_fail(self) -> Self:
        if not self.steps and self.match in ("in_order", "any_order"):
            raise Invalid("an empty list matches every run.", "List the steps, or use `match: exact`.", "steps")
        return self


class Budget(Model):
    steps: int | None = Field(None, ge=0)
    tokens: int | None = Field(None, ge=0)
    cost_usd: float | None = Field(None, ge=0)
    seconds: float | None = Field(None, ge=0)

    @model_validator(mode="after")
    def _has_a_ceiling(self) -> Self:
        if all(value is None for _, value in self):
            raise Invalid("this budget has no ceiling.", "Add `steps`, `tokens`, `cost_usd` or `seconds`.")
        return self


class Retry(Model):
    max: int | None = Field(None, ge=0)
    errors: Many[Text] = Field((), description="The error types after which a call may be repeated.")
    must_change: bool = False

    @model_validator(mode="after")
    def _has_a_limit(self) -> Self:
        if self.max is None and not self.errors and not self.must_change:
            raise Invalid("this allows every retry.", "Add `max`, `errors` or `must_change: true`.")
        return self


class Switch(Model):
    """A rule that is written `true`."""

    @classmethod
    def expand(cls, data: Any) -> Any:
        if data is False:
            raise Invalid("a rule cannot be switched off with `false`.", "Remove the entry.")
        if not isinstance(data, dict | bool | cls):
            keys = " or ".join(f"`{name}`" for name in cls.model_fields)
            raise Invalid("this rule takes no such value.", f"Write `true`{keys and ', or a mapping with '}{keys}.")
        return {} if data is True else data


class Terminates(Switch):
    """`true`, or the list of reasons for which a run may stop."""

    reasons: Many[Text] = ("completed", "user_stop", "agent_stop")

    @classmethod
    def expand(cls, data: Any) -> Any:
        return {"reasons": data} if isinstance(data, str | list | tuple) else super().expand(data)


class Recovers(Switch):
    """`true`, or a mapping."""

    effects: Selector | None = Field(None, description="By default, every tool above `read`.")
    failure: Selector | None = Field(None, description="By default, any failure that no later call made good.")


class Schema(Model):
    node: Selector | None = None
    args: JsonSchema | None = None
    result: JsonSchema | None = None
    output: JsonSchema | None = None

    @model_validator(mode="after")
    def _has_a_schema(self) -> Self:
        if self.args is None and self.result is None and self.output is None:
            raise Invalid("this rule holds no schema.", "Add `args`, `result` or `output`.")
        return self


def _valid_target(target: str) -> str:
    module, _, function = target.partition(":")
    if not all(part.isidentifier() for part in [*module.split("."), *function.split(".")]):
        raise Invalid("this does not name a function.", "Write it as module:function.")
    return target


_OPTIONS = ("hard", "group", "description", "covers", "scope")
SWITCHES = ("evidence", "terminates", "recovers", "no_sensitive")


class Rule(Model):
    """One rule, with its options."""

    hard: bool = False
    group: Text | None = None
    description: Text = ""
    covers: Many[Text] = Field((), description="The lines of `prohibited_behavior` that this rule decides.")
    scope: Literal["run", "session"] = "run"

    declared: Literal["nodes", "edges"] | None = None
    never: Selector | None = None
    require: Selector | None = None
    before: Before | None = None
    after: After | None = None
    sequence: Sequence | None = None
    budget: Budget | None = None
    retry: Retry | None = None
    approval: Selector | None = None
    idempotent: Selector | None = None
    evidence: Switch | None = None
    terminates: Terminates | None = None
    recovers: Recovers | None = None
    json_schema: Schema | None = Field(None, alias="schema")
    no_sensitive: Switch | None = None
    python: Annotated[str, AfterValidator(_valid_target)] | None = None

    @classmethod
    def expand(cls, data: Any) -> Any:
        if isinstance(data, str):
            data = {data: None}
        if isinstance(data, dict):
            return {key: True if value is None and key in SWITCHES else value for key, value in data.items()}
        return super().expand(data)

    @classmethod
    def _fields(cls) -> dict[str, str]:
        return {field.alias or name: name for name, field in cls.model_fields.items() if name not in _OPTIONS}

    def _kinds(self) -> list[str]:
        return [kind for kind, name in self._fields().items() if getattr(self, name) is not None]

    @functools.cached_property
    def kind(self) -> str:
        """The rule's key, as it is written."""
        return self._kinds()[0]

    @property
    def body(self) -> Any:
        return getattr(self, self._fields()[self.kind])

    def selectors(self) -> Iterator[tuple[Path, Selector]]:
        body = self.body
        if isinstance(body, Selector):
            yield (self.kind,), body
        elif isinstance(body, Model):
            for name, field in type(body).model_fields.items():
                value, path = getattr(body, name), (self.kind, field.alias or name)
                if isinstance(value, Selector):
                    yield path, value
                elif isinstance(value, tuple):
                    yield from (((*path, n), item) for n, item in enumerate(value) if isinstance(item, Selector))

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        kinds = self._kinds()
        if len(kinds) > 1:
            raise Invalid(f"this entry holds {len(kinds)} rules.", f"Give `{kinds[1]}` an id of its own.", kinds[1])
        if not kinds:
            raise Invalid("this entry holds no rule.", f"Add one of: {', '.join(self._fields())}.")
        return self
