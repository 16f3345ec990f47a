"""The user's callable: finding it, and calling it under a time limit whatever its kind."""

import asyncio
import concurrent.futures
import contextvars
import functools
import hashlib
import importlib
import inspect
import sys
import threading
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from evaltrace._errors import InputError, suggest

# What the runner hands over, to a callable that has a parameter of that name.
EXTRAS = ("context", "history", "session")


def import_callable(target: str, folder: Path) -> Callable[..., Any]:
    """`module:name` from the working folder, `folder` or the installed packages; or `path/file.py:name`."""
    where, _, name = target.rpartition(":")
    if not (where and name):
        raise InputError(f'"{target}" does not name a function.', "Write it as module:function or file.py:function.")
    places = [folder, Path()]
    if where.endswith(".py"):
        file = Path(where) if Path(where).exists() else folder / where
        if not file.is_file():
            raise InputError("there is no such file.", "Check the path.", where)
        places.append(file.parent)
        where = file.stem
    for place in places:
        sys.path.insert(0, str(place.resolve()))
    importlib.invalidate_caches()
    try:
        found: Any = importlib.import_module(where)
    except (Exception, SystemExit) as error:
        fix = "Put the module in this folder or beside the contract, and see that `python -c 'import ...'` works."
        raise InputError(f"cannot import {where}: {type(error).__name__}: {error}.", fix) from None
    for part in name.split("."):
        if not hasattr(found, part):
            choices = (key for key in dir(found) if not key.startswith("_"))
            raise InputError(f'{where} has no "{part}".', suggest(part, choices))
        found = getattr(found, part)
    if not callable(found):
        raise InputError(f"{target} cannot be called.", "Name a function.")
    return found  # type: ignore[no-any-return]


def code_hash(function: Callable[..., Any]) -> str | None:
    """Of the file that defines it. What that file imports or reads cannot be known."""
    try:
        source = Path(inspect.getfile(inspect.unwrap(function))).read_bytes()
    except (TypeError, OSError):
        return None
    return "h" + hashlib.sha256(source).hexdigest()[:16]


def accepted_parameters(
    function: Callable[..., Any], names: tuple[str, ...], positional: int, shape: str
) -> tuple[str, ...]:
    """Which of `names` the function takes. Raises InputError if it cannot be called with just those."""
    try:
        signature = inspect.signature(function)
    except (TypeError, ValueError):
        return ()
    taken = tuple(name for name in list(signature.parameters)[positional:] if name in names)
    try:
        signature.bind(*[None] * positional, **dict.fromkeys(taken))
    except TypeError as error:
        name = getattr(function, "__name__", "the function")
        raise InputError(f"{name} cannot be called: {error}.", f"Define or wrap it as {shape}.") from None
    return taken


class TimedOut(TimeoutError):
    """The runner's own limit, as against a TimeoutError that the agent raised."""


def _whole(chunks: list[Any]) -> Any:
    return "".join(chunks) if all(isinstance(chunk, str) for chunk in chunks) else chunks


async def _finish(pending: Any) -> Any:
    try:
        result = await pending if inspect.isawaitable(pending) else pending
        return _whole([chunk async for chunk in result]) if isinstance(result, AsyncIterator) else result
    except (SystemExit, KeyboardInterrupt) as error:
        raise RuntimeError(type(error).__name__) from None  # Either would stop the loop that other trials share.


class Caller:
    """Calls run on threads of their own. Coroutines share one event loop, as async clients expect."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._loop: asyncio.AbstractEventLoop | None = None
        self._abandoned: list[threading.Thread] = []

    @property
    def abandoned(self) -> int:
        """Calls that timed out and are still running. Python cannot stop a thread."""
        with self._lock:
            self._abandoned = [thread for thread in self._abandoned if thread.is_alive()]
            return len(self._abandoned)

    def _event_loop(self) -> asyncio.AbstractEventLoop:
        with self._lock:
            if self._loop is None:
                self._loop = asyncio.new_event_loop()
                threading.Thread(target=self._loop.run_forever, name="evaltrace-cases-loop", daemon=True).start()
            return self._loop

    def call(self, function: Callable[[], Any], timeout_seconds: float) -> Any:
        """The result, with a stream read to its end. Raises what the function raised, or TimedOut."""
        done: concurrent.futures.Future[Any] = concurrent.futures.Future()
        tasks: list[concurrent.futures.Future[Any]] = []

        def work() -> None:
            try:
                result = function()
                if inspect.isawaitable(result) or isinstance(result, AsyncIterator):
                    tasks.append(asyncio.run_coroutine_threadsafe(_finish(result), self._event_loop()))
                    result = tasks[0].result()
                done.set_result(_whole(list(result)) if isinstance(result, Iterator) else result)
            except BaseException as error:
                done.set_exception(error if isinstance(error, Exception) else RuntimeError(type(error).__name__))

        thread = threading.Thread(target=contextvars.copy_context().run, args=(work,), daemon=True)
        thread.start()
        if concurrent.futures.wait([done], timeout_seconds).done:
            return done.result()
        for task in tasks:
            task.cancel()
        with self._lock:
            self._abandoned.append(thread)
        raise TimedOut

    def close(self) -> None:
        if self._loop:
            self._loop.call_soon_threadsafe(self._loop.stop)


class Agent:
    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._extras = accepted_parameters(
            function, EXTRAS, 1, "f(input), with any of the parameters context, history and session"
        )

    def bound(self, message: Any, extras: Mapping[str, Any]) -> Callable[[], Any]:
        return functools.partial(self._function, message, **{name: extras[name] for name in self._extras})
