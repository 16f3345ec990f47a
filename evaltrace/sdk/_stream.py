"""What a generator yields, gathered as its result."""

import codecs
from collections.abc import Awaitable, Callable
from typing import Any

import msgspec

from evaltrace import _diagnostics, _names
from evaltrace.sdk._call import Call
from evaltrace.sdk._snapshot import MAX_BYTES

_FRAMES = ("data:", "event:", "id:", "{", "[", '"')


class Stream:
    """Chunks of text or bytes are joined, and other items make a list. The filter reads across the chunks of either."""

    def __init__(self, call: Call, among: "Members | None" = None) -> None:
        self.call, self._among = call, among
        self._items: list[Any] = []
        self._size = 0
        self._decode = codecs.getincrementaldecoder("utf-8")("replace").decode

    @property
    def is_empty(self) -> bool:
        return not self._size

    def add(self, item: Any) -> None:
        if self._size > MAX_BYTES:
            return
        if type(item) is bytes and len(item) <= MAX_BYTES:
            item = self._decode(item)
        text = self.call.snapshot(item)
        self._size += MAX_BYTES + 1 if text is None else len(text) + 1
        if text is not None:
            self._items.append(text if type(item) is str else msgspec.Raw(text))

    @property
    def is_too_large(self) -> bool:
        return self._size > MAX_BYTES

    @property
    def value(self) -> str | list[Any]:
        return "".join(self._items) if all(type(item) is str for item in self._items) else self._items

    def finish(self, error: BaseException | None) -> None:
        if self._among:
            self._among.finish(error)
        else:
            _end(self.call, [self], error, lambda: self.value, True)

    async def during(self, turn: Awaitable[Any]) -> Any:
        """Takes one turn of an asynchronous generator in the call's context."""
        self.call.resume()
        try:
            item = await turn
        except BaseException as error:
            self.call.leave()
            self.finish(None if isinstance(error, StopAsyncIteration) else error)
            raise
        self.call.suspend()
        self.add(item)
        return item


class Members:
    """A tuple that holds streams. The call ends with the last, and its result has what each yielded in its place."""

    def __init__(self, call: Call, result: tuple[Any, ...], lazy: list[bool]) -> None:
        self._call, self._left, self._names = call, sum(lazy), getattr(type(result), "_fields", None)
        self._error: BaseException | None = None
        self.streams = {place: Stream(call, self) for place, is_lazy in enumerate(lazy) if is_lazy}
        # They are read at the end, since a stream may fill them, as with a list of sources.
        self._others = [None if is_lazy else item for item, is_lazy in zip(result, lazy, strict=True)]

    def _value(self) -> Any:
        values = [self.streams[place].value if place in self.streams else one for place, one in enumerate(self._others)]
        return dict(zip(self._names, values, strict=True)) if self._names else values

    def finish(self, error: BaseException | None) -> None:
        self._left -= 1
        if error is not None and not (isinstance(error, GeneratorExit) and self._error):
            self._error = error
        if not self._left:
            _end(self._call, list(self.streams.values()), self._error, self._value, _names.MEMBERS)
            self.streams, self._others, self._error = {}, [], None  # A cycle would keep the content.


def _end(
    call: Call, streams: list[Stream], error: BaseException | None, value: Callable[[], Any], form: object
) -> None:
    key = call.spec.output_key
    try:
        if any(stream.is_too_large for stream in streams):
            call.withhold(key)
        elif error is None:
            call.attributes[_names.STREAMED] = form
            call.record(key, value())
        elif begun := [stream.value for stream in streams if not stream.is_empty]:
            # Only in plain text is it known where half a secret would be: at the very end.
            text = begun[0] if len(begun) == 1 else None
            call.record_cut(key, text if isinstance(text, str) and not text.startswith(_FRAMES) else "")
    except Exception as fault:
        _diagnostics.fault("recording a stream", fault)
    if error is None:
        call.end()
    else:
        call.raised(error)
