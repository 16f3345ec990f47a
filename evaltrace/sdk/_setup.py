"""`configure`, `flush` and `shutdown`."""

import os
import threading
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, get_args

from opentelemetry.trace import NoOpTracer

from evaltrace import _diagnostics, _digest, release
from evaltrace._errors import InputError, suggest
from evaltrace._files import StrPath
from evaltrace._pipeline import Router
from evaltrace.contract import Contract, ContractLike, load
from evaltrace.exporters import Destination, from_environment, listed, resolve
from evaltrace.grading import Grader
from evaltrace.redaction import use_by_default
from evaltrace.sdk import _exits, _state, _threads
from evaltrace.sdk._collect import _verify_report
from evaltrace.sdk._collect._delivery import Delivery
from evaltrace.sdk._otel import _providers
from evaltrace.sdk._otel._bridge import LogBridge, Mode, SpanBridge
from evaltrace.sdk._runtime import Runtime

if TYPE_CHECKING:
    from opentelemetry.trace import TracerProvider
    from prometheus_client import CollectorRegistry

    from evaltrace.exporters import Spool

_lock = threading.RLock()


def configure(
    contract: ContractLike | Sequence[ContractLike] | None = None,
    *,
    store: str | None = None,
    variant: str | None = None,
    stage: str | int | None = None,
    bundle: Mapping[str, object] | None = None,
    exporters: Iterable[object] | None = None,
    spool: "Spool | StrPath | None" = None,
    metrics_port: int | None = None,
    metrics_host: str = "127.0.0.1",
    registry: "CollectorRegistry | None" = None,
    tracer_provider: "TracerProvider | None" = None,
    logger_provider: Any = None,
    other_exporters: Literal["guard", "warn", "error"] = "guard",
    judge: str | bool | None = None,
    follow_threads: bool = True,
    flush_on_sigterm: bool = True,
    guarded: Collection[str] = (),
) -> Contract:
    """Starts tracing, redacting, grading and counting. Calling it again replaces the earlier set-up.

    Of several contracts it returns the first, which has the runs that name no feature.
    Raises ContractError for a bad contract and InputError for a bad argument. Nothing raises after that, but Denied.
    """
    contracts = _loaded(contract)
    loaded = contracts[0]
    if other_exporters not in get_args(Mode):
        raise InputError("`other_exporters` is not valid.", suggest(str(other_exporters), get_args(Mode)))
    with _lock:
        provider, bypasses = _providers.tracer_provider(tracer_provider)
        log_provider = _providers.logger_provider(logger_provider)
        if other_exporters == "error":
            _refuse(
                [
                    *bypasses,
                    *_providers.unguarded_exporters(provider, "traces"),
                    *_providers.unguarded_exporters(log_provider, "logs"),
                ]
            )
        chosen = None if exporters is None else listed(exporters)
        # What is bad is refused before the earlier set-up is given up.
        length_limit = _providers.length_limit()
        resolve(chosen or [])
        for one in contracts:
            Grader(one)
        labels = None if variant else os.environ.get("EVALTRACE_POD_LABELS")
        pods = [release.PodVariant(one, labels) for one in contracts] if labels else []
        shared = Router.store_for(contracts, store)
        shutdown()
        # A provider reads the variable as it is made, so only the provider knows.
        if isinstance(provider.get_tracer(__name__), NoOpTracer):
            _diagnostics.warn("OTEL_SDK_DISABLED is set, so there are no spans: grading and counting have stopped")
        _digest.reload_key()

        spans = _providers.join(SpanBridge, provider, other_exporters, loaded.feature)
        logs = log_provider and _providers.join(LogBridge, log_provider, other_exporters, loaded.feature)
        _providers.count_unsampled(provider)
        stage = os.environ.get("EVALTRACE_STAGE") if stage is None else str(stage)
        router = Router(
            contracts,
            _destinations_for(chosen, spans, logs),
            store=shared,
            registry=registry,
            variant=pods[0]() if pods else str(variant or os.environ.get("EVALTRACE_VARIANT") or "baseline"),
            stage=stage or None,
            bundle=bundle,
            spool=spool,
        )
        for one, pod in zip(contracts, pods, strict=False):
            router.engines[one.feature].variant = pod
        for callback in _state.on_configure:
            for engine in router.engines.values():
                callback(engine)
        _diagnostics.filter_with(router.filter.text)
        if bypasses:
            _diagnostics.warn("these see telemetry that has not been redacted", exporters=bypasses)
        folder = os.environ.get(_verify_report.FOLDER_VARIABLE)
        delivery = Delivery(
            router=router,
            bridges=(spans, logs) if logs else (spans,),
            length_limit=length_limit,
            from_environment=chosen is None and not folder,  # Under `verify`, twice is better than never.
            unguarded_exporters=bypasses,
        )
        reporter = _verify_report.VerifyReporter(loaded, folder) if folder else None
        runtime = _state.runtime = Runtime(
            delivery, provider, spans, follow_threads=follow_threads, reporter=reporter, guarded=guarded
        )
        use_by_default(router.filter, lambda: current.memory() if (current := _state.runtime) else None)
        _exits.watch()
        if follow_threads:
            _threads.follow()
        if flush_on_sigterm:
            _exits.flush_on_sigterm()
        if metrics_port is not None:
            router.monitor.serve(metrics_port, metrics_host)
        _attach_judges(runtime, judge)
    return loaded


def _attach_judges(runtime: Runtime, judge: str | bool | None) -> None:
    for engine in runtime.router.engines.values():
        if (judge and engine is runtime.engine) or (engine.contract.judge and (judge or judge is None)):
            from evaltrace._pipeline import attach

            runtime.judging.append((attach(engine, engine.contract, judge), engine))


def _loaded(given: Any) -> list[Contract]:
    if given is None:
        given = [path for path in os.environ.get("EVALTRACE_CONTRACT", "").split(os.pathsep) if path]
    if not (several := given if isinstance(given, list | tuple) else [given]):
        raise InputError("configure() has no contract.", "Pass its path, or set EVALTRACE_CONTRACT.")
    return list(map(load, several))


def _refuse(names: list[str]) -> None:
    if names:
        fix = 'Wrap each exporter in evaltrace.protect(), or use other_exporters="guard".'
        raise InputError(f"these would see telemetry that has not been redacted: {', '.join(names)}.", fix)


def _destinations_for(chosen: list[object] | None, spans: SpanBridge, logs: LogBridge | None) -> list[Destination]:
    theirs = [*spans.exporters(), *(logs.exporters() if logs else ())]
    if chosen is None:
        return from_environment() if spans.exporters() or spans.guarded else resolve(None)
    # `verify` reads what arrives at its receiver, which an app that names its own exporters would never reach.
    receiver = os.environ.get(_verify_report.ENDPOINT_VARIABLE)
    fresh = [item for item in chosen if not any(item is exporter for exporter in theirs)]
    return resolve([*fresh, receiver] if receiver else fresh)


def flush(timeout_seconds: float = 10) -> bool:
    """Sends every span that has ended. True only if all were delivered, and none was lost since the last flush."""
    try:
        return _state.runtime.flush(timeout_seconds) if _state.runtime else True
    except Exception as error:
        _diagnostics.fault("flushing", error)
        return False


def shutdown(timeout_seconds: float = _exits.EXIT_SECONDS) -> bool:
    """Flushes and stops; the decorators do nothing again. It happens by itself at exit."""
    with _lock:
        runtime, _state.runtime = _state.runtime, None
        try:
            return runtime.close(timeout_seconds, final=False) if runtime else True
        except Exception as error:
            _diagnostics.fault("shutting down", error)
            return False
