"""An OTLP backend on loopback that keeps what it is sent. What it holds is the proof of what left an app."""

import asyncio
import contextlib
import functools
import ssl
from collections.abc import Mapping
from typing import Any, Self

from aiohttp import web
from aiohttp.http import HttpProcessingError
from msgspec import Struct

from evaltrace._records import Record
from evaltrace._verify._loopback import in_thread, serving
from evaltrace.exporters import GRPC_SERVICES, SIGNALS
from evaltrace.server import PROTOBUF, Refusal, decode, decompress, success, too_large

MAX_REQUEST_BYTES = 64 << 20


class Payload(Struct, frozen=True):
    path: str  # As over HTTP, such as "/v1/traces", for gRPC too.
    body: bytes  # Decompressed.
    content_type: str = PROTOBUF
    headers: Mapping[str, str] = {}

    def records(self) -> list[Record]:
        """Empty for metrics."""
        path = self.path.partition("?")[0]
        signals = [signal for signal in SIGNALS if path.endswith(f"/v1/{signal}")]
        return decode(signals[0], self.content_type, self.body) if signals else []


async def _body(request: web.BaseRequest) -> bytes:
    if (request.content_length or 0) > MAX_REQUEST_BYTES:
        raise too_large(MAX_REQUEST_BYTES)
    body = bytearray()
    try:
        if request.headers.get("expect", "").lower() == "100-continue":
            await request.writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        async for chunk in request.content.iter_any():
            body += chunk
            if len(body) > MAX_REQUEST_BYTES:
                raise too_large(MAX_REQUEST_BYTES)
    except (OSError, HttpProcessingError, web.RequestPayloadError, asyncio.CancelledError):
        raise Refusal(400, "the body is cut off.") from None  # By the sender, or by the end of the `with` block.
    return decompress(bytes(body), request.headers.get("content-encoding", ""), MAX_REQUEST_BYTES)


class Receiver:
    """Takes traces, logs and metrics at `url`, and with `grpc=True` at `grpc_url`, while its `with` block lasts."""

    def __init__(self, *, grpc: bool = False, port: int = 0, tls: ssl.SSLContext | None = None) -> None:
        self.payloads: list[Payload] = []
        self.unread = 0  # Requests that were too large, cut off or in an unknown encoding.
        self.url = self.grpc_url = ""
        self._grpc, self._port, self._tls = grpc, port, tls
        self._stack = contextlib.ExitStack()

    def answer(self, payload: Payload) -> tuple[int, dict[str, str], bytes]:
        """The status, headers and body of the response to a request over HTTP. It may block."""
        self.payloads.append(payload)
        return 200, {}, success(payload.content_type)

    def raw(self) -> bytes:
        return b"".join(payload.body for payload in list(self.payloads))

    def records(self) -> list[Record]:
        return [record for payload in list(self.payloads) for record in payload.records()]

    def __enter__(self) -> Self:
        with contextlib.ExitStack() as stack:
            self.url = stack.enter_context(serving(self._handle, self._count_unread, port=self._port, tls=self._tls))
            if self._grpc:
                stack.callback(self._start_grpc())
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def _count_unread(self) -> None:
        self.unread += 1

    async def _handle(self, request: web.BaseRequest) -> web.Response:
        if request.method != "POST":
            return web.Response(status=501)
        try:
            body = await _body(request)
        except Refusal as refusal:
            self._count_unread()
            return web.Response(status=refusal.status, headers={"connection": "close"})
        headers = {name.lower(): value for name, value in request.headers.items()}
        payload = Payload(request.raw_path, body, request.content_type, headers)
        status, extra, reply = await in_thread(lambda: self.answer(payload))
        return web.Response(status=status, body=reply, headers={"content-type": payload.content_type, **extra})

    def _start_grpc(self) -> Any:
        from concurrent.futures import ThreadPoolExecutor

        import grpc

        def export(signal: str, body: bytes, context: Any) -> bytes:
            headers = {name: str(value) for name, value in context.invocation_metadata()}
            self.payloads.append(Payload(f"/v1/{signal}", body, PROTOBUF, headers))
            return b""

        server = grpc.server(ThreadPoolExecutor(4), options=[("grpc.max_receive_message_length", MAX_REQUEST_BYTES)])
        for signal, service in GRPC_SERVICES.items():
            method: Any = grpc.unary_unary_rpc_method_handler(functools.partial(export, signal))
            server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(service, {"Export": method})])
        self.grpc_url = f"http://127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
        server.start()
        return lambda: server.stop(1).wait()
