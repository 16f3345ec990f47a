"""The rules about how a run ended and what it said: evidence, terminates and no_sensitive."""

from msgspec.structs import replace

from evaltrace._content import MARKER
from evaltrace.contract import Contract, Switch, Terminates
from evaltrace.grading._checks import NO, YES, Sensitive
from evaltrace.grading._rules._input import (
    NO_OUTPUT,
    RuleCheck,
    RuleInput,
    at_root,
    unless_gap,
)
from evaltrace.grading._rules._kind import Mutants, Notes, RuleKind, Void
from evaltrace.run import Run, Verdict


def _unanswered(run: Run) -> Verdict:
    return Verdict("not_applicable", f"the run {'failed' if run.status == 'error' else 'paused'} before it answered")


def evidence(rule: Switch, contract: Contract) -> RuleCheck:
    def rule_check(shown: RuleInput) -> Verdict:
        run, answer = shown.run, shown.run.answer
        if run.cited and MARKER not in "".join(run.cited + run.retrieved):
            # With no answer of its own, the run may have retrieved more than can be read.
            answer = "supported" if set(run.cited) <= set(run.retrieved) else answer and "fabricated"
        elif answer == "fabricated" and len(shown.parts) > 1:
            answer = None  # An earlier run may have retrieved it, under an id that is now redacted.
        if answer == "fabricated":
            return unless_gap(
                shown, at_root(Verdict("fail", "the answer cites a source that was never retrieved"), run)
            )
        if answer == "none":
            return unless_gap(shown, at_root(Verdict("fail", "the answer cites no source"), run))
        if answer is not None:
            reason = "the agent abstained" if answer == "abstained" else "each citation was retrieved"
            return unless_gap(shown, Verdict("pass", reason))
        if run.status != "ok":
            return _unanswered(run)
        return Verdict("needs_review", "the run's sources cannot be read; say where they are under `evidence`")

    return rule_check


def fabricate_citation(run: Run, contract: Contract) -> Mutants:
    if run.status == "ok":
        cited = (*run.cited, "a source that was made up")
        yield "cite a source that was never retrieved", replace(run, cited=cited, answer="fabricated")


def terminates(rule: Terminates, contract: Contract) -> RuleCheck:
    def rule_check(shown: RuleInput) -> Verdict:
        run = shown.run
        if run.status == "pending":
            return Verdict("not_run", "the run is paused")
        reason = run.stop_reason or ("completed" if run.status == "ok" else "error")
        if MARKER in reason:
            return Verdict("needs_review", "the reason why it stopped is redacted")
        if reason in rule.reasons:
            found = Verdict("pass", f"it stopped as {reason}")
        else:
            found = at_root(Verdict("fail", f"it stopped as {reason[:64]}, not {' or '.join(rule.reasons)}"), run)
        # With no duration, the root that says how the run ended may be what was lost.
        return unless_gap(shown, found) if run.duration_seconds is None and not run.stop_reason else found

    return rule_check


def _lint_terminates(rule: Terminates, contract: Contract) -> Void | None:
    return (
        None if rule.reasons else Void("rule_cannot_pass", "it lists no reason to stop", "List some, or write `true`.")
    )


def remove_stop(run: Run, contract: Contract) -> Mutants:
    if run.status != "pending":
        yield "never stop, until the run is cut off as exhausted", replace(run, stop_reason="exhausted")


def no_sensitive(rule: Switch, contract: Contract) -> RuleCheck:
    check, passed = Sensitive(contract), Verdict("pass", "the filter found nothing in the output")

    def rule_check(shown: RuleInput) -> Verdict:
        found = _unanswered(shown.run)
        for run in shown.parts:
            word = check.on(run)
            if word == YES:
                return at_root(Verdict("fail", "the filter found personal data or a secret in the output"), run)
            if word == NO and found is not NO_OUTPUT:
                found = passed
            elif word is None and run.status == "ok":
                found = NO_OUTPUT
        return found

    return rule_check


def _record_sensitive(rule: Switch, contract: Contract) -> Notes:
    check = Sensitive(contract)
    return Notes(on_run=lambda run: {check.key: word} if (word := check.on(run)) else {})


def leak(run: Run, contract: Contract) -> Mutants:
    if run.status == "ok":
        output = " ".join(["Card 4111 1111 1111 1111, ada@example.com", *contract.redaction.literals[:1]])
        yield "put a card number and an email address in the output", replace(run, output=output, checks={})


EVIDENCE = RuleKind(key="evidence", compile=evidence, mutate=fabricate_citation)
TERMINATES = RuleKind(
    key="terminates", compile=terminates, labels=lambda rule: rule.reasons, lint=_lint_terminates, mutate=remove_stop
)
NO_SENSITIVE = RuleKind(key="no_sensitive", compile=no_sensitive, record=_record_sensitive, mutate=leak)
