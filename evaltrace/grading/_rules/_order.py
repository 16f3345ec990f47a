"""The rules about which steps occur, and in what order: declared, never, require, before and after."""

from evaltrace._content import MARKER
from evaltrace._text import plural
from evaltrace.contract._contract import Contract
from evaltrace.contract._graph import edge_text
from evaltrace.contract._rules import After, Before, Selector
from evaltrace.grading._edges import declared_edges, edge_of, is_declared, links, when
from evaltrace.grading._rules._input import RuleCheck, RuleInput, unless_gap, unmet, unreadable, verdict
from evaltrace.grading._selectors import Matcher
from evaltrace.grading._sessions import joined
from evaltrace.run import Step, Verdict


def declared(what: str, contract: Contract) -> RuleCheck:
    return _declared_nodes(contract) if what == "nodes" else _declared_edges(contract)


def _declared_nodes(contract: Contract) -> RuleCheck:
    nodes, passed = frozenset(contract.graph.nodes), Verdict("pass", "every step is in the graph")

    def judge(shown: RuleInput) -> Verdict:
        undeclared = [step for step in shown.run.steps if step.name not in nodes]
        if not undeclared:
            return unless_gap(shown, passed)
        if named := [step for step in undeclared if MARKER not in step.name]:
            return verdict("fail", f"{named[0].name} is not in the graph", named)
        return unreadable(undeclared, "name")

    return judge


def _declared_edges(contract: Contract) -> RuleCheck:
    known, passed = declared_edges(contract.graph), Verdict("pass", "every edge is in the graph")
    targets = {target for _, target, _ in known}

    def judge(shown: RuleInput) -> Verdict:
        # Each turn walks the graph afresh; a resumed run goes on from where it paused.
        first = len(shown.parts) - 1
        while first and shown.parts[first - 1].status == "pending":
            first -= 1
        doubt = None
        for source, target in links(joined(shown.parts[first:]), known):
            edge = edge_of(source, target)
            if not is_declared(edge, known):
                text, steps = edge_text(edge.source, edge.target, when(edge)), [*filter(None, (target, source))]
                found = verdict("fail", f"{text} is not in the graph", steps)
                if MARKER in text:
                    doubt = doubt or verdict("needs_review", f"the edge {text} is partly redacted", steps)
                elif shown.gap is None or (target and target.name not in targets):
                    return found  # No lost step could excuse one to which no edge leads.
                else:
                    doubt = doubt or unless_gap(shown, found)
        return doubt or unless_gap(shown, passed)

    return judge


def never(selector: Selector, contract: Contract) -> RuleCheck:
    forbidden = Matcher(selector, contract)
    passed = Verdict("pass", f"no {forbidden.text} occurred")

    def judge(shown: RuleInput) -> Verdict:
        found, unsure = forbidden.find(shown.run.steps)
        if found:
            times = f" {plural(len(found), 'time')}" if len(found) > 1 else ""
            what = forbidden.text if len(selector.node) == 1 else f"{found[0].name} ({forbidden.text})"
            if not found[0].ran:
                return verdict("fail", f"{found[0].name} is forbidden, and was attempted ({found[0].status})", found)
            return verdict("fail", f"{what.removeprefix('attempt at ')} is forbidden, and occurred{times}", found)
        return unreadable(unsure) if unsure else unless_gap(shown, passed)

    return judge


def require(selector: Selector, contract: Contract) -> RuleCheck:
    required = Matcher(selector, contract)

    def judge(shown: RuleInput) -> Verdict:
        found, unsure = required.find(shown.run.steps)
        if found:
            return Verdict("pass", f"{found[0].name} occurred", (found[0].id,))
        return unreadable(unsure) if unsure else unmet(shown, f"no {required.text} occurred")

    return judge


def _not_preceded(steps: list[Step], earlier: list[Step]) -> list[Step]:
    if not earlier:
        return steps
    first = earlier[0] if len(earlier) == 1 else min(earlier, key=lambda step: (step.end_ns, step.start_ns))
    return [step for step in steps if not first.precedes(step)]


def _not_followed(steps: list[Step], later: list[Step]) -> list[Step]:
    if not later:
        return steps
    last = later[0] if len(later) == 1 else max(later, key=lambda step: (step.start_ns, step.end_ns))
    return [step for step in steps if not step.precedes(last)]


def before(rule: Before, contract: Contract) -> RuleCheck:
    first, then = Matcher(rule.first, contract, ("ok",)), Matcher(rule.then, contract)
    needed = first.text if rule.first.status else f"successful {first.text}"
    idle, reason = Verdict("not_applicable", f"no {then.text} occurred"), f"a {needed} came before each {then.text}"

    def judge(shown: RuleInput) -> Verdict:
        guarded, maybe_guarded = then.find(shown.run.steps)
        if not (guarded or maybe_guarded):
            return unless_gap(shown, idle)
        guards, maybe_guards = first.find(shown.run.steps)
        if not _not_preceded(guarded + maybe_guarded, guards):
            return unless_gap(shown, verdict("pass", reason, guarded + guards[:1]))
        if bare := _not_preceded(guarded, guards + maybe_guards):
            return unless_gap(shown, verdict("fail", f"{bare[0].name} had no {needed} before it", bare))
        return unreadable(maybe_guarded + maybe_guards)

    return judge


def after(rule: After, contract: Contract) -> RuleCheck:
    trigger, then = Matcher(rule.trigger, contract), Matcher(rule.then, contract)
    idle, reason = Verdict("not_applicable", f"no {trigger.text} occurred"), f"{then.text} followed {trigger.text}"

    def judge(shown: RuleInput) -> Verdict:
        triggers, maybe_triggers = trigger.find(shown.run.steps)
        if not (triggers or maybe_triggers):
            return unless_gap(shown, idle)
        answers, maybe_answers = then.find(shown.run.steps)
        if not _not_followed(triggers + maybe_triggers, answers):
            return unless_gap(shown, verdict("pass", reason, triggers + answers[-1:]))
        if left := _not_followed(triggers, answers + maybe_answers):
            what = trigger.text if len(rule.trigger.node) == 1 else f"{left[0].name} ({trigger.text})"
            return unmet(shown, f"no {then.text} followed {what}", left)
        return unreadable(maybe_triggers + maybe_answers)

    return judge
