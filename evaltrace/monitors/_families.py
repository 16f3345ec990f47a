"""Every metric. A series is keyed by (family, variant, *label values); docs/metrics.md describes each."""

from typing import Literal, NamedTuple

Key = tuple[str, ...]


class Family(NamedTuple):
    kind: Literal["counter", "gauge", "histogram"]
    labels: tuple[str, ...]
    help: str


def _counter(labels: str, help: str) -> Family:
    return Family("counter", tuple(labels.split()), help)


def _gauge(labels: str, help: str) -> Family:
    return Family("gauge", tuple(labels.split()), help)


FAMILIES = {
    "runs": _counter("verdict status", "Runs graded, whether or not their traces were sampled."),
    "rule_verdicts": _counter("rule verdict", "Verdicts of each rule."),
    "rule_failures": _counter("rule node", "Failures of each rule that name a step, by its node."),
    "guardrail_runs": _counter("", "Runs that failed a rule or had a step denied."),
    "steps": _counter("node status", "Steps taken."),
    "node_runs": _counter("node", "Runs that took each step at least once."),
    "edges": _counter("from to when", "Edges taken."),
    "answers": _counter("evidence", "Answers, by the evidence behind them."),
    "feedback": _counter("decision", "The first decision that a person made on each run."),
    "feedback_repeats": _counter("", "Later decisions on a run, which are not counted as feedback."),
    "reliance": _counter("outcome", "Decisions on runs whose correctness is known."),
    "signals": _counter("signal", "The sum of each custom signal."),
    "signal_runs": _counter("signal", "Runs that raised each custom signal."),
    "judgments": _counter("criterion verdict", "What the online judge said."),
    "conversations": _counter("stage verdict", "Conversations that went idle, by their worst verdict."),
    "conversation_checks": _counter("stage check", "Conversations that each check applied to."),
    "conversation_failures": _counter("stage check", "Conversations that failed each check."),
    "outcomes": _counter("stage event check age previous", "What a rollout compares, by how long ago it began."),
    "stratum_runs": _counter("stratum replayed", "Runs in each stratum of the rollout."),
    "slice_runs": _counter("slice value verdict status", "Runs in each slice."),
    "slice_answers": _counter("slice value evidence", "Answers in each slice."),
    "slice_feedback": _counter("slice value decision", "Feedback in each slice."),
    "slice_reliance": _counter("slice value outcome", "Reliance in each slice."),
    "slice_guardrail_runs": _counter("slice value", "Runs in each slice that failed a rule or had a step denied."),
    "slice_rule_failures": _counter("slice value rule", "Failures of each rule in each slice."),
    "slice_signal_runs": _counter("slice value signal", "Runs in each slice that raised each custom signal."),
    "slice_measured": _counter(
        "slice value measure", "The sum of the seconds, steps, tokens or dollars of runs in each slice."
    ),
    "slice_scored": _counter("slice value score", "Scores given in each slice."),
    "slice_score_points": _counter("slice value score", "The sum of the scores given in each slice."),
    "store_hard_failures": _counter(
        "rule", "Failures of each hard rule in the whole fleet. Every pod gives the same total."
    ),
    "redactions": _counter("detector", "Values removed by the filter."),
    "dropped": _counter("reason", "Spans and other work that were given up."),
    "run_duration_seconds": Family("histogram", (), "How long runs took."),
    "run_steps": Family("histogram", (), "Steps in a run."),
    "run_tokens": Family("histogram", (), "Input and output tokens in a run, where they are known."),
    "run_cost_usd": Family("histogram", (), "The cost of a run in US dollars, where it is known."),
    "run_score": Family("histogram", ("score",), "Scores of runs."),
    "step_duration_seconds": Family("histogram", ("node",), "How long steps took."),
    "last_trace": _gauge(
        "fault part", "The latest exported trace with each fault: its time, and its id in four parts."
    ),
    "conversation_sample": _gauge("lane", "A part of the lowest hash among the conversations of this period."),
    "drift_known": _gauge("signal", "0 while there is too little data to measure drift."),
    "drift_score": _gauge("signal", "The last window's distance from the reference; 1 is the limit."),
    "drift_detected": _gauge("signal", "1 when the last two windows both point to drift, and together confirm it."),
    "drift_quantile": _gauge("signal at side", "Quantiles of the reference (before) and the last window (after)."),
    "drift_share": _gauge("signal item side", "The share of runs with the item that moved most, while over the limit."),
    "drift_component_changed": _gauge("component", "1 for a bundle component that differs from the reference."),
    "redaction_probe_ok": _gauge("", "1 when the last marker sent down the pipeline was removed in every process."),
    "unguarded_exporters": _gauge("", "Exporters that receive spans without the filter."),
    "unenforced_tools": _gauge("", "Tools that an enforced rule is about, and that evaltrace cannot stop."),
    "store_up": _gauge("", "1 when the fleet's store answered this process's last request."),
    "build_info": _gauge("", "The contract's hash and the bundle's components."),
}


def metric(family: str) -> str:
    """The name that PromQL uses."""
    return f"evaltrace_{family}_total" if FAMILIES[family].kind == "counter" else f"evaltrace_{family}"
