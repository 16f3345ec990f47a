"""The `declared` rule: every step, or every edge, is in the graph."""

from evaltrace._content import MARKER
from evaltrace.contract import Contract, edge_text
from evaltrace.grading._edges import declared_edges, edge_of, is_declared, links, when
from evaltrace.grading._rules._input import RuleCheck, RuleInput, unless_gap, unreadable, verdict
from evaltrace.grading._rules._kind import RuleKind, Void
from evaltrace.grading._sessions import joined
from evaltrace.run import Verdict


def declared(what: str, contract: Contract) -> RuleCheck:
    return _declared_nodes(contract) if what == "nodes" else _declared_edges(contract)


def _declared_nodes(contract: Contract) -> RuleCheck:
    nodes, passed = frozenset(contract.graph.nodes), Verdict("pass", "every step is in the graph")

    def rule_check(shown: RuleInput) -> Verdict:
        undeclared = [step for step in shown.run.steps if step.name not in nodes]
        if not undeclared:
            return unless_gap(shown, passed)
        if named := [step for step in undeclared if MARKER not in step.name]:
            return verdict("fail", f"{named[0].name} is not in the graph", named)
        return unreadable(undeclared, "name")

    return rule_check


def _declared_edges(contract: Contract) -> RuleCheck:
    known, passed = declared_edges(contract.graph), Verdict("pass", "every edge is in the graph")
    targets = {target for _, target, _ in known}

    def rule_check(shown: RuleInput) -> Verdict:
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

    return rule_check


def _lint(what: str, contract: Contract) -> Void | None:
    if contract.graph.nodes if what == "nodes" else contract.graph.edges:
        return None
    return Void("rule_cannot_pass", f"the graph lists no {what}", f"List them under `graph.{what}`.")


DECLARED = RuleKind(key="declared", compile=declared, lint=_lint)
