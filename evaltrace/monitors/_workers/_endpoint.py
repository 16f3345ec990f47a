"""The metrics port. One worker serves it; the others wait on a lock that its death frees."""

import contextlib
import os
import socket
import socketserver
import sys
import threading
from pathlib import Path
from typing import Any

from prometheus_client import CollectorRegistry, MetricsHandler

from evaltrace import _diagnostics
from evaltrace.monitors._workers._discovery import lock

MAX_CONNECTIONS = 32


class _Server(socketserver.ThreadingTCPServer):
    allow_reuse_address = sys.platform != "win32"  # There it would let two servers bind one port.
    daemon_threads = True
    request_queue_size = 64

    def __init__(self, host: str, port: int, registry: CollectorRegistry) -> None:
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        self.open: set[Any] = set()
        self.changed = threading.Condition()
        super().__init__((host, port), type("Handler", (MetricsHandler,), {"registry": registry, "timeout": 10}))

    def verify_request(self, request: Any, client_address: Any) -> bool:
        with self.changed:
            self.open.add(request)
            return len(self.open) <= MAX_CONNECTIONS

    def close_request(self, request: Any) -> None:
        super().close_request(request)
        with self.changed:
            self.open.discard(request)
            self.changed.notify_all()

    def handle_error(self, request: Any, client_address: Any) -> None:
        if (error := sys.exception()) and not isinstance(error, OSError):
            _diagnostics.fault("answering a scrape", error)


class Endpoint:
    def __init__(self, host: str, port: int, registry: CollectorRegistry, folder: Path | None) -> None:
        self.host, self.port, self._registry = host, port, registry
        self._turn = os.open(folder / "serving", os.O_CREAT | os.O_RDWR, 0o600) if folder else None
        self._server: _Server | None = None
        self._closed = threading.Event()
        self._changing = threading.Lock()
        self._waiting = not (self._take_turn("EX NB") and self._bind())
        if self._waiting:
            threading.Thread(target=self._wait, name="evaltrace-metrics-standby", daemon=True).start()

    def _take_turn(self, mode: str) -> bool:
        return self._turn is None or lock(self._turn, mode)

    def _bind(self) -> bool:
        try:
            self._server = _Server(self.host, self.port, self._registry)
        except (OSError, OverflowError) as error:
            message = "cannot open the metrics port, and will keep trying; free it or choose another"
            _diagnostics.warn(message, host=self.host, port=self.port, cause=str(error))
            return False
        self.port = self._server.server_address[1]
        threading.Thread(target=self._server.serve_forever, name="evaltrace-metrics", daemon=True).start()
        return True

    def _wait(self) -> None:
        # A green thread that blocked on the lock would stop its whole worker.
        green = "gevent" in sys.modules or "eventlet" in sys.modules
        while not (self._take_turn("EX NB" if green else "EX") or self._closed.wait(0.1)):
            pass
        while True:
            with self._changing:
                if self._closed.is_set():
                    self._give_up_turn()
                    return
                if self._bind():
                    self._waiting = False
                    return
            self._closed.wait(1)

    def _give_up_turn(self) -> None:
        if self._turn is not None:
            lock(self._turn, "UN")
            os.close(self._turn)
            self._turn = None

    def close(self) -> None:
        with self._changing:
            self._closed.set()
            if self._waiting or not (server := self._server):
                return
            self._server = None
            with contextlib.suppress(OSError):
                server.socket.shutdown(socket.SHUT_RDWR)  # Wakes the loop.
            server.shutdown()
            server.server_close()
            self._give_up_turn()
        with server.changed:
            server.changed.wait_for(lambda: not server.open, timeout=1)

    def abandon(self) -> None:
        """In a forked child: the port and the lock stay the parent's."""
        if self._server:
            self._server.socket.close()
        if self._turn is not None:
            os.close(self._turn)
