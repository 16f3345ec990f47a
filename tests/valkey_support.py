"""Real Valkey servers on loopback, and a link to one that can be cut."""

import contextlib
import socket
import subprocess
import tempfile
import threading
from pathlib import Path

import pytest
from support import eventually, free_port, program

KEY = "a-key-that-the-whole-fleet-shares"


class Valkey:
    def __init__(self, *flags, port=None, config=""):
        self.port = port or free_port()
        self.url, self._flags, self._config = f"valkey://127.0.0.1:{self.port}", flags, config
        self._folder = tempfile.TemporaryDirectory()
        self.start()

    def start(self):
        server = program("valkey-server")
        file = Path(self._folder.name, "valkey.conf")
        file.write_text(f'bind 127.0.0.1\nport {self.port}\nsave ""\n{self._config}\n')
        self.process = subprocess.Popen([server, file, *self._flags], cwd=self._folder.name, stdout=subprocess.DEVNULL)
        eventually(self._listens)

    def _listens(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    def kill(self):
        self.process.kill()
        self.process.wait()

    def client(self, **options):
        import redis  # Not above: the Presidio tests load this file, in an environment without it.

        return redis.Redis("127.0.0.1", self.port, **options)

    def dump(self):
        """Every key, field and value, and each key's time to live."""
        with self.client() as client:
            keys = client.keys()
            read = {b"hash": client.hgetall, b"string": client.get, b"zset": lambda key: client.zrange(key, 0, -1)}
            return repr({key: read[client.type(key)](key) for key in keys}), [client.ttl(key) for key in keys]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()
        self._folder.cleanup()


class Link:
    """While it is cut it takes bytes and answers nothing, as a partition does."""

    def __init__(self, port):
        self._listener, self._port, self.is_cut = socket.create_server(("127.0.0.1", 0)), port, False
        self.url = f"valkey://127.0.0.1:{self._listener.getsockname()[1]}"
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                near, far = self._listener.accept()[0], socket.create_connection(("127.0.0.1", self._port))
                for ends in (near, far), (far, near):
                    threading.Thread(target=self._copy, args=ends, daemon=True).start()

    def _copy(self, source, sink):
        with contextlib.suppress(OSError), source:
            while data := source.recv(65536):
                if not self.is_cut:
                    sink.sendall(data)
            sink.shutdown(socket.SHUT_RDWR)

    def close(self):
        self._listener.close()


@pytest.fixture
def valkey(monkeypatch):
    monkeypatch.setenv("EVALTRACE_DIGEST_KEY", KEY)
    with Valkey() as server:
        yield server
