"""`tool` and `agent`."""

import functools
from collections.abc import Callable, Collection
from typing import Any, TypeVar, overload

from evaltrace.sdk._spec import Kind, Spec, tool_specs, wrapped_tools
from evaltrace.sdk._wrappers import wrapper_for

F = TypeVar("F", bound=Callable[..., Any])


def _wrap(function: Any, kind: Kind, name: str | None, **options: Any) -> Any:
    if isinstance(function, staticmethod | classmethod):
        return type(function)(_wrap(function.__func__, kind, name, **options))
    if not callable(function):
        raise TypeError(f'evaltrace.{kind} takes a function. To set a name, write @evaltrace.{kind}(name="...").')
    name = name or getattr(getattr(function, "func", function), "__name__", type(function).__name__)
    spec = Spec(kind, str(name), function, **options)
    if kind == "tool":
        wrapped_tools[spec.name], tool_specs[spec.name] = function, spec
    cache = [part for part in ("cache_clear", "cache_info") if hasattr(type(function), part)]
    return functools.wraps(function, (*functools.WRAPPER_ASSIGNMENTS, *cache))(wrapper_for(function, spec))


@overload
def tool(
    function: F, /, *, name: str | None = ..., schema_version: str | None = ..., idempotency_key: str | None = ...,
    ignore: Collection[str] = ...,
) -> F: ...  # fmt: skip
@overload
def tool(
    *, name: str | None = ..., schema_version: str | None = ..., idempotency_key: str | None = ...,
    ignore: Collection[str] = ...,
) -> Callable[[F], F]: ...  # fmt: skip
def tool(
    function: Any = None,
    /,
    *,
    name: str | None = None,
    schema_version: str | None = None,
    idempotency_key: str | None = None,
    ignore: Collection[str] = (),
) -> Any:
    """Makes each call a step of the current run. The tool's tier comes from the contract.

    `idempotency_key` names the parameter that holds the key. `ignore` names parameters that are not the call's
    arguments, such as a database connection.
    """
    options = {"schema_version": schema_version, "idempotency_key": idempotency_key, "ignore": ignore}
    wrap: Callable[[Any], Any] = functools.partial(_wrap, kind="tool", name=name, **options)
    return wrap if function is None else wrap(function)


@overload
def agent(function: F, /, *, name: str | None = ..., ignore: Collection[str] = ..., feature: str | None = ...) -> F: ...
@overload
def agent(*, name: str | None = ..., ignore: Collection[str] = ..., feature: str | None = ...) -> Callable[[F], F]: ...
def agent(
    function: Any = None, /, *, name: str | None = None, ignore: Collection[str] = (), feature: str | None = None
) -> Any:
    """Makes each call a run, or part of the run that it is called in. `feature` chooses among several contracts."""
    wrap = functools.partial(_wrap, kind="agent", name=name, ignore=ignore, feature=feature)
    return wrap if function is None else wrap(function)
