"""The gRPC services of `evaltrace serve`."""

import asyncio
from collections.abc import AsyncIterator
from typing import Any

import grpc
from google.rpc import error_details_pb2, status_pb2

from evaltrace import _diagnostics
from evaltrace.exporters import GRPC_SERVICES, SIGNALS, Signal
from evaltrace.server._intake import READ_SECONDS, RETRY_SECONDS, Intake
from evaltrace.server._wire import PROTOBUF, Refusal, success

_CODES = {code.value[0]: code for code in grpc.StatusCode}


async def _abort(context: Any, code: int, message: str) -> None:
    trailers = []
    if _CODES[code] is grpc.StatusCode.UNAVAILABLE:
        delay = error_details_pb2.RetryInfo(retry_delay={"seconds": RETRY_SECONDS})
        status = status_pb2.Status(code=code, message=message)
        status.details.add().Pack(delay)
        # The first is the standard place. OpenTelemetry for Python looks only at the second.
        trailers.append(("grpc-status-details-bin", status.SerializeToString()))
        trailers.append(("google.rpc.retryinfo-bin", delay.SerializeToString()))
    await context.abort(_CODES[code], message, tuple(trailers))


def _method(intake: Intake, signal: Signal) -> Any:
    async def export(requests: AsyncIterator[bytes], context: Any) -> bytes:
        try:
            intake.authorize(dict(context.invocation_metadata()).get("authorization", ""))
            with intake.admitted() as reserve:
                body = await asyncio.wait_for(anext(aiter(requests), b""), READ_SECONDS)
                reserve(len(body))
                await intake.export(signal, PROTOBUF, body)
                intake.metrics.requests.labels("grpc", 200).inc()
                return success(PROTOBUF)
        except Refusal as error:
            refusal = error
        except TimeoutError:
            refusal = Refusal(503, f"the request did not arrive within {READ_SECONDS} seconds.")
        except Exception as error:
            _diagnostics.fault("answering a request", error)
            refusal = Refusal(500, "internal error.")
        intake.metrics.requests.labels("grpc", refusal.status).inc()
        await _abort(context, refusal.grpc_code, intake.router.filter.text(refusal.message))
        return b""

    # A stream of one looks the same on the wire, and lets us refuse a request before it is read into memory.
    return grpc.stream_unary_rpc_method_handler(export)


def server(intake: Intake) -> grpc.aio.Server:
    handlers = [
        grpc.method_handlers_generic_handler(GRPC_SERVICES[signal], {"Export": _method(intake, signal)})
        for signal in SIGNALS
    ]
    # With port reuse, a second server on the same port would start, and take half of each trace.
    options = [("grpc.max_receive_message_length", intake.max_request_bytes), ("grpc.so_reuseport", 0)]
    return grpc.aio.server(handlers=handlers, options=options)
