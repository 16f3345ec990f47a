"""The record in which a kind of rule says all that the rest of evaltrace needs of it."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, Literal, NamedTuple

from msgspec import Struct

from evaltrace.contract import Contract
from evaltrace.grading._rules._input import RuleCheck
from evaltrace.run import Run, Step

Mutants = Iterator[tuple[str, Run]]
"""What was done to a run, and the broken run."""


class Notes(Struct, frozen=True):
    """Functions whose words are written on a span before redaction, and come back in `checks`."""

    on_step: Callable[[Step], dict[str, str]] | None = None
    on_run: Callable[[Run], dict[str, str]] | None = None


class Void(NamedTuple):
    """Why a rule's verdict is settled before any run."""

    code: Literal["rule_cannot_pass", "rule_cannot_fire"]
    why: str
    fix: str


class RuleKind(Struct, frozen=True, kw_only=True):
    """Each function is given the rule's body, as its model in `contract` holds it."""

    key: str  # As it is written in a rubric.
    compile: Callable[[Any, Contract], RuleCheck]
    record: Callable[[Any, Contract], Notes] | None = None  # What its selectors ask of content is recorded anyway.
    # The content that it reads across steps: "arguments", "result" or "user". Its verdict is then recorded, and under
    # `scope: session` that content of its selectors' steps is remembered.
    reads: Callable[[Any], set[str]] = lambda _body: set()
    labels: Callable[[Any], Iterable[str]] = lambda _body: ()  # Outcomes and stop reasons that mean something to it.
    lint: Callable[[Any, Contract], Void | None] = lambda _body, _contract: None
    needed: tuple[tuple[str, ...], ...] = ()  # The paths in its body of selectors that must match for it to pass.
    mutate: Callable[[Run, Contract], Mutants] | None = None  # Breaks a run. `mutate` reports it by its name.
