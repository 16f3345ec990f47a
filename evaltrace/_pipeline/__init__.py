"""From raw spans to verdicts, counts and redacted exports: the one path that the SDK and the server share."""

from typing import TYPE_CHECKING

from evaltrace._lazy import lazy_names

if TYPE_CHECKING:
    from evaltrace._pipeline._engine import Engine, Sight
    from evaltrace._pipeline._features import strictest
    from evaltrace._pipeline._judging import attach
    from evaltrace._pipeline._router import Router
    from evaltrace._pipeline._stages import Evaluation, Pipeline
    from evaltrace._pipeline._waiting import Job, Release
else:
    __getattr__ = lazy_names(
        __name__,
        {
            "_engine": "Engine Sight",
            "_features": "strictest",
            "_judging": "attach",
            "_router": "Router",
            "_stages": "Evaluation Pipeline",
            "_waiting": "Job Release",
        },
    )
