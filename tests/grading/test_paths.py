import json
from pathlib import Path

import pytest
from grading_support import agent, contract_of, grade_file, ours, saved, tool, trace, verdict, write
from support import cli

from evaltrace.grading import check_key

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
