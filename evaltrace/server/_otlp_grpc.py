"""The gRPC services of `evaltrace serve`. They run on grpclib, since grpcio refuses zstd and snappy at the header."""

import asyncio
import functools
import struct
from collections.abc import Callable
from typing import Any

from google.protobuf.empty_pb2 import Empty
from google.rpc.error_details_pb2 import RetryInfo
from grpclib.const import Cardinality, Handler, Status
from grpclib.server import Server, Stream

from evaltrace import _diagnostics
from evaltrace.exporters import GRPC_SERVICES, SIGNALS, Signal
from evaltrace.server._intake import READ_SECONDS, RETRY_SECONDS, Intake
from evaltrace.server._wire import PROTOBUF, SNAPPY_FRAMES, Refusal, too_large

_PREFIX = struct.Struct(">?I")  # Of a message: whether it is compressed, and its length.
_ENCODINGS = {b"\x1f\x8b": "gzip", b"\x28\xb5\x2f\xfd": "zstd", SNAPPY_FRAMES: "snappy"}


async def _read(stream: Stream[Any, Any], max_bytes: int, reserve: Callable[[int], None]) -> tuple[bytes, str]:
    """The message and its encoding. grpclib's own reader takes no compression, has no limit, and hides the header."""
    try:
        if not (prefix := await stream._stream.recv_data(_PREFIX.size)):
            return b"", ""
        is_compressed, size = _PREFIX.unpack(prefix)
        if size > max_bytes:
            raise too_large(max_bytes)
        reserve(size)
        body = await stream._stream.recv_data(size)
        if len(body) < size:
            raise EOFError
    except (AssertionError, EOFError):  # grpclib asserts that as much came as was asked for.
        raise Refusal(400, "the message is cut off.") from None
    known = (name for start, name in _ENCODINGS.items() if body.startswith(start))
    return body, next(known, "deflate") if is_compressed else ""


async def _refuse(stream: Stream[Any, Any], status: Status, message: str) -> None:
    delays = [RetryInfo(retry_delay={"seconds": RETRY_SECONDS})] if status is Status.UNAVAILABLE else []
    # The details are the standard place. OpenTelemetry for Python looks only at a trailer of its own.
    trailers = [("google.rpc.retryinfo-bin", delay.SerializeToString()) for delay in delays]
    await stream.send_trailing_metadata(
        status=status, status_message=message, status_details=delays or None, metadata=trailers
    )


class _Services:
    def __init__(self, intake: Intake) -> None:
        self._intake = intake

    def __mapping__(self) -> dict[str, Handler]:
        # A success is an empty message, whatever its type.
        return {
            f"/{GRPC_SERVICES[signal]}/Export": Handler(
                functools.partial(self._export, signal), Cardinality.UNARY_UNARY, bytes, Empty
            )
            for signal in SIGNALS
        }

    async def _export(self, signal: Signal, stream: Stream[Any, Any]) -> None:
        intake = self._intake
        refusal = await self._refusal_of(signal, stream)
        intake.metrics.requests.labels("grpc", refusal.status if refusal else 200).inc()
        if refusal:
            await _refuse(stream, Status(refusal.grpc_code), intake.router.filter.text(refusal.message))
        else:
            await stream.send_message(Empty())

    async def _refusal_of(self, signal: Signal, stream: Stream[Any, Any]) -> Refusal | None:
        intake = self._intake
        try:
            intake.authorize(str(stream.metadata.get("authorization", "")) if stream.metadata else "")
            with intake.admitted() as reserve:
                async with asyncio.timeout(READ_SECONDS):
                    body, encoding = await _read(stream, intake.max_request_bytes, reserve)
                await intake.export(signal, PROTOBUF, body, encoding)
        except Refusal as refusal:
            return refusal
        except TimeoutError:
            return Refusal(503, f"the request did not arrive within {READ_SECONDS} seconds.")
        except Exception as error:
            _diagnostics.fault("answering a request", error)
            return Refusal(500, "internal error.")
        return None


def server(intake: Intake) -> Server:
    return Server([_Services(intake)])
