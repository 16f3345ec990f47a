"""The rules that state a policy: guard, origin, never_after, limit and no_loop."""

import functools
import re
from typing import Self

from pydantic import Field, model_validator

from evaltrace._schema import Invalid, Many, Model, Text
from evaltrace.contract._expressions import Expression
from evaltrace.contract._selector import Selector, compiled

USER = Selector.model_construct(node=("user",))
_GIVEN = ("args", "labels", "user")
_RESERVED = (*_GIVEN, "result", "call", "true", "false", "null", "in")


class Guard(Model):
    step: Selector
    needs: dict[str, Selector] = Field({}, description="By name, the steps that must have succeeded before it.")
    allow: Text = Field("", description="A CEL expression over `args`, `labels`, `user` and the needs.")

    @functools.cached_property
    def condition(self) -> Expression | None:
        return compiled(self.allow, (*_GIVEN, *self.needs), "allow") if self.allow else None

    @model_validator(mode="after")
    def _can_fail(self) -> Self:
        for name in self.needs:
            if name in _RESERVED or not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
                raise Invalid(f'"{name}" cannot name a need.', "Use another word, of letters and `_`.", "needs", name)
        if not (self.condition or self.needs):
            raise Invalid("this guard allows every call.", "Add `allow` or `needs`.")
        return self


class Origin(Model):
    step: Selector
    args: Many[Text] = Field(min_length=1, description="Paths in the arguments, such as `items.id`.")
    sources: Many[Selector] = Field(alias="from", min_length=1, description="Steps, and `user` for the user's words.")


class Limit(Model):
    step: Selector
    max: float = Field(ge=0)
    sum: Text | None = Field(None, min_length=1, description="The path of an argument to add up, rather than count.")


class NoLoop(Model):
    max: int = Field(ge=1, description="How often one call may occur.")
