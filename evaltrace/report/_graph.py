"""The declared graph beside what the runs did, and a sentence for each part of it that they never tried."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Literal

from evaltrace._text import plural
from evaltrace.contract import END, START, STATUSES, Contract
from evaltrace.grading import Coverage

State = Literal["covered", "missed", "undeclared", "terminal"]

_ENDINGS = {"ok": "succeeded", "error": "failed", "denied": "was denied", "pending": "paused for approval"}


def _ending(when: str) -> str:
    return _ENDINGS.get(when, f'had the outcome "{when}"')


@dataclass(frozen=True, slots=True, kw_only=True)
class NodeUse:
    name: str
    state: State = "terminal"
    tier: str | None = None
    count: int = 0

    @property
    def caption(self) -> str:
        use = f"ran {self.count:,}\N{MULTIPLICATION SIGN}" if self.count else "never ran"
        if self.state == "undeclared" and not self.count:
            use = "attempted"
        return " · ".join(filter(None, ("undeclared" if self.state == "undeclared" else self.tier, use)))


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class EdgeUse:
    source: str
    target: str
    when: str
    count: int
    state: State

    @property
    def sentence(self) -> str:
        if self.source == START:
            event = "ended without taking a step" if self.target == END else f"began with {self.target}"
        else:
            move = "ended" if self.target == END else f"went on to {self.target}"
            event = f"{'tried again' if self.target == self.source else move} after {self.source} {_ending(self.when)}"
        if not self.count:
            return f"No run {event}."
        return f"A run {event}, {plural(self.count, 'time')}{'; undeclared' * (self.state == 'undeclared')}."


@dataclass(frozen=True, slots=True, kw_only=True)
class GraphUse:
    nodes: list[NodeUse]
    edges: list[EdgeUse]
    never_tried: list[str]

    @property
    def declares_nodes(self) -> bool:
        return any(node.state != "undeclared" for node in self.nodes)

    @property
    def declares_edges(self) -> bool:
        return any(edge.state != "undeclared" for edge in self.edges)


def _never_tried(contract: Contract, coverage: Coverage, missed: list[EdgeUse]) -> Iterator[str]:
    kinds = coverage.kinds()
    idle = set(kinds["node"].missing)
    seen = {(row["from"], row["when"]) for row in coverage.observed_edges()}
    yield from (f"{name} never ran." for name in kinds["node"].missing)
    for edge in missed:
        cause = ""
        if edge.source in idle and edge.when in ("ok", "error"):
            cause = f", since {edge.source} never ran"
        elif edge.when != "ok" and (edge.source, edge.when) not in seen:
            never = "was never denied" if edge.when == "denied" else f"never {_ending(edge.when)}"
            cause = f": it {never}" if edge.when in STATUSES else ": it never had that outcome"
        yield f"{edge.sentence[:-1]}{cause}."
    for name, node in contract.graph.nodes.items():
        if f"{node.compensates} -> {name}" in kinds["compensation_path"].missing:
            yield f"No run undid {node.compensates} with {name}."
        versions = [v for v in node.schema_versions if f"{name}: {v}" in kinds["schema_version"].missing]
        yield from (f"{name} never ran with schema version {version}." for version in versions)


def graph_use(contract: Contract, coverage: Coverage, clean: Callable[[str], str]) -> GraphUse:
    nodes = {}
    for name, node in contract.graph.nodes.items():
        count = coverage.node_count(name)
        nodes[clean(name)] = NodeUse(
            name=clean(name), state="covered" if count else "missed", tier=node.tier, count=count
        )
    edges = []
    for edge in contract.graph.edges:
        source, target, when = map(clean, (edge.source, edge.target, edge.when))
        count = coverage.edge_count(edge)
        edges.append(
            EdgeUse(source=source, target=target, when=when, count=count, state="covered" if count else "missed")
        )
    never_tried = list(map(clean, _never_tried(contract, coverage, [edge for edge in edges if not edge.count])))

    # Counted again, since two names can redact to one.
    undeclared: Counter[tuple[str, str, str]] = Counter()
    for row in coverage.undeclared_edges():
        undeclared[clean(row["from"]), clean(row["to"]), clean(row["when"])] += row["count"]
    ran: Counter[str] = Counter()
    for name, _outcome, _version, count in coverage.counts()["steps"]:
        ran[clean(name)] += count
    for (source, target, when), count in undeclared.items():
        if target != START and source != END:  # A tool may be named like a built-in node.
            edges.append(EdgeUse(source=source, target=target, when=when, count=count, state="undeclared"))
        for name in (source, target):
            if name not in nodes and name not in (START, END):
                nodes[name] = NodeUse(name=name, state="undeclared", count=ran[name])
    return GraphUse(nodes=list(nodes.values()), edges=edges, never_tried=never_tried)
