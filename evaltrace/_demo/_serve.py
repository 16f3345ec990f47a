"""`evaltrace demo --serve`: steady traffic, with /metrics and switches for incidents on one port."""

import contextlib
import http.server
import json
import random
import socket
import socketserver
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import evaltrace
from evaltrace._demo._traffic import INCIDENTS, converse
from evaltrace._errors import InputError
from evaltrace.contract import ContractLike
from evaltrace.exporters import from_environment
from evaltrace.sdk import current_runtime

LOOKUP_SECONDS = 0.03
MAX_OPEN_CONVERSATIONS = 500


class _Handler(http.server.BaseHTTPRequestHandler):
    server: "Service"
    timeout = 10

    def _reply(self, status: int, body: Any, content_type: str = "application/json") -> None:
        data = body if isinstance(body, bytes) else json.dumps(body).encode() + b"\n"
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    def _status(self) -> None:
        self._reply(200, {"active": sorted(self.server.incidents), "incidents": INCIDENTS})

    def do_GET(self) -> None:
        path, runtime = self.path.partition("?")[0], current_runtime()
        if path == "/metrics" and runtime:
            self._reply(200, *runtime.engine.monitor.render(self.headers.get("Accept", "")))
        elif path in ("/", "/healthz", "/incidents"):
            self._status()
        else:
            self._reply(404, {"error": "Use /metrics, /healthz or /incidents."})

    def do_POST(self) -> None:
        name = self.path.removeprefix("/incidents/")
        if name not in INCIDENTS:
            self._reply(404, {"error": f"Use /incidents/NAME, with one of: {', '.join(INCIDENTS)}."})
        elif "Origin" in self.headers:
            self._reply(403, {"error": "A web page may not switch incidents."})
        else:
            self.server.switch(name, on=self.command == "POST")
            self._status()

    do_DELETE = do_POST

    def log_message(self, format: str, *args: Any) -> None:
        pass


class Service(socketserver.ThreadingTCPServer):
    daemon_threads = True
    allow_reuse_address = sys.platform != "win32"  # There it would let two servers bind one port.

    def __init__(self, host: str, port: int, incidents: Iterable[str], say: Callable[[str], None]) -> None:
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        self.incidents, self.stop = frozenset(incidents), threading.Event()
        self._say, self._lock = say, threading.Lock()
        try:
            super().__init__((host, port), _Handler)
        except OSError as error:
            cause = f"cannot listen on {host}:{port}: {error.strerror}."
            raise InputError(cause, "Choose another --port or --host.") from None
        self.url = f"http://{f'[{host}]' if ':' in host else host}:{self.server_address[1]}"

    def handle_error(self, request: Any, client_address: Any) -> None:
        if not isinstance(sys.exception(), OSError):  # Otherwise the client went away.
            super().handle_error(request, client_address)

    def switch(self, name: str, *, on: bool) -> None:
        with self._lock:
            self.incidents = self.incidents | {name} if on else self.incidents - {name}
        self._say(f"{name} began: {INCIDENTS[name]}." if on else f"{name} is over.")

    def play(self, build: Callable[..., Any], rate: float, seconds: float | None) -> int:
        """Starts `rate` conversations a second until it is stopped. Returns how many there were."""
        room, rng = threading.Semaphore(MAX_OPEN_CONVERSATIONS), random.Random()

        def one() -> None:
            try:
                converse(build, rng, self.incidents, LOOKUP_SECONDS)
            finally:
                room.release()

        count, due = 0, time.monotonic()
        end = due + seconds if seconds else float("inf")
        while not self.stop.wait(max(min(due, end) - time.monotonic(), 0)) and time.monotonic() < end:
            if room.acquire(blocking=False):
                threading.Thread(target=one, daemon=True).start()
                count += 1
            due = max(due + 1 / rate, time.monotonic() - 1)  # After a stall, no more than a second is made up.
        for _ in range(MAX_OPEN_CONVERSATIONS):
            room.acquire()
        return count


@contextlib.contextmanager
def serving(service: Service, contract: ContractLike, otlp: str | None, **options: Any) -> Iterator[list[str]]:
    """Yields where the traces go."""
    with service:
        evaltrace.configure(contract, exporters=[otlp] if otlp else from_environment(), judge=False, **options)
        runtime = current_runtime()
        assert runtime
        threading.Thread(target=service.serve_forever, args=(0.1,), daemon=True).start()
        try:
            yield runtime.engine.outbox.describe()
        finally:
            service.shutdown()
            evaltrace.shutdown()


def banner(service: Service, build: str, rate: float, destinations: list[str]) -> Iterator[str]:
    yield f"ShopFlow (scripted, {build} build): {rate:g} simulated conversations a second."
    yield f"  metrics   {service.url}/metrics"
    yield f"  traces    {'; '.join(destinations) or 'not exported (see --otlp)'}"
    yield f"  incident  curl -X POST {service.url}/incidents/NAME    (-X DELETE ends it)"
    for name, effect in INCIDENTS.items():
        yield f"    {name:<17} {effect}{'  [active]' if name in service.incidents else ''}"
    yield "Press Ctrl-C to stop."
