"""An HTTP server on loopback, on a thread of its own, for code that is not async."""

import asyncio
import contextlib
import logging
import socket
import ssl
import threading
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import Future
from typing import TypeVar

from aiohttp import web
from aiohttp.http_exceptions import BadStatusLine, HttpProcessingError

_T = TypeVar("_T")
Handler = Callable[[web.BaseRequest], Awaitable[web.StreamResponse]]

_MAX_HEADER_BYTES = 65536
_SILENT = logging.Logger(__name__, logging.CRITICAL)  # aiohttp's log of a malformed request quotes its bytes.


class _Connection(web.RequestHandler):
    def __init__(self, server: web.Server, on_malformed: Callable[[], None]) -> None:
        super().__init__(
            server, loop=asyncio.get_running_loop(), logger=_SILENT, access_log=_SILENT, auto_decompress=False,
            max_line_size=_MAX_HEADER_BYTES, max_field_size=_MAX_HEADER_BYTES,
        )  # fmt: skip
        self._on_malformed = on_malformed

    def handle_error(
        self, request: web.BaseRequest, status: int = 500, exc: BaseException | None = None, message: str | None = None
    ) -> web.StreamResponse:
        # What the parser refuses never reaches the handler. With a bad first line, it was not HTTP at all.
        if isinstance(exc, HttpProcessingError) and not isinstance(exc, BadStatusLine):
            self._on_malformed()
        return super().handle_error(request, status, exc)

    def hang_up(self) -> None:
        if self.transport:
            with contextlib.suppress(OSError):  # Closing alone would leave it open in a forked child.
                self.transport.get_extra_info("socket").shutdown(socket.SHUT_RDWR)
            self.transport.abort()


async def in_thread(call: Callable[[], _T]) -> _T:
    """Unlike with `asyncio.to_thread`, a call that hangs holds up neither other calls nor the interpreter's exit."""
    future: Future[_T] = Future()

    def run() -> None:
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(call())
            except Exception as error:
                future.set_exception(error)

    threading.Thread(target=run, name="evaltrace-receiver", daemon=True).start()
    return await asyncio.wrap_future(future)


@contextlib.contextmanager
def serving(
    handler: Handler, on_malformed: Callable[[], None], *, port: int, tls: ssl.SSLContext | None
) -> Iterator[str]:
    """Yields the server's URL. On leaving it hangs up, and waits for no answer that is still being made."""
    stop: Future[None] = Future()

    async def serve() -> None:
        server = web.Server(handler)
        loop = asyncio.get_running_loop()
        listening = await loop.create_server(lambda: _Connection(server, on_malformed), sock=listener, ssl=tls)
        await asyncio.wrap_future(stop)
        listening.close()
        for connection in server.connections:
            assert isinstance(connection, _Connection)
            connection.hang_up()

    # Bound here, so that the caller gets the error, and requests queue until the thread is ready.
    with socket.create_server(("127.0.0.1", port), backlog=128) as listener:
        url = f"{'https' if tls else 'http'}://127.0.0.1:{listener.getsockname()[1]}"
        thread = threading.Thread(target=lambda: asyncio.run(serve()), name="evaltrace-receiver", daemon=True)
        thread.start()
        try:
            yield url
        finally:
            stop.set_result(None)
            thread.join()
