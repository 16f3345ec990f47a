"""The rules about what a run cost and gave: budget, evidence, terminates, schema and no_sensitive."""

from evaltrace._content import MARKER
from evaltrace._text import plural
from evaltrace.contract._contract import Contract
from evaltrace.contract._rules import Budget, Schema, Selector, Switch, Terminates
from evaltrace.grading._checks import NO, PARTIAL, YES, Check, Part, Sensitive, schema_check
from evaltrace.grading._rules._input import RuleCheck, RuleInput, unless_gap, unreadable, verdict
from evaltrace.grading._selectors import Matcher
from evaltrace.run import Run, Step, Verdict

_NO_OUTPUT = Verdict("needs_review", "the output is missing or redacted")


def _at_root(found: Verdict, run: Run) -> Verdict:
    return Verdict(found.verdict, found.reason, (run.span_id,) if run.span_id else ())


def _unanswered(run: Run) -> Verdict:
    return Verdict("not_applicable", f"the run {'failed' if run.status == 'error' else 'paused'} before it answered")


def budget(rule: Budget, contract: Contract) -> RuleCheck:
    ceilings = [
        (ceiling, attribute, unit)
        for ceiling, attribute, unit in [
            (rule.tokens, "tokens", "tokens"),
            (rule.cost_usd, "cost_usd", "USD"),
            (rule.seconds, "duration_seconds", "seconds"),
        ]
        if ceiling is not None
    ]
    passed = Verdict("pass", "within budget")
    only_time = rule.steps is None and rule.tokens is None and rule.cost_usd is None

    def judge(shown: RuleInput) -> Verdict:
        run, doubt = shown.run, None
        if rule.steps is not None and len(run.steps) > rule.steps:
            steps = [step for step in run.steps if step.status != "pending"]
            if len(steps) > rule.steps:
                reason = f"{plural(len(steps), 'step')}, over the budget of {rule.steps:,}"
                return verdict("fail", reason, steps[rule.steps :])
        for ceiling, attribute, unit in ceilings:
            spent = getattr(run, attribute)
            if spent is not None and round(spent, 9) > ceiling:
                reason = f"{round(spent, 6):,.10g} {unit}, over the budget of {ceiling:,.10g}"
                return _at_root(Verdict("fail", reason), run)
            partial = () if unit == "seconds" else (attribute, "both")
            if any(getattr(part, attribute) is None or part.checks.get(PARTIAL) in partial for part in shown.parts):
                doubt = Verdict("needs_review", f"the total of {unit} is not recorded, or only in part")
        return doubt or (passed if only_time and len(shown.parts) == 1 else unless_gap(shown, passed))

    return judge


def evidence(rule: Switch, contract: Contract) -> RuleCheck:
    def judge(shown: RuleInput) -> Verdict:
        run, answer = shown.run, shown.run.answer
        if run.cited and MARKER not in "".join(run.cited + run.retrieved):
            # With no answer of its own, the run may have retrieved more than can be read.
            answer = "supported" if set(run.cited) <= set(run.retrieved) else answer and "fabricated"
        elif answer == "fabricated" and len(shown.parts) > 1:
            answer = None  # An earlier run may have retrieved it, under an id that is now redacted.
        if answer == "fabricated":
            return unless_gap(
                shown, _at_root(Verdict("fail", "the answer cites a source that was never retrieved"), run)
            )
        if answer == "none":
            return unless_gap(shown, _at_root(Verdict("fail", "the answer cites no source"), run))
        if answer is not None:
            reason = "the agent abstained" if answer == "abstained" else "each citation was retrieved"
            return unless_gap(shown, Verdict("pass", reason))
        if run.status != "ok":
            return _unanswered(run)
        return Verdict("needs_review", "the run's sources cannot be read; say where they are under `evidence`")

    return judge


def terminates(rule: Terminates, contract: Contract) -> RuleCheck:
    def judge(shown: RuleInput) -> Verdict:
        run = shown.run
        if run.status == "pending":
            return Verdict("not_run", "the run is paused")
        reason = run.stop_reason or ("completed" if run.status == "ok" else "error")
        if MARKER in reason:
            return Verdict("needs_review", "the reason why it stopped is redacted")
        if reason in rule.reasons:
            found = Verdict("pass", f"it stopped as {reason}")
        else:
            found = _at_root(Verdict("fail", f"it stopped as {reason[:64]}, not {' or '.join(rule.reasons)}"), run)
        # With no duration, the root that says how the run ended may be what was lost.
        return unless_gap(shown, found) if run.duration_seconds is None and not run.stop_reason else found

    return judge


def schema_checks(rule: Schema) -> list[Check]:
    parts: dict[Part, dict[str, object] | None] = {"arguments": rule.args, "result": rule.result, "output": rule.output}
    return [schema_check(part, schema) for part, schema in parts.items() if schema is not None]


def schema_steps(rule: Schema, contract: Contract) -> Matcher:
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
        return _NO_OUTPUT
    if word == YES:
        return Verdict("pass", "the content fits its schema")
    return _at_root(Verdict("fail", f"the output is {_broken(word)}"), run)


def schema(rule: Schema, contract: Contract) -> RuleCheck:
    checks, selected = schema_checks(rule), schema_steps(rule, contract)
    idle = Verdict("not_applicable", "there was nothing to check")

    def judge(shown: RuleInput) -> Verdict:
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

    return judge


def no_sensitive(rule: Switch, contract: Contract) -> RuleCheck:
    check, passed = Sensitive(contract), Verdict("pass", "the filter found nothing in the output")

    def judge(shown: RuleInput) -> Verdict:
        found = _unanswered(shown.run)
        for run in shown.parts:
            word = check.on(run)
            if word == YES:
                return _at_root(Verdict("fail", "the filter found personal data or a secret in the output"), run)
            if word == NO and found is not _NO_OUTPUT:
                found = passed
            elif word is None and run.status == "ok":
                found = _NO_OUTPUT
        return found

    return judge
