import json
from pathlib import Path

import pytest
from grading_support import agent, contract_of, grade_file, ours, saved, tool, trace, verdict, write
from support import cli

from evaltrace.contract import load
from evaltrace.grading import NamedArguments, check_key

BIG = {"$gt": 100}
ORDER = {"items": [{"sku": "a", "amount": 5}, {"sku": "b", "amount": 500}]}


def never(pattern):
    return {"never": {"node": "pay", "args": pattern}}


@pytest.mark.parametrize(
    ("pattern", "args", "expected"),
    [
        ({"items.amount": BIG}, ORDER, "fail"),
        ({"items[].amount": BIG}, ORDER, "fail"),
        ({"items[*].amount": 500}, ORDER, "fail"),
        ({"items.amount": {"$gt": 900}}, ORDER, "pass"),
        ({"items": {"sku": "b", "amount": BIG}}, ORDER, "fail"),
        ({"items": {"sku": "a", "amount": BIG}}, ORDER, "pass"),
        ({"items.sku": {"$not": {"$in": ["a"]}}}, ORDER, "fail"),
        ({"items.sku": {"$not": {"$in": ["a", "b"]}}}, ORDER, "pass"),
        ({"items.sku": {"$exists": False}}, ORDER, "pass"),
        ({"orders.items.amount": BIG}, {"orders": [{"items": []}, ORDER]}, "fail"),
        ({"orders.*.amount": BIG}, {"orders": {"x": {"amount": 500}}}, "fail"),
        ({"items.amount": BIG}, {"items": json.dumps(ORDER["items"])}, "fail"),
        ({"items.amount": BIG}, {"items": []}, "pass"),
        ({"items.amount": BIG}, {"items": [{"amount": "$1,200"}]}, "needs_review"),
        ({"items.amount": BIG}, ORDER["items"], "fail"),
        ({"amounts": BIG}, {"amounts": [5, 500]}, "fail"),
        ({"amounts": {"$not": {"$lte": 100}}}, {"amounts": [5, 500]}, "fail"),
        ({"amounts": [5]}, {"amounts": [5, 500]}, "pass"),
    ],
)
def test_a_path_walks_lists(pattern, args, expected):
    assert verdict(never(pattern), tool("pay", args=args)) == expected


@pytest.mark.parametrize(
    ("pattern", "recorded", "expected"),
    [
        ({"items.amount": BIG}, "no", "needs_review"),
        ({"items": {"amount": BIG}}, "no", "needs_review"),
        ({"items.amount": BIG}, "yes", "fail"),
        ({"items.amount": {"$exists": False}}, "yes", "needs_review"),
        ({"amount": BIG}, "no", "pass"),
    ],
)
def test_a_check_recorded_before_paths_walked_lists_counts_only_where_it_still_holds(pattern, recorded, expected):
    old = tool("pay", attributes=ours(checks=[f"{check_key('args', pattern)}={recorded}"]))
    assert grade_file(write(trace(agent(old))), contract_of(never(pattern)))[0].verdict == expected


@pytest.mark.parametrize("content", ["none", "redacted"])
@pytest.mark.parametrize(("path", "said"), [("items.amount", False), ("items.amuont", True), ("amount", True)])
def test_grade_says_when_a_tool_never_had_the_argument_that_a_rule_names(content, path, said):
    rule = never({path: {"$gt": 900}})
    spans = trace(agent(tool("pay", args={"items": []}), tool("pay", args=ORDER), tool("look", args={"amount": 1})))
    Path("c.yaml").write_text(json.dumps({"feature": "test", "rubric": {"rule": rule}}))
    done = cli("grade", write(saved(spans, contract_of(rule), content)), "-c", "c.yaml")
    notice = f"names the argument `{path}`, but pay was called 2 times and never with it"
    assert (done.returncode, notice in " ".join(done.stdout.split())) == (0, said)


@pytest.mark.parametrize("steps", [[], [tool("look")]])
def test_grade_and_init_say_when_no_run_has_a_step(steps):
    Path("c.yaml").write_text("feature: x\nrubric: {r: {never: pay}}\n")
    file = write(trace(agent(*steps)))
    notices = json.loads(cli("grade", file, "-c", "c.yaml", "--json").stdout)["notices"]
    said = [str(notices), cli("grade", file, "-c", "c.yaml").stdout, cli("init", file).stderr]
    assert ["No run has any step" in text for text in said] == [not steps] * 3


NAMING = {
    "where": "{never: {node: pay, where: 'has(args.ARG) && args.ARG > 900'}}",
    "approval": "{approval: {node: pay, args: {ARG: {$gt: 900}}}}",
    "allow": "{guard: {step: pay, allow: 'args.ARG < 900'}}",
    "call": "{guard: {step: pay, needs: {seen: {node: look, where: 'result.n == call.args.ARG'}}}}",
    "need": "{guard: {step: look, needs: {paid: pay}, allow: 'paid.args.ARG < 900'}}",
    "origin": "{origin: {step: pay, args: ARG, from: look}}",
    "sum": "{limit: {step: pay, sum: ARG, max: 900}}",
    "schema": "{schema: {node: pay, args: {properties: {ARG: {maximum: 900}}}}}",
    "key": "{idempotent: pay}\ngraph: {nodes: {pay: {idempotency_key: ARG}, look: {}}}",
    "cited": "{evidence: true}\nevidence: {cited: {node: pay, path: ARG}}",
}


@pytest.mark.parametrize("place", NAMING)
@pytest.mark.parametrize("name", ["amount", "amuont"])
def test_every_place_that_names_an_argument_is_checked_with_or_without_content(place, name):
    Path("c.yaml").write_text("feature: test\nrubric:\n  rule: " + NAMING[place].replace("ARG", name))
    contract = load("c.yaml")
    spans = trace(agent(tool("look", args={}, result={"n": 5}), tool("pay", args={"amount": 5}, result={"sent": 1})))
    for recorded in (spans, saved(spans, contract, "none")):
        (named := NamedArguments(contract)).add(grade_file(write(recorded), contract)[0].run)
        expected = ["Rule rule names the argument `amuont`, but pay was called 1 time and never with it"]
        assert [notice.partition(".")[0] for notice in named.unseen()] == expected * (name == "amuont")


@pytest.mark.parametrize("name", ["amount", "amuont"])
def test_init_checks_the_arguments_of_the_contract_that_it_is_given(name):
    Path("c.yaml").write_text("feature: test\nrubric:\n  rule: " + NAMING["sum"].replace("ARG", name))
    done = cli("init", write(trace(agent(tool("pay", args={"amount": 5})))), "-c", "c.yaml")
    assert (done.returncode, "pay: {}" in done.stdout, "`amuont`" in done.stderr) == (0, True, name == "amuont")


@pytest.mark.parametrize("path", ["items.amount", "items[].amount", "items[*].amount", "*.amount"])
def test_a_sum_takes_the_paths_that_a_selector_does(path):
    assert verdict({"limit": {"step": "pay", "sum": path, "max": 100}}, tool("pay", args=ORDER)) == "fail"
