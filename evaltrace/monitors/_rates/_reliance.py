"""Wrong answers that people accepted, and right ones that they rejected."""

from evaltrace.monitors._rates._rate import Count, Rate, Sample

OVERRELIANCE_RATE = Rate(
    name="overreliance_rate",
    numerator=Count("reliance", {"outcome": "overreliance"}),
    denominator=Count("reliance", {"outcome": ("overreliance", "wrong_caught")}),
    sample=Sample(counted=[("reliance", "overreliance")], other=[("reliance", "wrong_caught")]),
)
UNDERRELIANCE_RATE = Rate(
    name="underreliance_rate",
    numerator=Count("reliance", {"outcome": "underreliance"}),
    denominator=Count("reliance", {"outcome": ("underreliance", "right_accepted")}),
    sample=Sample(counted=[("reliance", "underreliance")], other=[("reliance", "right_accepted")]),
)
