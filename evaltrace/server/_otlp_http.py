"""The HTTP routes of `evaltrace serve`."""

import asyncio
import functools
from collections.abc import Callable
from typing import Annotated

import msgspec
from aiohttp import web
from aiohttp.http import HttpProcessingError
from aiohttp.typedefs import Handler
from google.rpc import status_pb2

from evaltrace import _diagnostics
from evaltrace._errors import InputError
from evaltrace.exporters import SIGNALS, Signal
from evaltrace.run import RunRef
from evaltrace.server._intake import READ_SECONDS, RETRY_SECONDS, Intake
from evaltrace.server._wire import JSON, PROTOBUF, Refusal, success, too_large

_FEEDBACK_BYTES = 16384
_INTAKE = web.AppKey("intake", Intake)


class _Feedback(msgspec.Struct, forbid_unknown_fields=True):
    run_id: str
    decision: str
    correct: bool | None = None
    variant: Annotated[str, msgspec.Meta(max_length=200)] = ""
    stage: Annotated[str, msgspec.Meta(max_length=200)] = ""


def _refused(request: web.Request, refusal: Refusal) -> web.Response:
    """A google.rpc.Status, in the request's own format."""
    headers = {"Retry-After": str(RETRY_SECONDS)} if refusal.status in (429, 503) else {}
    if refusal.status == 401:
        headers["WWW-Authenticate"] = "Bearer"
    code, message = refusal.grpc_code, request.app[_INTAKE].router.filter.text(refusal.message)
    if request.content_type == PROTOBUF:
        body = status_pb2.Status(code=code, message=message).SerializeToString()
        return web.Response(status=refusal.status, headers=headers, body=body, content_type=PROTOBUF)
    return web.json_response({"code": code, "message": message}, status=refusal.status, headers=headers)


async def _body(request: web.Request, max_bytes: int, reserve: Callable[[int], None] = lambda _: None) -> bytes:
    if (request.content_length or 0) > max_bytes:
        raise too_large(max_bytes)
    chunks, size = [], 0
    try:
        async with asyncio.timeout(READ_SECONDS):
            async for chunk in request.content.iter_any():
                if (size := size + len(chunk)) > max_bytes:
                    raise too_large(max_bytes)
                reserve(len(chunk))
                chunks.append(chunk)
    except TimeoutError:
        raise Refusal(503, f"the body did not arrive within {READ_SECONDS} seconds.") from None
    except (ConnectionError, HttpProcessingError, web.RequestPayloadError):
        raise Refusal(400, "the body is cut off.") from None
    return b"".join(chunks)


async def _export(signal: Signal, request: web.Request) -> web.Response:
    intake, content_type = request.app[_INTAKE], request.content_type
    if content_type not in (PROTOBUF, JSON):
        raise Refusal(415, f"the Content-Type must be {PROTOBUF} or {JSON}.")
    with intake.admitted() as reserve:
        body = await _body(request, intake.max_request_bytes, reserve)
        await intake.export(signal, content_type, body, request.headers.get("Content-Encoding", ""))
    return web.Response(body=success(content_type), content_type=content_type)


async def _feedback(request: web.Request) -> web.Response:
    intake = request.app[_INTAKE]
    if intake.draining:
        raise Refusal(503, "shutting down.")
    try:
        given = msgspec.json.decode(await _body(request, _FEEDBACK_BYTES), type=_Feedback)
        ref = RunRef.parse(given.run_id)
        # A run id is forwarded, and the filter cannot read the labels inside it.
        variant, stage = map(intake.router.filter.text, (given.variant, given.stage))
        ref = RunRef(ref.trace_id, ref.span_id, ref.variant or variant, ref.stage or stage)
        counted = await intake.feedback(ref, given.decision, given.correct)
    except InputError as error:
        raise Refusal(400, f"{error.cause} {error.fix}") from None
    except (ValueError, RecursionError):
        shape = "`run_id`, `decision` and, if known, `correct` (true or false), `variant` and `stage`"
        raise Refusal(400, f"the body must be a JSON object with {shape}, and no other key.") from None
    return web.json_response({"counted": counted})


async def _metrics(request: web.Request) -> web.Response:
    # Not on the worker: a scrape must be answered however long its queue is.
    render = request.app[_INTAKE].metrics.render
    body, content_type = await asyncio.to_thread(render, request.headers.get("Accept", ""))
    return web.Response(body=body, headers={"Content-Type": content_type})


async def _healthy(request: web.Request) -> web.Response:
    return web.json_response({"status": "ok"})


async def _ready(request: web.Request) -> web.Response:
    request.app[_INTAKE].check_ready()
    return web.json_response({"status": "ready"})


def application(intake: Intake, *, open_metrics: bool) -> web.Application:
    open_paths = ("/healthz", "/readyz", *(["/metrics"] if open_metrics else []))

    @web.middleware
    async def guard(request: web.Request, handler: Handler) -> web.StreamResponse:
        try:
            if request.path not in open_paths:
                intake.authorize(request.headers.get("Authorization", ""))
            if not intake.token and "Origin" in request.headers:
                raise Refusal(
                    403, "a web page may not call a server that has no token."
                )  # Any site can reach loopback.
            return await handler(request)
        except Refusal as refusal:
            return _refused(request, refusal)
        except web.HTTPNotFound:
            return _refused(
                request, Refusal(404, "POST to /v1/traces, /v1/logs or /v1/feedback. Metrics are not taken.")
            )
        except web.HTTPException:
            raise
        except Exception as error:
            _diagnostics.fault("answering a request", error)
            return _refused(request, Refusal(500, "internal error."))

    @web.middleware
    async def count(request: web.Request, handler: Handler) -> web.StreamResponse:
        response = await handler(request)
        if request.method == "POST":
            intake.metrics.requests.labels("http", response.status).inc()
        return response

    app = web.Application(middlewares=[count, guard])
    app[_INTAKE] = intake
    app.add_routes([web.post(f"/v1/{signal}", functools.partial(_export, signal)) for signal in SIGNALS])
    app.add_routes([web.post("/v1/feedback", _feedback), web.get("/metrics", _metrics)])
    app.add_routes([web.get("/healthz", _healthy), web.get("/readyz", _ready)])
    return app
