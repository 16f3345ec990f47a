"""The rules about effects: idempotent and recovers."""

from evaltrace._content import MARKER, parse, text_of
from evaltrace._digest import digest, is_digest
from evaltrace.contract import Contract, Recovers, Selector
from evaltrace.grading._checks import KEY, KEYLESS, UNRUN, YES
from evaltrace.grading._rules._input import RuleCheck, RuleInput, unless_gap, unmet, unreadable, verdict
from evaltrace.grading._rules._kind import Notes, RuleKind
from evaltrace.grading._selectors import Matcher
from evaltrace.run import Run, Step, Verdict

# The outcomes with which a tool says that it knew the key and did nothing.
NO_EFFECT = ("duplicate", "replayed")


def key_in_arguments(name: str, arguments: str | None, contract: Contract) -> str | None:
    """The digest of the idempotency key among a call's arguments: "" if there is none, None if that is unknown."""
    value = parse(arguments or "")
    if not isinstance(value, dict):
        return None
    node = contract.graph.nodes.get(name)
    names = (node.idempotency_key,) if node and node.idempotency_key else ("idempotency_key", "idempotencyKey")
    key = next((text_of(value[name]) for name in names if value.get(name) not in (None, "")), "")
    return None if MARKER in key else key and digest(key)


def idempotent(selector: Selector, contract: Contract) -> RuleCheck:
    effect = Matcher(selector, contract)
    idle = Verdict("not_applicable", f"no {effect.text} ran")

    def rule_check(shown: RuleInput) -> Verdict:
        steps, unsure = effect.find(shown.run.steps)
        steps = [step for step in steps if UNRUN not in step.checks]
        done: dict[tuple[str, str], Step] = {}
        key_ids: dict[str, str] = {}
        for step in steps:
            key = step.idempotency_key
            key = key or ("" if KEYLESS in step.checks else key_in_arguments(step.name, step.arguments, contract))
            if key == "":
                return verdict("fail", f"{step.name} ran with no idempotency key", [step])
            if key is None or MARKER in key:
                unsure.append(step)
            elif step.status == "ok" and step.outcome not in NO_EFFECT:
                if (first := done.setdefault((step.name, key), step)) is not step:
                    return verdict("fail", f"{step.name} took effect twice with one key", [step, first])
                key_id = key[:8] if is_digest(key) else ""
                if key_ids.setdefault(step.name, key_id) != key_id:
                    unsure.append(step)
        if unsure:
            return unreadable(unsure, "idempotency key")
        return unless_gap(shown, verdict("pass", "each effect had a key of its own", steps) if steps else idle)

    return rule_check


def _record_key(selector: Selector, contract: Contract) -> Notes:
    effect = Matcher(selector, contract)

    def on_step(step: Step) -> dict[str, str]:
        if step.idempotency_key is not None or not effect.names(step.name, step.kind):
            return {}
        key = key_in_arguments(step.name, step.arguments, contract)
        return {} if key is None else {KEY: key} if key else {KEYLESS: YES}

    return Notes(on_step)


def _lasting_failures(run: Run) -> list[Step]:
    """The failed steps that no later step of the same name made good."""
    last_success = {step.name: step for step in run.steps if step.status == "ok"}
    failed = (step for step in run.steps if step.status == "error")
    return [step for step in failed if not (step.name in last_success and step.precedes(last_success[step.name]))]


def uncompensated(effects: list[Step], run: Run, undoes: dict[str, str]) -> list[Step]:
    """Each compensation undoes one effect: the earliest that is still standing."""
    standing: dict[str, list[Step]] = {}
    for step in sorted(effects, key=lambda step: -step.end_ns):
        standing.setdefault(step.name, []).append(step)
    for step in run.steps:
        if step.status == "ok" and (left := standing.get(undoes.get(step.name, ""))) and left[-1].precedes(step):
            left.pop()
    return sorted((step for left in standing.values() for step in left), key=lambda step: step.start_ns)


def compensations(contract: Contract) -> dict[str, str]:
    return {name: node.compensates for name, node in contract.graph.nodes.items() if node.compensates}


def recovers(rule: Recovers, contract: Contract) -> RuleCheck:
    undoes = compensations(contract)
    undoable = set(undoes.values())
    effect = Matcher(rule.effects or Selector(tier=("propose", "prepare", "execute")), contract, ("ok",))
    failure = Matcher(rule.failure, contract, ("error",)) if rule.failure else None
    idle = Verdict("not_applicable", "no failure followed an effect")

    def rule_check(shown: RuleInput) -> Verdict:
        run = shown.run
        failures, unsure = failure.find(run.steps) if failure else (_lasting_failures(run), [])
        crashed = run.status == "error" and not failure
        if not (failures or unsure or crashed):
            return unless_gap(shown, idle)
        effects, maybe_effects = effect.find(run.steps)
        if not rule.effects:
            effects = [s for s in run.steps if s.status == "ok" and (s.name in undoable or effect.test(s))]
        last, ids = max(failures, key=lambda step: step.start_ns, default=None), {step.id for step in failures}
        effects = [step for step in effects if step.name not in undoes and step.outcome not in NO_EFFECT]
        effects = [step for step in effects if crashed or step.parent in ids or (last and step.precedes(last))]
        if left := uncompensated(effects, run, undoes):
            reason = f"{left[0].name} was not compensated after {last.name if last else 'the run'} failed"
            return unmet(shown, reason, [*left, *filter(None, [last])])
        if unsure or maybe_effects:
            return unreadable(unsure + maybe_effects)
        return unless_gap(shown, verdict("pass", "each effect was compensated", effects) if effects else idle)

    return rule_check


IDEMPOTENT = RuleKind(key="idempotent", compile=idempotent, record=_record_key, labels=lambda _rule: NO_EFFECT)
RECOVERS = RuleKind(key="recovers", compile=recovers, labels=lambda _rule: NO_EFFECT)
