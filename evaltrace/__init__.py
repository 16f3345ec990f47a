"""Trace AI agents, redact before export, grade the path taken, and alert on it."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from evaltrace._errors import ContractError, Denied, InputError
    from evaltrace.sdk._blocks import capture, step
    from evaltrace.sdk._decorators import agent, tool
    from evaltrace.sdk._labels import (
        abstain,
        approve,
        cite,
        feedback,
        label,
        outcome,
        output,
        retrieved,
        run_id,
        score,
        signal,
        stop,
        usage,
    )
    from evaltrace.sdk._otel._protect import protect
    from evaltrace.sdk._setup import configure, flush, shutdown
    from evaltrace.sdk._shadow import shadow

__all__ = [
    "ContractError", "Denied", "InputError", "abstain", "agent", "approve", "capture", "cite", "configure", "feedback",
    "flush", "label", "outcome", "output", "protect", "retrieved", "run_id", "score", "shadow", "shutdown", "signal",
    "step", "stop", "tool", "usage",
]  # fmt: skip

# Each name is imported when it is first used, so a module that only decorates never loads OpenTelemetry.
_HOMES = dict.fromkeys(__all__, "sdk._labels") | {
    name: home
    for home, names in {
        "_errors": "ContractError Denied InputError",
        "sdk._blocks": "capture step",
        "sdk._decorators": "agent tool",
        "sdk._otel._protect": "protect",
        "sdk._setup": "configure flush shutdown",
        "sdk._shadow": "shadow",
    }.items()
    for name in names.split()
}
_PACKAGES = ("contract", "datasets", "exporters", "grading", "ingest", "redaction", "release", "run", "testing")

if not TYPE_CHECKING:  # Or a type checker would accept any misspelt name.

    def __getattr__(name: str) -> Any:
        if name in _PACKAGES:
            return importlib.import_module(f"evaltrace.{name}")
        if name == "__version__":
            return importlib.import_module("importlib.metadata").version("evaltrace")
        if name not in _HOMES:
            raise AttributeError(f"module 'evaltrace' has no attribute {name!r}")
        value = globals()[name] = getattr(importlib.import_module(f"evaltrace.{_HOMES[name]}"), name)
        return value


def __dir__() -> list[str]:
    return list(__all__)
