"""Release decisions: the canary's rule, and which conversations it gets."""

from typing import TYPE_CHECKING

from evaltrace._lazy import lazy_names

if TYPE_CHECKING:
    from evaltrace.release._assign import Assignment, assign, route
    from evaltrace.release._canary import CanaryVerdict, canary_verdict
    from evaltrace.release._gate import gate
    from evaltrace.release._kubernetes._controllers import Answer, Controller, Hook
    from evaltrace.release._kubernetes._flagger import Workload
    from evaltrace.release._kubernetes._manifests import manifests
    from evaltrace.release._kubernetes._pod import PodVariant
    from evaltrace.release._prometheus import checked_url
    from evaltrace.release._provenance import read_side
    from evaltrace.release._readiness import Readiness, readiness
    from evaltrace.release._rollout import abort, describe, start, step
    from evaltrace.release._state import SHADOW, State, read_state
else:
    __getattr__ = lazy_names(
        __name__,
        {
            "_assign": "Assignment assign route",
            "_canary": "CanaryVerdict canary_verdict",
            "_gate": "gate",
            "_kubernetes._controllers": "Answer Controller Hook",
            "_kubernetes._flagger": "Workload",
            "_kubernetes._manifests": "manifests",
            "_kubernetes._pod": "PodVariant",
            "_prometheus": "checked_url",
            "_provenance": "read_side",
            "_readiness": "Readiness readiness",
            "_rollout": "abort describe start step",
            "_state": "SHADOW State read_state",
        },
    )

__all__ = ["Assignment", "CanaryVerdict", "assign", "canary_verdict", "route"]
