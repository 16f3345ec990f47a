"""where, agent, wildcards, guard, origin, never_after, limit and no_loop. `judge` also regrades each saved run."""

import json
from collections import Counter
from pathlib import Path

import pytest
from grading_support import agent, contract_of, grade_file, judge, ours, saved, span, tool, trace, verdict, write
from support import cli, shared

from evaltrace import ContractError
from evaltrace._authoring import Mutation
from evaltrace.contract import load

REFUND = {
    "step": "refund",
    "needs": {"order": {"node": "lookup", "where": "result.id == call.args.id"}},
    "allow": "order.result.paid && args.amount <= order.result.total",
}


def lookup(order="A", total=100, **options):
    return tool("lookup", args={"id": order}, result={"id": order, "total": total, "paid": True}, **options)


def refund(amount=50, order="A", **options):
    return tool("refund", args={"id": order, "amount": amount}, result="done", **options)


def said(text):
    return {"attributes": ours(input=text)}


@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        ([lookup(), refund()], "pass"),
        ([lookup(), refund(101)], "fail"),
        ([refund(), lookup()], "fail"),
        ([lookup("B"), refund()], "fail"),
        ([lookup(error=True), refund()], "fail"),
        ([lookup(when=(1, 5)), refund(when=(2, 6))], "fail"),
        ([lookup(total=10), lookup("B", 1), lookup(), lookup("B", 1), refund()], "pass"),
        ([lookup(), lookup(total=10), refund()], "fail"),
        ([lookup(), tool("lookup"), refund()], "needs_review"),
        ([lookup(), refund("50")], "needs_review"),
        ([lookup(), refund(1 << 70)], "fail"),
        ([lookup(), tool("refund")], "needs_review"),
        ([lookup()], "not_applicable"),
        ([*(lookup(str(n), n) for n in range(9)), *(refund(n, str(n)) for n in range(9))], "pass"),
        ([*(lookup(str(n), n) for n in range(9)), *(refund(n, str(n)) for n in range(9)), refund(1, "9")], "fail"),
    ],
)
def test_a_guard_rests_on_the_latest_step_that_meets_its_need(steps, expected):
    assert verdict({"guard": REFUND}, *steps) == expected


def test_a_failure_names_the_call_the_earlier_step_and_the_false_part_but_no_content():
    contract = contract_of({"guard": REFUND})
    spans = trace(agent(lookup(total=7771), refund(8881)))
    for records in (spans, saved(spans, contract, "none")):
        (graded,) = grade_file(write(records), contract)
        found = graded.rules["rule"]
        assert found.reason == (
            "refund is not allowed: `args.amount <= order.result.total` is false, where `order` is the earlier lookup"
        )
        assert found.spans == tuple(step.id for step in graded.run.steps[::-1])


@pytest.mark.parametrize("content", ["none", "redacted"])
def test_explain_shows_the_values_only_through_the_filter(content):
    rule = {"guard": {"step": "send", "allow": "args.amount < 5 || args.address.zip == '1' || args.to == 'x'"}}
    redaction = {"content": content, "fields": ["address"]}
    Path("contract.yaml").write_text(json.dumps({"feature": "f", "redaction": redaction, "rubric": {"r": rule}}))
    spans = trace(agent(tool("send", args={"amount": 8881, "address": {"zip": "9Z 4Q"}, "to": "ada@example.com"})))
    shown = cli("explain", spans[0].trace_id, write(spans), "-c", "contract.yaml").stdout
    cli("grade", write(spans), "-c", "contract.yaml", "--html", "page.html")
    for text in (shown, Path("page.html").read_text()):
        assert ("args.amount = 8881" in text) == (content == "redacted")
        assert "9Z 4Q" not in text
        assert "ada@example.com" not in text


@pytest.mark.parametrize(
    ("words", "expected"), [("Yes, do", "pass"), ("no", "fail"), ("no\0yes", "pass"), (None, "needs_review")]
)
def test_a_guard_sees_what_the_user_said(words, expected):
    rule = {"guard": {"step": "refund", "allow": r"user.matches(r'(?i)\byes\b')"}}
    assert verdict(rule, refund(), **said(words) if words else {}) == expected


@pytest.mark.parametrize(("tenant", "expected"), [("acme", "pass"), ("acme\0x", "fail"), ("other", "fail")])
@pytest.mark.parametrize("label", ["labels.tenant", "labels.slices.tenant", "labels.user"])
def test_where_sees_the_runs_labels(label, tenant, expected):
    rule = {"never": {"node": "re*", "where": f"args.id != {label}"}}
    assert (
        verdict(rule, refund(order=tenant), attributes={"user.id": "acme", "evaltrace.slice.tenant": "acme"})
        == expected
    )
    assert verdict(rule, refund(order=tenant)) == "needs_review"


@pytest.mark.parametrize(("name", "expected"), [("triage", "fail"), ("billing", "pass")])
def test_a_selector_names_the_innermost_agent(name, expected):
    inner = span(f"invoke_agent {name}", {"gen_ai.operation.name": "invoke_agent"}, refund())
    assert (
        verdict({"never": {"node": "refund", "agent": "tri*"}}, inner, attributes={"gen_ai.agent.name": "triage"})
        == expected
    )


@pytest.mark.parametrize(("name", "expected"), [("delete_user", "fail"), ("undelete_user", "pass"), ("delete", "pass")])
def test_a_wildcard(name, expected):
    assert verdict({"never": "delete_*"}, tool(name)) == expected


@pytest.mark.parametrize("calls", [1, 9])
@pytest.mark.parametrize(
    ("value", "result", "words", "expected"),
    [
        ("A1", {"orders": {"A1": 1}}, "hi", "pass"),
        ("A1", "none", "Refund A1.", "pass"),
        ("A1", "A12 xA1 A1-2", "hi", "fail"),
        ("ada@example.com", "ada@example.com.evil.io", "hi", "fail"),
        ("Zoë Lee", {"name": "Mrs\nZoë Lee"}, "hi", "pass"),
        (25, {"price": 25.0}, "hi", "pass"),
        (25, {"price": 25.5}, "hi", "fail"),
        (["A1", "B2"], "A1", "hi", "fail"),
        (None, "", "hi", "pass"),
        ("A1", None, "hi", "needs_review"),
    ],
)
def test_origin_wants_a_whole_token(value, result, words, expected, calls):
    rule = {"origin": {"step": "pay", "args": "items.id", "from": ["lookup", "user"]}}
    pay = tool("pay", args={"items": [{"id": value}, {}]})
    assert (
        verdict(rule, tool("lookup", result=result), *[pay] * calls, tool("lookup", result=value), **said(words))
        == expected
    )


@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        ([lookup(), refund()], "fail"),
        ([refund(), lookup()], "pass"),
        ([lookup(when=(1, 5)), refund(when=(2, 6))], "pass"),
    ],
)
def test_never_after(steps, expected):
    assert verdict({"never_after": {"first": "lookup", "then": "refund"}}, *steps) == expected


@pytest.mark.parametrize(
    ("amounts", "expected"),
    [
        ([0.1, 0.2], "pass"),
        ([0.1, "0.21"], "fail"),
        ([-5, 1], "fail"),
        ([0.1, "lots"], "needs_review"),
        (["lots", 1], "fail"),
    ],
)
def test_a_limit_on_a_sum(amounts, expected):
    assert verdict({"limit": {"step": "refund", "sum": "amount", "max": 0.3}}, *map(refund, amounts)) == expected


def test_a_limit_on_a_count_names_the_call_that_passed_it():
    assert verdict({"limit": {"step": "refund", "max": 2}}, refund(), lookup(), refund()) == "pass"
    assert judge({"limit": {"step": "refund", "max": 1}}, refund(), refund(error=True)).verdict == "fail"


@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        ([refund(), lookup(), refund(50.0)], "fail"),
        ([refund(), refund(51), lookup()], "pass"),
        ([refund(), tool("refund")], "needs_review"),
    ],
)
def test_no_loop(steps, expected):
    assert verdict({"no_loop": {"max": 1}}, *steps) == expected


@pytest.mark.parametrize(
    ("times", "in_order", "exact"),
    [
        ({"a": (1, 2), "c": (3, 5), "b": (4, 6), "d": (7, 8)}, "pass", "pass"),
        ({"a": (1, 2), "c": (3, 4), "b": (5, 6), "d": (7, 8)}, "pass", "pass"),
        ({"a": (1, 2), "c": (3, 9), "b": (4, 6), "d": (7, 8)}, "fail", "fail"),
        ({"a": (1, 2), "b": (4, 6), "d": (7, 8)}, "fail", "fail"),
        ({"a": (1, 2), "b": (3, 4), "x": (4, 5), "c": (5, 6), "d": (7, 8)}, "pass", "fail"),
    ],
)
def test_a_group_of_parallel_steps_in_a_sequence(times, in_order, exact):
    steps, calls = ["a", {"parallel": ["b", "c"]}, "d"], [tool(name, when=when) for name, when in times.items()]
    assert [verdict({"sequence": {"steps": steps, "match": how}}, *calls) for how in ("in_order", "exact")] == [
        in_order,
        exact,
    ]


def test_an_expression_is_refused_quickly_when_it_would_cost_too_much():
    rule = {"never": {"where": "args.l.exists(a, args.l.exists(b, args.l.exists(c, a + b + c < 0)))"}}
    assert [verdict(rule, tool("t", args={"l": list(range(size))})) for size in (10, 2000)] == ["pass", "needs_review"]


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        (
            "{guard: {step: a, allow: 'arg.x > 1'}}",
            "column 4: undeclared reference to 'arg.x'.\n  Did you mean \"args\"?",
        ),
        ("{guard: {step: a, allow: 'args.x >'}}", "not valid CEL at column 9"),
        ("{guard: {step: a, allow: 'size(user)'}}", "neither true nor false"),
        ("{guard: {step: a, allow: \"user.matches('(')\"}}", "RE2"),
        ("{guard: {step: a}}", "allows every call"),
        ("{guard: {step: a, needs: {args: b}}}", "cannot name a need"),
        ("{never: {where: 'call.args.x == 1'}}", "only under a guard's `needs`"),
        (f"{{never: {{where: '{'true && ' * 300}true'}}}}", "over the limit of 2,000"),
        ("{require: a, enforce: true}", "cannot be decided before a call"),
        ("{budget: {steps: 1, tokens: 5}, enforce: true}", "only a budget of `steps`"),
        ("{never: {node: a, where: 'result.x == 1'}, enforce: true}", "rests on how the call ends"),
    ],
)
def test_a_bad_rule_is_refused_with_its_line(rule, message):
    Path("contract.yaml").write_text(f"feature: f\nrubric:\n  r: {rule}\n")
    with pytest.raises(ContractError) as caught:
        load("contract.yaml")
    assert str(caught.value).startswith("contract.yaml:3: ")
    assert message in str(caught.value)


def test_mutation_is_noticed_by_each_new_rule():
    rubric = {
        "guard": {"guard": REFUND},
        "origin": {"origin": {"step": "refund", "args": "id", "from": "lookup"}},
        "order": {"never_after": {"first": "refund", "then": "mail"}},
        "limit": {"limit": {"step": "refund", "sum": "amount", "max": 400}},
        "loop": {"no_loop": {"max": 3}},
        "where": {"never": {"node": "wipe_*", "agent": "a", "where": "args.all"}},
    }
    contract = contract_of(rubric=rubric)
    mutation = Mutation(contract, max_runs=1)
    mutation.add(*grade_file(write(trace(agent(lookup(), refund()))), contract))
    assert mutation.document()["idle_rules"] == []


def test_the_airline_policy_gives_the_independent_counts():
    graded = grade_file(
        shared("data/public/tau-bench/airline_gpt-4o.json.gz"), load(shared("contracts/airline_policy.yaml"))
    )
    found = Counter((name, rule.verdict) for one in graded for name, rule in one.rules.items())
    assert {name: count for (name, said), count in found.items() if said in ("fail", "needs_review")} == {
        "said_yes": 23, "may_cancel": 11, "basic_economy_is_fixed": 3, "one_certificate": 3, "payment_was_looked_up": 4,
        "nothing_booked_after_cancelling": 2, "two_bookings_at_most": 4, "no_loop": 1,
    }  # fmt: skip


def test_a_yes_of_an_earlier_turn_does_not_stand_for_words_that_were_not_recorded():
    contract = contract_of({"guard": {"step": "refund", "allow": "user == 'yes'"}, "scope": "session"})
    session = {"gen_ai.conversation.id": "s"}
    spans = trace(agent(attributes=session | ours(input="yes"))) + trace(agent(refund(), attributes=session), start=100)
    assert [one.verdict for one in grade_file(write(spans), contract)] == ["pass", "needs_review"]
