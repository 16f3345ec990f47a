"""Starts `evaltrace serve`, and drains it on a signal."""

import asyncio
import contextlib
import gc
import logging
import signal
import socket
import time
from collections.abc import Callable, Sequence

from aiohttp import web

from evaltrace import _diagnostics
from evaltrace._errors import InputError
from evaltrace._pipeline import Router
from evaltrace.contract import Contract, load
from evaltrace.server import _otlp_grpc, _otlp_http
from evaltrace.server._intake import Intake
from evaltrace.server._serve_options import GRPC_PORT, Options, tls_context
from evaltrace.server._trace_buffer import Traces, Waits

Say = Callable[[str], None]
_Judges = list[Callable[[float], object]]  # Each closes one.
_LEAST_WAIT_SECONDS = 2  # For a conversation's earlier turns, and for what other replicas have of a trace.


def _router(contracts: Sequence[Contract], options: Options, old: Router | None = None) -> Router:
    store = Router.store_for(contracts, options.store)
    return Router(
        contracts, [] if old else options.destinations(), store=old.shared if old else store, variant=options.variant,
        wait_seconds=max(options.settle_seconds, _LEAST_WAIT_SECONDS), spool=options.spool, is_server=True,
        replacing=old,
    )  # fmt: skip


async def _keep_reloading(asked: asyncio.Event, intake: Intake, options: Options, judges: _Judges, say: Say) -> None:
    while await asked.wait():
        asked.clear()
        try:
            files = [str(engine.contract.file) for engine in intake.router.engines.values()]
            router = await intake.work(lambda files: _router(list(map(load, files)), options, intake.router), files)
            attached = _attach_judges(router)
        except InputError as error:
            intake.metrics.reload_ok.set(0)
            say(f"Not reloaded, so the old contract stays. {error}")
            continue
        await intake.replace(router)
        _diagnostics.filter_with(router.filter.text)
        old, judges[:] = judges[:], attached
        for close_judge in old:
            await asyncio.to_thread(close_judge, 2)
        intake.metrics.reload_ok.set(1)
        say(f"Reloaded {', '.join(router.engines)}.")


def serve(contracts: Sequence[Contract], options: Options, say: Say) -> None:
    """Runs until SIGTERM or SIGINT. SIGHUP reloads the contracts."""
    router = _router(contracts, options)
    router.orphan_seconds = options.idle_seconds
    # The servers' own logs of a malformed request quote its bytes.
    for name in ("aiohttp.server", "grpclib.server", "grpclib.protocol"):
        logging.getLogger(name).disabled = True
    try:
        asyncio.run(_run(router, options, say))
    finally:
        router.outbox.close(0, final=True)
        router.in_use.monitor.close()


async def _run(router: Router, options: Options, say: Say) -> None:
    stop = asyncio.Event()
    loop = asyncio.get_running_loop()
    for number in signal.SIGTERM, signal.SIGINT:
        signal.signal(number, lambda *_: loop.call_soon_threadsafe(stop.set))
    traces = Traces(Waits(options.settle_seconds, options.idle_seconds, bool(router.shared)), options.max_memory_bytes)
    intake = Intake(router, traces, max_request_bytes=options.max_request_bytes, token=options.token)
    judges, reload = _attach_judges(router), asyncio.Event()
    if hasattr(signal, "SIGHUP"):
        signal.signal(signal.SIGHUP, lambda *_: loop.call_soon_threadsafe(reload.set))
    async with contextlib.AsyncExitStack() as stack:
        stack.callback(intake.close)
        await intake.work(router.tick)
        lines = [await _listen_http(intake, options, stack), await _listen_grpc(intake, options, stack)]
        lines += [f"Sending    {one}" for one in router.outbox.describe()] or ["Sending    nothing: counting only"]
        lines += [f"Store      {router.shared.address}"] if router.shared else []
        lines.append(f"A run is counted and sent {options.settle_seconds:g} s after its last span (--settle-seconds).")
        releasing = asyncio.create_task(intake.keep_releasing())
        reloading = asyncio.create_task(_keep_reloading(reload, intake, options, judges, say))
        releasing.add_done_callback(lambda _: stop.set())
        # What has been imported lives for ever, and held spans have no cycles: looking through them is wasted time.
        gc.freeze()
        gc.set_threshold(50_000, 20, 100)
        say("\n".join([f"evaltrace is serving {', '.join(router.engines)}", *filter(None, lines)]))
        await stop.wait()
        reloading.cancel()
        if releasing.done():
            releasing.result()
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        intake.draining = True
        say(f"Draining, for up to {options.drain_seconds:g} s. Ctrl-C stops at once.")
        deadline = time.monotonic() + options.drain_seconds
        await intake.drain(deadline)
        releasing.cancel()
        for close_judge in judges:
            await intake.work(close_judge, max(deadline - time.monotonic(), 0) / 2)
        delivered = await intake.work(router.outbox.close, max(deadline - time.monotonic(), 0))
    ending = "" if delivered else " Not all of them were delivered" + ("; see the spool." if options.spool else ".")
    say(f"Stopped. Runs graded: {intake.runs:,}. Spans received: {intake.spans:,}.{ending}")


def _attach_judges(router: Router) -> _Judges:
    if not (judged := [engine for engine in router.engines.values() if engine.contract.judge]):
        return []
    from evaltrace._pipeline import attach

    return [attach(engine, engine.contract) for engine in judged]


def _address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def _bind(host: str, port: int, flag: str) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, port), family=family, backlog=1024, dualstack_ipv6=host == "::")
    except (OSError, ValueError) as error:
        cause = (getattr(error, "strerror", None) or "the address is not valid").partition(" (")[0]
        raise InputError(f"cannot listen on {_address(host, port)}: {cause}.", f"Check --host and {flag}.") from None


async def _listen_http(intake: Intake, options: Options, stack: contextlib.AsyncExitStack) -> str:
    tls = tls_context(options.tls_cert, options.tls_key)
    listener = stack.enter_context(_bind(options.host, options.port, "--port"))
    app = _otlp_http.application(intake, open_metrics=options.open_metrics)
    # We decompress, so that the limit applies to what a body expands to.
    runner = web.AppRunner(app, access_log=None, auto_decompress=False, keepalive_timeout=120, shutdown_timeout=0.5)
    await runner.setup()
    stack.push_async_callback(runner.cleanup)
    await web.SockSite(runner, listener, ssl_context=tls, backlog=1024).start()
    url = f"{'https' if tls else 'http'}://{_address(options.host, listener.getsockname()[1])}"
    return f"OTLP/HTTP  {url}\nMetrics    {url}/metrics"


async def _listen_grpc(intake: Intake, options: Options, stack: contextlib.AsyncExitStack) -> str:
    if not options.grpc:
        return ""
    port = GRPC_PORT if options.grpc_port is None else options.grpc_port
    try:
        listener = stack.enter_context(_bind(options.host, port, "--grpc-port"))
    except InputError as error:
        if options.grpc_port is not None:
            raise
        return f"OTLP/gRPC  off: {error.cause} Choose another with --grpc-port."
    if tls := tls_context(options.tls_cert, options.tls_key):
        tls.set_alpn_protocols(["h2"])
    server = _otlp_grpc.server(intake)
    await server.start(sock=listener, ssl=tls, backlog=1024)
    stack.callback(server.close)
    return f"OTLP/gRPC  {'https' if tls else 'http'}://{_address(options.host, listener.getsockname()[1])}"
