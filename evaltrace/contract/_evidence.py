"""The `evidence` section: where an undecorated run's retrieved and cited ids are."""

from typing import Self

from pydantic import Field, model_validator

from evaltrace._schema import Invalid, Many, Model, Text
from evaltrace.redaction import Pattern


class Source(Model):
    """A place that holds ids. Without `node`: every tool's result for `retrieved`, the run's output for `cited`."""

    node: Text | None = None
    path: Text | None = Field(None, description="Keys joined by dots, such as documents.id. Lists are walked.")
    pattern: Pattern | None = Field(None, description="An RE2 pattern. Its first group, if it has one, is the id.")

    @model_validator(mode="after")
    def _says_where(self) -> Self:
        if not (self.node or self.path or self.pattern):
            raise Invalid("this source does not say where the ids are.", "Give it a `node`, `path` or `pattern`.")
        return self


class Evidence(Model):
    retrieved: Many[Source] = ()
    cited: Many[Source] = ()
