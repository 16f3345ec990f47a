"""The SDK. Its names are imported from `evaltrace` itself."""

from typing import TYPE_CHECKING

from evaltrace._lazy import lazy_names

if TYPE_CHECKING:
    from evaltrace.sdk._blocks import GuardedCall, capture, guard, step
    from evaltrace.sdk._collect._verify_report import ENDPOINT_VARIABLE, FOLDER_VARIABLE
    from evaltrace.sdk._decorators import agent, tool
    from evaltrace.sdk._intercept import PASS_THROUGH, intercept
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
    from evaltrace.sdk._spec import adapters, wrapped_tools
    from evaltrace.sdk._state import current_runtime, on_configure
else:
    __getattr__ = lazy_names(
        __name__,
        {
            "_blocks": "GuardedCall capture guard step",
            "_collect._verify_report": "ENDPOINT_VARIABLE FOLDER_VARIABLE",
            "_decorators": "agent tool",
            "_intercept": "PASS_THROUGH intercept",
            "_labels": "abstain approve cite feedback label outcome output retrieved run_id score signal stop usage",
            "_otel._protect": "protect",
            "_setup": "configure flush shutdown",
            "_shadow": "shadow",
            "_spec": "adapters wrapped_tools",
            "_state": "current_runtime on_configure",
        },
    )
