import json
import re
from pathlib import Path

from grading_support import step, tool
from hypothesis import given, settings
from hypothesis import strategies as st
from reporting import command, gives_up, good, loses_a_span, refunds, run, traces
from support import cli, shared

from evaltrace.contract import load
from evaltrace.grading import Grader
from evaltrace.ingest import read_runs


def drafted(*files):
    result = command("init", *files)
    assert result.exit_code == 0, result.output
    Path("draft.yaml").write_bytes(result.stdout_bytes)
    return load("draft.yaml")


def regraded(*files):
    return json.loads(command("grade", *files, "-c", "draft.yaml", "--json").stdout)


def test_the_draft_holds_what_was_seen():
    routed = run("r", step("route", outcome="returns"), tool("lookup", schema_version="1.10"))
    draft = drafted(traces(good(), gives_up(), routed))
    assert draft.feature == "support"
    assert draft.graph.nodes["lookup"].schema_versions == ("1.10",)
    assert draft.graph.nodes["lookup"].tier is None  # A guess could let an effect pass for a read.
    assert set(map(str, draft.graph.edges)) == {
        "start -> lookup",
        "start -> route",
        "route -> lookup when returns",
        "lookup -> end",
        "lookup -> end when error",
    }
    assert regraded("traces.jsonl")["verdict"] == "pass"
    assert regraded(traces(refunds()))["verdict"] == "fail"


def test_an_order_that_always_held_is_offered_as_a_rule():
    drafted(traces(refunds(), refunds(), refunds()))
    text = Path("draft.yaml").read_text()
    Path("draft.yaml").write_text(text.replace("  # order_of", "  order_of").replace("  # no_blind", "  no_blind"))
    assert load("draft.yaml").rubric["order_of_handoff"].before.first.node == ("refund",)
    assert regraded("traces.jsonl")["verdict"] == "pass"


def test_an_incomplete_run_adds_no_edges():
    draft = drafted(traces(run("a", tool("lookup"), tool("handoff")), loses_a_span()))
    assert "lookup -> end" not in map(str, draft.graph.edges)


def test_a_secret_in_a_name_stays_out():
    draft = drafted(traces(run("a", tool("mail ada@example.com"), tool("lookup", outcome="bob@example.com"))))
    assert list(draft.graph.nodes) == ["lookup"]
    assert "example.com" not in Path("draft.yaml").read_text()


AWKWARD = st.sampled_from(["no", "null", "007", "1e3", "<<", "a: b", "#x", "-", "~", "é😀", "a\u2028b", "{x}", "a\nb"])


@settings(max_examples=25)
@given(
    st.lists(
        AWKWARD | st.text("ab \"'\\:,&*\x85\x7f", min_size=1, max_size=4).map("x{}x".format), min_size=1, max_size=4
    )
)
def test_any_name_survives_the_round_trip(names):
    draft = drafted(traces(run("a", *(tool(name, outcome=name) for name in names))))
    assert set(draft.graph.nodes) == set(names)
    assert regraded("traces.jsonl")["verdict"] == "pass"


def test_the_recorded_runs_pass_their_own_draft_and_cover_it():
    files = [shared("data/public/tau-bench/airline_gpt-4o.json.gz"), shared("data/frameworks/pydantic_ai.pb")]
    drafted(*files)
    report = regraded(*files)
    assert (report["verdict"], report["coverage"]["edge"]["percent"]) == ("pass", 100)
    assert command("check", "-c", "draft.yaml").exit_code == 0


def test_it_never_replaces_a_file():
    assert command("init", traces(good()), "-o", "c.yaml", "--feature", "first: one").exit_code == 0
    assert command("init", "traces.jsonl", "-o", "c.yaml").exit_code == 2
    assert load("c.yaml").feature == "first: one"


def test_no_runs_give_no_draft():
    result = command("init", traces())
    assert (result.exit_code, result.stdout) == (3, "")


def test_runs_without_steps_give_a_draft_that_loads():
    assert list(map(str, drafted(traces(run("a"))).graph.edges)) == ["start -> end"]


def test_the_origin_and_needs_rules_that_it_suggests_hold(tmp_path):
    runs = shared("data/public/tau-bench/airline_gpt-4o.json.gz")
    text = re.sub(r"  # (\S+_was_(?:read|looked_up):)", r"  \1", cli("init", runs).stdout)
    (tmp_path / "draft.yaml").write_text(text)
    contract = load(tmp_path / "draft.yaml")
    suggested = {name for name, rule in contract.rubric.items() if rule.origin or rule.guard}
    assert {"book_reservation_user_id_was_looked_up", "cancel_reservation_reservation_id_was_read"} <= suggested
    assert "update_reservation_flights_payment_id_was_read" not in suggested  # It was made up in some runs.
    assert {one.verdict for one in Grader(contract).grade_all(read_runs(runs, contract))} == {"pass"}
