"""A contract's rubric, compiled once and applied to runs."""

import functools
from collections.abc import Iterable, Iterator, Sequence

from msgspec import structs

from evaltrace.contract import Contract
from evaltrace.grading._edges import declared_edges, edges
from evaltrace.grading._recording import Recorder
from evaltrace.grading._rules import RULE_KINDS
from evaltrace.grading._rules._approval import digest_of
from evaltrace.grading._rules._input import RuleInput
from evaltrace.grading._selectors import Matcher
from evaltrace.grading._sessions import conversations, joined, unseen
from evaltrace.grading._unanswered import as_if, either_way, unanswered
from evaltrace.run import Graded, Run, Step, Verdict


def _rule_input(
    run: Run, parts: tuple[Run, ...], scope: str = "run", unseen: str | None = None, more: bool = False
) -> RuleInput:
    gap = unseen or ((run.gap or "a step is missing") if run.completeness == "incomplete" else None)
    unfinished = "the run is paused" if run.status == "pending" else "the conversation may go on" if more else None
    return RuleInput(run, parts, gap, unfinished, scope, unseen is not None)


class Grader:
    """Gives each run the verdict of every rule. Raises ContractError if a `python` rule cannot be loaded."""

    def __init__(self, contract: Contract) -> None:
        self.contract = contract
        rubric = contract.rubric
        self._checks = [
            (rule_id, RULE_KINDS[rule.kind].compile(rule.body, contract), rule.scope == "session")
            for rule_id, rule in rubric.items()
        ]
        self._declared = declared_edges(contract.graph)
        self._forbidden = {rule_id: Matcher(rule.never, contract) for rule_id, rule in rubric.items() if rule.never}
        self._guarded = [Matcher(rule.approval, contract) for rule in rubric.values() if rule.approval]
        self._keeps_content = any(rule.python and rule.scope == "session" for rule in rubric.values())
        self.has_session_rules = any(rule.scope == "session" for rule in rubric.values())

    def grade(self, run: Run, earlier: Sequence[Run] | None = None, *, more: bool = False) -> Graded:
        """`earlier` are all the runs before this one in its conversation, if known. `more`: others may follow."""
        if not (open_calls := unanswered((*(earlier or ()), run))):
            return self._grade(run, earlier, more)
        without, with_them = (
            self._grade(
                as_if(run, open_calls, ran=ran), earlier and [as_if(one, open_calls, ran=ran) for one in earlier], more
            )
            for ran in (False, True)
        )
        rules = {name: either_way(found, with_them.rules[name], open_calls) for name, found in without.rules.items()}
        return structs.replace(without, run=run, rules=rules, _notes={**without._notes, **with_them._notes})

    def _grade(self, run: Run, earlier: Sequence[Run] | None, more: bool) -> Graded:
        shown = _rule_input(run, (run,))
        if not self.has_session_rules:
            rules = {rule_id: check(shown) for rule_id, check, _ in self._checks}
        else:
            parts, missing = (*(earlier or ()), run), unseen(run, earlier)
            session = _rule_input(joined(parts), parts, "session", missing, more)
            rules = {}
            for rule_id, check, wide in self._checks:
                found = check(session if wide else shown)
                if wide and missing and found.verdict != "fail":
                    found = Verdict("needs_review" if self.contract.rubric[rule_id].hard else "not_run", missing)
                rules[rule_id] = found
            shown.notes.update(session.notes)
        return Graded(run=run, rules=rules, edges=edges(run, self._declared), _notes=shown.notes)

    def grade_all(self, runs: Iterable[Run]) -> Iterator[Graded]:
        """With session rules, the runs of a conversation come out together, in order of time."""
        if not self.has_session_rules:
            return map(self.grade, runs)
        return (self.grade(run, earlier, more=more) for run, earlier, more in conversations(runs))

    def forbids(self, name: str, arguments_json: str | None) -> str | None:
        """The id of a `never` rule that this call would break. Arguments that cannot be read count as a match."""
        return next((rule_id for rule_id, m in self._forbidden.items() if m.foresees(name, arguments_json)), None)

    def needs_approval(self, name: str, arguments_json: str | None) -> bool:
        return any(matcher.foresees(name, arguments_json) for matcher in self._guarded)

    @functools.cached_property
    def _recorder(self) -> Recorder:
        return Recorder(self.contract)

    def remembered(self, run: Run) -> Run:
        """The run as later turns need it: checked, and without its content."""
        if self._keeps_content:
            return structs.replace(run, _trace=())

        def light(step: Step) -> Step:
            checks, key = self._recorder.step(step)
            checks, digest = {**checks, **step.checks}, digest_of(step)
            return structs.replace(step, arguments=None, result=None, digest=digest, idempotency_key=key, checks=checks)

        checks = {**self._recorder.output(run), **run.checks}
        return structs.replace(
            run, steps=tuple(map(light, run.steps)), messages=(), input=None, output=None, checks=checks, _trace=()
        )
