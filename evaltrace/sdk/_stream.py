"""What a generator yields, gathered as its result."""

import codecs
from collections.abc import Awaitable
from typing import Any

import msgspec

from evaltrace import _diagnostics, _names
from evaltrace.sdk._call import Call
from evaltrace.sdk._snapshot import MAX_BYTES

_FRAMES = ("data:", "event:", "id:", "{", "[", '"')


class Stream:
    """Chunks of text or bytes are joined, and other items make a list. The filter reads across the chunks of either."""

    def __init__(self, call: Call, parts: int = 1) -> None:
        """`parts`: how many streams the call returned. It ends with the last."""
        self.call, self._parts = call, parts
        self._error: BaseException | None = None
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

    def finish(self, error: BaseException | None) -> None:
        self._parts -= 1
        if error is None or (isinstance(error, GeneratorExit) and self._error):
            error = self._error
        self._error = error if self._parts > 0 else None
        if self._parts:
            return
        try:
            self._record(whole=error is None)
        except Exception as fault:
            _diagnostics.fault("recording a stream", fault)
        if error is None:
            self.call.end()
        else:
            self.call.raised(error)

    def _record(self, *, whole: bool) -> None:
        call, items, key = self.call, self._items, self.call.spec.output_key
        text = "".join(items) if all(type(item) is str for item in items) else None
        if self._size > MAX_BYTES:
            call.withhold(key)
        elif whole:
            call.attributes[_names.STREAMED] = True
            call.record(key, items if text is None else text)
        elif items:
            # Only in plain text is it known where half a secret would be: at the very end.
            call.record_cut(key, "" if text is None or text.startswith(_FRAMES) else text)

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
