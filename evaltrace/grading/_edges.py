"""The edges that a run took, and the loops of a graph."""

import bisect
import itertools
from collections.abc import Iterator, Sequence

from evaltrace.contract import END, START, Graph
from evaltrace.run import Edge, Run, Step

Link = tuple[Step | None, Step | None]  # None is the start, or the end.
Declared = frozenset[tuple[str, str, str]]

# Between two wider fans of parallel calls, one link stands for all those that look alike.
_WIDE = 32


def declared_edges(graph: Graph) -> Declared:
    return frozenset((edge.source, edge.target, edge.when) for edge in graph.edges)


def is_declared(edge: Edge, declared: Declared) -> bool:
    return (edge.source, edge.target, edge.status) in declared or (edge.source, edge.target, edge.outcome) in declared


def when(edge: Edge) -> str:
    return (edge.outcome or "ok") if edge.status == "ok" else edge.status


def edge_of(source: Step | None, target: Step | None) -> Edge:
    name = END if target is None else target.name
    return Edge(START, name) if source is None else Edge(source.name, name, source.status, source.outcome)


def _in_line(steps: Sequence[Step]) -> bool:
    start = end = -1
    for step in steps:
        if step.start_ns < end or step.end_ns <= start or step.parent is not None:
            return False
        start, end = step.start_ns, step.end_ns
    return True


def _among(steps: list[Step]) -> Iterator[Link]:
    """The immediate precedences among steps that share a parent."""
    steps = sorted(steps, key=lambda step: (step.start_ns, step.end_ns))
    times = [(step.start_ns, step.end_ns) for step in steps]
    # For each position, the step from there on that ends first: whatever follows it is not immediate.
    soonest = list(itertools.accumulate(steps[::-1], _ends_first))[::-1]

    def after(step: Step) -> int:
        return bisect.bisect_left(times, (step.end_ns, step.start_ns + 1))

    fans: dict[int, list[Step]] = {}
    for source in [None, *steps]:
        first = 0 if source is None else after(source)
        if first == len(steps):
            yield source, None
            continue
        if first not in fans:
            fan = steps[first : after(soonest[first])]
            fans[first] = fan if len(fan) <= _WIDE or source is None else list({s.name: s for s in fan}.values())
        yield from ((source, target) for target in fans[first])


def _ends_first(a: Step, b: Step) -> Step:
    return a if (a.end_ns, a.start_ns) <= (b.end_ns, b.start_ns) else b


def _nested(steps: Sequence[Step], declared: Declared) -> Iterator[Link]:
    ids = {step.id for step in steps}
    families: dict[str | None, list[Step]] = {}
    for step in steps:
        families.setdefault(step.parent if step.parent in ids else None, []).append(step)
    inner = {parent: list(_among(children)) for parent, children in families.items()}
    last = {parent: [s for s, target in found if s and target is None] for parent, found in inner.items()}

    def leaving(source: Step, target: Step | None) -> list[Link]:
        # A step and its last children all precede what comes next. Declaring one of those edges is enough.
        ends = [source]
        for step in ends:
            if len(ends) <= _WIDE:
                ends += last.get(step.id, ())
        known = [step for step in ends if is_declared(edge_of(step, target), declared)]
        return [(step, target) for step in known or ends]

    by_id = {step.id: step for step in steps}
    for parent, found in inner.items():
        for source, target in found:
            if source is None:
                yield (None if parent is None else by_id[parent]), target
            elif target is not None or parent is None:
                yield from leaving(source, target)


def links(run: Run, declared: Declared) -> list[Link]:
    steps = run.steps
    found = list(itertools.pairwise([None, *steps, None]) if _in_line(steps) else _nested(steps, declared))
    # A paused run has not reached its end.
    return [link for link in found if link[1] is not None] if run.status == "pending" else found


def edges(run: Run, declared: Declared) -> tuple[Edge, ...]:
    return tuple(
        [
            Edge(a.name, b.name, a.status, a.outcome) if a is not None and b is not None else edge_of(a, b)
            for a, b in links(run, declared)
        ]
    )


def cycles(graph: Graph) -> list[frozenset[str]]:
    """Each set of nodes that can all reach one another, and themselves."""
    following: dict[str, set[str]] = {}
    for edge in graph.edges:
        following.setdefault(edge.source, set()).add(edge.target)
    reach: dict[str, set[str]] = {}
    for node in graph.nodes:
        reach[node], frontier = set(), {node}
        while frontier := {target for name in frontier for target in following.get(name, ())} - reach[node]:
            reach[node] |= frontier
    loops = (frozenset(other for other in reach[node] if node in reach.get(other, ())) for node in graph.nodes)
    return [loop for loop in dict.fromkeys(loops) if loop]
