"""Runs by their verdict. Offline, one that needs review counts neither way."""

from evaltrace.monitors._rates._rate import HEALTHY_RUN, Count, Offline, Rate, Sample

_FAILED_RUN = ("runs", "fail", "ok")

FAILURE_RATE = Rate(
    name="failure_rate",
    numerator=Count("runs", {"verdict": "fail"}),
    failed_conversations=Count("conversations", {"verdict": "fail"}),
    denominator=Count("runs"),
    sample=Sample(counted=[_FAILED_RUN], other=[HEALTHY_RUN]),
    offline=Offline(lambda row: None if row.verdict == "needs_review" else row.verdict == "fail"),
)
REVIEW_RATE = Rate(
    name="review_rate",
    numerator=Count("runs", {"verdict": "needs_review"}),
    denominator=Count("runs"),
    sample=Sample(counted=[("runs", "needs_review", "ok")], other=[HEALTHY_RUN]),
)
PASS_RATE = Rate(
    name="pass_rate",
    numerator=Count("runs", {"verdict": "pass"}),
    misses=Count("runs", {"verdict": ("fail", "needs_review")}),
    failed_conversations=Count("conversations", {"verdict": ("fail", "needs_review")}),
    denominator=Count("runs"),
    sample=Sample(counted=[HEALTHY_RUN], other=[_FAILED_RUN]),
    offline=Offline(lambda row: None if row.verdict == "needs_review" else row.verdict == "pass"),
    graph_title="Pass rate",
)
