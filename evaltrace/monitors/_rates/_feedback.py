"""What people did with the answers."""

from evaltrace.monitors._rates._rate import Count, Rate, RateAlert, Sample, Tile

_OVERRIDE_RUNBOOK = """
People edit or override many answers. Feedback comes late, so look for a cause before the alert began. The alert's
`cause` names the slice. Under "Reliance", `wrong_caught` means the agent got worse, and
`underreliance` that people reject answers that are right.
"""

OVERRIDE_RATE = Rate(
    name="override_rate",
    numerator=Count("feedback", {"decision": ("edited", "overridden")}),
    denominator=Count("feedback"),
    sample=Sample(counted=[("feedback", "overridden")], other=[("feedback", "accepted")]),
    alert=RateAlert(
        summary="of answers that got feedback were edited or overridden",
        runbook=_OVERRIDE_RUNBOOK,
        tile=Tile("Overridden", "Edited or overridden, over runs that got feedback."),
    ),
    graph_title="Override rate",
    canary_check="override_rate",
)
SATISFACTION = Rate(
    name="satisfaction",
    numerator=Count("feedback", {"decision": "accepted"}),
    misses=OVERRIDE_RATE.numerator,
    denominator=Count("feedback"),
    sample=Sample(counted=[("feedback", "accepted")], other=[("feedback", "edited")]),
    alert=RateAlert(
        summary="of answers that got feedback were accepted",
        runbook="Too few answers are accepted as they are. Proceed as for the override rate.",
        is_floor=True,
    ),
    canary_check="override_rate",  # Its complement.
)
