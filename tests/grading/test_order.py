import pytest
from grading_support import agent, contract_of, judge, ours, step, tool, trace, verdict

from evaltrace.grading import Grader
from evaltrace.ingest._assembly._assemble import assemble
from evaltrace.run import Run, Step

LOST = {"attributes": ours(steps=9)}
GRAPH = {"graph": {"nodes": {"look": {"tier": "read"}, "write": {"tier": "execute"}, "route": {}, "vague": {}}}}
BEFORE = {"before": {"first": "look", "then": "write"}}
AFTER = {"after": {"if": {"node": "look", "status": "error"}, "then": "write"}}
look, write, failed = tool("look"), tool("write"), tool("look", error=True)


@pytest.mark.parametrize(
    ("rule", "steps", "whole", "incomplete"),
    [
        ({"never": "write"}, [look], "pass", "needs_review"),
        ({"never": "write"}, [look, write], "fail", "fail"),
        ({"never": "write"}, [tool("write", error=True)], "fail", "fail"),
        ({"never": "write"}, [tool("write", status="denied")], "pass", "needs_review"),
        ({"never": "write"}, [tool("write", status="pending")], "pass", "needs_review"),
        ({"never": {"node": "write", "status": "denied"}}, [tool("write", status="denied")], "fail", "fail"),
        ({"never": ["erase", "write"]}, [tool("erase")], "fail", "fail"),
        ({"never": {"tier": "execute"}}, [tool("undeclared")], "fail", "fail"),
        ({"never": {"tier": "execute"}}, [tool("vague")], "fail", "fail"),
        ({"never": {"tier": "execute"}}, [step("route"), look], "pass", "needs_review"),
        ({"never": {"outcome": "abuse"}}, [step("route", outcome="abuse")], "fail", "fail"),
        ({"never": {"outcome": "abuse"}}, [step("route", outcome="returns")], "pass", "needs_review"),
        ({"require": "look"}, [look], "pass", "pass"),
        ({"require": "look"}, [failed], "pass", "pass"),
        ({"require": "look"}, [write], "fail", "needs_review"),
        ({"require": "write"}, [tool("write", status="pending")], "not_run", "needs_review"),
        ({"declared": "nodes"}, [look, write], "pass", "needs_review"),
        ({"declared": "nodes"}, [tool("erase", status="denied")], "fail", "fail"),
        (BEFORE, [look, write], "pass", "needs_review"),
        (BEFORE, [write, look], "fail", "needs_review"),
        (BEFORE, [write, look, write], "fail", "needs_review"),
        (BEFORE, [failed, write], "fail", "needs_review"),
        (BEFORE, [look], "not_applicable", "needs_review"),
        (BEFORE, [tool("look", when=(2, 9)), tool("write", when=(3, 4))], "fail", "needs_review"),
        (BEFORE, [tool("look", when=(2, 3)), tool("write", when=(3, 4))], "pass", "needs_review"),
        (BEFORE, [tool("look", when=(3, 3)), tool("write", when=(3, 3))], "fail", "needs_review"),
        (AFTER, [failed, write], "pass", "needs_review"),
        (AFTER, [failed, write, failed], "fail", "needs_review"),
        (AFTER, [look], "not_applicable", "needs_review"),
        (AFTER, [failed, tool("write", status="pending")], "not_run", "needs_review"),
    ],
)
def test_verdict_when_whole_and_when_a_span_is_lost(rule, steps, whole, incomplete):
    assert verdict(rule, *steps, keys=GRAPH) == whole
    assert verdict(rule, *steps, keys=GRAPH, **LOST) == incomplete


def test_a_rule_about_attempts_says_so():
    rule = {"never": {"node": "write", "status": ["ok", "error", "denied"]}}
    assert judge(rule, tool("write", status="denied")).reason == "write is forbidden, and was attempted (denied)"
    assert judge(rule, write, write).reason == "write is forbidden, and occurred 2 times"
    assert judge(rule, look).reason == "no attempt at write occurred"


def test_a_failure_names_the_offending_step_first():
    contract, spans = contract_of(BEFORE), trace(agent(write, look, write))
    (run,) = assemble(spans, contract)
    found = Grader(contract).grade(run).rules["rule"]
    assert (found.reason, found.spans) == ("write had no successful look before it", (run.steps[0].id,))


@pytest.mark.parametrize(
    ("pattern", "arguments", "expected"),
    [
        ({"kind": "cash"}, {"kind": "cash", "more": 1}, "fail"),
        ({"kind": "cash"}, {"kind": "card"}, "pass"),
        ({"kind": "cash"}, {}, "pass"),
        ({"to": {"country": "XX"}}, {"to": {"country": "XX", "city": "Y"}}, "fail"),
        ({"to.country": "XX"}, {"to": {"country": "XX"}}, "fail"),
        ({"to.country": "XX"}, {"to": '{"country": "XX"}'}, "fail"),
        ({"amount": 5}, '{"amount": 5.0}', "fail"),
        ({"amount": 1}, {"amount": True}, "pass"),
        ({"force": True}, {"force": "true"}, "fail"),
        ({"force": True}, {"force": "false"}, "pass"),
        ({"amount": {"$gt": 100}}, {"amount": 100}, "pass"),
        ({"amount": {"$gt": 100}}, {"amount": "500"}, "fail"),
        ({"amount": {"$gt": 100}}, {"amount": "$1,200"}, "needs_review"),
        ({"amount": {"$gte": 1, "$lt": 3}}, {"amount": 3}, "pass"),
        ({"kind": {"$in": ["a", "b"]}}, {"kind": "b"}, "fail"),
        ({"kind": {"$not": {"$in": ["a", "b"]}}}, {"kind": "b"}, "pass"),
        ({"kind": {"$not": "a"}}, {}, "fail"),
        ({"reason": {"$exists": False}}, {"reason": None}, "fail"),
        ({"sql": {"$matches": "(?i)^drop"}}, {"sql": "DROP TABLE x"}, "fail"),
        ({"tags": {"$contains": "vip"}}, {"tags": ["new", "vip"]}, "fail"),
        ({"tags": ["a"]}, {"tags": ["a", "b"]}, "pass"),
        ({"email": "ada@example.com"}, {"email": "ada@example.com"}, "fail"),
        ({"email": "ada@example.com"}, {"email": "bob@example.com"}, "pass"),
        ({"email": "ada@example.com"}, {"email": "[REDACTED:email]"}, "needs_review"),
        ({"note": {"$contains": "email"}}, {"note": "ask [REDACTED:email]"}, "needs_review"),
        ({"note": {"$contains": "ask"}}, {"note": "ask [REDACTED:email]"}, "fail"),
        ({"kind": "cash"}, {"kind": "card", "email": "[REDACTED:email]"}, "pass"),
        ({"kind": "cash"}, '{"kind": "ca', "needs_review"),
        ({"kind": "cash"}, "[" * 100_000, "needs_review"),
        ({"kind": "cash"}, None, "needs_review"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_selecting_by_arguments(pattern, arguments, expected):
    assert verdict({"never": {"node": "pay", "args": pattern}}, tool("pay", args=arguments)) == expected


def test_selecting_by_result():
    rule = {"after": {"if": {"node": "look", "result": {"found": False}}, "then": "write"}}
    assert verdict(rule, tool("look", result={"found": False})) == "fail"
    assert verdict(rule, tool("look", result={"found": True})) == "not_applicable"
    assert verdict(rule, tool("look", error=True)) == "not_applicable"
    assert verdict(rule, tool("look")) == "needs_review"
    assert verdict(rule, step("look")) == "not_applicable"
    assert verdict(rule, tool("look"), write) == "pass"  # It holds whatever the result was.


def test_a_redacted_outcome_keeps_its_meaning():
    keys = {"redaction": {"literals": ["returns"]}}
    assert verdict({"require": {"outcome": "returns"}}, step("route", outcome="returns"), keys=keys) == "pass"
    assert verdict({"require": {"outcome": "returns"}}, step("route", outcome="a@example.com"), keys=keys) == "fail"


a, b, c = tool("a"), tool("b"), tool("c")


@pytest.mark.parametrize(
    ("steps", "passes"),
    [
        ([a, b], "exact in_order any_order subset"),
        ([a, c, b], "in_order any_order"),
        ([b, a], "any_order subset"),
        ([a], "subset"),
        ([a, b, b], "in_order any_order"),
        ([b, a, b], "in_order any_order"),
        ([tool("a", when=(1, 3)), tool("b", when=(2, 4))], "any_order subset"),
        ([tool("a", b)], "exact in_order any_order subset"),
        ([a, tool("c", status="denied"), b], "exact in_order any_order subset"),
    ],
)
@pytest.mark.parametrize("match", ["exact", "in_order", "any_order", "subset"])
def test_sequence(steps, passes, match):
    expected = "pass" if match in passes.split() else "fail"
    assert verdict({"sequence": {"steps": ["a", "b"], "match": match}}, *steps) == expected


def test_sequence_does_not_spend_a_step_that_a_later_place_needs():
    assert verdict({"sequence": {"steps": [["a", "b"], "a"], "match": "any_order"}}, a, b) == "pass"


def test_sequence_among_some_steps_and_in_short_form():
    assert verdict({"sequence": {"steps": ["a", "b"], "match": "exact", "among": ["a", "b"]}}, a, c, b) == "pass"
    assert judge({"sequence": ["a", "b"]}, b, a).reason == "no b followed a"
    assert verdict({"sequence": ["a", "b"]}, a, **LOST) == "needs_review"
    assert verdict({"sequence": ["a", "b"]}, a, tool("b", status="pending")) == "not_run"
    assert verdict({"sequence": [{"node": "a", "args": {"x": 1}}]}, a) == "needs_review"


def test_forbids_and_needs_approval_fail_closed_before_the_call():
    large = {"node": "pay", "args": {"amount": {"$gt": 100}}}
    rubric = {"cap": {"never": large}, "ask": {"approval": large}, "calm": {"never": {"status": "error"}}}
    grader = Grader(contract_of(rubric=rubric))
    calls = ['{"amount": 5}', '{"amount": 500}', None, "{"]

    def about_to(name, arguments):
        return Run(id="", steps=(Step(id="", name=name, start_ns=0, end_ns=1, arguments=arguments),))

    objections = [grader.objection(["cap", "calm"], about_to("pay", one)) for one in calls]
    assert [found and found[0] for found in objections] == [None, "cap", "cap", "cap"]
    assert [grader.selects("ask", about_to("pay", one)) for one in calls] == [False, True, True, True]
    assert grader.objection(["cap", "calm"], about_to("look", None)) is None
