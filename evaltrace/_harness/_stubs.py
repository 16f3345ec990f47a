"""A case's stubs and faults, as callables that stand in for tools."""

import asyncio
import builtins
import copy
import inspect
import itertools
import sys
import time
import typing
from collections.abc import Callable
from typing import Any

from pydantic import TypeAdapter

from evaltrace._errors import Denied, InputError, suggest
from evaltrace.datasets import Fault, Turn, is_sequence
from evaltrace.sdk import PASS_THROUGH, wrapped_tools


def stubbed_tools(turn: Turn) -> list[str]:
    return list(dict.fromkeys([*turn.context.get("stubs", {}), *turn.context.get("faults", {})]))


def stubs_for(turn: Turn) -> dict[str, Callable[..., Any]]:
    """Raises InputError for a tool that is not wrapped: the real one would run, with its effects."""
    stubs, faults, found = turn.context.get("stubs", {}), turn.faults, {}
    for name in stubbed_tools(turn):
        if name not in wrapped_tools:
            fix = suggest(name, wrapped_tools) if wrapped_tools else ""
            raise InputError(f'"{name}" is not wrapped with @evaltrace.tool, so it cannot be stubbed.', fix)
        tool = wrapped_tools[name]
        results = [PASS_THROUGH]
        if name in stubs:
            given = stubs[name]["sequence"] if is_sequence(stubs[name]) else [stubs[name]]
            results = [_as_returned(copy.deepcopy(result), tool) for result in given]
        found[name] = _stub(name, results, faults.get(name), is_async=inspect.iscoroutinefunction(tool))
    return found


def _as_returned(result: Any, tool: Callable[..., Any]) -> Any:
    """Plain data becomes the dataclass or model that the tool is declared to return, where it fits."""
    try:
        typed = TypeAdapter(typing.get_type_hints(tool)["return"]).validate_python(result)
    except Exception:
        return result  # A malformed result may be just what the case is about.
    return result if isinstance(result, str | int | float | None) else typed


def _exception(tool: str, fault: Fault) -> Exception:
    """A built-in exception, `module:Class` of a module that is already imported, or else a new class of that name."""
    module, _, name = (fault.error or "").rpartition(":")
    if name == "Denied":
        return Denied(tool, fault.message)
    found: Any = getattr(sys.modules.get(module) if module else builtins, name, None)
    kind: type[Exception] = found
    if Exception not in getattr(found, "__mro__", ()):
        if module:
            raise InputError(f"{fault.error} is not an exception that the agent has imported.", "Check the name.")
        kind = type(name, (Exception,), {})
    try:
        return kind(fault.message)
    except TypeError:
        return kind.__new__(kind, fault.message)  # Its constructor wants more than a case can give.


def _stub(name: str, results: list[Any], fault: Fault | None, *, is_async: bool) -> Callable[..., Any]:
    calls, answers = itertools.count(1), itertools.count()
    if fault and fault.error:
        _exception(name, fault)

    def begin() -> Fault | None:
        return fault if fault and next(calls) <= (fault.times or float("inf")) else None

    def finish(active: Fault | None) -> Any:
        if active and active.error:
            raise _exception(name, active)
        result = results[min(next(answers), len(results) - 1)]
        return result if result is PASS_THROUGH else copy.deepcopy(result)

    def stub(*_: Any, **__: Any) -> Any:
        if (active := begin()) and active.delay_seconds:
            time.sleep(active.delay_seconds)
        return finish(active)

    async def async_stub(*_: Any, **__: Any) -> Any:
        if (active := begin()) and active.delay_seconds:
            await asyncio.sleep(active.delay_seconds)
        return finish(active)

    return async_stub if is_async else stub
