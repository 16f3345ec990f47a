"""Writes a run's verdicts, and what it takes to grade it again, on its root span."""

from msgspec.structs import replace

from evaltrace import _names
from evaltrace._records import Attributes, Event, Span
from evaltrace.contract import Contract
from evaltrace.ingest import annotate_run
from evaltrace.run import Graded

_NAME = "gen_ai.evaluation.name"
_LABEL, _VALUE = "gen_ai.evaluation.score.label", "gen_ai.evaluation.score.value"
_SCORES = {"pass": 1.0, "fail": 0.0}


def on_root(root: Span, graded: Graded, contract: Contract) -> Span:
    run = graded.run
    attributes: Attributes = {_names.FORMAT: _names.FORMAT_VERSION, _names.VARIANT: run.variant}
    attributes.update((_names.BUNDLE_PREFIX + name, value) for name, value in run.bundle.items())
    if run.stage:
        attributes[_names.STAGE] = run.stage
    if run.completeness == "verified":
        attributes[_names.STEP_COUNT] = sum(step.kind != "span" for step in run.steps)
    attributes |= root.attributes
    attributes |= annotate_run(graded, contract)
    attributes[_names.FEATURE], attributes[_names.VERDICT] = contract.feature, graded.verdict

    results: dict[str, Attributes] = {name: {_NAME: name, _VALUE: value} for name, value in run.scores.items()}
    for name, rule in graded.rules.items():
        results[name] = {_NAME: name, _LABEL: rule.verdict}
        if rule.verdict in _SCORES:
            results[name][_VALUE] = _SCORES[rule.verdict]
        if rule.reason:
            results[name]["gen_ai.evaluation.explanation"] = rule.reason
    # An earlier hop may have graded this run already.
    kept = [e for e in root.events if e.name != _names.EVALUATION_EVENT or str(e.attributes.get(_NAME)) not in results]
    added = [Event(_names.EVALUATION_EVENT, root.end_ns, result) for result in results.values()]
    return replace(root, attributes=attributes, events=(*kept, *added))
