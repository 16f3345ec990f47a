"""`evaltrace rollout serve`. Argo Rollouts reads the body of a 200; Flagger reads nothing but the status."""

import asyncio
import contextlib
import hmac
import json
import signal
import ssl
from collections.abc import Callable
from typing import Any, cast, get_args

from aiohttp import web
from aiohttp.typedefs import Handler

from evaltrace._errors import InputError
from evaltrace.redaction import Filter
from evaltrace.release import Answer, Controller, Hook, Workload, checked_url, describe, read_state
from evaltrace.server._serve_options import is_loopback, tls_context

MAX_BODY_BYTES = 64 << 10
_NO = 409  # Flagger takes anything up to 202 for a yes.


def _reply(answer: Answer, status: int) -> web.Response:
    return web.json_response({"decision": answer.decision, "reasons": answer.reasons}, status=status)


def _revision(body: dict[str, Any]) -> str:
    return "/".join(str(body.get(key, ""))[:200] for key in ("namespace", "name", "checksum"))


def _metadata(body: dict[str, Any]) -> dict[str, Any]:
    return metadata if isinstance(metadata := body.get("metadata"), dict) else {}


class _Routes:
    def __init__(self, state: str, prometheus: str | None, token: str | None) -> None:
        self._state, self._token, self._filter = state, token, Filter()
        self._controller = Controller(state, prometheus)

    @web.middleware
    async def guard(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        # Any page in a browser can reach loopback. It sends an Origin, or a Host of its own.
        if not self._token and ("Origin" in request.headers or not is_loopback(request.url.host or "")):
            raise web.HTTPForbidden(text="Without a token, only programs on this machine are answered.")
        try:
            return await handler(request)
        except InputError as error:
            # Both controllers wait on this, as they do on any hold.
            answer = Answer("hold", (self._filter.text(str(error)),))
            return _reply(answer, 200 if request.path == "/argo" else _NO)

    def _admit(self, request: web.Request, metadata: Any = None) -> None:
        """Flagger cannot send a header, so its token comes in the hook's metadata."""
        given = metadata.get("token") if isinstance(metadata, dict) else None
        given = given or request.headers.get("Authorization", "").removeprefix("Bearer ")
        if self._token and not hmac.compare_digest(str(given).strip().encode(errors="replace"), self._token.encode()):
            raise web.HTTPUnauthorized(text="The token is missing or wrong.", headers={"WWW-Authenticate": "Bearer"})

    async def _body(self, request: web.Request) -> dict[str, Any]:
        with contextlib.suppress(ValueError, RecursionError):
            if isinstance(body := json.loads(await request.read()), dict):
                self._admit(request, body.get("metadata"))
                return body
        raise web.HTTPBadRequest(text="Send a JSON object, as the generated manifests do.")

    async def argo(self, request: web.Request) -> web.Response:
        body = await self._body(request)
        if not (body.get("stage") and body.get("revision")):
            raise web.HTTPBadRequest(text='Send {"stage": "25", "revision": "<pod template hash>"}.')
        stage, revision = str(body["stage"]), str(body["revision"])[:200]
        return _reply(await asyncio.to_thread(self._controller.argo, stage, revision), 200)

    async def flagger(self, request: web.Request) -> web.Response:
        hook, body = cast(Hook, request.match_info["hook"]), await self._body(request)
        given = _metadata(body)
        workload = Workload(str(given.get("workload") or body.get("name", ""))[:200], str(body.get("namespace", "")))
        answer = await asyncio.to_thread(
            self._controller.flagger, hook, _revision(body), workload, needs_shadow=given.get("shadow") != "none"
        )
        return _reply(answer, 200 if answer.decision == ("rollback" if hook == "rollback" else "promote") else _NO)

    async def event(self, request: web.Request) -> web.Response:
        body = await self._body(request)
        phase, message = str(body.get("phase", "")), str(_metadata(body).get("eventMessage", ""))
        with contextlib.suppress(InputError):  # Flagger has events before any rollout has begun.
            await asyncio.to_thread(self._controller.flagger_event, _revision(body), phase, message)
        return web.Response(text="ok\n")

    async def status(self, request: web.Request) -> web.Response:
        self._admit(request)
        return web.json_response(self._filter.document(describe(read_state(self._state))))

    async def health(self, _request: web.Request) -> web.Response:
        return web.Response(text="ok\n")


async def _serve(
    routes: _Routes, host: str, port: int, tls: ssl.SSLContext | None, on_ready: Callable[[str], object]
) -> None:
    app = web.Application(middlewares=[routes.guard], client_max_size=MAX_BODY_BYTES)
    app.router.add_post("/argo", routes.argo)
    app.router.add_post(f"/flagger/{{hook:{'|'.join(get_args(Hook))}}}", routes.flagger)
    app.router.add_post("/flagger/event", routes.event)
    app.router.add_get("/status", routes.status)
    app.router.add_get("/healthz", routes.health)
    runner = web.AppRunner(app, access_log=None)
    await runner.setup()
    async with contextlib.AsyncExitStack() as stack:
        stack.push_async_callback(runner.cleanup)
        try:
            await web.TCPSite(runner, host, port, ssl_context=tls).start()
        except OSError as error:
            raise InputError(f"cannot listen on {host}:{port}: {error.strerror}.", "Check --host and --port.") from None
        stop = asyncio.Event()
        with contextlib.suppress(NotImplementedError):  # Windows
            asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stop.set)
        scheme = "https" if tls else "http"
        on_ready(f"{scheme}://{f'[{host}]' if ':' in host else host}:{runner.addresses[0][1]}")
        await stop.wait()


def serve_rollout(
    state: str, prometheus: str | None, *, host: str, port: int, token: str | None, on_ready: Callable[[str], object],
    tls_cert: str | None = None, tls_key: str | None = None,
) -> None:  # fmt: skip
    """Returns on Ctrl-C or SIGTERM. The state need not exist yet: until it does, every answer is `hold`."""
    if not token and not is_loopback(host):
        raise InputError(f'"{host}" is not loopback, so it needs a token.', "Set EVALTRACE_TOKEN or pass --token-file.")
    tls = tls_context(tls_cert, tls_key)
    routes = _Routes(state, prometheus and checked_url(prometheus), token)
    with contextlib.suppress(KeyboardInterrupt):
        asyncio.run(_serve(routes, host, port, tls, on_ready))
