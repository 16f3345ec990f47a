"""What every OTLP receiver of ours does with a request's bytes."""

import mmap
import zlib
from typing import Any

from evaltrace._errors import InputError
from evaltrace._records import Record
from evaltrace.exporters import Signal

PROTOBUF, JSON = "application/x-protobuf", "application/json"
_WINDOWS = {"gzip": 31, "x-gzip": 31, "deflate": 15, "zlib": 15}
SNAPPY_FRAMES = b"\xff\x06\0\0sNaPpY"
_MAX_MEMBERS = 1024


class Refusal(Exception):
    """A request that is not taken, with the HTTP status that says why. The message never quotes the request."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status, self.message = status, message

    @property
    def grpc_code(self) -> int:
        # Overload is UNAVAILABLE, which every sender retries.
        return {400: 3, 401: 16, 403: 7, 404: 12, 413: 8, 415: 12, 429: 14, 503: 14}.get(self.status, 13)


def success(content_type: str) -> bytes:
    return b"{}" if content_type == JSON else b""


def too_large(max_bytes: int) -> Refusal:
    return Refusal(413, f"the request is over the limit of {max_bytes:,} bytes. Send smaller batches.")


def decompress(body: bytes, content_encoding: str, max_bytes: int) -> bytes:
    """Stops at the limit, however far the body would expand."""
    encoding = content_encoding.strip().lower()
    if encoding in ("", "identity"):
        return body
    if encoding in ("zstd", "snappy", "x-snappy-framed"):
        return _expand(body, encoding, max_bytes)
    if encoding not in _WINDOWS:
        raise Refusal(415, "this Content-Encoding is not supported. Use gzip, deflate, zstd, snappy or none.")
    parts: list[bytes] = []
    room = max_bytes
    try:
        while body:  # A gzip stream may have several members.
            reader = zlib.decompressobj(_WINDOWS[encoding])
            parts.append(reader.decompress(body, room + 1))
            if (room := room - len(parts[-1])) < 0:
                raise too_large(max_bytes)
            if not reader.eof or len(parts) > _MAX_MEMBERS:
                raise zlib.error
            body = reader.unused_data
    except zlib.error:
        raise Refusal(400, f"the body is not valid {encoding}, or is cut off.") from None
    return b"".join(parts)


def _expand(body: bytes, encoding: str, max_bytes: int) -> bytes:
    import cramjam

    codecs: Any = cramjam
    # The Collector has sent both of snappy's forms under one name.
    is_block = encoding == "snappy" and not body.startswith(SNAPPY_FRAMES)
    codec = codecs.zstd if encoding == "zstd" else codecs.snappy
    with mmap.mmap(-1, max_bytes) as room:  # Only the pages that are written take memory.
        try:
            if is_block and codec.decompress_raw_len(body) > max_bytes:
                raise too_large(max_bytes)
            return room[: (codec.decompress_raw_into if is_block else codec.decompress_into)(body, room)]
        except codecs.DecompressionError as error:
            if "write whole buffer" in str(error):
                raise too_large(max_bytes) from None
            raise Refusal(400, f"the body is not valid {encoding}, or is cut off.") from None


def decode(signal: Signal, content_type: str, body: bytes) -> list[Record]:
    from evaltrace.ingest import decode_json, decode_protobuf

    try:
        if content_type == JSON:
            return (
                decode_json(body if body.isascii() else body.decode(errors="replace").encode()) if body.strip() else []
            )
        return decode_protobuf(body, signal)
    except InputError as error:
        # Its fix speaks of files.
        raise Refusal(400, str(InputError(error.cause, place=error.place))) from None
