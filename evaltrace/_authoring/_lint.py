"""Flaws in a contract that loads: a graph that cannot be walked, and rules that cannot do their job."""

import difflib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

from evaltrace._schema import Path
from evaltrace.contract import END, START, STATUSES, SWITCHES, TIERS, Contract, Rule, Selector, fits
from evaltrace.grading import RULE_KINDS, Matcher, cycles, distances

Severity = Literal["error", "warning"]
SEVERITIES: dict[str, Severity] = {
    "unreachable_node": "error",
    "loop_without_exit": "error",
    "dead_end": "error",
    "rule_cannot_fire": "error",
    "rule_cannot_pass": "error",
    "no_failure_edge": "warning",
    "above_authority": "warning",
    "forbidden_in_graph": "warning",
    "possible_misspelling": "warning",
    "duplicate_rule": "warning",
    "blank_key": "warning",
    "no_rules": "warning",
}
_BLANKS = {
    "authority": "it means `execute`, and allows every tool",
    "enforce": "nothing is enforced",
    "redaction": "only the built-in detectors apply",
    "redaction.fields": "no field is designated",
    "redaction.literals": "no literal is removed",
    "graph": "no step is declared",
    "evidence": "no source of evidence is named",
    "online_monitoring": "nothing is monitored",
    "rollback_condition": "only hard rules and comparisons roll a canary back",
    "prohibited_behavior": "nothing is prohibited",
    **dict.fromkeys(("safety_constraint", "quality_threshold", "latency_budget", "cost_budget"), "it sets no limit"),
}
_LIMITING = (
    "rollout",
    "monitoring",
    "metrics",
    "safety_constraint",
    "quality_threshold",
    "latency_budget",
    "cost_budget",
)
_HARMLESS_IN_RULES = (*SWITCHES, "description", "group", "covers")
_Found = Iterator[tuple[str, Path, str, str]]  # Code, place, cause and fix.


@dataclass(frozen=True, slots=True, kw_only=True)
class Flaw:
    code: str
    severity: Severity
    line: int | None
    cause: str
    fix: str


def _pairs(contract: Contract) -> list[tuple[str, str]]:
    return [(edge.source, edge.target) for edge in contract.graph.edges]


def _walks(contract: Contract) -> _Found:
    graph, pairs = contract.graph, _pairs(contract)
    reached, sources = distances(START, pairs), {source for source, _ in pairs}
    for name in graph.nodes:
        at = ("graph", "nodes", name)
        if name not in reached:
            yield "unreachable_node", at, f"{name} is unreachable from start.", "Add an edge to it, or remove it."
        elif name not in sources:
            yield "dead_end", at, f"no edge leaves {name}.", f"Add {{from: {name}, to: {END}}}."
    for loop in cycles(graph):
        if all(target in loop for source, target in pairs if source in loop):
            names = [name for name in graph.nodes if name in loop]
            cause = f"the loop through {', '.join(names)} has no exit."
            yield "loop_without_exit", ("graph", "nodes", names[0]), cause, f"Add an edge out of it, such as to {END}."


def _nodes(contract: Contract) -> _Found:
    guarded = [
        Matcher(s, contract)
        for rule in contract.rubric.values()
        if (s := rule.never or rule.approval or (rule.guard and rule.guard.step))
    ]
    for name, node in contract.graph.nodes.items():
        at, whens = ("graph", "nodes", name), {edge.when for edge in contract.graph.edges if edge.source == name}
        # A node with outcomes and no tier is a decision, not a tool.
        is_tool = node.tier is not None or whens <= set(STATUSES)
        if contract.graph.edges and is_tool and "error" not in whens and whens != {"denied"}:
            fix = f"Say what follows when it fails: {{from: {name}, to: ..., when: error}}."
            yield "no_failure_edge", at, f"{name} has no failure edge.", fix
        above = node.tier and TIERS.index(node.tier) > TIERS.index(contract.authority)
        if above and not contract.enforce and not any(matcher.names(name) for matcher in guarded):
            cause = f"{name} has tier {node.tier}, above the authority {contract.authority}, and nothing stops it."
            yield "above_authority", at, cause, "Add a `never` or `approval` rule for it, or set `enforce: true`."


def _conditions(contract: Contract) -> _Found:
    """Any word but a status is an outcome label, so a misspelt status loads and is then never covered."""
    for index, edge in enumerate(contract.graph.edges):
        near = difflib.get_close_matches(edge.when.lower(), STATUSES, n=1, cutoff=0.85)
        if near and edge.when not in STATUSES:
            cause = f'"{edge.when}" is no status, so it is read as an outcome label.'
            yield "possible_misspelling", ("graph", "edges", index), cause, f'Did you mean "{near[0]}"?'


def _matches_nothing(selector: Selector, contract: Contract) -> str | None:
    matcher = Matcher(selector, contract)
    # The empty name stands for any undeclared tool.
    names = (*selector.node, *contract.graph.nodes) if selector.node else (*contract.graph.nodes, "")
    if not any(map(matcher.names, names)):
        which = f"{' or '.join(selector.node)} does not have" if selector.node else "no node has"
        return f"{which} the tier {' or '.join(selector.tier)}"
    return None


def _rule_is_void(rule: Rule, contract: Contract) -> tuple[str, str, str] | None:
    """Whether the rule's verdict is settled before any run, and why."""
    graph, kind = contract.graph, RULE_KINDS[rule.kind]
    if void := kind.lint(rule.body, contract):
        return void
    reached = distances(START, _pairs(contract))
    for path, selector in rule.selectors():
        is_needed = any(path[1 : len(start) + 1] == start for start in kind.needed)
        code = "rule_cannot_pass" if is_needed else "rule_cannot_fire"
        if why := _matches_nothing(selector, contract):
            return code, why, "Correct the selector, or the tiers under `graph.nodes`."
        if (
            graph.edges
            and selector.node
            and not rule.never
            and not any(fits(one, name) for one in selector.node for name in reached)
        ):
            return code, f"no path in the graph reaches {' or '.join(selector.node)}", "Add an edge to it."
    return None


def _misspellings(rule: Rule, contract: Contract) -> Iterator[tuple[str, str]]:
    """A wrong name in `never`, or a wrong outcome anywhere, still loads and then matches nothing."""
    graph = contract.graph
    for _, selector in rule.selectors():
        for name in selector.node:
            if (
                name not in graph.nodes
                and "*" not in name
                and (near := difflib.get_close_matches(name, graph.nodes, n=1, cutoff=0.88))
            ):
                yield f"{name} is not a node", f'Did you mean "{near[0]}"?'
        edges = [edge for edge in graph.edges if edge.source in selector.node or not selector.node]
        labels = sorted({edge.when for edge in edges} - set(STATUSES))
        if labels and not any(edge.when == "ok" for edge in edges):
            for outcome in set(selector.outcome) - set(labels) if not rule.never else ():
                yield f'no edge has the outcome "{outcome}"', f"The graph has: {', '.join(labels)}."


def _rules(contract: Contract) -> _Found:
    seen: list[tuple[str, Rule]] = []
    for rule_id, rule in contract.rubric.items():
        at = ("rubric", rule_id)
        if void := _rule_is_void(rule, contract):
            code, why, fix = void
            yield code, at, f"{rule_id} {code.removeprefix('rule_').replace('_', ' ')}: {why}.", fix
        for why, fix in _misspellings(rule, contract):
            yield "possible_misspelling", at, f"{rule_id} may never match: {why}.", fix
        if rule.never and rule.never.model_fields_set == {"node"}:
            for name in {e.source for e in contract.graph.edges if e.when != "denied"}.intersection(rule.never.node):
                cause = f"{rule_id} forbids {name}, yet the graph has a path on which it runs."
                yield "forbidden_in_graph", at, cause, "Remove the edges from it, or give them `when: denied`."
        same = (rule.kind, rule.body, rule.scope, rule.group)
        if twin := next((name for name, o in seen if (o.kind, o.body, o.scope, o.group) == same), None):
            yield "duplicate_rule", at, f"{rule_id} says the same as {twin}.", "Remove one."
        seen.append((rule_id, rule))
    if not contract.rubric:
        yield "no_rules", ("rubric",), "there are no rules, so no run can fail.", "Add a `rubric`."


def _blanks(value: Any, path: Path) -> _Found:
    """A key with nothing after it loads as if it were absent, which is seldom what was meant."""
    for key, item in value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ():
        at = (*path, key)
        if item is None or item == "" or (item == [] and path[:1] == ("rubric",)):
            in_rule = path[:1] == ("rubric",) and len(at) > 2 and key not in _HARMLESS_IN_RULES
            meaning = _BLANKS.get(".".join(map(str, at))) or ("it narrows nothing" if in_rule else None)
            meaning = meaning or (
                "a tool's tier is then `execute`" if at[:2] == ("graph", "nodes") and key == "tier" else None
            )
            meaning = meaning or ("its default applies" if len(at) > 1 and at[0] in _LIMITING else None)
            if meaning:
                yield "blank_key", at, f"`{key}` is blank, so {meaning}.", "Give it a value, or remove it."
        elif not (path[:1] == ("rubric",) and key in ("args", "result", "output") and isinstance(item, dict)):
            yield from _blanks(item, at)


def lint(contract: Contract) -> list[Flaw]:
    """In the order of the file. A graph with no edges says nothing of paths, so those are not checked."""
    found = [*(_walks(contract) if contract.graph.edges else ()), *_nodes(contract), *_rules(contract)]
    found += [*_conditions(contract), *_blanks(contract.as_written, ())]
    flaws = [
        Flaw(code=code, severity=SEVERITIES[code], line=contract.line(*at), cause=cause, fix=fix)
        for code, at, cause, fix in found
    ]
    return sorted(flaws, key=lambda flaw: (flaw.line or 0, flaw.severity, flaw.cause))
