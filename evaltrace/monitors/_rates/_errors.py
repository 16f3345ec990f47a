"""Runs that end in an error."""

from evaltrace.monitors._rates._rate import HEALTHY_RUN, Count, Offline, Rate, RateAlert, Sample, Tile

_RUNBOOK = """
Runs end in exceptions. "Steps that failed or were denied" names the step; if it is empty, the error is in the agent's
own code or in a model call.
"""

ERROR_RATE = Rate(
    name="error_rate",
    numerator=Count("runs", {"status": "error"}),
    denominator=Count("runs"),
    sample=Sample(counted=[("runs", "pass", "error")], other=[HEALTHY_RUN]),
    offline=Offline(lambda row: row.run.status == "error"),
    alert=RateAlert(
        summary="of runs end in an error",
        runbook=_RUNBOOK,
        tile=Tile("Errors", "Runs that ended in an error."),
    ),
    canary_check="error_rate",
)
