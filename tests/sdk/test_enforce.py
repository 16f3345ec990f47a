import asyncio
import concurrent.futures
import contextlib
import pickle
import threading

import pytest
from opentelemetry.sdk.trace import TracerProvider

import evaltrace
from evaltrace.grading._grader import Grader
from evaltrace.sdk._intercept import PASS_THROUGH, intercept

CONTRACT = {
    "enforce": True,
    "graph": {"nodes": {"read_order": {"tier": "read"}, "pay": {"tier": "execute"}, "route": {}}},
    "rubric": {"consent": {"approval": "pay"}, "no_wipe": {"never": "wipe"}},
}
paid = []


@pytest.fixture(autouse=True)
def nothing_paid():
    paid.clear()


@evaltrace.tool(ignore=["bank"])
def pay(amount, currency="USD", bank=None):
    paid.append(amount)


@evaltrace.tool
def read_order():
    return "order"


@evaltrace.tool
async def wipe():
    paid.append("wiped")


@evaltrace.agent(name="billing")
def billing(*amounts, **approval):
    if approval:
        evaltrace.approve(pay, **{"arguments": {"amount": 5}} | approval)
    for amount in amounts:
        pay(amount, bank=object())


FLAWED = [
    ((5,), {}, "no approval"),
    ((5,), {"execute": False}, "for the plan"),
    ((5,), {"execute": "no"}, "for the plan"),
    ((6,), {"execute": True}, "other arguments"),
    ((5,), {"arguments": {"amount": 5, "currency": "EUR"}}, "other arguments"),
    ((5,), {"executor": "someone_else"}, "another executor"),
    ((5,), {"ttl_seconds": 0}, "expired"),
    ((5, 5), {"execute": True}, "used already"),
]


@pytest.mark.parametrize(("amounts", "approval", "reason"), FLAWED)
def test_a_flawed_approval_stops_the_tool(app, amounts, approval, reason):
    app.configure(CONTRACT)
    with pytest.raises(evaltrace.Denied, match=reason):
        billing(*amounts, **approval)
    assert paid == list(amounts[:-1])
    assert app.path()[-1] == ("pay", "denied")


@pytest.mark.parametrize(("amounts", "approval", "reason"), FLAWED)
def test_without_enforce_the_same_call_runs_and_fails_the_rule(app, amounts, approval, reason):
    app.configure(CONTRACT | {"enforce": False})
    billing(*amounts, **approval)
    verdict = app.runs()[0].rules["consent"]
    assert (paid, verdict.verdict) == (list(amounts), "fail")
    assert reason in verdict.reason


def test_a_sound_approval_lets_the_tool_run_and_pass(app):
    app.configure(CONTRACT)
    billing(5.0, executor="billing")
    assert (paid, app.runs()[0].rules["consent"].verdict) == ([5], "pass")


def test_racing_threads_use_an_approval_once(app):
    app.configure(CONTRACT)
    barrier = threading.Barrier(8)

    def race():
        barrier.wait()
        with contextlib.suppress(evaltrace.Denied):
            pay(5)

    with evaltrace.capture(), concurrent.futures.ThreadPoolExecutor(8) as pool:
        evaltrace.approve("pay", {"amount": 5})
        [pool.submit(race) for _ in range(8)]
    assert paid == [5]


def test_an_approval_given_between_runs_goes_to_that_session_only(app):
    app.configure(CONTRACT)
    evaltrace.approve("pay", {"amount": 5}, session="mine")
    with pytest.raises(evaltrace.Denied), evaltrace.capture(session="theirs"):
        pay(5)
    with intercept(deny_effects=True), pytest.raises(evaltrace.Denied), evaltrace.capture(session="mine"):
        pay(5)
    with evaltrace.capture(session="mine"):
        pay(5)
    assert (paid, app.runs()[-1].rules["consent"].verdict) == ([5], "pass")


@pytest.mark.parametrize("scope", ["run", "session"])
def test_an_approval_outlasts_its_run_only_under_a_session_rule(app, scope):
    app.configure(CONTRACT | {"rubric": {"consent": {"approval": "pay", "scope": scope}}})
    with evaltrace.capture(session="s"):
        evaltrace.approve("pay", {"amount": 5})
    for _ in range(2):
        with contextlib.suppress(evaltrace.Denied), evaltrace.capture(session="s"):
            pay(5)
    assert paid == ([5] if scope == "session" else [])
    assert "fail" not in {graded.verdict for graded in app.runs()}


def test_a_forbidden_tool_and_one_above_the_authority_are_stopped(app):
    app.configure(CONTRACT)
    with pytest.raises(evaltrace.Denied, match="no_wipe forbids") as raised:
        asyncio.run(wipe())
    assert pickle.loads(pickle.dumps(raised.value)).tool == "wipe"
    app.configure(CONTRACT | {"authority": "propose", "rubric": {}})
    with pytest.raises(evaltrace.Denied, match="above the contract's authority of propose"):
        pay(5)
    with pytest.raises(evaltrace.Denied, match="its tier is execute"):
        evaltrace.tool(lambda: paid.append("undeclared"), name="undeclared")()
    assert (read_order(), paid) == ("order", [])


def test_a_run_does_not_start_while_a_tool_with_effects_is_not_wrapped(app):
    app.configure({"enforce": True, "graph": {"nodes": {"never_wrapped": {"tier": "prepare"}}}})
    with pytest.raises(evaltrace.Denied, match="cannot stop never_wrapped"):
        billing()


def test_enforce_fails_closed_when_the_check_crashes(app, monkeypatch):
    app.configure(CONTRACT)
    monkeypatch.setattr(Grader, "objection", lambda *_: 1 / 0)
    with pytest.raises(evaltrace.Denied, match="could not check"):
        billing(5, execute=True)
    assert paid == []


def test_arguments_too_large_to_bind_are_not_approved(app):
    app.configure(CONTRACT)
    with pytest.raises(evaltrace.Denied):
        billing("y" * 2_000_000, arguments={"amount": "x" * 2_000_000})


def test_enforce_holds_with_opentelemetry_switched_off(app, monkeypatch):
    monkeypatch.setenv("OTEL_SDK_DISABLED", "true")
    app.configure(CONTRACT, tracer_provider=TracerProvider())
    with pytest.raises(evaltrace.Denied, match="used already"):
        billing(5, 5, execute=True)
    assert (paid, app.spans()) == ([5], [])


def test_stubs_and_denials_follow_the_run_into_threads(app):
    results = []

    def work():
        results.append(read_order())
        results.append(pytest.raises(evaltrace.Denied, pay, 5).value.tool)

    app.configure(CONTRACT | {"enforce": False})
    with intercept(stubs={"read_order": lambda: "stub", "pay": lambda amount: PASS_THROUGH}, deny_effects=True):
        with evaltrace.capture(), concurrent.futures.ThreadPoolExecutor(1) as pool:
            pool.submit(work).result()
            (thread := threading.Thread(target=work)).start()
            thread.join()
    assert (results, paid, read_order()) == (["stub", "pay"] * 2, [], "order")


def test_a_shadow_run_that_outlives_shutdown_still_has_no_effects(app):
    app.configure(CONTRACT | {"enforce": False})
    with intercept(deny_effects=True), pytest.raises(evaltrace.Denied):
        evaltrace.shutdown()
        pay(5)
    assert paid == []


class Order:
    def __init__(self, **state):
        vars(self).update(state)


def test_an_approval_is_bound_to_an_objects_value_and_not_its_address(app):
    app.configure(CONTRACT)
    with evaltrace.capture():
        evaltrace.approve(pay, {"amount": (order := Order(total=20))})
        order.total = 2000
        with pytest.raises(evaltrace.Denied, match="other arguments"):
            pay(order)
        pay(Order(total=20))
        evaltrace.approve(pay, {"amount": (handle := Order(_total=20))})
        with pytest.raises(evaltrace.Denied, match="cannot be read"):
            pay(handle)
    assert [order.total for order in paid] == [20]
