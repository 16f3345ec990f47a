"""Hears from a command's processes what they write and send. It is held in memory or in files that have no name."""

import contextlib
import os
import shutil
import socket
import tempfile
import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Self

from evaltrace._verify import _inside

_IN_MEMORY, _CHUNK = 16 << 20, 1 << 20
_LAST_WORDS_SECONDS = 2

Stream = list[range]  # Its places in the spool.


class Watch:
    def __init__(self, folder: Path) -> None:
        self._folder, self._lock, self._stack = folder, threading.Lock(), contextlib.ExitStack()
        self._readers: list[threading.Thread] = []
        self._finishing = False
        self._heard: defaultdict[str, dict[str, dict[str, Stream]]] = defaultdict(dict)  # By kind, name and part.

    def __enter__(self) -> Self:
        self._spool = self._stack.enter_context(tempfile.SpooledTemporaryFile(_IN_MEMORY))
        self._server = self._stack.enter_context(socket.create_server(("127.0.0.1", 0), backlog=1024))
        self._server.settimeout(0.02)
        self._acceptor = threading.Thread(target=self._accept, daemon=True)
        self._acceptor.start()
        self._stack.callback(self._stop_accepting)
        shutil.copy(_inside.__file__, copy := self._folder / "sitecustomize.py")
        self.started_ns = copy.stat().st_mtime_ns  # By the clock that stamps files.
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    @property
    def environment(self) -> dict[str, str]:
        path = os.pathsep.join(filter(None, (str(self._folder), os.environ.get("PYTHONPATH"))))
        return {"PYTHONPATH": path, _inside.PORT_VARIABLE: str(self._server.getsockname()[1])}

    def _accept(self) -> None:
        while True:
            is_last = self._finishing
            try:
                line = self._server.accept()[0]
            except TimeoutError:
                if is_last:
                    return
            else:
                self._readers.append(reader := threading.Thread(target=self._read, args=(line,), daemon=True))
                reader.start()

    def _stop_accepting(self) -> None:
        self._finishing = True
        self._acceptor.join()

    def _read(self, line: socket.socket) -> None:
        with line, line.makefile("rb") as file:
            while len(header := file.read(_inside.HEADER.size)) == _inside.HEADER.size:
                *texts, data = map(file.read, _inside.HEADER.unpack(header))
                kind, name, part = (text.decode(errors="surrogatepass") for text in texts)
                if kind == "moved":
                    self._move(name, part)
                else:
                    self.add(kind, name, data, part)

    def add(self, kind: str, name: str, data: bytes = b"", part: str = "") -> None:
        with self._lock:
            parts = self._heard[kind].setdefault(name, {})
            if (data or part) and not self._spool.closed:
                start = self._spool.seek(0, os.SEEK_END)
                parts.setdefault(part, []).append(range(start, start + self._spool.write(data)))

    def _move(self, old: str, new: str) -> None:
        """What was written follows its file, so that `--ignore` covers a draft that is renamed into place."""
        with self._lock:
            files = self._heard["file"]
            for name in [old] if old in files else [name for name in files if name.startswith(old + os.sep)]:
                moved = {f"moved {id(stream)}": stream for stream in files.pop(name).values()}
                files.setdefault(new + name.removeprefix(old), {}).update(moved)

    def finish(self) -> bool:
        """False if a process is still connected."""
        self._stop_accepting()
        deadline = time.monotonic() + _LAST_WORDS_SECONDS
        for reader in self._readers:
            reader.join(max(0, deadline - time.monotonic()))
        return not any(reader.is_alive() for reader in self._readers)

    def names(self, kind: str) -> list[str]:
        with self._lock:
            return sorted(self._heard[kind])

    def streams(self, kind: str, name: str) -> list[Stream]:
        with self._lock:
            return [stream.copy() for stream in self._heard[kind].get(name, {}).values()]

    def chunks(self, *streams: Stream) -> Iterator[bytes]:
        chunk = bytearray()
        for place in (place for stream in streams for place in stream):
            with self._lock:
                self._spool.seek(place.start)
                chunk += self._spool.read(len(place))
            if len(chunk) >= _CHUNK:
                yield bytes(chunk)
                chunk.clear()
        yield bytes(chunk)
