"""From what the user passed, or from the `OTEL_*` variables, to destinations."""

import os
from collections.abc import Iterable
from pathlib import Path

from evaltrace import _diagnostics
from evaltrace._errors import InputError
from evaltrace.exporters._base import SIGNALS, Destination, Signal
from evaltrace.exporters._files import FILE_SUFFIXES, Files
from evaltrace.exporters._settings import Endpoint, Otlp, endpoint, plug_in, variable

__all__ = ["Destination", "from_environment", "resolve"]


def resolve(items: Iterable[object] | None) -> list[Destination]:
    """With None, the destinations that `OTEL_*` variables name, or else files under `.evaltrace/`."""
    if items is None:
        found = from_environment()
        return found if found or _named("traces") == ["none"] else [Files()]
    return [destination for item in listed(items) for destination in _given(item)]


def listed(items: object) -> list[object]:
    """One destination may be given without its list."""
    return [items] if isinstance(items, str) or not isinstance(items, Iterable) else list(items)


def _given(item: object) -> list[Destination]:
    if isinstance(item, Destination):
        return [item]
    if isinstance(item, str) and "://" in item:
        item = Otlp(item)
    if isinstance(item, Otlp):
        return [_held_to(item, _otlp(endpoint(signal, item))) for signal in item.signals]
    if isinstance(item, str) and not (item.endswith((*FILE_SUFFIXES, "/", os.sep)) or (item and Path(item).is_dir())):
        # "localhost:4318" must not become a folder of that name.
        fix = 'Write a URL with its scheme ("http://host:4318"), a file as "name.jsonl", or a folder as "name/".'
        raise InputError("a destination is neither a URL nor a trace file.", fix)
    if isinstance(item, str | os.PathLike):
        return [Files(item)]
    return [_stock(item)]


def _held_to(given: Otlp, destination: Destination) -> Destination:
    if given.content:
        # What was spooled for this backend while it still took content must not be sent to it now.
        destination.content, destination.spool_key = given.content, f"{destination.spool_key} without content"
    return destination


def _stock(exporter: object) -> Destination:
    from evaltrace.exporters._stock import Stock

    return Stock(exporter)


def _otlp(settings: Endpoint) -> Destination:
    if settings.protocol == "grpc":
        from evaltrace.exporters._grpc import Grpc

        return Grpc(settings)
    from evaltrace.exporters._http import Http

    return Http(settings)


def _named(signal: Signal) -> list[str]:
    words = os.environ.get(f"OTEL_{signal.upper()}_EXPORTER", "").lower().split(",")
    return list(dict.fromkeys(filter(None, map(str.strip, words))))


def _implied(signal: Signal) -> list[str]:
    """An endpoint asks for OTLP. So does a protocol alone, for the default endpoint."""
    elsewhere = any(variable(other, "ENDPOINT") for other in SIGNALS)
    return ["otlp"] if variable(signal, "ENDPOINT") or (variable(signal, "PROTOCOL") and not elsewhere) else []


def from_environment() -> list[Destination]:
    """Never raises: a deployment's bad variable must not stop the app."""
    found = []
    for signal in SIGNALS:
        for name in _named(signal) or _implied(signal):
            try:
                if name == "otlp":
                    found.append(_otlp(endpoint(signal)))
                elif name != "none":
                    found.append(_stock(plug_in(f"opentelemetry_{signal}_exporter", name)))
            except Exception as error:
                message = f"cannot set up an exporter in OTEL_{signal.upper()}_EXPORTER; is its package installed?"
                _diagnostics.warn(message, exporter=name, error=type(error).__name__)
    return found
