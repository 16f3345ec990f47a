"""What a rule is shown, and the verdicts that rules share."""

from collections.abc import Callable, Iterable, Sequence

from msgspec import Struct

from evaltrace.grading._selectors import Matcher
from evaltrace.run import Result, Run, Step, Verdict

MAX_SPANS = 50
NO_OUTPUT = Verdict("needs_review", "the output is missing or redacted")


class RuleInput(Struct, frozen=True):
    """For a session rule, `run` is the conversation so far as one run, and `parts` are its runs."""

    run: Run
    parts: tuple[Run, ...]
    gap: str | None  # Why steps may be missing.
    unfinished: str | None  # Why more steps may yet come.
    scope: str = "run"
    unseen: bool = False  # Some of the conversation is not here, so only a failure will stand.
    only: Step | None = None  # A call that is about to run, and the last of the steps. Only its part is judged.
    notes: dict[str, str] = {}  # A rule may leave words here. They come back in the `checks` of the saved run.

    @property
    def judged(self) -> Sequence[Step]:
        return self.run.steps if self.only is None else (self.only,)


RuleCheck = Callable[[RuleInput], Verdict]


def verdict(result: Result, reason: str, steps: Iterable[Step] = ()) -> Verdict:
    return Verdict(result, reason, tuple([step.id for step in steps][:MAX_SPANS]))


def unreadable(steps: list[Step], what: str = "content") -> Verdict:
    return verdict("needs_review", f"the {what} of {steps[0].name} is missing, redacted or malformed", steps)


def unless_gap(shown: RuleInput, found: Verdict) -> Verdict:
    """For a finding that a lost step could overturn."""
    if shown.gap is None:
        return found
    return Verdict(
        "needs_review", f"the run is incomplete ({shown.gap}); as far as it shows, {found.reason}", found.spans
    )


def unmet(shown: RuleInput, reason: str, steps: Iterable[Step] = ()) -> Verdict:
    """For something that should have happened by the end."""
    if shown.unfinished:
        return unless_gap(shown, verdict("not_run", f"{reason} so far, and {shown.unfinished}", steps))
    return unless_gap(shown, verdict("fail", reason, steps))


def at_root(found: Verdict, run: Run) -> Verdict:
    return Verdict(found.verdict, found.reason, (run.span_id,) if run.span_id else ())


def each_step(shown: RuleInput, matcher: Matcher, objection: Callable[[Step], Verdict | None], passed: str) -> Verdict:
    """The first failure among the matching steps, or else the first doubt. They are asked about in order."""
    steps, unsure = matcher.find(shown.judged)
    doubt, doubtful = None, {step.id for step in unsure}
    for step in sorted(steps + unsure, key=lambda step: step.start_ns) if unsure else steps:
        if found := objection(step):
            if found.verdict == "fail" and step.id not in doubtful:
                return found
            doubt = doubt or (unreadable([step]) if step.id in doubtful else found)
    if not (steps or unsure):
        return unless_gap(shown, Verdict("not_applicable", f"no {matcher.text} occurred"))
    return doubt or unless_gap(shown, verdict("pass", f"each {matcher.text} {passed}", steps))
