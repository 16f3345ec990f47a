"""Verdicts that rest on content across steps. They are saved with the run, so that it grades alike without content."""

from collections.abc import Sequence
from typing import get_args

from evaltrace.grading._checks import WHY
from evaltrace.grading._matching import check_key
from evaltrace.grading._rules._input import RuleCheck, RuleInput
from evaltrace.run import Result, Run, Verdict

RESULTS = get_args(Result)
MAX_REASON = 2000


def key_of(version: str, scope: str, runs: Sequence[Run]) -> str:
    """A recorded verdict holds for this version of the rule and these steps only."""
    return check_key(version, scope, *([(step.id, step.status) for step in run.steps] for run in runs))


def recorded(shown: RuleInput, key: str, otherwise: str) -> Verdict | None:
    """`otherwise` is the reason, if none was saved."""
    checks, steps = shown.parts[-1].checks, shown.run.steps
    if (word := checks.get(key)) not in RESULTS:
        return None
    places, _, reason = checks.get(WHY + key, "").partition("|")
    spans = (steps[int(place)].id for place in places.split(",") if place.isdecimal() and int(place[:9]) < len(steps))
    return Verdict(word, reason or otherwise, tuple(spans))  # type: ignore[arg-type]


def note(shown: RuleInput, key: str, found: Verdict) -> Verdict:
    if found.verdict == "fail" or not shown.unseen:
        places = {step.id: place for place, step in enumerate(shown.run.steps)} if found.spans else {}
        named = ",".join(str(places[span]) for span in found.spans[:8] if span in places)
        # A longer reason is not cut, which could leave half a secret that the filter would not know.
        shown.notes[key], shown.notes[WHY + key] = (
            found.verdict,
            f"{named}|{found.reason * (len(found.reason) <= MAX_REASON)}",
        )
    return found


def key_for(version: str, shown: RuleInput) -> str:
    return key_of(version, "conversation" if shown.scope == "session" else "run", shown.parts)


def with_record(check: RuleCheck, version: str) -> RuleCheck:
    def rule_check(shown: RuleInput) -> Verdict:
        found = check(shown)
        if shown.only:
            return found
        key = key_for(version, shown)
        earlier = recorded(shown, key, "it was so when the run was recorded")
        # Where the two agree, the new one can show its values.
        differs = earlier and earlier.verdict not in (found.verdict, "needs_review")
        if earlier and differs and (shown.gap is None or earlier.verdict == "fail"):
            found = earlier
        return note(shown, key, found)

    return rule_check
