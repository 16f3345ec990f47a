"""Calls and words that show only in a model's messages."""

import json
from pathlib import Path

import entrances
import pytest
from chats import answer, asks, loop, says, user
from grading_support import contract_of, grade_file, path
from msgspec.structs import replace
from support import shared

from evaltrace import _dialects, _names
from evaltrace._records import Log, Scope, Span
from evaltrace.contract import load

RUBRIC = {
    "small": {"never": {"node": "refund", "args": {"amount": {"$gt": 100}}}},
    "looked": {"require": "lookup"},
    "no_email": {"never": "email"},
}
REFUND = [
    user("Refund me"), asks(("a", "lookup", {}), ("b", "policy", {})), answer("b", "Error: down"), answer("a"),
    asks(("a", "refund", {"amount": 250})), answer("a"), says("Done"),
]  # fmt: skip
STACKS = [
    "agno", "anthropic_openllmetry", "autogen_swarm", "crewai", "dspy", "llamaindex", "mcp_prefixed", "mcp_pydantic_ai",
    "msaf", "openai_chat_oi", "openai_chat_oi_bare", "openai_chat_otel", "two_services", "vercel_ai",
]  # fmt: skip


def graded(traces, rubric=RUBRIC):
    """The runs, which must be graded alike from a copy without content."""
    Path("contract.yaml").write_text(json.dumps({"feature": "shop", "rubric": rubric}))
    contract, raw = load("contract.yaml"), entrances.save(traces, "raw.jsonl")
    found, again = grade_file(raw, contract), grade_file(entrances.copied(raw, "copy.jsonl"), contract)
    facts = [
        {one.run.id: (path(one.run), one.run.gap, one.run.tokens, verdicts(one)) for one in runs}
        for runs in (found, again)
    ]
    assert facts[0] == facts[1]
    return found


def verdicts(one):
    return [rule.verdict for rule in one.rules.values()]


@pytest.mark.parametrize("agent", [True, False])
def test_a_plain_loop_shows_its_calls_and_its_words(agent):
    (one,) = graded(loop(REFUND, agent=agent))
    lookup, policy, refund = one.run.steps
    assert (path(one.run), verdicts(one)) == (["lookup", "policy:error", "refund"], ["fail", "pass", "pass"])
    assert (lookup.precedes(policy), policy.precedes(lookup), policy.precedes(refund)) == (False, False, True)
    assert [(message.role, message.text) for message in one.run.messages] == [
        ("user", "Refund me"),
        ("assistant", "Done"),
    ]
    assert one.run.messages[0].time_ns <= lookup.start_ns < refund.end_ns <= one.run.messages[1].time_ns
    assert (one.run.tokens, refund.agent) == (330, "shop" if agent else None)


def test_interleaved_loops_stay_apart():
    ours, theirs = (
        loop(REFUND, agent=False),
        loop([user("Hi"), asks(("z", "email", {})), answer("z"), says("Sent")], agent=False),
    )
    theirs = [
        [replace(late, start_ns=early.start_ns + 1, end_ns=early.end_ns + 1)]
        for (late,), (early,) in zip(theirs, ours, strict=False)
    ]
    assert sorted(path(one.run) for one in graded(ours + theirs)) == [["email"], ["lookup", "policy:error", "refund"]]


@pytest.mark.parametrize("agent", [True, False])
def test_a_call_of_an_earlier_turn_is_not_this_runs(agent):
    (one,) = graded(
        loop([user("And?"), asks(("c", "lookup", {})), answer("c"), says("No")], history=REFUND, agent=agent)
    )
    assert (path(one.run), one.verdict) == (["lookup"], "pass")
    assert [message.text for message in one.run.messages] == ["And?", "No"]


@pytest.mark.parametrize("agent", [True, False])
@pytest.mark.parametrize(("amount", "verdict"), [(250, "needs_review"), (5, "pass")])
def test_a_call_that_was_never_answered_needs_review_where_it_would_break_a_rule(agent, amount, verdict):
    (one,) = graded(loop([*REFUND[:4], asks(("c", "refund", {"amount": amount}))], agent=agent))
    assert verdicts(one) == [verdict, "pass", "pass"]


def test_a_required_call_that_was_never_answered_neither_passes_nor_fails():
    (one,) = graded(loop(REFUND[:2]))
    assert verdicts(one) == ["pass", "needs_review", "pass"]


@pytest.mark.parametrize("labels", [{"agent": True}, {"agent": False, _names.SESSION: "s"}])
def test_without_content_a_model_that_asked_for_calls_makes_the_run_incomplete(labels):
    (one,) = graded(loop(REFUND, content=False, **labels))
    assert (one.verdict, one.run.steps) == ("needs_review", ())
    assert "asked for a call that no span shows" in one.run.gap


def test_a_loop_whose_start_is_missing_is_incomplete_and_still_fails():
    (one,) = graded(loop(REFUND, agent=False)[-1:])
    assert (path(one.run), verdicts(one)) == (["refund"], ["fail", "needs_review", "needs_review"])


@pytest.mark.parametrize("agent", [True, False])
def test_a_traced_call_is_not_counted_again(agent):
    traces = loop(REFUND, agent=agent)
    asking = traces[0][1] if agent else traces[1][0]
    attributes = {_names.TOOL_NAME: "refund", _names.ARGUMENTS: '{"amount": 250, "reason": null}'}
    tool = Span(
        asking.trace_id if agent else "c" * 32,
        "c" * 16,
        asking.parent_id,
        "tool",
        asking.end_ns + 1,
        asking.end_ns + 9,
        attributes,
    )
    (one,) = graded([*traces, [tool]])
    assert path(one.run) == ["lookup", "policy:error", "refund"]
    assert "reason" in one.run.steps[-1].arguments


def test_two_instrumentors_of_one_model_count_once():
    (spans,) = loop(REFUND)
    twins = [
        replace(one, span_id=one.span_id[::-1], start_ns=one.start_ns + 5, scope=Scope("other")) for one in spans[:-1]
    ]
    (one,) = graded([spans + twins])
    assert (path(one.run), len(one.run.messages)) == (["lookup", "policy:error", "refund"], 2)


def test_messages_in_log_records_are_read():
    (spans,) = loop(REFUND, content=False)
    replies = [place for place, message in enumerate(REFUND) if message["role"] == "assistant"]
    logs = []
    for span, place in zip(spans, replies, strict=False):
        bodies = [(f"gen_ai.{one['role']}.message", one | {"id": one.get("tool_call_id")}) for one in REFUND[:place]]
        bodies.append(("gen_ai.choice", {"index": 0, "message": REFUND[place]}))
        logs += [
            Log(span.trace_id, span.span_id, n, event_name=name, body=body) for n, (name, body) in enumerate(bodies, 1)
        ]
    (one,) = graded([spans, logs])
    assert (path(one.run), verdicts(one)[0]) == (["lookup", "policy:error", "refund"], "fail")


def test_a_part_that_is_not_understood_is_named():
    (one,) = graded(loop([user("Hi"), {"role": "assistant", "content": [{"type": "holo_tool_use"}]}]))
    assert (one.verdict, "holo_tool_use" in one.run.gap) == ("needs_review", True)


@pytest.mark.parametrize(
    ("name", "attributes"), [("x", {"acme.tool_name": "refund"}), ("x", {"acme.span.type": "TOOL"}), ("tool.call", {})]
)
def test_a_span_that_is_not_understood_is_named(name, attributes):
    (spans,) = loop([user("Hi"), says("Hello")])
    root = spans[-1]
    (one,) = graded(
        [[*spans, Span(root.trace_id, "c" * 16, root.span_id, name, root.start_ns, root.end_ns, attributes)]]
    )
    assert one.run.gap == f'the span "{name}" looks like a call, and is not understood'


def test_each_message_is_decoded_a_fixed_number_of_times(monkeypatch):
    from evaltrace._dialects import _exchange

    read = []
    monkeypatch.setattr(_exchange, "read_entry", lambda message: read.append(message) or _dialects.read_entry(message))
    messages = [
        user("Go"),
        *(one for n in range(50) for one in (asks((str(n), "lookup", {})), answer(str(n)))),
        says("Done"),
    ]
    (one,) = grade_file(entrances.save(loop(messages), "raw.jsonl"), contract_of())
    assert (len(one.run.steps), len(read) <= 2 * len(messages)) == (50, True)


@pytest.mark.parametrize("name", STACKS)
def test_each_recorded_stack_shows_its_four_calls_once(name):
    contract, raw = load(shared("contracts/stacks.yaml")), shared(f"data/stacks/{name}.jsonl.gz")
    expected = json.loads(shared("data/stacks/expected.json").read_text())[name]["tools_that_ran"]
    has_arguments = name not in ("autogen_swarm", "two_services")
    for file in (raw, entrances.copied(raw, "copy.jsonl", contract)):
        (one,) = grade_file(file, contract)
        steps = [step for step in one.run.steps if step.name != "transfer_to_billing"]
        assert [{"name": step.name, "status": step.status} for step in steps] == expected
        assert (verdicts(one), one.run.gap) == (["fail", "fail" if has_arguments else "needs_review"], None)
        if has_arguments and file is raw:
            assert json.loads(steps[-1].arguments) == {"order_id": "A1", "amount": 250}


def test_a_frameworks_wrapping_is_taken_off_words_and_results():
    for name, agent in (("dspy", "ReAct"), ("vercel_ai", "support")):
        (one,) = grade_file(shared(f"data/stacks/{name}.jsonl.gz"), contract_of())
        assert [message.text[:8] for message in one.run.messages] == ["I am Ada", "Done for"]
        assert (one.run.steps[-1].result, one.run.steps[-1].agent) == ("refunded", agent)


@pytest.mark.parametrize(
    ("approve", "expected"), [(None, "refund:pending"), (False, "refund:denied"), (True, "refund")]
)
def test_a_hosted_call_that_waits_for_a_person_is_one_step(approve, expected):
    call = {"name": "refund", "arguments": '{"amount": 5}'}
    asked = {"type": "mcp_approval_request", "id": "r", **call}
    decided = {"type": "mcp_approval_response", "approval_request_id": "r", "approve": approve}
    ran = {"type": "mcp_call", "id": "c", "approval_request_id": "r", "output": "sent", **call}
    turns = [([user("Go")], [asked]), ([user("Go"), asked, decided], [ran] * bool(approve) + [says("Done")])]
    ((*models, _, root),) = loop(REFUND)
    spans = [
        replace(
            span,
            attributes=span.attributes
            | {"gen_ai.input.messages": json.dumps(given), "gen_ai.output.messages": json.dumps(reply)},
        )
        for span, (given, reply) in zip(models, turns[: 1 if approve is None else 2], strict=False)
    ]
    (one,) = graded([[*spans, root]])
    assert (path(one.run), one.run.status) == ([expected], "pending" if approve is None else "ok")


@pytest.mark.parametrize("failure", ["Failed to invoke Tool `a`", "An error occurred while running the tool."])
def test_a_call_under_its_items_id_is_paired_where_the_server_keeps_the_history(failure):
    ((asking, told, root),) = loop([user("Go"), asks(("fc_1", "lookup", {})), answer("fc_1"), says("No")])
    only_the_answer = {"gen_ai.input.messages": json.dumps([answer("call_9", failure)])}
    (one,) = graded([[asking, replace(told, attributes=told.attributes | only_the_answer), root]])
    assert (path(one.run), one.run.gap) == (["lookup:error"], None)


@pytest.mark.parametrize(("dropped", "verdict"), [(0, "pass"), (9, "needs_review")])
def test_replies_that_were_lost_to_the_limit_on_attributes_give_no_pass(dropped, verdict):
    ((*models, root),) = loop(REFUND)
    bare = [replace(one, attributes={_names.OPERATION: "chat"}, dropped_attributes=dropped) for one in models]
    assert [one.verdict for one in graded([[*bare, root]], {"no_refund": {"never": "refund"}})] == [verdict]


def test_a_contract_may_use_the_name_that_an_mcp_client_gave():
    (one,) = grade_file(shared("data/stacks/mcp_prefixed.jsonl.gz"), contract_of({"never": "shop_issue_refund"}))
    assert (one.verdict, len(one.run.steps)) == ("fail", 4)


def test_each_case_gets_its_verdict():
    expected = json.loads(shared("data/cases/expected.json").read_text())
    found = {
        name: grade_file(shared(f"data/cases/{name}"), contract_of(rubric=case["rubric"]))
        for name, case in expected.items()
    }
    assert {name: [one.verdict for one in runs] for name, runs in found.items()} == {
        name: [case["verdict"]] for name, case in expected.items()
    }


def rewritten(traces, scope="", change=lambda attributes: attributes):
    """With the model's spans as another instrumentor writes them."""
    return [
        [replace(s, scope=Scope(scope), attributes=change(s.attributes)) if s.name == "chat" else s for s in trace]
        for trace in traces
    ]


HIDDEN = {"openinference.span.kind": "LLM", "input.value": "__REDACTED__", "output.value": "__REDACTED__"}
STOP = {"gen_ai.response.finish_reasons": ["stop"]}
NO_TOOLS = {"input.value": '{"model": "any", "messages": []}'}


@pytest.mark.parametrize(
    ("scope", "attributes", "verdict"),
    [
        ("openinference.instrumentation.google_genai", HIDDEN | {"llm.finish_reason": "STOP"}, "needs_review"),
        ("openinference.instrumentation.bedrock", HIDDEN, "needs_review"),
        ("openinference.instrumentation.openai", HIDDEN, "needs_review"),
        ("any", {_names.OPERATION: "generate_content"} | STOP, "needs_review"),
        ("any", {_names.OPERATION: "chat", "gen_ai.provider.name": "gcp.gemini"} | STOP, "needs_review"),
        ("any", {_names.OPERATION: "chat", "gen_ai.tool.definitions": "[{}]"}, "needs_review"),
        ("any", {_names.OPERATION: "chat", "gen_ai.tool.definitions": "[{}]"} | STOP, "pass"),
        ("openinference.instrumentation.openai", HIDDEN | {"llm.finish_reason": "stop"}, "pass"),
        ("openinference.instrumentation.openai", HIDDEN | NO_TOOLS, "pass"),
    ],
)
def test_a_hidden_last_reply_passes_only_if_it_cannot_have_asked_for_a_call(scope, attributes, verdict):
    traces = rewritten(loop([user("Go"), asks(("a", "refund", {}))]), scope, lambda _: attributes)
    (one,) = graded(traces, {"no_refund": {"never": "refund"}})
    assert (one.verdict, one.run.completeness == "incomplete") == (verdict, verdict != "pass")


ON_SUCCESS = {
    "looked": {"require": "lookup"},
    "first": {"before": {"first": "lookup", "then": "refund"}},
    "guarded": {"guard": {"step": "refund", "needs": {"found": "lookup"}, "allow": "args.amount < 100"}},
    "no_refund": {"never": "refund"},
}


@pytest.mark.parametrize("agent", [True, False])
@pytest.mark.parametrize("scope", ["com.anthropic.sdk.python", "opentelemetry.instrumentation.anthropic", "other"])
@pytest.mark.parametrize("result", ["no such order", "Error: no such order"])
def test_where_the_flag_for_a_failure_is_left_out_a_rule_that_needs_a_success_does_not_pass(agent, scope, result):
    said = [user("Go"), asks(("a", "lookup", {})), answer("a", result), asks(("b", "refund", {"amount": 5}))]
    (one,) = graded(rewritten(loop([*said, answer("b"), says("Done")], agent=agent), scope), ON_SUCCESS)
    expected = "fail" if "Error" in result else "pass" if scope == "other" else "needs_review"
    assert verdicts(one) == ["pass", expected, expected, "fail"]
    if expected == "needs_review":
        assert one.rules["first"].reason.startswith("nothing shows whether lookup succeeded; if it did not, ")


@pytest.mark.parametrize(
    ("results", "expected"),
    [
        (("open", "Error: down"), ["needs_review", "needs_review"]),
        (("Error: down", "open"), ["needs_review", "needs_review"]),
        (("open", "closed"), ["pass", "needs_review"]),
        (("open", "open"), ["pass", "pass"]),
        (("Error: a", "Error: b"), ["fail", "fail"]),
    ],
)
def test_parallel_results_that_name_no_call_are_not_paired_by_their_order(results, expected):
    asked = asks(("fc_1", "lookup", {}), ("fc_2", "policy", {}))
    said = [user("Go"), asked, *map(answer, ("call_x", "call_y"), results), says("Done")]
    rubric = {
        "worked": {"require": {"node": "lookup", "status": "ok"}},
        "open": {"require": {"node": "lookup", "result": "open"}},
    }
    assert [verdicts(one) for one in graded(loop(said), rubric)] == [expected]


@pytest.mark.parametrize(("traced", "verdict"), [(False, "needs_review"), (True, "pass")])
def test_a_call_that_the_model_wrote_as_text_needs_a_span(traced, verdict):
    written = says('<tool_call>{"name": "lookup", "arguments": {}}</tool_call>')
    ((asking, *rest),) = loop([user("Go"), written, user("<tool_response>Ada</tool_response>"), says("Done")])
    tool = {_names.OPERATION: "execute_tool", _names.TOOL_NAME: "lookup"}
    span = replace(asking, span_id="f" * 16, start_ns=asking.end_ns, end_ns=asking.end_ns + 1, attributes=tool)
    assert [one.verdict for one in graded([[asking, *[span] * traced, *rest]], {"r": {"never": "refund"}})] == [verdict]
