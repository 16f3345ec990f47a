"""Wrappers that keep a function's nature: plain, coroutine, generator or asynchronous generator."""

import inspect
import sys
import types
import weakref
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator
from typing import TYPE_CHECKING, Any

from evaltrace import _diagnostics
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
Start = Callable[[Args, Kwargs], tuple["Stream | None", Any]]
_STREAMS = (types.GeneratorType, types.AsyncGeneratorType)


def wrapper_for(function: Function, spec: Spec) -> Function:
    if inspect.isasyncgenfunction(function):
        return _async_generator(lambda args, kwargs: _start_stream(function, spec, args, kwargs))
    if inspect.isgeneratorfunction(function):
        return _generator(lambda args, kwargs: _start_stream(function, spec, args, kwargs))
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
    if type(result) is types.CoroutineType:
        return _continued(call, result)
    if call.spec.is_run and type(result) is not str:
        try:
            if (streaming := _with_streams(call, result)) is not None:
                return streaming
        except Exception as error:
            _diagnostics.fault("following a stream", error)
    call.returned(result)
    return result


def _with_streams(call: "Call", result: Any) -> Any:
    """What to hand on in place of a result whose work is still to be done. None for any other."""
    from evaltrace.sdk._held import is_stream
    from evaltrace.sdk._stream import Members

    kind: Any = type(result)
    if is_stream(kind):
        return _followed(_stream_of(call), result)
    if kind is tuple or (issubclass(kind, tuple) and hasattr(kind, "_make")):
        lazy = [is_stream(type(item)) for item in result]
        if any(lazy):
            streams = Members(call, result, lazy).streams
            items = [_followed(streams[place], item) if lazy[place] else item for place, item in enumerate(result)]
            return getattr(kind, "_make", tuple)(items)
    # Starlette's StreamingResponse, whose body runs only after the endpoint has returned.
    is_response = any(base.__module__.startswith("starlette.") for base in kind.__mro__)
    if is_response and is_stream(type(body := getattr(result, "body_iterator", None))):
        result.body_iterator = _followed(_stream_of(call), body)
        return result
    return None


def _followed(stream: "Stream", lazy: Any) -> Any:
    from evaltrace.sdk._held import held

    if type(lazy) not in _STREAMS:
        return held(lazy, stream)

    def start(*_: Any) -> tuple["Stream", Any]:
        unstarted.detach()
        return stream, lazy

    result = (_generator if type(lazy) is types.GeneratorType else _async_generator)(start)()
    # One that is dropped before its first turn runs no code at all.
    unstarted = weakref.finalize(result, stream.finish, GeneratorExit())
    unstarted.atexit = False
    return result


def _continued(call: "Call", coroutine: Any) -> Any:
    """The function handed back its work undone, so the span stays open for it."""
    result = _awaited(call, lambda: coroutine)
    call.resumed = False
    weakref.finalize(result, _end_unless_resumed, call).atexit = False
    return result


def _end_unless_resumed(call: "Call") -> None:
    if not call.resumed:
        call.raised(GeneratorExit())


def _start_stream(function: Function, spec: Spec, args: Args, kwargs: Kwargs) -> tuple["Stream | None", Any]:
    if (call := _begin(spec, args, kwargs)) is None:
        return None, function(*args, **kwargs)
    try:
        return _stream_of(call), _invoke(call, function, args, kwargs)
    except BaseException as error:
        call.raised(error)
        raise


def _stream_of(call: "Call") -> "Stream":
    from evaltrace.sdk._stream import Stream  # Not above: decorating must stay cheap to import.

    return Stream(call)


def _generator(start: Start) -> Function:
    def wrapper(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
        stream, inner = start(args, kwargs)
        return (yield from inner if stream is None else _drive(stream, inner))

    return wrapper


def _drive(stream: "Stream", source: Any) -> Generator[Any, Any, Any]:
    inner = source if type(source) is types.GeneratorType else (item for item in source)  # A stub may give a list.
    call = stream.call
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


def _async_generator(start: Start) -> Function:
    async def wrapper(*args: Any, **kwargs: Any) -> AsyncGenerator[Any, Any]:
        stream, source = start(args, kwargs)
        inner = source if hasattr(source, "asend") else _as_async_generator(source)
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
