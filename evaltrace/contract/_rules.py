"""The `rubric` section: selectors and rules."""

import functools
from collections.abc import Iterator
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from evaltrace._schema import Invalid, Many, Model, Path, Text
from evaltrace.contract._policies import USER, Guard, Limit, NoLoop, Origin
from evaltrace.contract._selector import Selector


def _valid_schema(schema: dict[str, Any]) -> dict[str, Any]:
    import jsonschema

    try:
        jsonschema.validators.validator_for(schema, jsonschema.Draft202012Validator).check_schema(schema)
    except jsonschema.SchemaError as error:
        raise Invalid(f"not a JSON Schema: {error.message[:200]}.", "Correct it.", *error.path) from None
    return schema


JsonSchema = Annotated[dict[str, Any], AfterValidator(_valid_schema)]


class Before(Model):
    first: Selector
    then: Selector


class After(Model):
    trigger: Selector = Field(alias="if")
    then: Selector


class Place(Selector):
    """A place in a sequence: one step, or a group of steps that have no order among themselves."""

    parallel: Many[Selector] = ()

    @property
    def is_empty(self) -> bool:
        if self.parallel and not super().is_empty:
            raise Invalid("a group of parallel steps takes no other key.", "Move it into the group's selectors.")
        return not self.parallel and super().is_empty


class Sequence(Model):
    """A list of selectors, or a mapping."""

    steps: Many[Place]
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


_OPTIONS = ("hard", "group", "description", "covers", "scope", "enforce")
# The rules that can be decided before a call, each with the path of the selector for the calls that it may stop.
_TARGETS: dict[str, Path | None] = {
    "never": (), "approval": (), "before": ("then",), "never_after": ("then",), "guard": ("step",), "origin": ("step",),
    "limit": ("step",), "no_loop": None, "budget": None,
}  # fmt: skip
SWITCHES = ("evidence", "terminates", "recovers", "no_sensitive")


def _selectors_in(value: Any, path: Path) -> Iterator[tuple[Path, Selector]]:
    if isinstance(value, Selector) and not getattr(value, "parallel", ()):
        yield path, value
    elif isinstance(value, Model):
        for name, field in type(value).model_fields.items():
            yield from _selectors_in(getattr(value, name), (*path, field.alias or name))
    elif isinstance(value, tuple | dict):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _selectors_in(item, (*path, key)) if isinstance(item, Selector) else ()


class Rule(Model):
    """One rule, with its options."""

    hard: bool = False
    group: Text | None = None
    description: Text = ""
    covers: Many[Text] = Field((), description="The lines of `prohibited_behavior` that this rule decides.")
    scope: Literal["run", "session"] = "run"
    enforce: bool = Field(False, description="Stop a call that would break this rule.")

    declared: Literal["nodes", "edges"] | None = None
    never: Selector | None = None
    require: Selector | None = None
    before: Before | None = None
    after: After | None = None
    never_after: Before | None = None
    guard: Guard | None = None
    origin: Origin | None = None
    limit: Limit | None = None
    no_loop: NoLoop | None = None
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
        found = _selectors_in(self.body, (self.kind,))
        return ((path, one) for path, one in found if not (path[:2] == ("origin", "from") and one == USER))

    @functools.cached_property
    def target(self) -> Selector | None:
        """The calls that it could stop. None: any."""
        return next((one for path, one in self.selectors() if path[1:] == _TARGETS.get(self.kind)), None)

    def _check_enforceable(self) -> None:
        if self.kind not in _TARGETS:
            fix = f"Remove `enforce`. It works on: {', '.join(_TARGETS)}."
            raise Invalid(f"`{self.kind}` cannot be decided before a call.", fix, "enforce")
        if self.budget and self.budget.model_dump(exclude_none=True).keys() != {"steps"}:
            raise Invalid(
                "only a budget of `steps` is known before a call.", "Give the others a rule of their own.", "enforce"
            )
        if self.target and not self.target.is_foreseeable:
            cause = "this rule rests on how the call ends, which is not known before it."
            raise Invalid(cause, "Remove `enforce`, or select by name, tier, agent and arguments.", "enforce")

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        kinds = self._kinds()
        if len(kinds) > 1:
            raise Invalid(f"this entry holds {len(kinds)} rules.", f"Give `{kinds[1]}` an id of its own.", kinds[1])
        if not kinds:
            raise Invalid("this entry holds no rule.", f"Add one of: {', '.join(self._fields())}.")
        for path, selector in self.selectors():
            if selector.condition and "call" in selector.condition.reads and path[:2] != ("guard", "needs"):
                raise Invalid("`call` is known only under a guard's `needs`.", "Write `args` here.", *path, "where")
        if self.enforce:
            self._check_enforceable()
        return self
