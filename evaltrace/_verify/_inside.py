"""Runs as `sitecustomize` in each Python process of a verified command, and tells `verify` what leaves it.

It imports only the standard library, since the command may use another environment than ours.
"""

import _socket
import atexit
import contextlib
import functools
import importlib.machinery
import importlib.util
import os
import socket
import ssl
import struct
import sys
import threading
from collections.abc import Callable
from typing import Any

PORT_VARIABLE, MODULE = "EVALTRACE_VERIFY_PORT", "_evaltrace_watch"
HEADER = struct.Struct("!III")  # The lengths of a message's kind, name and data.
_WRITING = os.O_WRONLY | os.O_RDWR
_UNSEEN = ("grpc", "uvloop", "pycurl", "psycopg", "psycopg2", "confluent_kafka", "zmq")

_lines: dict[int, Any] = {}  # By process.
_peers: dict[int, Any] = {}  # Where each descriptor was last connected.
_names: dict[str, str] = {}
_lock, _local = threading.RLock(), threading.local()


def tell(kind: str, name: str, data: bytes = b"") -> None:
    parts = kind.encode(), name.encode(errors="surrogateescape"), data
    with _lock, contextlib.suppress(OSError):
        if os.getpid() not in _lines:
            line = _lines[os.getpid()] = _socket.socket()
            line.connect(("127.0.0.1", _port))
        _lines[os.getpid()].sendall(HEADER.pack(*map(len, parts)) + b"".join(parts))


def _file(path: Any) -> None:
    if isinstance(path, str | bytes | os.PathLike):
        tell("file", os.path.realpath(os.fsdecode(path)))


def _audit(event: str, given: tuple[Any, ...]) -> None:
    if (event == "open" and given[2] & _WRITING) or event == "sqlite3.connect":
        _file(given[0])
    elif event in ("os.rename", "os.link"):
        _file(given[1])
    elif event == "socket.connect":
        _peers[given[0].fileno()] = given[1]
    elif event in ("subprocess.Popen", "os.exec", "os.system"):
        tell("program", "a shell" if event == "os.system" else os.path.basename(os.fsdecode(given[0])))  # noqa: PTH119


def _host(sender: Any, given: tuple[Any, ...]) -> str | None:
    """None for an answer to a client, which is no export."""
    if isinstance(sender, ssl.SSLObject):
        return None if sender.server_side else sender.server_hostname or "a host with no name"
    address = given[-1] if given and isinstance(given[-1], tuple) else _peers.get(sender.fileno())
    if not isinstance(address, tuple):
        return address and os.fsdecode(address)
    with contextlib.suppress(OSError):
        if sender.type == socket.SOCK_STREAM and sender.getpeername()[1] != address[1]:
            return None
    return f"{getattr(sender, 'server_hostname', None) or _names.get(address[0], address[0])}:{address[1]}"


def _watched(send: Callable[..., Any], name: str) -> Callable[..., Any]:
    @functools.wraps(send)
    def watching(self: Any, data: Any, *given: Any, **options: Any) -> Any:
        if getattr(_local, "sending", False):
            return send(self, data, *given, **options)
        data = list(data) if name == "sendmsg" else data
        _local.sending = True
        try:
            count = send(self, data, *given, **options)
        finally:
            _local.sending = False
        if host := _host(self, given):
            tell("sent", host, (b"".join(data) if name == "sendmsg" else bytes(data))[:count])
        return count

    return watching


def _watch_hosts() -> None:
    resolve = socket.getaddrinfo

    @functools.wraps(resolve)
    def resolving(host: Any, *given: Any, **options: Any) -> Any:
        found = resolve(host, *given, **options)
        _names.update({str(entry[4][0]): os.fsdecode(host) for entry in found if host})
        return found

    socket.getaddrinfo = resolving
    methods = {
        socket.socket: "send sendall sendto sendmsg",
        ssl.SSLSocket: "send sendall write",
        ssl.SSLObject: "write",
    }
    for kind, names in methods.items():
        for name in (name for name in names.split() if hasattr(kind, name)):
            setattr(kind, name, _watched(getattr(kind, name), name))


def _new_lock() -> None:
    global _lock
    _lock = threading.RLock()


def _say_unseen() -> None:
    for name in _UNSEEN:
        if name in sys.modules:
            tell("library", name)


def _run_the_apps_own() -> None:
    others = [folder for folder in sys.path if folder != os.path.dirname(__file__)]  # noqa: PTH120
    if (spec := importlib.machinery.PathFinder.find_spec("sitecustomize", others)) and spec.loader:
        spec.loader.exec_module(importlib.util.module_from_spec(spec))


if __name__ == "sitecustomize":
    if _port := int(os.environ.get(PORT_VARIABLE, "0")):
        sys.modules[MODULE] = sys.modules[__name__]
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=_new_lock)
        tell("process", str(os.getpid()))
        sys.addaudithook(_audit)
        _watch_hosts()
        atexit.register(_say_unseen)
    _run_the_apps_own()
