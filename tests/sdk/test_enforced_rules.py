"""A rule with `enforce: true` stops the call that would break it."""

import concurrent.futures
import contextlib
import random
import threading

import chats
import pytest
from opentelemetry import trace
from support import run_python

import evaltrace
from evaltrace import _names

RULES = {
    "never": {"never": {"node": "refund", "where": "args.amount > 80 && labels.user == 'ada'"}},
    "agent": {"never": {"node": "ma*", "agent": "triage"}},
    "before": {"before": {"first": "lookup", "then": "refund"}},
    "never_after": {"never_after": {"first": {"node": "lookup", "result": {"id": "B"}}, "then": "mail"}},
    "guard": {
        "guard": {
            "step": "refund",
            "needs": {"order": {"node": "lookup", "where": "result.id == call.args.id"}},
            "allow": "args.amount <= order.result.total && user.contains('yes')",
        }
    },
    "origin": {"origin": {"step": "refund", "args": "id", "from": ["lookup", "user"]}},
    "count": {"limit": {"step": ["mail", "refund"], "max": 3}},
    "sum": {"limit": {"step": "refund", "sum": "amount", "max": 100}},
    "no_loop": {"no_loop": {"max": 1}},
    "budget": {"budget": {"steps": 3}},
}


def call(name, **arguments):
    """Whether it was let through."""
    fails = arguments.pop("fails", False)
    try:
        with contextlib.suppress(TimeoutError), evaltrace.guard(name, arguments) as guarded:
            if fails:
                raise TimeoutError
            guarded.result({"id": arguments.get("id"), "total": 60})
    except evaltrace.Denied:
        return False
    return True


def play(session, turns):
    """Each turn is (agent, words, calls). Gives each call's fate."""
    fates = []
    for name, words, calls in turns:

        @evaltrace.agent(name=name)
        def answer(message, calls=calls):
            evaltrace.label(session=session, user="ada")
            fates.extend(call(tool, **arguments) for tool, arguments in calls)

        answer(words)
    return fates


def conversation(choose):
    def one():
        arguments = {"id": choose("AB"), "amount": choose([10, 60, 90]), "fails": choose([False] * 4 + [True])}
        return choose(["lookup", "lookup", "refund", "refund", "mail"]), arguments

    return [
        (choose(["triage", "billing"]), choose(["yes", "no", "yes, A"]), [one() for _ in range(choose([1, 3, 5]))])
        for _ in range(choose([1, 2, 3]))
    ]


@pytest.mark.parametrize("scope", ["run", "session"])
@pytest.mark.parametrize("name", RULES)
def test_a_call_is_denied_exactly_when_grading_would_fail_it(app, name, scope):
    rule, choose = RULES[name] | {"scope": scope}, random.Random(name).choice
    conversations = [conversation(choose) for _ in range(12)]
    app.configure({"rubric": {"r": rule | {"enforce": True}}})
    fates = [iter(play(str(number), turns)) for number, turns in enumerate(conversations)]
    assert {one.verdict for one in app.runs()} == {"pass"}  # So no call that ran would have failed.

    app.graded.clear()
    app.configure({"rubric": {"r": rule}})
    denied = 0
    for turns, fate in zip(conversations, fates, strict=True):
        ran = []
        for agent, words, calls in turns:
            ran.append((agent, words, []))
            for one in calls:
                ran[-1][2].append(one)
                if not next(fate):
                    play(f"again {(denied := denied + 1)}", ran)
                    ran[-1][2].pop()
    last = {one.run.session: one.rules["r"].verdict for one in app.runs()}
    assert (len(last), set(last.values())) == (denied, {"fail"})


@pytest.mark.parametrize("scope", ["run", "session"])
def test_parallel_refunds_cannot_pass_a_limit_together(app, scope):
    app.configure({"rubric": {"r": RULES["sum"] | {"enforce": True, "scope": scope}}})
    start, inside = threading.Barrier(8), threading.Barrier(8)

    def refund():
        with contextlib.nullcontext() if scope == "run" else evaltrace.capture(session="s"):
            start.wait()
            try:
                with evaltrace.guard("refund", {"amount": 60}):
                    return inside.wait() >= 0
            except evaltrace.Denied:
                return inside.wait() < 0

    with (
        evaltrace.capture() if scope == "run" else contextlib.nullcontext(),
        concurrent.futures.ThreadPoolExecutor(8) as pool,
    ):
        assert sum(future.result() for future in [pool.submit(refund) for _ in range(8)]) == 1


def test_the_reason_can_be_handed_to_the_model_and_holds_no_content(app):
    app.configure({"rubric": {"cap": RULES["sum"] | {"enforce": True, "description": "At most 100 in all."}}})
    with pytest.raises(evaltrace.Denied) as caught, evaltrace.capture(), evaltrace.guard("refund", {"amount": 7771}):
        pytest.fail("it ran")
    assert (
        caught.value.reason
        == "the rule cap forbids it (At most 100 in all.): refund brought the total `amount` over the limit of 100"
    )
    assert app.path() == [("refund", "denied")]


def test_what_cannot_be_evaluated_is_denied(app):
    app.configure(
        {
            "rubric": {
                "r": RULES["sum"] | {"enforce": True},
                "s": RULES["before"] | {"enforce": True, "scope": "session"},
            }
        }
    )
    with evaltrace.capture(session="s"):
        assert [call("lookup"), call("refund", amount="lots"), call("refund", amount=1)] == [True, False, True]
    with evaltrace.capture():
        assert [call("lookup"), call("refund", amount=1)] == [True, False]
    with evaltrace.capture(session="t", turn=2):
        assert [call("lookup"), call("refund", amount=1)] == [True, False]


@pytest.mark.parametrize(("words", "allowed"), [("yes", True), ("no", False)])
def test_a_guard_sees_calls_and_words_that_only_a_models_span_shows(app, words, allowed):
    app.configure({"rubric": {"r": RULES["guard"] | {"enforce": True}}})
    messages = [
        chats.user(words), chats.asks(("1", "lookup", {})), chats.answer("1", '{"id": "A", "total": 60}'),
        chats.asks(("2", "refund", {"id": "A", "amount": 5})),
    ]  # fmt: skip
    tracer = trace.get_tracer("framework")
    with tracer.start_as_current_span("invoke_agent shop", attributes={_names.OPERATION: "invoke_agent"}):
        for model in chats.loop(messages)[0][:-1]:
            tracer.start_span("chat", attributes=model.attributes).end()
        with tracer.start_as_current_span("execute_tool refund", attributes={_names.TOOL_NAME: "refund"}):
            assert call("refund", id="A", amount=5) is allowed
    assert app.path() == [("lookup", "ok"), ("refund", "ok" if allowed else "denied")]
    assert app.metric("evaltrace_unenforced_tools") == 0


@pytest.mark.parametrize(
    "contract",
    [{"enforce": True, "rubric": {"r": {"never": "refund"}}}, {"rubric": {"r": {"never": "refund", "enforce": True}}}],
)
def test_a_frameworks_unwrapped_tool_is_reported(app, caplog, contract):
    app.configure(contract)
    tracer = trace.get_tracer("framework")
    with tracer.start_as_current_span("invoke_agent shop"):
        tracer.start_span("execute_tool refund").end()
    assert app.metric("evaltrace_unenforced_tools") == 1
    assert "CANNOT STOP" in caplog.text


def test_cel_is_imported_only_for_a_contract_that_uses_it():
    code = """import sys, evaltrace
evaltrace.configure({'feature': 'f', 'rubric': {'r': {'never': %r}}}, exporters=[])
print('cel_expr_python' in sys.modules)"""
    assert [run_python("-c", code % rule).stdout for rule in ("refund", {"where": "args.x"})] == ["False\n", "True\n"]
