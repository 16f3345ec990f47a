"""`step`, `capture` and `guard`: spans around a block of code."""

import functools
from collections.abc import Mapping
from types import TracebackType
from typing import TYPE_CHECKING, Any, Self, Unpack

from evaltrace import _names
from evaltrace._errors import Denied
from evaltrace.sdk import _state
from evaltrace.sdk._intercept import intercepting
from evaltrace.sdk._labels import Labels, label
from evaltrace.sdk._spec import Spec, tool_specs

if TYPE_CHECKING:
    from evaltrace.sdk._call import Call
    from evaltrace.sdk._runtime import Runtime

_spec = functools.lru_cache(512)(Spec)


class _Block:
    def __init__(self, spec: Spec) -> None:
        self._spec = spec
        self._call: Call | None = None
        self._open: list[Call | None] = []  # One object may be entered again inside itself.

    def _begin(self, runtime: "Runtime") -> "Call | None":
        return runtime.begin(self._spec, None, {})

    def __enter__(self) -> Self:
        self._call = self._begin(runtime) if (runtime := _state.runtime) else None
        self._open.append(self._call)
        if self._call:
            self._call.enter()
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        if call := self._open.pop():
            # In a generator that another task closes, the current context is that task's, and must be left alone.
            if call.encloses_current():
                call.leave()
            if error is None:
                call.end()
            else:
                call.raised(error)

    async def __aenter__(self) -> Self:
        return self.__enter__()

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self.__exit__(kind, error, traceback)


class StepBlock(_Block):
    def outcome(self, label: str) -> None:
        """Says which way the step went, for the edges whose `when` is this label."""
        if self._call and not self._call.ended:
            self._call.attributes[_names.OUTCOME] = str(label)


class Capture(_Block):
    def __init__(self, name: str, labels: Labels) -> None:
        super().__init__(_spec("workflow", name))
        self._labels = labels

    def __enter__(self) -> Self:
        super().__enter__()
        if self._call:
            label(**self._labels)
        return self

    @property
    def id(self) -> str:
        """The run's id, for `feedback`. It is empty before `configure`."""
        return self._call.host.run_id(self._call.group) if self._call else ""


class GuardedCall(_Block):
    def __init__(self, spec: Spec, arguments: Mapping[str, Any], given: dict[str, str | None]) -> None:
        super().__init__(spec)
        self._arguments, self._given = arguments, given

    def _begin(self, runtime: "Runtime") -> "Call | None":
        if intercepting.get() and self._spec.name in tool_specs:
            return None  # Only the decorator can put a stub in its place.
        call = runtime.begin(self._spec, (), dict(self._arguments), {k: str(v) for k, v in self._given.items() if v})
        if call:
            call.stands_in = True
        if call and call.interception:
            try:
                call.deny_effects()
            except Denied as denial:
                call.raised(denial)
                raise
        return call

    def result(self, value: Any, *, failed: bool = False) -> None:
        """Records what the tool returned, for the rules that read it. `failed`: it reports a failure."""
        if self._call and not self._call.ended:
            self._call.keep_result(value)
            if failed:
                self._call.attributes[_names.STATUS] = "error"


def guard(
    name: str, arguments: Mapping[str, Any], *, call_id: str | None = None, agent: str | None = None
) -> GuardedCall:
    """One call of a tool that cannot be decorated. Entering the block raises Denied if an enforced rule stops it.

    Use it with `with` or `async with`. `call_id` is the model's id for the call, and `agent` the agent that makes it.
    """
    return GuardedCall(
        tool_specs.get(name) or _spec("tool", str(name)), arguments, {_names.CALL_ID: call_id, _names.AGENT_NAME: agent}
    )


def step(name: str) -> StepBlock:
    """A step that is not a tool call, such as a routing decision. Use it with `with` or `async with`."""
    return StepBlock(_spec("step", str(name)))


def capture(name: str = "run", **labels: Unpack[Labels]) -> Capture:
    """Marks a block as one run, for an agent whose framework makes its own spans. It takes what `label` takes."""
    return Capture(str(name), labels)
