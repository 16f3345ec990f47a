"""From raw spans to verdicts, counts and redacted exports: the one path that the SDK and the server share."""

from typing import TYPE_CHECKING

from evaltrace._lazy import lazy_names

if TYPE_CHECKING:
    from evaltrace._pipeline._engine import Engine
    from evaltrace._pipeline._judging import attach
    from evaltrace._pipeline._stages import Pipeline
else:
    __getattr__ = lazy_names(
        __name__,
        {
            "_engine": "Engine",
            "_judging": "attach",
            "_stages": "Pipeline",
        },
    )
