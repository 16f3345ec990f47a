"""The graph as shapes for an SVG, and as a matrix, which stays readable however many edges there are."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from evaltrace.contract import END, START
from evaltrace.report._grade._layout import NODE_HEIGHT, Link, Point, lay_out
from evaltrace.report._graph import EdgeUse, GraphUse, NodeUse

MAX_NODES = 60
MAX_EDGES = 600
_ALL_ROUTED = 40  # With more edges than this, lines hide each other: only the main ones get a route and a label.
_ROW_HEIGHT = 14
_MAX_NAME, _MAX_ROWS = 32, 8
_CHARACTER = 7.3  # Widths in the page's monospace font, at 12 and 10.5 pixels.
_SMALL_CHARACTER = 6.4
_LOOP_REACH = 24


@dataclass(frozen=True, slots=True, kw_only=True)
class Box:
    node: NodeUse
    index: int
    text: str
    x: float
    y: float
    width: float
    height: float = NODE_HEIGHT


@dataclass(frozen=True, slots=True, eq=False)
class Arrow:
    """The edges that share their ends and their state, and so one line. Each has a row of its label."""

    source: str
    target: str
    state: str
    edges: list[EdgeUse]

    @property
    def count(self) -> int:
        return sum(edge.count for edge in self.edges)

    @property
    def label(self) -> list[str]:
        rows = [
            f"{'' if edge.when == 'ok' else _shortened(edge.when)} {f'{edge.count:,}' if edge.count else ''}".strip()
            for edge in self.edges
        ]
        rows = [row or "ok" for row in rows] if len(rows) > 1 else list(filter(None, rows))
        return rows if len(rows) <= _MAX_ROWS else [*rows[: _MAX_ROWS - 1], f"{len(rows) - _MAX_ROWS + 1} more"]

    @property
    def label_size(self) -> tuple[float, float]:
        rows = self.label
        return (max(map(_columns, rows)) * _SMALL_CHARACTER + 8, _ROW_HEIGHT * len(rows)) if rows else (0, 0)


@dataclass(frozen=True, slots=True, kw_only=True)
class Line:
    arrow: Arrow
    ends: tuple[int, int]  # The indexes of its boxes.
    path: str
    thickness: float
    label_at: Point  # The label's centre.
    minor: bool


@dataclass(frozen=True, slots=True, kw_only=True)
class Drawing:
    width: float
    height: float
    boxes: list[Box]  # From top to bottom.
    lines: list[Line]
    cells: dict[tuple[int, int], list[EdgeUse]]
    left_out: int


def _shortened(text: str) -> str:
    return text if len(text) <= _MAX_NAME else f"{text[: _MAX_NAME - 1]}…"


def _columns(text: str) -> float:
    return sum(1.7 if character >= "\u2e80" else 1 for character in text)


def _box_width(node: NodeUse, arrivals: int) -> float:
    if node.name in (START, END):
        return max(84, min(arrivals, 14) * 16 + 30)
    return 24 + max(_columns(_shortened(node.name)) * _CHARACTER, len(node.caption) * _SMALL_CHARACTER)


def _arrows(edges: Sequence[EdgeUse]) -> list[Arrow]:
    shared = defaultdict(list)
    for edge in edges:
        shared[edge.source, edge.target, edge.state].append(edge)
    return [Arrow(*key, sorted(own, key=lambda edge: -edge.count)) for key, own in shared.items()]


def _main(arrows: list[Arrow]) -> list[Arrow]:
    """Each node's busiest way in and way out, and then the busiest of the rest."""
    if len(arrows) <= _ALL_ROUTED:
        return arrows
    rising = sorted(arrows, key=lambda arrow: arrow.count)
    ways_out, ways_in = {arrow.source: arrow for arrow in rising}, {arrow.target: arrow for arrow in rising}
    chosen = {*ways_out.values(), *ways_in.values(), *rising[-_ALL_ROUTED // 4 :]}
    return [arrow for arrow in arrows if arrow in chosen]


def _smooth(route: Sequence[Point]) -> str:
    """A curve that never overshoots a point. It leaves and arrives upright, which turns the arrowhead."""
    (x, y), (last_x, last_y) = route[0], route[-1]
    points = [*route[:-1], (last_x, last_y - math.copysign(7, last_y - y))]
    slopes = [(x2 - x1) / (y2 - y1) for (x1, y1), (x2, y2) in pairwise(points)]
    leans = [0, *(2 * a * b / (a + b) if a * b > 0 else 0 for a, b in pairwise(slopes)), 0]
    parts = [f"M{x:.1f} {y:.1f}"]
    for ((x1, y1), lean1), ((x2, y2), lean2) in pairwise(zip(points, leans, strict=True)):
        arm = (y2 - y1) * 0.45
        parts.append(f"C{x1 + lean1 * arm:.1f} {y1 + arm:.1f} {x2 - lean2 * arm:.1f} {y2 - arm:.1f} {x2:.1f} {y2:.1f}")
    return "".join(parts)


def _rim(box: Box, toward: Point, gap: float) -> Point:
    dx, dy = toward[0] - box.x, toward[1] - box.y
    scale = max(abs(dx) / (box.width / 2 + gap), abs(dy) / (box.height / 2 + gap), 1)
    return box.x + dx / scale, box.y + dy / scale


def _direct(source: Box, target: Box, nth: int, width: float) -> tuple[str, Point]:
    """A bow, so that the two directions between a pair of nodes do not lie on each other."""
    dx, dy = target.x - source.x, target.y - source.y
    bend = 0.42 + (24 + 50 * nth) / math.hypot(dx, dy)
    bow = min(max((source.x + target.x) / 2 + dy * bend, 0), width), (source.y + target.y) / 2 - dx * bend / 2
    (x1, y1), (x2, y2) = _rim(source, bow, 0), _rim(target, bow, 7)
    middle = (x1 + 2 * bow[0] + x2) / 4, (y1 + 2 * bow[1] + y2) / 4
    return f"M{x1:.1f} {y1:.1f}Q{bow[0]:.1f} {bow[1]:.1f} {x2:.1f} {y2:.1f}", middle


def _loop_room(loops: Sequence[Arrow]) -> float:
    return _LOOP_REACH + 6 * len(loops) + max(loop.label_size[0] for loop in loops)


def _loop(box: Box, loops: Sequence[Arrow], nth: int) -> tuple[str, Point]:
    x, spread, reach = box.x + box.width / 2, 7 + 5 * nth, _LOOP_REACH + 8 * nth
    path = f"M{x:.1f} {box.y - spread}c{reach} -6 {reach + 6} {2 * spread} 7 {2 * spread}"
    heights = [loop.label_size[1] for loop in loops]
    label_y = box.y - sum(heights) / 2 + sum(heights[:nth]) + heights[nth] / 2
    return path, (x + _LOOP_REACH - 4 + 6 * len(loops) + loops[nth].label_size[0] / 2, label_y)


def draw(graph: GraphUse) -> Drawing:
    kept = {n.name for n in sorted(graph.nodes, key=lambda n: (n.state == "undeclared", -n.count))[:MAX_NODES]}
    nodes = [NodeUse(name=START), *(node for node in graph.nodes if node.name in kept), NodeUse(name=END)]
    names = {node.name for node in nodes}
    arrows = _arrows([edge for edge in graph.edges if edge.source in names and edge.target in names][:MAX_EDGES])
    loops = defaultdict(list)
    for arrow in arrows:
        if arrow.source == arrow.target:
            loops[arrow.source].append(arrow)
    main = _main([arrow for arrow in arrows if arrow.source != arrow.target])
    widths = {n.name: _box_width(n, sum(n.name in (a.source, a.target) for a in main)) for n in nodes}
    links = [Link(source=a.source, target=a.target, weight=a.count, label_size=a.label_size) for a in main]
    layout = lay_out(widths, links, {name: _loop_room(own) for name, own in loops.items()})

    boxes = {}
    for index, node in enumerate(sorted(nodes, key=lambda node: layout.centres[node.name][::-1])):
        x, y = layout.centres[node.name]
        boxes[node.name] = Box(node=node, index=index, text=_shortened(node.name), x=x, y=y, width=widths[node.name])

    routed = {arrow: (_smooth(route), at) for arrow, route, at in zip(main, layout.routes, layout.labels, strict=True)}
    most = max((arrow.count for arrow in arrows), default=0) or 1
    lines, cells = [], defaultdict[tuple[int, int], list[Arrow]](list)
    for arrow in arrows:
        source, target = boxes[arrow.source], boxes[arrow.target]
        ends = source.index, target.index
        if source is target:
            path, label_at = _loop(source, loops[arrow.source], len(cells[ends]))
        else:
            path, label_at = routed.get(arrow) or _direct(source, target, len(cells[ends]), layout.width)
        cells[ends].append(arrow)
        thickness, minor = (
            round(1.2 + 2.2 * (arrow.count / most) ** 0.7, 1),
            source is not target and arrow not in routed,
        )
        lines.append(Line(arrow=arrow, ends=ends, path=path, thickness=thickness, label_at=label_at, minor=minor))
    return Drawing(
        width=layout.width,
        height=layout.height,
        boxes=list(boxes.values()),
        lines=sorted(lines, key=lambda line: not line.minor),
        cells={ends: [edge for arrow in own for edge in arrow.edges] for ends, own in cells.items()},
        left_out=len(graph.edges) - sum(len(arrow.edges) for arrow in arrows),
    )
