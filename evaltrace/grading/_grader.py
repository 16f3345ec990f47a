"""A contract's rubric, compiled once and applied to runs."""

import functools
from collections.abc import Collection, Container, Iterable, Iterator, Sequence

from msgspec import structs

from evaltrace.contract import Contract, Rule
from evaltrace.grading._edges import declared_edges, edges
from evaltrace.grading._matching import check_key
from evaltrace.grading._recording import Recorder
from evaltrace.grading._rules import RULE_KINDS
from evaltrace.grading._rules._approval import digest_of
from evaltrace.grading._rules._input import RuleCheck, RuleInput
from evaltrace.grading._rules._recorded import with_record
from evaltrace.grading._selectors import Matcher
from evaltrace.grading._sessions import conversations, heard, joined, unseen
from evaltrace.grading._time_limit import TimeLimited
from evaltrace.grading._unanswered import each_way, in_doubt
from evaltrace.grading._values import labels_of
from evaltrace.run import Graded, Run, Step, Verdict


def _compile(rule: Rule, contract: Contract) -> RuleCheck:
    kind = RULE_KINDS[rule.kind]
    check = kind.compile(rule.body, contract)
    reads_labels = any(one.condition and "labels" in one.condition.reads for _, one in rule.selectors())
    if not (kind.reads(rule.body) or reads_labels):
        return check
    tiers = {name: node.tier for name, node in contract.graph.nodes.items()}
    return with_record(check, check_key(rule.kind, rule.body.model_dump(exclude_defaults=True), tiers))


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
            (rule_id, _compile(rule, contract), rule.scope == "session") for rule_id, rule in rubric.items()
        ]
        self._declared = declared_edges(contract.graph)
        matchers = [Matcher(selector, contract) for rule in rubric.values() for _, selector in rule.selectors()]
        self._labelled = [one for one in matchers if one.reads_labels and one.where and "call" not in one.where.reads]
        self._targets = {rule_id: Matcher(rule.target, contract) for rule_id, rule in rubric.items() if rule.target}
        self._keeps_all = any(rule.python and rule.scope == "session" for rule in rubric.values())
        wide = [(rule, RULE_KINDS[rule.kind].reads(rule.body)) for rule in rubric.values() if rule.scope == "session"]
        self._keeps_words = any("user" in parts for _, parts in wide)
        self._keeps = [(Matcher(one, contract), parts) for rule, parts in wide if parts for _, one in rule.selectors()]
        self.has_session_rules = any(rule.scope == "session" for rule in rubric.values())
        self.reads_content = any(rule.python or RULE_KINDS[rule.kind].reads(rule.body) for rule in rubric.values())

    def limit_time(self) -> None:
        """From now on a `python` rule that is too slow needs review."""
        rubric = self.contract.rubric
        self._checks = [
            (name, TimeLimited(one) if rubric[name].python else one, wide) for name, one, wide in self._checks
        ]

    def grade(self, run: Run, earlier: Sequence[Run] | None = None, *, more: bool = False) -> Graded:
        """`earlier` are all the runs before this one in its conversation, if known. `more`: others may follow."""
        if not (doubtful := in_doubt((*(earlier or ()), run))):
            return self._grade(run, earlier, more)
        return each_way(functools.partial(self._grade, more=more), run, earlier, doubtful)

    def _grade(self, run: Run, earlier: Sequence[Run] | None, more: bool) -> Graded:
        if self._labelled:
            run, earlier = self._with_labels(run), earlier and list(map(self._with_labels, earlier))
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

    def _with_labels(self, run: Run) -> Run:
        """A selector is shown one step at a time, so what it asks of the run's labels is answered here."""
        if not self._labelled:
            return run
        labels, steps = {"labels": labels_of(run)}, []
        for step in run.steps:
            words = {
                one.where_key: one.where_word(step, labels) for one in self._labelled if one.names(step.name, step.kind)
            }
            known = {key: word for key, word in words.items() if word}
            steps.append(structs.replace(step, checks={**step.checks, **known}) if known else step)
        return structs.replace(run, steps=tuple(steps))

    def concerning(self, rule_ids: Iterable[str], tool: str) -> list[str]:
        """Those of these rules that could stop a call of this tool."""
        return [one for one in rule_ids if one not in self._targets or self._targets[one].names(tool)]

    def names_others(self, rule_id: str, tools: Collection[str]) -> bool:
        """Whether the rule may be about a step that is none of these."""
        matchers = [Matcher(one, self.contract) for _, one in self.contract.rubric[rule_id].selectors()]
        return not all(any(map(matcher.names, tools)) for matcher in matchers)

    def selects(self, rule_id: str, run: Run) -> bool:
        """Whether the rule is about the run's last step. One that cannot be read counts."""
        return self._targets[rule_id].test(self._with_labels(run).steps[-1]) is not False

    def objection(self, rule_ids: Container[str], run: Run, earlier: Run | None = None) -> tuple[str, Verdict] | None:
        """The first of these rules that the run's last step, which is about to run, would break or leave in doubt."""
        run = self._with_labels(run)
        call = run.steps[-1]
        shown = wide = RuleInput(run, (run,), None, None, only=call)
        if earlier:
            said = tuple(sorted(earlier.messages + heard(run), key=lambda message: message.time_ns))
            whole = structs.replace(run, steps=earlier.steps + run.steps, messages=said)
            wide = RuleInput(whole, (whole,), None, None, "session", only=call)
        for rule_id, check, is_wide in self._checks:
            if rule_id in rule_ids and (found := check(wide if is_wide else shown)).verdict in ("fail", "needs_review"):
                return rule_id, found
        return None

    @functools.cached_property
    def _recorder(self) -> Recorder:
        return Recorder(self.contract)

    def remembered(self, run: Run) -> Run:
        """The run as later turns need it: checked, and with only the content that a session rule reads."""
        run = self._with_labels(structs.replace(run, _trace=()))
        if self._keeps_all:
            return run

        def light(step: Step) -> Step:
            checks, key = self._recorder.step(step)
            kept = {part for matcher, parts in self._keeps if matcher.names(step.name, step.kind) for part in parts}
            dropped = dict.fromkeys({"arguments", "result"} - kept)
            return structs.replace(
                step, digest=digest_of(step), idempotency_key=key, checks={**checks, **step.checks}, **dropped
            )

        checks = {**self._recorder.output(run), **run.checks}
        said = tuple(message for message in run.messages if self._keeps_words and message.role == "user")
        return structs.replace(
            run, steps=tuple(map(light, run.steps)), messages=said, input=None, output=None, checks=checks
        )
