"""Places a directed graph in layers from top to bottom, so that a page can draw it with no library to load.

Sugiyama's method: break cycles, rank, give each edge a slot in every layer that it crosses, order the layers
to avoid crossings, then straighten. Nodes take even layers, and the odd ones hold the edges' labels.
"""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, combinations, pairwise
from statistics import fmean

from evaltrace.contract import END, START
from evaltrace.grading import distances

NODE_HEIGHT = 38
_CLEARANCE = 24  # Above and below a layer of labels.
_GAP = 16
_MARGIN = 14
_SWEEPS = 12

Point = tuple[float, float]


@dataclass(frozen=True, slots=True, kw_only=True)
class Link:
    """An edge between two different nodes. Of a cycle, the lightest edge points up."""

    source: str
    target: str
    weight: int
    label_size: tuple[float, float]


@dataclass(frozen=True, slots=True, kw_only=True)
class Layout:
    width: float
    height: float
    centres: dict[str, Point]
    routes: list[list[Point]]  # For each link, from source to target.
    labels: list[Point]


@dataclass(slots=True, eq=False)
class _Slot:
    layer: int
    left: float  # How far it reaches on each side of x.
    right: float
    height: float = 0
    x: float = 0
    y: float = 0
    above: list["_Slot"] = field(default_factory=list)
    below: list["_Slot"] = field(default_factory=list)


def _ranks(names: Sequence[str], links: Sequence[Link]) -> dict[str, int]:
    depth = distances(START, ((link.source, link.target) for link in links))
    downward: list[tuple[str, str]] = []
    for link in sorted(links, key=lambda link: (-link.weight, depth.get(link.source, len(names)))):
        closes_cycle = link.source in distances(link.target, downward)
        downward.append((link.target, link.source) if closes_cycle else (link.source, link.target))
    ranks = {name: int(name != START) for name in names}
    for _ in names:
        for upper, lower in downward:
            ranks[lower] = max(ranks[lower], ranks[upper] + 1)
    for name in set(names) - {START} - {lower for _, lower in downward}:  # With nothing above it, it sinks.
        ranks[name] = min((ranks[lower] - 1 for upper, lower in downward if upper == name), default=1)
    if END in ranks:
        ranks[END] = 1 + max((rank for name, rank in ranks.items() if name != END), default=0)
    return ranks


def _crossings(layers: list[list[_Slot]]) -> int:
    wires = ([(slot.x, lower.x) for slot in layer for lower in slot.below] for layer in layers)
    return sum((a - c) * (b - d) < 0 for between in wires for (a, b), (c, d) in combinations(between, 2))


def _pack(layer: list[_Slot], wanted: Sequence[float]) -> None:
    """Puts slots as near to `wanted` as their order and widths allow, by pooling neighbours that collide."""
    offsets = [0.0]
    for before, slot in pairwise(layer):
        offsets.append(offsets[-1] + before.right + _GAP + slot.left)
    pools: list[list[float]] = []
    for x, offset in zip(wanted, offsets, strict=False):
        pools.append([x - offset])
        while len(pools) > 1 and fmean(pools[-2]) > fmean(pools[-1]):
            pools[-2:] = [pools[-2] + pools[-1]]
    for slot, offset, origin in zip(layer, offsets, (fmean(pool) for pool in pools for _ in pool), strict=False):
        slot.x = origin + offset


def _pull(slot: _Slot, neighbours: list[_Slot]) -> float:
    return fmean(other.x for other in neighbours) if neighbours else slot.x


def _arrange(layers: list[list[_Slot]]) -> None:
    for layer in layers:
        _pack(layer, [0] * len(layer))
    tried = []
    for sweep in range(_SWEEPS):
        for layer in reversed(layers) if sweep % 2 else layers:
            layer.sort(key=lambda slot: _pull(slot, slot.below if sweep % 2 else slot.above))
            _pack(layer, [0] * len(layer))
        tried.append((_crossings(layers), sweep, [list(layer) for layer in layers]))
    layers = min(tried)[2]
    for layer in layers:
        _pack(layer, [0] * len(layer))
    for sweep in range(2 * _SWEEPS):
        for layer in reversed(layers) if sweep % 2 else layers:
            _pack(layer, [_pull(slot, slot.above + slot.below) for slot in layer])


def _leeway(slot: _Slot, layer: list[_Slot]) -> tuple[float, float]:
    """How far left and right it can go without touching a neighbour."""
    low = max((other.x + other.right for other in layer if other.x < slot.x), default=-math.inf)
    high = min((other.x - other.left for other in layer if other.x > slot.x), default=math.inf)
    return min(low + _GAP + slot.left, slot.x), max(high - _GAP - slot.right, slot.x)


def _straighten(slots: list[_Slot], layers: list[list[_Slot]]) -> None:
    """Lines up each stretch of an edge that has room to run straight down."""
    while slots:
        low, high, count = -math.inf, math.inf, 0
        for slot in slots:
            least, most = _leeway(slot, layers[slot.layer])
            if max(low, least) > min(high, most):
                break
            low, high, count = max(low, least), min(high, most), count + 1
        x = min(max(slots[0].x, low), high)
        for slot in slots[:count]:
            slot.x = x
        slots = slots[count:]


def _spread_ends(chains: list[list[_Slot]], routes: list[list[Point]]) -> None:
    """Edges meet a node side by side, in the order in which they arrive, so that arrowheads stay apart."""
    sides: dict[tuple[_Slot, int], list[tuple[float, int, int]]] = defaultdict(list)
    for index, chain in enumerate(chains):
        for end, neighbour in ((0, chain[1]), (-1, chain[-2])):
            sides[chain[end], neighbour.layer - chain[end].layer].append((neighbour.x, index, end))
    for (node, direction), ends in sides.items():
        x, y = node.x, node.y
        pitch = min(22, (2 * node.left - 20) / len(ends))
        for place, (_, index, end) in enumerate(sorted(ends)):
            routes[index][end] = x + (place - (len(ends) - 1) / 2) * pitch, y + direction * NODE_HEIGHT / 2


def _route(chain: list[_Slot], heights: list[float]) -> list[Point]:
    """An edge passes a layer of nodes from its top to its bottom, so that it cuts no corner."""
    direction = 1 if chain[-1].layer > chain[0].layer else -1
    points = [(chain[0].x, chain[0].y)]
    for slot in chain[1:-1]:
        reach = direction * (
            heights[slot.layer] / 2 if slot.layer % 2 == 0 else slot.height / 2 - 7 * bool(slot.height)
        )
        points += dict.fromkeys([(slot.x, slot.y - reach), (slot.x, slot.y + reach)])
    return [*points, (chain[-1].x, chain[-1].y)]


def lay_out(widths: Mapping[str, float], links: Sequence[Link], room_on_right: Mapping[str, float]) -> Layout:
    ranks = _ranks(list(widths), links)
    nodes = {
        name: _Slot(2 * ranks[name], width / 2, width / 2 + room_on_right.get(name, 0), NODE_HEIGHT)
        for name, width in widths.items()
    }
    chains = []
    for link in links:
        first, last = nodes[link.source], nodes[link.target]
        direction = 1 if last.layer > first.layer else -1
        chain = [first, *(_Slot(n, 0, 0) for n in range(first.layer + direction, last.layer, direction)), last]
        chain[1].left = chain[1].right = link.label_size[0] / 2
        chain[1].height = link.label_size[1]
        for upper, lower in pairwise(chain[::direction]):
            upper.below.append(lower)
            lower.above.append(upper)
        chains.append(chain)
    slots = [*nodes.values(), *(slot for chain in chains for slot in chain[1:-1])]
    layers = [[slot for slot in slots if slot.layer == n] for n in range(max(slot.layer for slot in slots) + 1)]
    _arrange(layers)
    for chain in 3 * chains:  # One edge that straightens makes room for the next.
        _straighten(chain[1:-1], layers)
    heights = [max((slot.height for slot in layer), default=0) for layer in layers]
    tops = list(accumulate((height + _CLEARANCE for height in heights), initial=_MARGIN))
    shift = _MARGIN - min(slot.x - slot.left for slot in slots)
    for slot in slots:
        slot.x, slot.y = slot.x + shift, tops[slot.layer] + heights[slot.layer] / 2
    routes = [_route(chain, heights) for chain in chains]
    _spread_ends(chains, routes)
    return Layout(
        width=max(slot.x + slot.right for slot in slots) + _MARGIN,
        height=tops[-1] - _CLEARANCE + _MARGIN,
        centres={name: (slot.x, slot.y) for name, slot in nodes.items()},
        routes=routes,
        labels=[(chain[1].x, chain[1].y) for chain in chains],
    )
