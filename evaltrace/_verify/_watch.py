"""Hears from a command's processes what they write and send. It is held in memory or in files that have no name."""

import contextlib
import functools
import os
import shutil
import socketserver
import tempfile
import threading
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Self

from evaltrace._verify import _inside

_IN_MEMORY = 16 << 20


class _Listener(socketserver.ThreadingTCPServer):
    daemon_threads = True


class Watch:
    def __init__(self, folder: Path) -> None:
        self._folder, self._lock, self._stack = folder, threading.Lock(), contextlib.ExitStack()
        self._readers: list[threading.Thread] = []
        self.names: defaultdict[str, set[str]] = defaultdict(set)  # By kind.
        self._streams: dict[tuple[str, str], IO[bytes]] = {}

    def __enter__(self) -> Self:
        watch = self

        class Handler(socketserver.StreamRequestHandler):
            def handle(self) -> None:
                watch._readers.append(threading.current_thread())
                while len(header := self.rfile.read(_inside.HEADER.size)) == _inside.HEADER.size:
                    kind, name, data = map(self.rfile.read, _inside.HEADER.unpack(header))
                    watch.add(kind.decode(errors="replace"), name.decode(errors="surrogateescape"), data)

        self._server = self._stack.enter_context(_Listener(("127.0.0.1", 0), Handler))
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        self._stack.callback(self._server.shutdown)
        shutil.copy(_inside.__file__, self._folder / "sitecustomize.py")
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    @property
    def environment(self) -> dict[str, str]:
        path = os.pathsep.join(filter(None, (str(self._folder), os.environ.get("PYTHONPATH"))))
        return {"PYTHONPATH": path, _inside.PORT_VARIABLE: str(self._server.server_address[1])}

    def add(self, kind: str, name: str, data: bytes) -> None:
        with self._lock:
            self.names[kind].add(name)
            if data:
                if (kind, name) not in self._streams:
                    self._streams[kind, name] = self._stack.enter_context(tempfile.SpooledTemporaryFile(_IN_MEMORY))  # noqa: SIM115
                self._streams[kind, name].write(data)

    def finish(self) -> bool:
        """False if a process is still connected."""
        for reader in self._readers:
            reader.join(2)
        return not any(reader.is_alive() for reader in self._readers)

    def chunks(self, kind: str, name: str) -> Iterator[bytes]:
        if stream := self._streams.get((kind, name)):
            stream.seek(0)
            yield from iter(functools.partial(stream.read, 4 << 20), b"")
