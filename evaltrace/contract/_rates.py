"""The contract's side of the built-in rates: their names and limits. `monitors/_rates` says how each is computed."""

from typing import Annotated

from msgspec import Struct

from evaltrace._schema import Model
from evaltrace.contract._release import Share


class BuiltIn(Struct, frozen=True, kw_only=True):
    """Lets any threshold name the rate, as in "error_rate > 5%"."""

    offline: bool = True  # Whether the gate can work it out from graded runs.
    lower_is_better: bool = True


class RateLimits(Model):
    """A field for each rate that has an alert. Alerts and their tiles are generated in this order."""

    no_evidence_rate: Annotated[Share, BuiltIn()] = 0.2
    override_rate: Annotated[Share, BuiltIn(offline=False)] = 0.2
    error_rate: Annotated[Share, BuiltIn()] = 0.01
    guardrail_rate: Share = 0.05  # A threshold can name it once it is listed under `online_monitoring`.
    satisfaction: Annotated[Share, BuiltIn(offline=False, lower_is_better=False)] = 0.8


_WITHOUT_ALERT = {"failure_rate": BuiltIn(), "pass_rate": BuiltIn(lower_is_better=False)}
BUILT_IN_RATES = _WITHOUT_ALERT | {
    name: mark
    for name, field in RateLimits.model_fields.items()
    for mark in field.metadata
    if isinstance(mark, BuiltIn)
}


def alert_name(rate: str) -> str:
    return rate.title().replace("_", "")
