"""What the runs tried of the graph, and what they never did."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from msgspec import Struct

from evaltrace.contract import STATUSES, Contract, GraphEdge
from evaltrace.grading._edges import cycles, declared_edges, is_declared, when
from evaltrace.grading._rules._effects import compensations, uncompensated
from evaltrace.run import Edge, Graded

KINDS = (
    "node", "edge", "condition_outcome", "cycle_exit", "failure_edge", "capability_deny", "compensation_path",
    "schema_version",
)  # fmt: skip


class Kind(Struct, frozen=True):
    covered: int
    total: int
    missing: tuple[str, ...]

    @property
    def percent(self) -> float | None:
        """Rounded down to a tenth, so that 100 means all. None when the graph declares none."""
        return self.covered * 1000 // self.total / 10 if self.total else None


def _kind(items: Iterable[tuple[str, Any]]) -> Kind:
    seen = dict(items)
    missing = tuple(name for name, count in seen.items() if not count)
    return Kind(len(seen) - len(missing), len(seen), missing)


class Coverage:
    """Add each graded run, then ask for `kinds()`."""

    def __init__(self, contract: Contract) -> None:
        self._graph, self._undoes = contract.graph, compensations(contract)
        self._steps: Counter[tuple[str, str | None, str | None]] = Counter()  # Name, outcome, schema version.
        self._compensated: Counter[str] = Counter()
        self._edges: Counter[Edge] = Counter()
        # A lost step makes its neighbours look adjacent, so the edges of an incomplete run cover nothing.
        self._doubtful: Counter[Edge] = Counter()

    def add(self, graded: Graded) -> None:
        run = graded.run
        self._steps.update([(step.name, step.outcome, step.schema_version) for step in run.steps if step.ran])
        (self._doubtful if run.completeness == "incomplete" else self._edges).update(graded.edges)
        for name, undone in self._undoes.items():
            effects = [step for step in run.steps if step.name == undone and step.status == "ok"]
            if effects and len(uncompensated(effects, run, {name: undone})) < len(effects):
                self._compensated[name] += 1

    def counts(self) -> dict[str, Any]:
        """Plain JSON values, for `merge` in another process."""

        def rows(edges: Counter[Edge]) -> list[list[Any]]:
            return [[edge.source, edge.target, edge.status, edge.outcome, count] for edge, count in edges.items()]

        return {
            "steps": [[*key, count] for key, count in self._steps.items()],
            "compensated": dict(self._compensated),
            "edges": rows(self._edges),
            "doubtful": rows(self._doubtful),
        }

    def merge(self, other: "Coverage | Mapping[str, Any]") -> None:
        counts = other.counts() if isinstance(other, Coverage) else other
        self._steps.update({(name, outcome, version): count for name, outcome, version, count in counts["steps"]})
        self._compensated.update(counts["compensated"])
        self._edges.update({Edge(*row[:4]): row[4] for row in counts["edges"]})
        self._doubtful.update({Edge(*row[:4]): row[4] for row in counts["doubtful"]})

    def node_count(self, name: str) -> int:
        return sum(count for key, count in self._steps.items() if key[0] == name)

    def edge_count(self, edge: GraphEdge) -> int:
        one = frozenset([(edge.source, edge.target, edge.when)])
        return sum(count for seen, count in self._edges.items() if is_declared(seen, one))

    def kinds(self) -> dict[str, Kind]:
        nodes, loops = self._graph.nodes, cycles(self._graph)
        taken = {edge: self.edge_count(edge) for edge in self._graph.edges}
        outcomes = {(name, outcome) for name, outcome, _ in self._steps}
        versions = {(name, version) for name, _, version in self._steps}

        def edges(test: Callable[[GraphEdge], bool]) -> Kind:
            return _kind((str(edge), count) for edge, count in taken.items() if test(edge))

        labelled = [(edge.source, edge.when) for edge in taken if edge.when not in STATUSES]
        declared = [(name, version) for name, node in nodes.items() for version in node.schema_versions]
        return {
            "node": _kind((name, self.node_count(name)) for name in nodes),
            "edge": edges(lambda edge: True),
            "condition_outcome": _kind((f"{name}: {label}", (name, label) in outcomes) for name, label in labelled),
            "cycle_exit": edges(lambda edge: any(edge.source in loop and edge.target not in loop for loop in loops)),
            "failure_edge": edges(lambda edge: edge.when == "error"),
            "capability_deny": edges(lambda edge: edge.when == "denied"),
            "compensation_path": _kind((f"{b} -> {a}", self._compensated[a]) for a, b in self._undoes.items()),
            "schema_version": _kind((f"{name}: {version}", (name, version) in versions) for name, version in declared),
        }

    def observed_edges(self) -> list[dict[str, Any]]:
        """Every edge that was seen, declared or not, the commonest first."""
        return self._rows(lambda edge: True)

    def undeclared_edges(self) -> list[dict[str, Any]]:
        declared = declared_edges(self._graph)
        return self._rows(lambda edge: not is_declared(edge, declared))

    def _rows(self, test: Callable[[Edge], bool]) -> list[dict[str, Any]]:
        counts: Counter[tuple[str, str, str]] = Counter()
        for edge, count in (self._edges + self._doubtful).items():
            if test(edge):
                counts[edge.source, edge.target, when(edge)] += count
        ordered = sorted(counts.items(), key=lambda item: (-item[1], item[0]))
        return [{"from": source, "to": target, "when": label, "count": n} for (source, target, label), n in ordered]
