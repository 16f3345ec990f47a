"""The pytest plugin. pytest imports this package at every start, so it loads nothing until it is used."""

from typing import TYPE_CHECKING

from evaltrace._lazy import lazy_names

if TYPE_CHECKING:
    from evaltrace.testing._runs import AgentRuns
else:
    __getattr__ = lazy_names(
        __name__,
        {
            "_runs": "AgentRuns",
        },
    )

__all__ = ["AgentRuns"]
