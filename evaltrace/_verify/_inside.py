"""Runs as `sitecustomize` in each Python process of a verified command, and tells `verify` what leaves it.

It imports only the standard library, since the command may use another environment than ours.
"""

# ruff: noqa: PTH110, PTH112, PTH113, PTH115, PTH116, PTH118, PTH119, PTH120

import _socket
import builtins
import contextlib
import functools
import importlib.machinery
import importlib.util
import io
import itertools
import os
import re
import socket
import ssl
import stat
import struct
import sys
import threading
import weakref
from collections.abc import Callable
from typing import Any

PORT_VARIABLE, MODULE = "EVALTRACE_VERIFY_PORT", "_evaltrace_watch"
HEADER = struct.Struct("!IIII")  # The lengths of a message's kind, name, part and data.
_WRITING = os.O_WRONLY | os.O_RDWR
_NATIVE_CLIENTS = (
    "grpc", "uvloop", "pycurl", "curl_cffi", "primp", "OpenSSL", "psycopg", "psycopg2", "MySQLdb", "pyodbc",
    "confluent_kafka", "zmq",
)  # fmt: skip
_STORES = re.compile(r"(?i)\b(?:insert|update|replace)\b")
_ISOLATED = re.compile(r"-[bBdiOPqsuvx]*[EIS]")

_lines: dict[int, Any] = {}  # By process.
_peers: dict[int, Any] = {}  # Where each descriptor was last connected.
_served: set[Any] = set()  # The addresses at which clients were accepted.
_names: dict[str, str] = {}
_lock, _local, _serial = threading.RLock(), threading.local(), itertools.count()
_open, _write = io.open, os.write


def tell(kind: str, name: str, data: bytes = b"", part: str = "") -> None:
    """The data of one kind, name and part is joined into one stream."""
    fields = *(text.encode(errors="surrogatepass") for text in (kind, name, part)), data
    with _lock:
        for _ in range(2):  # A daemon closes every descriptor as it starts.
            try:
                if os.getpid() not in _lines:
                    _lines[os.getpid()] = _socket.socket()
                    _lines[os.getpid()].connect(("127.0.0.1", _port))
                _lines[os.getpid()].sendall(HEADER.pack(*map(len, fields)) + b"".join(fields))
                return
            except OSError:
                if line := _lines.pop(os.getpid(), None):
                    line.detach()


def _new_part() -> str:
    return f"{os.getpid()}.{next(_serial)}"


def _path(file: Any, folder: int = -1) -> str:
    if isinstance(file, int):
        try:
            return os.readlink(f"/proc/self/fd/{file}").removesuffix(" (deleted)")
        except OSError:
            return os.path.realpath(f"descriptor {file}")
    return os.path.realpath(os.path.join(_path(folder) if folder >= 0 else "", os.fsdecode(file)))


def _save(path: str) -> None:
    """Before a file's content is lost, since native code may have written it."""
    with contextlib.suppress(OSError):
        if os.path.isfile(path) and os.stat(path).st_ctime >= os.stat(__file__).st_mtime:
            with _open(path, "rb") as file:
                tell("saved", path, part=(part := _new_part()))
                for chunk in iter(functools.partial(file.read, 1 << 20), b""):
                    tell("saved", path, chunk, part)


def _opening(path: str, mode: str | None, flags: int) -> None:
    if flags & os.O_TRUNC:
        _save(path)
    if os.path.isfile(path) or (
        flags & os.O_CREAT and not os.path.exists(path) and os.access(os.path.dirname(path), os.W_OK)
    ):
        tell("file", path)
        if mode and not getattr(_local, "opening", False):
            tell("bypassed", path)


def _renaming(source: str, target: str, *, keeps_source: bool) -> None:
    _save(target)
    if os.path.exists(source) and os.path.isdir(os.path.dirname(target)):
        if not keeps_source:
            tell("moved", source, part=target)
        if os.path.isfile(source):
            tell("file", target)


def _starting(program: Any, arguments: Any, environment: Any) -> None:
    name = os.path.basename(os.fsdecode(program))
    given = {os.fsdecode(k): os.fsdecode(v) for k, v in (os.environ if environment is None else environment).items()}
    inherits = PORT_VARIABLE in given and os.path.dirname(__file__) in given.get("PYTHONPATH", "")
    is_isolated = name.startswith("python") and any(_ISOLATED.match(os.fsdecode(one)) for one in arguments)
    tell("program" if inherits and not is_isolated else "isolated", name)


def _audit(event: str, given: tuple[Any, ...]) -> None:
    if event == "open":
        if given[2] & _WRITING and not isinstance(given[0], int):
            _opening(_path(given[0]), *given[1:])
    elif event in ("os.remove", "os.truncate"):
        _save(_path(given[0], given[1] if event == "os.remove" else -1))
    elif event in ("os.rename", "os.link"):
        _renaming(_path(given[0], given[2]), _path(given[1], given[3]), keeps_source=event == "os.link")
    elif event == "mmap.__new__" and given[0] >= 0 and given[2] in (0, 2):  # Neither read-only nor a private copy.
        tell("bypassed", _path(given[0]))
    elif event == "socket.connect":
        _peers[given[0].fileno()] = given[1]
    elif event in ("subprocess.Popen", "os.exec", "os.posix_spawn") and not isinstance(given[0], int):
        _starting(given[0] or given[1][0], given[1], given[-1])
    elif event == "os.system":
        tell("program", "sh")
    elif event == "import" and (top := given[0].partition(".")[0]) in _NATIVE_CLIENTS and (given[1] or top != given[0]):
        tell("library", top)  # A bare name may be only an attempt to import it.


def _wrote(descriptor: int, data: bytes, part: str = "") -> None:
    try:
        mode = os.fstat(descriptor).st_mode
    except OSError:  # Another thread has closed it since.
        mode = stat.S_IFREG
    if stat.S_ISREG(mode):
        tell("file", _path(descriptor), data, part)
    elif stat.S_ISSOCK(mode) and (host := _named(_peers.get(descriptor))):
        tell("sent", host, data)


def _follow(file: Any) -> None:
    """Every layer of a file ends in a call to the raw one's `write`, which an attribute of the instance overrides."""
    raw = getattr(file := getattr(file, "buffer", file), "raw", file)
    if isinstance(raw, io.FileIO) and raw.writable():
        alive, descriptor, part = weakref.ref(raw), raw.fileno(), "" if "a" in raw.mode else _new_part()

        def write(data: Any) -> Any:
            # The collector clears the reference before the last flush.
            count = io.FileIO.write(one, data) if (one := alive()) else _write(descriptor, data)
            _wrote(descriptor, bytes(data)[: count or 0], part)
            return count

        vars(raw)["write"] = write
        _wrote(descriptor, b"", part)


class _Replacement:
    """For a built-in function, which does not become a method when a class holds it. `after` sees each result."""

    def __init__(self, function: Callable[..., Any], after: Callable[..., object]) -> None:
        functools.update_wrapper(self, function)
        self._function, self._after = function, after

    def __call__(self, *given: Any, **options: Any) -> Any:
        outer, _local.opening = getattr(_local, "opening", False), True
        try:
            result = self._function(*given, **options)
        finally:
            _local.opening = outer
        self._after(result, *given, **options)
        return result


def _copied(count: int, out_fd: int, in_fd: int, offset: int | None, *_: Any, **__: Any) -> None:
    start = os.lseek(in_fd, 0, os.SEEK_CUR) - count if offset is None else offset
    for at in range(start, start + count, 1 << 20):
        _wrote(out_fd, os.pread(in_fd, min(1 << 20, start + count - at), at))


def _connected(connection: Any, database: Any, *_: Any, **__: Any) -> None:
    name = re.sub(r"^file:(?://)?([^?]*).*", r"\1", given := os.fsdecode(database))
    if name not in ("", ":memory:") and "mode=memory" not in given and "mode=ro" not in given:
        tell("file", path := _path(name), part="SQL")

        def ran(statement: str) -> None:  # A row that is deleted again may leave no trace in the file.
            if _STORES.search(statement):
                tell("file", path, f"{statement}\n".encode(), "SQL")

        connection.set_trace_callback(ran)


def _watch_files() -> None:
    builtins.open = io.open = _Replacement(_open, lambda file, /, *_, **__: _follow(file))
    writers: dict[str, Callable[..., None]] = {"sendfile": _copied}
    writers["write"] = writers["pwrite"] = lambda count, to, data, *_: _wrote(to, bytes(data)[:count])
    writers["writev"] = writers["pwritev"] = lambda count, to, parts, *_: _wrote(to, b"".join(parts)[:count])
    for name in writers.keys() & vars(os).keys():
        setattr(os, name, _Replacement(getattr(os, name), writers[name]))
    for stream in (sys.stdout, sys.stderr):  # A shell may have sent them to a file.
        _follow(stream)
    with contextlib.suppress(ImportError):
        import _sqlite3

        _sqlite3.connect = _Replacement(_sqlite3.connect, _connected)


def _named(address: Any, name: str | None = None) -> str | None:
    if isinstance(address, tuple):
        return f"{name or _names.get(address[0], address[0])}:{address[1]}"
    return os.fsdecode(address) if address else None


def _host(sender: Any, given: tuple[Any, ...]) -> str | None:
    """None for an answer to a client, which is no export."""
    if isinstance(sender, ssl.SSLObject):
        return None if sender.server_side else sender.server_hostname or "a host with no name"
    if given and isinstance(given[-1], tuple | str):
        return _named(given[-1])
    address = _peers.get(sender.fileno())
    with contextlib.suppress(OSError):
        if sender.getsockname() in _served:
            return None
        peer = sender.getpeername()  # A descriptor may have been copied, inherited or used again.
        address = address if isinstance(address, tuple) and address[1:2] == peer[1:2] else peer
    return _named(address, getattr(sender, "server_hostname", None))


def _watched(send: Callable[..., Any], name: str) -> Callable[..., Any]:
    @functools.wraps(send)
    def watching(self: Any, data: Any, *given: Any, **options: Any) -> Any:
        if getattr(_local, "sending", False):
            return send(self, data, *given, **options)
        data = list(data) if name == "sendmsg" else data
        count = None if name == "sendall" else 0  # One that fails may have sent a part.
        _local.sending = True
        try:
            count = send(self, data, *given, **options)
        finally:
            _local.sending = False
            if count != 0 and (host := _host(self, given)):
                tell("sent", host, (b"".join(data) if name == "sendmsg" else bytes(data))[:count])
        return count

    return watching


def _watch_hosts() -> None:
    accept = socket.socket.accept

    def resolved(found: Any, host: Any, *_: Any, **__: Any) -> None:
        _names.update({str(entry[4][0]): os.fsdecode(host) for entry in found if host})

    @functools.wraps(accept)
    def accepting(self: Any) -> Any:
        accepted = accept(self)
        _served.add(accepted[0].getsockname())
        return accepted

    socket.getaddrinfo = _Replacement(socket.getaddrinfo, resolved)
    socket.socket.accept = accepting  # type: ignore[method-assign]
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


def _run_the_apps_own() -> None:
    others = [folder for folder in sys.path if folder != os.path.dirname(__file__)]
    if (spec := importlib.machinery.PathFinder.find_spec("sitecustomize", others)) and spec.loader:
        spec.loader.exec_module(importlib.util.module_from_spec(spec))


if __name__ == "sitecustomize":
    if _port := int(os.environ.get(PORT_VARIABLE, "0")):
        sys.modules[MODULE] = sys.modules[__name__]
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=_new_lock)
        sys.addaudithook(_audit)
        _watch_files()
        _watch_hosts()
        for _program in sys.orig_argv[:2]:  # The interpreter, and a script such as uvicorn.
            tell("python", os.path.basename(_program))
    _run_the_apps_own()
