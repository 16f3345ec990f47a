"""Answers with no evidence behind them."""

from evaltrace.monitors._rates._rate import HEALTHY_RUN, Count, Offline, Rate, RateAlert, Sample, Tile

_RUNBOOK = """
Many answers cite nothing, cite what was never retrieved, or abstain. Split `evaltrace_answers_total` by `evidence`.
A rise in `none` or `abstained` usually comes from retrieval: check its errors and its index. A rise in `fabricated`
points to the model or the prompt: see "Builds" for what changed.
"""

NO_EVIDENCE_RATE = Rate(
    name="no_evidence_rate",
    numerator=Count("answers", {"evidence": ("none", "fabricated", "abstained")}),
    denominator=Count("runs", {"status": "ok"}),
    needs_numerator_family=True,  # With no source of evidence there are no answers.
    sample=Sample(counted=[("answers", "none"), HEALTHY_RUN], other=[("answers", "supported"), HEALTHY_RUN]),
    offline=Offline(
        lambda row: None if row.run.answer is None else row.run.answer != "supported", excused=("pending", "error")
    ),
    alert=RateAlert(
        summary="of answers have no evidence behind them",
        runbook=_RUNBOOK,
        tile=Tile("No evidence", "Answers that are not supported, over runs that ended without error."),
    ),
    graph_title="No-evidence rate",
    canary_check="no_evidence_rate",
)
