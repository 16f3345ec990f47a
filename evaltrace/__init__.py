"""Trace AI agents, redact before export, grade the path taken, and alert on it."""

import importlib
from typing import TYPE_CHECKING, Any

from evaltrace._lazy import lazy_names

if TYPE_CHECKING:
    from evaltrace._errors import ContractError, Denied, InputError
    from evaltrace.sdk import (
        abstain,
        agent,
        approve,
        capture,
        cite,
        configure,
        feedback,
        flush,
        guard,
        label,
        outcome,
        output,
        protect,
        retrieved,
        run_id,
        score,
        shadow,
        shutdown,
        signal,
        step,
        stop,
        tool,
        usage,
    )

__all__ = [
    "ContractError", "Denied", "InputError", "abstain", "agent", "approve", "capture", "cite", "configure",
    "feedback", "flush", "guard", "label", "outcome", "output", "protect", "retrieved", "run_id", "score", "shadow",
    "shutdown", "signal", "step", "stop", "tool", "usage",
]  # fmt: skip

# Each name is imported when it is first used, so a module that only decorates never loads OpenTelemetry.
_load = lazy_names(__name__, {"sdk": " ".join(__all__), "_errors": "ContractError Denied InputError"})
_PACKAGES = (
    "adapters",
    "contract",
    "datasets",
    "exporters",
    "grading",
    "ingest",
    "redaction",
    "release",
    "run",
    "testing",
)

if not TYPE_CHECKING:  # Or a type checker would accept any misspelt name.

    def __getattr__(name: str) -> Any:
        if name in _PACKAGES:
            return importlib.import_module(f"evaltrace.{name}")
        if name == "__version__":
            return importlib.import_module("importlib.metadata").version("evaltrace")
        return _load(name)


def __dir__() -> list[str]:
    return list(__all__)
