"""The `schema` rule: arguments, results and outputs against a JSON Schema."""

import functools

from msgspec.structs import replace

from evaltrace.contract import Contract, Schema, Selector
from evaltrace.grading._checks import YES, Check, Part, schema_check
from evaltrace.grading._rules._edits import changed
from evaltrace.grading._rules._input import (
    NO_OUTPUT,
    RuleCheck,
    RuleInput,
    at_root,
    unless_gap,
    unreadable,
    verdict,
)
from evaltrace.grading._rules._kind import Mutants, Notes, RuleKind, Void
from evaltrace.grading._selectors import Matcher
from evaltrace.run import Run, Step, Verdict


def _checks(rule: Schema) -> list[Check]:
    parts: dict[Part, dict[str, object] | None] = {"arguments": rule.args, "result": rule.result, "output": rule.output}
    return [schema_check(part, schema) for part, schema in parts.items() if schema is not None]


def _steps(rule: Schema, contract: Contract) -> Matcher:
    return Matcher(rule.node or Selector(status=("ok", "error")), contract)


def _broken(word: str) -> str:
    return "not valid JSON" if word == "syntax" else f"against the schema (`{word}`)"


def _schema_of_steps(steps: list[Step], check: Check) -> Verdict | None:
    steps = [step for step in steps if step.kind == "tool" and (check.part == "arguments" or step.status == "ok")]
    words = [(step, check.on(getattr(step, check.part), step.checks)) for step in steps]
    if bad := [(step, word) for step, word in words if word and word != YES]:
        reason = f"{bad[0][0].name} had {'a result' if check.part == 'result' else 'arguments'} {_broken(bad[0][1])}"
        return verdict("fail", reason, [step for step, _ in bad])
    if unsure := [step for step, word in words if word is None]:
        return unreadable(unsure)
    return verdict("pass", "the content fits its schema", steps) if steps else None


def _schema_of_output(run: Run, check: Check) -> Verdict | None:
    if run.status != "ok":
        return None
    word = check.on(run.output, run.checks)
    if word is None:
        return NO_OUTPUT
    if word == YES:
        return Verdict("pass", "the content fits its schema")
    return at_root(Verdict("fail", f"the output is {_broken(word)}"), run)


def schema(rule: Schema, contract: Contract) -> RuleCheck:
    checks, selected = _checks(rule), _steps(rule, contract)
    idle = Verdict("not_applicable", "there was nothing to check")

    def rule_check(shown: RuleInput) -> Verdict:
        steps, unsure = selected.find(shown.run.steps)
        found = [unreadable(unsure) if unsure else None]
        for check in checks:
            if check.part == "output":
                found += [_schema_of_output(part, check) for part in shown.parts]
            else:
                found.append(_schema_of_steps(steps, check))
        worst = min(
            filter(None, found), key=lambda one: ("fail", "needs_review", "pass").index(one.verdict), default=idle
        )
        settled = worst.verdict in ("fail", "needs_review") or (rule.args is None and rule.result is None)
        return worst if settled else unless_gap(shown, worst)

    return rule_check


def _record(rule: Schema, contract: Contract) -> Notes:
    checks = _checks(rule)
    on_steps, on_output = ([one for one in checks if (one.part == "output") is side] for side in (False, True))

    def on_run(run: Run) -> dict[str, str]:
        return {check.key: word for check in on_output if (word := check.on(run.output, run.checks))}

    return Notes(functools.partial(_steps(rule, contract).notes, checks=on_steps) if on_steps else None, on_run)


def _lint(rule: Schema, contract: Contract) -> Void | None:
    if rule.args or rule.result or rule.output:
        return None
    return Void("rule_cannot_fire", "its schema allows everything", "Add `type`, `properties` or `required`.")


def corrupt_content(run: Run, contract: Contract) -> Mutants:
    for schema in (rule.json_schema for rule in contract.rubric.values() if rule.json_schema):
        steps = {step.name: step for step in _steps(schema, contract).find(run.steps)[0] if step.kind == "tool"}
        for check in _checks(schema):
            wrong = '{"mutant": [[]]}'
            if check.part == "output":
                checks = {key: word for key, word in run.checks.items() if key != check.key}
                yield "give an output of another shape", replace(run, output=wrong, checks=checks)
            for step in steps.values() if check.part != "output" else ():
                checks = {key: word for key, word in step.checks.items() if key != check.key}
                broken = replace(step, checks=checks, **{check.part: wrong})
                yield f"give {step.name} {check.part} of another shape", changed(run, broken)


SCHEMA = RuleKind(key="schema", compile=schema, record=_record, lint=_lint, mutate=corrupt_content)
