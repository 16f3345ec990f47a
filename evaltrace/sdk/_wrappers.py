"""Wrappers that keep a function's nature: plain, coroutine, generator or asynchronous generator."""

import inspect
import sys
import types
import weakref
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator
from typing import TYPE_CHECKING, Any

from evaltrace._errors import Denied
from evaltrace.sdk import _state
from evaltrace.sdk._intercept import PASS_THROUGH, intercepting
from evaltrace.sdk._spec import Spec

if TYPE_CHECKING:
    from evaltrace.sdk._call import Call
    from evaltrace.sdk._stream import Stream

Function = Callable[..., Any]
Args = tuple[Any, ...]
Kwargs = dict[str, Any]
_STREAMS = (types.GeneratorType, types.AsyncGeneratorType)


def wrapper_for(function: Function, spec: Spec) -> Function:
    if inspect.isasyncgenfunction(function):
        return _async_generator(lambda args, kwargs: _start_stream(function, spec, args, kwargs))
    if inspect.isgeneratorfunction(function):
        return _generator(function, spec)
    is_async = inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(type(function).__call__)
    return _coroutine(function, spec) if is_async else _plain(function, spec)


def _begin(spec: Spec, args: Args, kwargs: Kwargs) -> "Call | None":
    if runtime := _state.runtime:
        return runtime.begin(spec, args, kwargs)
    # A shadow run may still be going as the app shuts down, when there is no contract to say what is harmless.
    if (interception := intercepting.get()) and interception.deny_effects and spec.kind == "tool":
        raise Denied(spec.name, "this is a shadow run, and evaltrace has stopped")
    return None


def _invoke(call: "Call", function: Function, args: Args, kwargs: Kwargs) -> Any:
    if (stub := call.stub()) and (result := stub(*args, **kwargs)) is not PASS_THROUGH:
        return result
    call.deny_effects()
    return function(*args, **kwargs)


async def _invoke_async(call: "Call", function: Function, args: Args, kwargs: Kwargs) -> Any:
    if stub := call.stub():
        result = stub(*args, **kwargs)
        if (result := await result if inspect.isawaitable(result) else result) is not PASS_THROUGH:
            return result
    call.deny_effects()
    return await function(*args, **kwargs)


def _plain(function: Function, spec: Spec) -> Function:
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        if (call := _begin(spec, args, kwargs)) is None:
            return function(*args, **kwargs)
        call.enter()
        try:
            result = function(*args, **kwargs) if call.interception is None else _invoke(call, function, args, kwargs)
        except BaseException as error:
            call.leave()
            call.raised(error)
            raise
        call.leave()
        return _returned(call, result)

    return wrapper


def _coroutine(function: Function, spec: Spec) -> Function:
    async def wrapper(*args: Any, **kwargs: Any) -> Any:
        if (call := _begin(spec, args, kwargs)) is None:
            return await function(*args, **kwargs)
        if call.interception is None:
            return await _awaited(call, lambda: function(*args, **kwargs))
        return await _awaited(call, lambda: _invoke_async(call, function, args, kwargs))

    return wrapper


async def _awaited(call: "Call", start: Callable[[], Awaitable[Any]]) -> Any:
    call.resume()
    try:
        result = await start()
    except BaseException as error:
        # A coroutine that is collected unfinished is closed in whatever context is current, which is not its own.
        if not isinstance(error, GeneratorExit):
            call.leave()
        call.raised(error)
        raise
    call.leave()
    return _returned(call, result)


def _returned(call: "Call", result: Any) -> Any:
    kind = type(result)
    if kind is types.CoroutineType or (call.spec.is_run and kind in _STREAMS):
        return _continued(call, result)
    # Starlette's StreamingResponse, whose body runs only after the endpoint has returned.
    streams = call.spec.is_run and any(base.__module__.startswith("starlette.") for base in kind.__mro__)
    if streams and type(body := getattr(result, "body_iterator", None)) in _STREAMS:
        result.body_iterator = _continued(call, body)
    else:
        call.returned(result)
    return result


def _continued(call: "Call", lazy: Any) -> Any:
    """The function handed back its work undone, as a stream or a coroutine, so the span stays open for it."""
    if type(lazy) is types.CoroutineType:
        result: Any = _awaited(call, lambda: lazy)
    elif type(lazy) is types.GeneratorType:
        result = _drive(call, lazy)
    else:
        result = _async_generator(lambda _args, _kwargs: (call, lazy))()
    # One that is dropped before its first turn runs no code at all.
    call.resumed = False
    weakref.finalize(result, _end_unless_resumed, call).atexit = False
    return result


def _end_unless_resumed(call: "Call") -> None:
    if not call.resumed:
        call.raised(GeneratorExit())


def _start_stream(function: Function, spec: Spec, args: Args, kwargs: Kwargs) -> tuple["Call | None", Any]:
    if (call := _begin(spec, args, kwargs)) is None:
        return None, function(*args, **kwargs)
    try:
        return call, _invoke(call, function, args, kwargs)
    except BaseException as error:
        call.raised(error)
        raise


def _stream_of(call: "Call") -> "Stream":
    from evaltrace.sdk._stream import Stream  # Not above: decorating must stay cheap to import.

    return Stream(call)


def _generator(function: Function, spec: Spec) -> Function:
    def wrapper(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
        call, inner = _start_stream(function, spec, args, kwargs)
        return (yield from inner if call is None else _drive(call, inner))

    return wrapper


def _drive(call: "Call", source: Any) -> Generator[Any, Any, Any]:
    inner = source if type(source) is types.GeneratorType else (item for item in source)  # A stub may give a list.
    stream = _stream_of(call)
    advance: Function = inner.send
    value = None
    while True:
        call.resume()
        try:
            item = advance(value)
        except StopIteration as stop:
            call.leave()
            stream.finish(None)
            return stop.value
        except BaseException as error:
            call.leave()
            stream.finish(error)
            raise
        call.suspend()
        stream.add(item)
        try:
            advance, value = inner.send, (yield item)
        except BaseException as error:
            advance, value = inner.throw, error


def _first_turn(inner: AsyncGenerator[Any, Any]) -> Awaitable[Any]:
    # The loop must not learn of the inner generator, or at shutdown it would close it and its wrapper at once.
    hooks = sys.get_asyncgen_hooks()
    sys.set_asyncgen_hooks(None, lambda _generator: None)
    try:
        return inner.asend(None)
    finally:
        sys.set_asyncgen_hooks(*hooks)


async def _as_async_generator(source: Any) -> AsyncGenerator[Any, None]:
    for item in await source if inspect.isawaitable(source) else source:
        yield item


def _async_generator(start: Callable[[Args, Kwargs], tuple["Call | None", Any]]) -> Function:
    async def wrapper(*args: Any, **kwargs: Any) -> AsyncGenerator[Any, Any]:
        call, source = start(args, kwargs)
        inner = source if hasattr(source, "asend") else _as_async_generator(source)
        stream = call and _stream_of(call)
        turn = _first_turn(inner)
        while True:
            try:
                item = await (stream.during(turn) if stream else turn)
            except StopAsyncIteration:
                return
            try:
                sent = yield item
            except BaseException as error:
                turn = inner.athrow(error)
            else:
                turn = inner.asend(sent)

    return wrapper
