import re
from itertools import combinations

from hypothesis import given, settings
from hypothesis import strategies as st

from evaltrace.report._grade._drawing import MAX_NODES, draw
from evaltrace.report._graph import EdgeUse, GraphUse, NodeUse

NAMES = [f"n{'_long' * (n % 4)}{n}" for n in range(12)]
EDGES = st.tuples(
    st.sampled_from(["start", *NAMES]), st.sampled_from([*NAMES, "end"]), st.sampled_from(["ok", "error", "a_label"])
)


def graph(names, counts):
    edges = [
        EdgeUse(source=source, target=target, when=when, count=count, state="covered" if count else "missed")
        for (source, target, when), count in counts.items()
    ]
    return GraphUse(nodes=[NodeUse(name=name, state="covered", count=1) for name in names], edges=edges, never_tried=[])


@settings(max_examples=40)
@given(st.dictionaries(EDGES, st.integers(0, 500), max_size=90))
def test_every_edge_is_drawn_and_no_box_or_label_covers_another(counts):
    drawing = draw(graph(NAMES, counts))
    shapes = [(box.x, box.y, box.width, box.height) for box in drawing.boxes]
    labelled = [line for line in drawing.lines if line.arrow.label and not line.minor]
    shapes += [(*line.label_at, *line.arrow.label_size) for line in labelled]

    assert {(e.source, e.target, e.when): e.count for line in drawing.lines for e in line.arrow.edges} == counts
    assert (drawing.boxes[0].text, drawing.boxes[-1].text) == ("start", "end")
    assert not [line for line in drawing.lines if re.search("nan|inf", line.path)]
    for x, y, width, height in shapes:
        assert width / 2 <= x <= drawing.width - width / 2
        assert height / 2 <= y <= drawing.height - height / 2
    for (x1, y1, w1, h1), (x2, y2, w2, h2) in combinations(shapes, 2):
        assert abs(x1 - x2) >= (w1 + w2) / 2 - 0.01 or abs(y1 - y2) >= (h1 + h2) / 2 - 0.01


def test_a_huge_graph_says_what_it_left_out():
    names = [f"tool{n}" for n in range(1000)]
    drawing = draw(graph(names, {("start", name, "ok"): 1 for name in names}))
    assert (len(drawing.boxes), drawing.left_out) == (MAX_NODES + 2, 1000 - MAX_NODES)
