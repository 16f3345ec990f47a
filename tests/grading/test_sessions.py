import pytest
from grading_support import agent, approval, contract_of, grade_file, ours, saved, tool, trace, write
from support import shared

from evaltrace._conversations import EmbeddedStore
from evaltrace._digest import digest
from evaltrace.grading import Grader
from evaltrace.grading._live_sessions import LiveSessions
from evaltrace.grading._sessions import MAX_RUNS
from evaltrace.ingest._assembly._assemble import assemble

BEFORE = {"before": {"first": "look", "then": "pay"}, "scope": "session"}
look, pay = tool("look", args={}), tool("pay", args={"amount": 5})


def turns(*runs):
    return [trace(run, start=100 * number) for number, run in enumerate(runs)]


def from_file(rule, *runs, content="none"):
    contract = contract_of(rule)
    spans = [span for one in turns(*runs) for span in saved(one, contract, content)]
    found = sorted(grade_file(write(spans[::-1]), contract), key=lambda graded: graded.run.start_ns)
    return [graded.rules["rule"].verdict for graded in found]


def live(rule, *runs, sessions=None):
    contract, sessions = contract_of(rule), sessions or LiveSessions()
    grader = Grader(contract)
    return [sessions.grade(grader, *assemble(spans, contract)).rules["rule"].verdict for spans in turns(*runs)]


def turn(*steps, session="s", **labels):
    return agent(*steps, session=session, attributes=ours(**labels))


@pytest.mark.parametrize("grade", [from_file, live])
@pytest.mark.parametrize(
    ("rule", "runs", "expected"),
    [
        (BEFORE, [turn(look), turn(pay)], "not_applicable pass"),
        (BEFORE, [turn(look), turn(pay, session="other")], "not_applicable fail"),
        (BEFORE, [turn(look), turn(pay, variant="shadow")], "not_applicable fail"),
        (BEFORE, [turn(look, session="a@example.com"), turn(pay, session="a@example.com")], "not_applicable pass"),
        (BEFORE, [turn(look, session="a@example.com"), turn(pay, session="b@example.com")], "not_applicable fail"),
        (BEFORE, [turn(look, session="[REDACTED:email]"), turn(pay, session="[REDACTED:email]")], "not_run not_run"),
        (BEFORE, [turn(pay, session=None)], "not_run"),
        (BEFORE, [turn(turn=1), turn(pay, turn=3)], "not_applicable not_run"),
        (BEFORE, [turn(steps=1), turn(pay)], "needs_review needs_review"),
        ({"never": "pay", "scope": "session"}, [turn(pay, session=None)], "fail"),
        ({"budget": {"steps": 2}, "scope": "session"}, [turn(look, look), turn(pay)], "pass fail"),
        (
            {"retry": {"max": 0}, "scope": "session"},
            [turn(tool("pay", args={"amount": 5}, error=True)), turn(pay)],
            "pass fail",
        ),
        (
            {"evidence": True, "scope": "session"},
            [turn(retrieved=["p1"], cited=["p1"]), turn(cited=["p1"]), turn(cited=["p2"])],
            "pass pass fail",
        ),
        (
            {"approval": "pay", "scope": "session"},
            [agent(session="s", events=[approval("pay", digest('{"amount": 5}'))]), turn(pay), turn(pay)],
            "not_applicable pass fail",
        ),
    ],
)
def test_a_file_and_a_live_process_agree(grade, rule, runs, expected):
    assert grade(rule, *runs) == expected.split()


def test_what_is_still_owed_fails_only_once_the_conversation_is_over():
    rule = {"after": {"if": "look", "then": "pay"}, "scope": "session"}
    assert from_file(rule, turn(look), turn(pay)) == live(rule, turn(look), turn(pay)) == ["not_run", "pass"]
    assert from_file(rule, turn(look), turn()) == ["not_run", "fail"]
    assert live(rule, turn(look), turn(), turn(stop_reason="user_stop")) == ["not_run", "not_run", "fail"]


def test_a_forgotten_conversation_is_not_judged_as_a_new_one():
    runs = [turn(look), turn(look, session="t"), turn(look, session="u"), turn(pay)]
    assert live(BEFORE, *runs, sessions=LiveSessions(EmbeddedStore(max_entries=2)))[-1] == "not_run"
    assert live(BEFORE, *runs, sessions=LiveSessions(EmbeddedStore(max_bytes=4000)))[-1] == "not_run"
    assert live(BEFORE, *runs)[-1] == "pass"


def test_an_endless_conversation_stops_being_judged():
    assert live(BEFORE, *[turn(look, pay)] * (MAX_RUNS + 2))[-2:] == ["pass", "not_run"]


def test_a_call_that_resumes_with_other_arguments_fails():
    paused = turn(tool("pay", args={"amount": 5}, call_id="c", status="pending"))
    rule = {"approval": "pay", "scope": "session"}
    assert from_file(rule, paused, turn(tool("pay", args={"amount": 500}, call_id="c")))[1] == "fail"
    assert from_file(rule, paused, turn(tool("pay", args={"amount": 5}, call_id="c")))[1] == "needs_review"


@pytest.mark.parametrize("name", ["pydantic_ai", "langgraph_openinference"])
def test_an_approval_meets_its_resumed_run(name):
    edges = [("start", "policy_lookup"), ("policy_lookup", "handoff_request"), ("handoff_request", "end")]
    rubric = {
        "asked": {"approval": "handoff_request"},
        "looked": {"before": {"first": "policy_lookup", "then": "handoff_request"}},
        "path": {"declared": "edges"},
        "once": {"budget": {"steps": 2}},
    }
    contract = contract_of(
        graph={"nodes": ["policy_lookup", "handoff_request"], "edges": [{"from": a, "to": b} for a, b in edges]},
        rubric={key: rule | {"scope": "session"} for key, rule in rubric.items()},
    )
    graded = grade_file(shared(f"data/frameworks/{name}.jsonl.gz"), contract)
    paused, resumed = (one for one in graded if one.run.session == "sess-approval")
    assert (paused.run.status, paused.verdict) == ("pending", "pass")
    assert {rule.verdict for rule in resumed.rules.values()} == {"pass"}
    assert Grader(contract).grade(resumed.run, []).rules["looked"].verdict == "not_run"
    assert graded[0].rules["asked"].verdict == "fail"  # Nobody was asked.
