"""A stream that is an object, such as a model SDK's, handed on so that its run lasts until it has been read."""

import contextlib
import functools
import inspect
import io
import types
import weakref
from collections.abc import Awaitable, Callable
from typing import Any

from evaltrace.sdk._stream import Stream

_MANAGERS = (contextlib._GeneratorContextManager, contextlib._AsyncGeneratorContextManager)
_ITERATING = frozenset(("__iter__", "__aiter__"))
_NEXT = frozenset(("__next__", "__anext__", "send", "asend", "throw", "athrow"))
_ENTERING = frozenset(("__enter__", "__aenter__"))
_CLOSING = frozenset(("__exit__", "__aexit__", "close", "aclose"))
_AWAITED = frozenset(("__anext__", "asend", "athrow", "__aenter__", "__aexit__", "aclose"))
_DRIVING = (*_ITERATING, *_ENTERING, "__next__", "__anext__", "__exit__", "__aexit__", "__call__")
_PASSED_ON = (
    "__repr__", "__str__", "__bytes__", "__bool__", "__len__", "__length_hint__", "__contains__", "__getitem__",
    "__setitem__", "__delitem__", "__reversed__", "__eq__", "__hash__", "__dir__", "__await__", "__reduce_ex__",
)  # fmt: skip


def _has(kind: type, name: str) -> bool:
    """`hasattr` would also find the metaclass's."""
    return any(vars(base).get(name) is not None for base in kind.__mro__)


def _is_stream(kind: type) -> bool:
    """Whether reading it may do work. A file, or an iterator over a list, is a finished result."""
    if issubclass(kind, io.IOBase) or kind.__module__ == "unittest.mock":
        return False
    if kind.__module__ == "builtins" and kind.__name__.endswith("iterator"):
        return kind.__name__ == "callable_iterator"
    if issubclass(kind, _MANAGERS) or any(_has(kind, name) for name in ("__next__", "__anext__")):
        return True
    if _has(kind, "__len__") or _has(kind, "model_dump"):  # A collection, or a pydantic model.
        return False
    # Much else can be entered or looped over: a path, a client, a response.
    is_named = "Stream" in kind.__name__ and any(_has(kind, name) for name in (*_ENTERING, "__iter__"))
    return is_named or _has(kind, "__aiter__")


is_stream: Callable[[type], bool] = functools.lru_cache(512)(_is_stream)


class _Token:
    """Lives as long as any stand-in of one reading."""


class _Reading:
    """Shared by the object and the iterators that it gives out. The run ends, at the latest, when all are dropped."""

    def __init__(self, stream: Stream, token: _Token) -> None:
        self.stream, self.depth, self.over, self.inside = stream, 0, False, 0
        self.is_whole, self.token = False, weakref.ref(token)

    def end(self, error: BaseException | None = None) -> None:
        if not self.over:
            self.over = True
            self.stream.finish(error or (None if self.is_whole else GeneratorExit()))

    def use(self, owner: Any, name: str, method: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        call, failure = self.stream.call, args[1] if name.endswith("exit__") and len(args) > 1 else None
        if self.over or self.inside:
            return self._handed_on(owner, name, method(*args, **kwargs))
        self.inside += 1
        call.resume()
        try:
            result = method(*args, **kwargs)
        except BaseException as error:
            call.leave()
            self._raised(name, error)
            raise
        finally:
            self.inside -= 1
        call.suspend()
        if name in _AWAITED or type(result) is types.CoroutineType:
            return self._awaited(owner, name, result, failure)
        return self._returned(owner, name, result, failure)

    async def _awaited(self, owner: Any, name: str, turn: Awaitable[Any], failure: BaseException | None) -> Any:
        if self.over or self.inside:
            return self._handed_on(owner, name, await turn)
        call = self.stream.call
        self.inside += 1
        call.resume()
        try:
            result = await turn
        except BaseException as error:
            if not isinstance(error, GeneratorExit):  # Collected unfinished, in a context that is not its own.
                call.leave()
            self._raised(name, error)
            raise
        finally:
            self.inside -= 1
        call.suspend()
        return self._returned(owner, name, result, failure)

    def _raised(self, name: str, error: BaseException) -> None:
        if name in _NEXT and isinstance(error, StopIteration | StopAsyncIteration):
            self.is_whole = True
            if not self.depth:  # Leaving a block may still do work.
                self.end()
        elif name in _NEXT or name in _ENTERING or name in _CLOSING:
            self.end(error)

    def _returned(self, owner: Any, name: str, result: Any, failure: BaseException | None) -> Any:
        if name in _NEXT:
            self.stream.add(result)
        elif name in _ENTERING:
            self.depth += 1
        elif name in _CLOSING:
            self.depth -= name.endswith("exit__")
            if self.depth <= 0:
                self.end(None if result else failure)
        elif name.startswith(("get_final", "get_output", "until_done")) and not self.is_whole:
            self.is_whole = True  # The SDK has read it to its end.
            if result is not None and self.stream.is_empty:
                self.stream.add(result)
        return self._handed_on(owner, name, result)

    def _handed_on(self, owner: Any, name: str, result: Any) -> Any:
        if result is _target(owner):
            return owner
        gives_items = name in _ITERATING or (name not in _NEXT and is_stream(type(result)))
        return _stand_in(result, self) if gives_items and not self.over else result


def _target(held: Any) -> Any:
    return object.__getattribute__(held, "_target")


class _Held:
    """Passes for the app's object in all but `type()` and `is`."""

    __slots__ = ("__weakref__", "_reading", "_target", "_token")

    def __getattribute__(self, name: str) -> Any:
        if name in _DRIVING:
            return object.__getattribute__(self, name)
        found, reading = getattr(_target(self), name), object.__getattribute__(self, "_reading")
        if name.startswith("_") or reading.over:
            return found
        if inspect.isroutine(found):
            return _method(self, reading, name, found)
        return _stand_in(found, reading) if is_stream(type(found)) else found  # Such as Anthropic's `text_stream`.

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(_target(self), name, value)

    def __delattr__(self, name: str) -> None:
        delattr(_target(self), name)


def _method(owner: Any, reading: _Reading, name: str, method: Callable[..., Any]) -> Callable[..., Any]:
    def plain(*args: Any, **kwargs: Any) -> Any:
        return reading.use(owner, name, method, *args, **kwargs)

    async def waiting(*args: Any, **kwargs: Any) -> Any:
        return await plain(*args, **kwargs)

    return functools.wraps(method)(waiting if inspect.iscoroutinefunction(method) else plain)


def _special(name: str) -> Callable[..., Any]:
    def method(self: Any, *args: Any, **kwargs: Any) -> Any:
        target = _target(self)
        own = functools.partial(getattr(type(target), name), target)
        if name in _PASSED_ON:
            return own(*(target if one is self else one for one in args))
        return object.__getattribute__(self, "_reading").use(self, name, own, *args, **kwargs)

    return method


@functools.lru_cache(512)
def _class_for(kind: Any) -> type:
    """Python looks for special methods on the class, and frameworks choose by which of them there are."""
    methods = {name: _special(name) for name in (*_DRIVING, *_PASSED_ON) if _has(kind, name)}
    return type(kind.__name__, (_Held,), {"__slots__": (), **methods})


def _stand_in(target: Any, reading: _Reading) -> Any:
    kind: Any = type(target)
    held: Any = object.__new__(_class_for(kind))
    for name, value in (("_target", target), ("_reading", reading), ("_token", reading.token())):
        object.__setattr__(held, name, value)
    return held


def held(target: Any, stream: Stream) -> Any:
    token = _Token()
    reading = _Reading(stream, token)
    weakref.finalize(token, reading.end).atexit = False
    return _stand_in(target, reading)
