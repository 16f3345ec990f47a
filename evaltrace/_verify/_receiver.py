"""An OTLP backend on loopback that keeps what it is sent. What it holds is the proof of what left an app."""

import contextlib
import functools
import http.server
import socketserver
import threading
from collections.abc import Mapping
from typing import Any, Self

from msgspec import Struct

from evaltrace._records import Record
from evaltrace.exporters._base import GRPC_SERVICES, SIGNALS
from evaltrace.server._wire import PROTOBUF, Refusal, decode, decompress, success, too_large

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


class _Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: "_Server"

    def do_POST(self) -> None:
        content_type = self.headers.get_content_type()
        try:
            body = decompress(self._body(), self.headers.get("content-encoding", ""), MAX_REQUEST_BYTES)
        except (Refusal, ValueError) as error:
            self.server.receiver.unread += 1
            self.send_error(error.status if isinstance(error, Refusal) else 400)
            return
        headers = {name.lower(): value for name, value in self.headers.items()}
        status, extra, reply = self.server.receiver.answer(Payload(self.path, body, content_type, headers))
        self.send_response(status)
        for name, value in {"content-type": content_type, "content-length": str(len(reply)), **extra}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(reply)

    def _read(self, size: int, so_far: int = 0) -> bytes:
        if so_far + size > MAX_REQUEST_BYTES:
            raise too_large(MAX_REQUEST_BYTES)
        if size < 0 or len(data := self.rfile.read(size)) < size:
            raise ValueError("the body is cut off")
        return data

    def _body(self) -> bytes:
        if "chunked" not in self.headers.get("transfer-encoding", "").lower():
            return self._read(int(self.headers.get("content-length", 0)))
        body = bytearray()
        while size := int(self.rfile.readline(256).partition(b";")[0], 16):
            body += self._read(size, len(body))
            self.rfile.readline(2)
        while self.rfile.readline(8192).strip():
            pass  # Trailers.
        return bytes(body)

    def log_message(self, format: str, *args: Any) -> None:
        pass


class _Server(socketserver.ThreadingTCPServer):
    daemon_threads = allow_reuse_address = True
    request_queue_size = 128

    def __init__(self, port: int, receiver: "Receiver") -> None:
        self.receiver = receiver
        self.connections: set[Any] = set()
        super().__init__(("127.0.0.1", port), _Handler)

    def finish_request(self, request: Any, client_address: Any) -> None:
        self.connections.add(request)
        try:
            with contextlib.suppress(OSError):  # The sender went away.
                super().finish_request(request, client_address)
        finally:
            self.connections.discard(request)


class Receiver:
    """Takes traces, logs and metrics at `url`, and with `grpc=True` at `grpc_url`, while its `with` block lasts."""

    def __init__(self, *, grpc: bool = False, port: int = 0) -> None:
        self.payloads: list[Payload] = []
        self.unread = 0  # Requests that were too large, cut off or in an unknown encoding.
        self.url = self.grpc_url = ""
        self._grpc, self._port = grpc, port
        self._stack = contextlib.ExitStack()

    def answer(self, payload: Payload) -> tuple[int, dict[str, str], bytes]:
        """The status, headers and body of the response to a request over HTTP."""
        self.payloads.append(payload)
        return 200, {}, success(payload.content_type)

    def raw(self) -> bytes:
        return b"".join(payload.body for payload in list(self.payloads))

    def records(self) -> list[Record]:
        return [record for payload in list(self.payloads) for record in payload.records()]

    def __enter__(self) -> Self:
        with contextlib.ExitStack() as stack:
            self.http = server = stack.enter_context(_Server(self._port, self))
            self.url = f"http://127.0.0.1:{server.server_address[1]}"
            threading.Thread(target=server.serve_forever, args=(0.05,), name="evaltrace-receiver", daemon=True).start()
            stack.callback(self._hang_up)
            if self._grpc:
                stack.callback(self._start_grpc())
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def _hang_up(self) -> None:
        self.http.shutdown()
        for connection in list(self.http.connections):
            with contextlib.suppress(OSError):
                connection.shutdown(2)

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
