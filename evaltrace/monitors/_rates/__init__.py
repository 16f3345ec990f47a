"""The built-in rates. The alerts, their tests, the runbook, the dashboard, the rollout and the gate read this list."""

from evaltrace.monitors._rates import _errors, _evidence, _feedback, _guardrails, _reliance, _verdicts

RATES = (
    _errors.ERROR_RATE,
    _verdicts.FAILURE_RATE,
    _verdicts.REVIEW_RATE,
    _verdicts.PASS_RATE,
    _evidence.NO_EVIDENCE_RATE,
    _feedback.OVERRIDE_RATE,
    _feedback.SATISFACTION,
    _reliance.OVERRELIANCE_RATE,
    _reliance.UNDERRELIANCE_RATE,
    _guardrails.GUARDRAIL_RATE,
)
RATE_NAMED = {rate.name: rate for rate in RATES}
