"""Runs that fail a rule or have a step denied."""

from evaltrace.monitors._rates._rate import HEALTHY_RUN, Count, Rate, RateAlert, Sample, Tile

_RUNBOOK = """
Many runs fail a rule or have a step denied. "Rules that failed" shows which. If one slice holds them all, the requests
have changed; if one variant does, the build has.
"""

GUARDRAIL_RATE = Rate(
    name="guardrail_rate",
    numerator=Count("guardrail_runs"),
    denominator=Count("runs"),
    failed_conversations=Count("conversations", {"verdict": "fail"}),
    sample=Sample(counted=[("guardrail_runs",), ("runs", "fail", "ok")], other=[HEALTHY_RUN]),
    alert=RateAlert(
        summary="of runs fail a rule or have a step denied",
        runbook=_RUNBOOK,
        tile=Tile("Guardrail hits", "Runs that failed a rule or had a step denied."),
    ),
)
