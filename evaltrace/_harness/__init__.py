"""Runs cases through an agent."""

from typing import TYPE_CHECKING

from evaltrace._lazy import lazy_names

if TYPE_CHECKING:
    from evaltrace._harness._runner import Plan, run_cases
    from evaltrace._harness._scoring import load_scores
    from evaltrace._harness._stubs import stubs_for
    from evaltrace._harness._summary import FailureDetails, summary, verdict_text
    from evaltrace._harness._trials import Settings, groups_of, open_runner
else:
    __getattr__ = lazy_names(
        __name__,
        {
            "_runner": "Plan run_cases",
            "_scoring": "load_scores",
            "_stubs": "stubs_for",
            "_summary": "FailureDetails summary verdict_text",
            "_trials": "Settings groups_of open_runner",
        },
    )
