"""What a run's root says of the verdicts that it got live, when more of its conversation may have been in sight."""

from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from evaltrace import _names
from evaltrace._records import Record, Span
from evaltrace.run import Graded, Run, Verdict

_NAME, _LABEL, _WHY = (f"gen_ai.evaluation.{part}" for part in ("name", "score.label", "explanation"))


def live_failures(run: Run, trace: Sequence[Record]) -> dict[str, str]:
    """Each rule that failed, with its reason."""
    root = next((one for one in trace if type(one) is Span and one.span_id == run.span_id), None)
    if root is None or root.attributes.get(_names.VERDICT) != "fail":
        return {}
    events = (event.attributes for event in root.events if event.name == _names.EVALUATION_EVENT)
    failed = {str(one.get(_NAME)): str(one.get(_WHY, "it failed")) for one in events if one.get(_LABEL) == "fail"}
    return failed or {_names.VERDICT: "it failed a rule that its span does not name"}


def with_live_failures(graded: Graded, failures: Mapping[str, str]) -> Graded:
    still = {name for name, found in graded.rules.items() if found.verdict == "fail"}
    if still and _names.VERDICT in failures:
        return graded
    added = {name: Verdict("fail", f"when it ran: {why}") for name, why in failures.items() if name not in still}
    return replace(graded, rules={**graded.rules, **added})
