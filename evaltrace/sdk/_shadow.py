"""`shadow`: a candidate answers real requests in the background, and nobody sees its answers."""

import asyncio
import collections
import contextlib
import contextvars
import copy
import functools
import inspect
import os
import random
import threading
import time
from collections.abc import Callable, Collection, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar, cast

from evaltrace import _diagnostics, _names
from evaltrace._errors import InputError
from evaltrace.run import Run, Step
from evaltrace.sdk import _state
from evaltrace.sdk._blocks import capture
from evaltrace.sdk._enforce._enforcer import foreseeable, unwrapped_tools
from evaltrace.sdk._intercept import PASS_THROUGH, intercept, intercepting
from evaltrace.sdk._labels import label
from evaltrace.sdk._snapshot import snapshot
from evaltrace.sdk._spec import tool_specs, wrapped_tools

if TYPE_CHECKING:
    from evaltrace.sdk._runtime import Runtime

F = TypeVar("F", bound=Callable[..., Any])
_Function = Callable[..., Any]
_SESSION_PREFIX = "shadow:"
_random = random.Random()  # Our own, so that an app that seeds the shared one gets the same numbers as before.


class _Request(NamedTuple):
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    session: str | None
    turn: int | None
    slices: Mapping[str, str]
    replayed: bool


def _tripwire(runtime: "Runtime", name: str, /, *args: Any, **kwargs: Any) -> Any:
    """A denied call passes `never`. Live, this one would have run, so it has to count as a call that failed."""
    call = Step(id="", name=name, start_ns=0, end_ns=0, arguments=snapshot(tool_specs[name].arguments(args, kwargs)))
    if found := runtime.engine.grader.objection(foreseeable(runtime.contract, "never"), Run(id="", steps=(call,))):
        raise PermissionError(f"{name} was not run: the rule {found[0]} forbids it")
    return PASS_THROUGH


async def _finish(result: Any, timeout_seconds: float) -> None:
    async with asyncio.timeout(timeout_seconds):
        result = await result if inspect.isawaitable(result) else result
        if inspect.isasyncgen(result):
            async for _ in result:
                await asyncio.sleep(0)  # A stream that never waits could not be timed out.


class Shadow:
    """What `evaltrace.shadow` returns. No method raises into the app, and only `replay` and `wait` wait."""

    def __init__(
        self, candidate: _Function, stubs: Mapping[str, _Function], replaced: Collection[str], sample: float,
        workers: int, queue_size: int, timeout_seconds: float,
    ) -> None:  # fmt: skip
        self._candidate, self._stubs, self._replaced, self._sample = candidate, dict(stubs), set(replaced), sample
        self._workers, self._queue_size, self._timeout_seconds = workers, queue_size, timeout_seconds
        self._reset()

    def _reset(self) -> None:
        self._pid, self._running, self._changed = os.getpid(), 0, threading.Condition()
        self._queue: collections.deque[_Request] = collections.deque()

    def __call__(self, live: F) -> F:
        """As a decorator: the candidate gets each request that the live function gets."""
        if inspect.isgeneratorfunction(live) or inspect.isasyncgenfunction(live):
            raise TypeError("a generator cannot be decorated with shadow; call .submit(...) inside it")

        async def awaited(*args: Any, **kwargs: Any) -> Any:
            self.submit(*args, **kwargs)
            return await live(*args, **kwargs)

        def called(*args: Any, **kwargs: Any) -> Any:
            self.submit(*args, **kwargs)
            return live(*args, **kwargs)

        return cast(F, functools.wraps(live)(awaited if inspect.iscoroutinefunction(live) else called))

    def submit(self, /, *args: Any, **kwargs: Any) -> bool:
        """Queues a copy of one request. Inside a run it takes that run's session and slices. False: not queued."""
        return _random.random() < self._sample and self._offer(args, kwargs, None)

    def replay(self, /, *args: Any, slices: Mapping[str, str], **kwargs: Any) -> bool:
        """Queues a saved case, and waits for room. It counts toward its stratum, and is shown apart from live runs."""
        return self._offer(args, kwargs, slices)

    def wait(self, timeout_seconds: float = 60) -> bool:
        """True once every queued request has run."""
        with self._changed:
            return self._changed.wait_for(lambda: not self._running or self._pid != os.getpid(), timeout_seconds)

    def _refusal(self, runtime: "Runtime") -> InputError | None:
        named = dict.fromkeys([*unwrapped_tools(runtime.contract), *self._stubs])
        if loose := [name for name in named if name not in wrapped_tools and name not in self._replaced]:
            fix = (
                "Wrap each with @evaltrace.tool first. If the candidate has a harmless one, name it in replaced=[...]."
            )
            return InputError(f"shadow could not stop or stub {', '.join(loose)}.", fix)
        if not runtime.follow_threads:
            return InputError("shadow could not stop a tool in another thread.", "Remove follow_threads=False.")
        return None

    def _offer(self, args: tuple[Any, ...], kwargs: dict[str, Any], slices: Mapping[str, str] | None) -> bool:
        # Unconfigured, no tool would be stopped. Intercepted, this is already a shadow run or a test case.
        if (runtime := _state.runtime) is None or intercepting.get():
            return False
        try:
            if refusal := self._refusal(runtime):
                _diagnostics.warn("the candidate is not being shadowed", cause=f"{refusal.cause} {refusal.fix}")
                return False
            if self._pid != os.getpid():
                self._reset()  # The parent keeps what it had queued.
            if self._has_room(0 if slices is None else self._timeout_seconds):
                return self._put(runtime, args, kwargs, slices)
            runtime.engine.monitor.dropped("shadow_busy", 1)
        except Exception as error:
            message = "a request was not shadowed; give submit() only arguments that can be deep-copied"
            _diagnostics.warn(message, error=type(error).__name__)
        return False

    def _has_room(self, timeout_seconds: float) -> bool:
        with self._changed:
            return self._changed.wait_for(lambda: len(self._queue) < self._queue_size, timeout_seconds)

    def _put(
        self, runtime: "Runtime", args: tuple[Any, ...], kwargs: dict[str, Any], slices: Mapping[str, str] | None
    ) -> bool:
        live = dict(group.attributes) if slices is None and (group := runtime.current_group()) else {}
        prefix = _names.SLICE_PREFIX
        own = {key.removeprefix(prefix): value for key, value in live.items() if key.startswith(prefix)}
        # Copied now: neither build may see what the other does to the arguments.
        args, kwargs = copy.deepcopy((args, kwargs))
        session, turn = live.get(_names.SESSION), live.get(_names.TURN)
        request = _Request(args, kwargs, session, turn, dict(slices or own), replayed=slices is not None)
        with self._changed:
            if self._running < self._workers:
                # Started from an empty context, so that the thread is no part of the live run.
                contextvars.Context().run(
                    threading.Thread(target=self._work, name="evaltrace-shadow", daemon=True).start
                )
                self._running += 1
            self._queue.append(request)
        return True

    def _work(self) -> None:
        while True:
            with self._changed:
                request = self._queue.popleft() if self._queue else None
                self._running -= request is None
                self._changed.notify_all()
            if request is None:
                return
            # The run's span has recorded whatever the candidate raised, SystemExit included.
            with contextlib.suppress(BaseException):
                contextvars.Context().run(self._run, request)

    def _run(self, request: _Request) -> None:
        if (runtime := _state.runtime) is None or self._refusal(runtime):
            return
        stubs = {name: functools.partial(_tripwire, runtime, name) for name in list(wrapped_tools)} | self._stubs
        variant = runtime.contract.rollout.shadow
        session = request.session and _SESSION_PREFIX + request.session
        run = capture("shadow", variant=variant, stage="shadow", session=session, turn=request.turn)
        with intercept(stubs=stubs, deny_effects=True), run:
            try:
                self._answer(request)
            finally:
                # The candidate may label itself as it would live. It must not count as live, or join a live session.
                group = runtime.current_group()
                session = group.attributes.get(_names.SESSION) if group else None
                label(
                    variant=variant,
                    stage="shadow",
                    session=session and _SESSION_PREFIX + session.removeprefix(_SESSION_PREFIX),
                    slices=request.slices,
                    replayed=request.replayed or None,
                )

    def _answer(self, request: _Request) -> None:
        deadline = time.monotonic() + self._timeout_seconds
        result = self._candidate(*request.args, **request.kwargs)
        if inspect.isawaitable(result) or inspect.isasyncgen(result):
            asyncio.run(_finish(result, self._timeout_seconds))
        elif inspect.isgenerator(result):
            with contextlib.closing(result):
                for _ in result:
                    if time.monotonic() > deadline:
                        raise TimeoutError


def shadow(
    candidate: Callable[..., Any],
    *,
    stubs: Mapping[str, Callable[..., Any]] | None = None,
    replaced: Collection[str] = (),
    sample: float = 1.0,
    workers: int = 2,
    queue_size: int = 100,
    timeout_seconds: float = 120,
) -> Shadow:
    """Runs `candidate` on copies of real requests, in background threads, as the variant "shadow".

    A tool above `read` raises Denied unless `stubs` has a stand-in for it. `replaced` names unwrapped tools that the
    candidate holds harmless versions of. Raises InputError if the contract has a tool that could not be stopped;
    before `configure`, that is checked at each request instead.
    """
    if not callable(candidate) or not all(map(callable, (stubs or {}).values())):
        raise InputError("the candidate and each stub must be a function.", "Pass the function; do not call it.")
    if not (0 <= sample <= 1 and workers >= 1 and queue_size >= 1 and timeout_seconds > 0):
        raise InputError("a limit of shadow() is out of range.", "`sample` is from 0 to 1; the others are above 0.")
    names = [replaced] if isinstance(replaced, str) else replaced
    made = Shadow(candidate, stubs or {}, names, sample, workers, queue_size, timeout_seconds)
    if _state.runtime and (refusal := made._refusal(_state.runtime)):
        raise refusal
    return made
