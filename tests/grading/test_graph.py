import json

import pytest
from grading_support import agent, contract_of, judge, ours, step, tool, trace, verdict
from hypothesis import given
from hypothesis import strategies as st

from evaltrace.grading import Coverage, Grader
from evaltrace.grading._coverage import KINDS, Kind
from evaltrace.ingest._assembly._assemble import assemble
from evaltrace.run import Run, Step


def edges(*rows):
    return [dict(zip(("from", "to", "when"), row.split(), strict=False)) for row in rows]


GRAPH = {
    "nodes": {"route": {}, "look": {"schema_versions": ["v1", "v2"]}, "hold": {}, "free": {"compensates": "hold"}},
    "edges": edges(
        "start route", "route look returns", "route end other", "look look error", "look hold", "look end error",
        "hold end", "hold end denied", "hold free", "free end",
    ),
}  # fmt: skip
CONTRACT = contract_of(graph=GRAPH)
route, look, hold = step("route", outcome="returns"), tool("look", schema_version="v1"), tool("hold")


def covered(*runs):
    coverage = Coverage(CONTRACT)
    for one in runs:
        coverage.add(Grader(CONTRACT).grade(*assemble(trace(one), CONTRACT)))
    return coverage


def test_every_kind_says_what_was_never_tried():
    assert covered(agent(route, look, hold)).kinds() == {
        "node": Kind(3, 4, ("free",)),
        "edge": Kind(
            4,
            10,
            (
                "route -> end when other", "look -> look when error", "look -> end when error",
                "hold -> end when denied", "hold -> free", "free -> end",
            ),
        ),
        "condition_outcome": Kind(1, 2, ("route: other",)),
        "cycle_exit": Kind(1, 2, ("look -> end when error",)),
        "failure_edge": Kind(0, 2, ("look -> look when error", "look -> end when error")),
        "capability_deny": Kind(0, 1, ("hold -> end when denied",)),
        "compensation_path": Kind(0, 1, ("hold -> free",)),
        "schema_version": Kind(1, 2, ("look: v2",)),
    }  # fmt: skip


def test_a_full_suite_covers_all_eight_kinds_across_processes():
    failed = tool("look", error=True, schema_version="v2")
    here = covered(agent(route, look, hold), agent(route, failed, failed), agent(step("route", outcome="other")))
    there = covered(agent(route, look, hold, tool("free")), agent(route, look, tool("hold", status="denied")))
    here.merge(json.loads(json.dumps(there.counts())))
    assert {name: kind.percent for name, kind in here.kinds().items()} == dict.fromkeys(KINDS, 100)
    assert here.observed_edges()[0] == {"from": "start", "to": "route", "when": "ok", "count": 5}
    assert here.undeclared_edges() == []


def test_nothing_declared_is_not_100_percent_and_nor_is_nearly_all():
    assert {kind.percent for kind in Coverage(contract_of()).kinds().values()} == {None}
    assert Kind(99_999, 100_000, ("x",)).percent == 99.9


def test_what_did_not_run_or_may_be_an_artefact_covers_nothing():
    assert covered(agent(tool("hold", status="denied"))).kinds()["node"].covered == 0
    assert covered(agent(tool("free"), hold)).kinds()["compensation_path"].covered == 0
    assert covered(agent(route, look, attributes=ours(steps=3))).kinds()["edge"].covered == 0


@pytest.mark.parametrize(
    ("steps", "reason"),
    [
        ([route, look, hold], None),
        ([step("route", look, outcome="returns"), hold], None),
        ([route, look, tool("hold", status="pending")], None),
        ([route, tool("look", error=True), hold], "look -> hold when error"),
        ([step("route", outcome="other"), look, hold], "route -> look when other"),
        ([route, look], "look -> end"),
        ([], "start -> end"),
        ([route, tool("look", when=(5, 7)), tool("hold", when=(6, 8))], "route -> hold when returns"),
    ],
)
def test_declared_edges(steps, reason):
    found = judge({"declared": "edges"}, *steps, keys={"graph": GRAPH})
    assert (found.verdict, found.reason) == (
        ("fail", f"{reason} is not in the graph") if reason else ("pass", "every edge is in the graph")
    )


def test_the_path_may_leave_a_parent_step_or_its_last_child():
    for last in ("outer end", "inner end"):
        graph = {"nodes": ["outer", "inner"], "edges": edges("start outer", "outer inner", last)}
        assert verdict({"declared": "edges"}, step("outer", tool("inner")), keys={"graph": graph}) == "pass"


def test_an_edge_across_a_lost_span_is_not_a_failure():
    assert (
        verdict({"declared": "edges"}, route, hold, keys={"graph": GRAPH}, attributes=ours(steps=3)) == "needs_review"
    )


@given(st.lists(st.tuples(st.integers(0, 12), st.integers(0, 4)), max_size=8))
def test_edges_are_the_immediate_precedences(times):
    steps = [Step(id=str(n), name=str(n), start_ns=a, end_ns=a + b) for n, (a, b) in enumerate(sorted(times))]
    expected = {
        (a.name, b.name)
        for a in steps
        for b in steps
        if a.precedes(b) and not any(a.precedes(c) and c.precedes(b) for c in steps)
    }
    expected |= {("start", b.name) for b in steps if not any(a.precedes(b) for a in steps)}
    expected |= {(a.name, "end") for a in steps if not any(a.precedes(b) for b in steps)}
    found = Grader(CONTRACT).grade(Run(id="r", steps=tuple(steps))).edges
    assert sorted((edge.source, edge.target) for edge in found) == sorted(expected or {("start", "end")})


def test_two_wide_fans_do_not_make_a_million_edges():
    fans = [
        Step(id=f"{name}{n}", name=name, start_ns=t, end_ns=t + 1) for t, name in enumerate("ab") for n in range(1000)
    ]
    found = Grader(CONTRACT).grade(Run(id="r", steps=tuple(fans))).edges
    assert {(edge.source, edge.target) for edge in found} == {("start", "a"), ("a", "b"), ("b", "end")}
    assert len(found) == 3000


def test_no_lost_step_excuses_one_to_which_no_edge_leads():
    graph = {"nodes": ["a", "b"], "edges": [{"from": "start", "to": "a"}, {"from": "a", "to": "b"}]}
    lossy = {"keys": {"graph": graph}, "attributes": {"evaltrace.steps": 5}}
    assert verdict({"declared": "edges"}, tool("b"), **lossy) == "needs_review"
    assert verdict({"declared": "edges"}, tool("b"), tool("stranger"), **lossy) == "fail"
