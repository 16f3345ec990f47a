"""Stubbing and denying wrapped tools, for shadow runs and test cases."""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from contextvars import ContextVar
from typing import Any, NamedTuple

PASS_THROUGH: Any = object()
"""What a stub returns to have the real tool run after all."""


class Interception(NamedTuple):
    stubs: Mapping[str, Callable[..., Any]]
    deny_effects: bool


intercepting: ContextVar[Interception | None] = ContextVar("evaltrace.interception", default=None)


@contextlib.contextmanager
def intercept(*, stubs: Mapping[str, Callable[..., Any]] | None = None, deny_effects: bool = False) -> Iterator[None]:
    """A stub runs in its tool's place and span. With `deny_effects`, any other tool above `read` raises Denied.

    It holds for the tasks and threads started inside it. An inner block cannot lift an outer one's denial.
    """
    outer = intercepting.get() or Interception({}, deny_effects=False)
    token = intercepting.set(Interception({**outer.stubs, **(stubs or {})}, deny_effects or outer.deny_effects))
    try:
        yield
    finally:
        intercepting.reset(token)
