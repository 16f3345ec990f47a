"""Keeps what is said of each run on disk until the totals that go before it are known."""

import tempfile
from collections.abc import Iterator
from typing import IO

from evaltrace._files import file_error


class Spool:
    """An unnamed temporary file, for redacted bytes only. Small reports never reach the disk."""

    def __init__(self) -> None:
        self._file: IO[bytes] = tempfile.SpooledTemporaryFile(max_size=4 << 20)  # noqa: SIM115

    def write(self, data: bytes) -> None:
        try:
            self._file.write(data)
        except OSError as error:
            raise file_error(tempfile.gettempdir(), error, "write") from None

    def drain(self) -> Iterator[bytes]:
        with self._file:
            self._file.seek(0)
            while chunk := self._file.read(1 << 20):
                yield chunk
