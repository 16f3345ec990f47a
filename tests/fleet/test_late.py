"""What comes too late for its run or its conversation cannot hide a breach."""

import functools
import json
import secrets
import signal
from pathlib import Path

import entrances
import pytest
import serving
from replicas import replicas
from support import eventually

from evaltrace import _names
from evaltrace._records import Span
from evaltrace._verify._receiver import Receiver

RUBRIC = {
    "final": {"never_after": {"first": "handoff", "then": "refund"}, "scope": "session"},
    "told": {"after": {"if": "cancel", "then": "tell"}, "scope": "session"},
}
CONTRACT = json.dumps({"feature": "shop", "rubric": RUBRIC})


def turn(number, tool, session="chat", **labels):
    trace, root, start = secrets.token_hex(16), secrets.token_hex(8), 1000 * number
    call = {_names.OPERATION: "execute_tool", _names.TOOL_NAME: tool}
    agent = {_names.OPERATION: "invoke_agent", _names.SESSION: session} | labels
    return [
        Span(trace, secrets.token_hex(8), root, f"execute_tool {tool}", start + 1, start + 2, call),
        Span(trace, root, "", "invoke_agent shop", start, start + 3, agent),
    ]


@pytest.fixture
def fleet(valkey):
    Path("contract.yaml").write_text(CONTRACT)
    with replicas(valkey.url) as made:
        yield made


def failed(fleet, rule, *turns):
    """Which of the turns failed it."""
    fleet.run()
    verdicts = entrances.on_roots(fleet.forwarded())
    found = [place for place, spans in enumerate(turns) if verdicts[spans[-1].span_id][rule] == "fail"]
    assert fleet.count("rule_verdicts_total", rule=rule, verdict="fail") == len(found)
    return found


def test_of_several_late_turns_one_is_charged(fleet):
    turns = turn(1, "handoff"), turn(2, "handoff"), turn(3, "refund")
    fleet.post(0, turns[2])
    fleet.run()
    fleet.post(1, turns[0])
    fleet.post(2, turns[1])
    assert failed(fleet, "final", *turns) == [1]


def test_a_late_turn_is_charged_with_what_the_conversations_end_left_undone(fleet):
    turns = turn(1, "cancel"), turn(2, "lookup", **{_names.STOP_REASON: "completed"})
    fleet.post(0, turns[1])
    fleet.run()
    fleet.post(1, turns[0])
    assert failed(fleet, "told", *turns) == [0]


def test_a_turn_that_a_stopping_host_graded_early_hides_nothing(fleet):
    turns = turn(1, "handoff"), turn(2, "refund")
    fleet.post(0, turns[1])
    fleet.hosts[0]._release(everything=True)
    fleet.hosts[0]._release_overdue(everything=True)
    fleet.post(1, turns[0])
    assert failed(fleet, "final", *turns) == [0]


@pytest.mark.parametrize("hosts", [(0, 0), (0, 1)])
def test_a_turn_is_not_charged_for_a_later_one_that_is_slow_to_be_graded(fleet, hosts):
    turns = turn(1, "handoff"), turn(2, "refund")
    fleet.post(hosts[0], turns[0])
    fleet.run(1)
    fleet.post(hosts[1], turns[1])
    fleet.run(3.5)
    fleet.run(8, stalled=[hosts[1]])
    assert failed(fleet, "final", *turns) == [1]


def test_a_late_step_fails_in_the_series_that_its_alert_watches(valkey):
    rule = "never_refund_" + "x" * 150
    Path("contract.yaml").write_text(
        json.dumps({"feature": "shop", "rubric": {rule: {"never": "refund", "hard": True}}})
    )
    step, root = turn(1, "refund")
    with replicas(valkey.url) as fleet:
        fleet.post(0, [root])
        fleet.run()
        fleet.post(1, [step])
        fleet.go_idle()
        assert fleet.count("rule_verdicts_total", rule=rule, verdict="fail") == fleet.count("runs_total") == 1
        assert fleet.count("store_hard_failures_total", rule=rule) == len(fleet.hosts)


def test_a_server_that_is_stopped_for_a_while_hides_no_breach(valkey):
    early = [turn(number, "handoff", chat) for chat in "ab" for number in (1, 2)]
    with Receiver() as receiver:
        start = functools.partial(serving.serving, "--store", valkey.url, "--forward", receiver.url, contract=CONTRACT)
        with start() as slow, start() as quick:
            slow.post([span for spans in early for span in spans])
            slow.process.send_signal(signal.SIGSTOP)
            quick.post([span for chat in "abc" for span in turn(3, "refund", chat)])
            eventually(lambda: quick.count("runs_total") == 3)
            slow.process.send_signal(signal.SIGCONT)
            slow.stop()
            quick.stop()
        verdicts = entrances.on_roots(spans := receiver.records())
    broke = [span for span in spans if verdicts.get(span.span_id, {}).get("final") == "fail"]
    assert (len(verdicts), {span.attributes[_names.SESSION] for span in broke}) == (7, {"a", "b"})
