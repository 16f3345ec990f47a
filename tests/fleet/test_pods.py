"""Pods that use the SDK, each a process of its own, behind a load balancer with no affinity."""

import contextlib
import itertools
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families
from support import eventually
from valkey_support import Link

from evaltrace._verify._receiver import Receiver

SHOP = {
    "feature": "shop",
    "redaction": {"content": "redacted", "fields": ["address"]},
    "graph": {"nodes": {"lookup": {"tier": "read"}, "refund": {"tier": "execute"}, "wipe": {}, "pay": {}}},
    "monitoring": {"conversation_idle": "3s"},
    "slices": {"plan": ["free", "pro"]},
    "rubric": {
        "looked": {"before": {"first": "lookup", "then": "refund"}, "scope": "session", "hard": True},
        "once": {"limit": {"step": "refund", "max": 1}, "scope": "session"},
        "no_wipe": {"never": "wipe", "hard": True},
    },
}


class Pod:
    def __init__(self, process):
        self.process = process

    def send(self, message):
        print(json.dumps(message), file=self.process.stdin, flush=True)

    def answer(self):
        return json.loads(self.process.stdout.readline())

    def __call__(self, command, **arguments):
        self.send([command, arguments])
        return self.answer()

    def stop(self):
        self.process.stdin.close()
        assert self.process.wait(30) == 0


@pytest.fixture
def start():
    with contextlib.ExitStack() as stack:

        def pods(count, store, *contracts, send_to=""):
            paths = [Path(f"{one['feature']}.yaml") for one in contracts]
            for path, contract in zip(paths, contracts, strict=True):
                path.write_text(json.dumps(contract))
            given = {
                "EVALTRACE_STORE": store,
                "EVALTRACE_CONTRACT": os.pathsep.join(map(str, paths)),
                "SEND_TO": send_to,
            }
            command, pipes = (
                [sys.executable, Path(__file__).with_name("pod.py")],
                {"stdin": -1, "stdout": -1, "text": True},
            )
            for _ in range(count):
                process = stack.enter_context(subprocess.Popen(command, env=os.environ | given, **pipes))
                stack.callback(process.kill)
                yield Pod(process)

        def ready(*given, **options):
            started = list(pods(*given, **options))
            assert all(pod("flush") for pod in started)
            return started

        yield ready


def total(pods, name, flush=True, **labels):
    families = (family for pod in pods for family in text_string_to_metric_families(pod("scrape", flush=flush)))
    samples = (sample for family in families for sample in family.samples)
    return sum(s.value for s in samples if s.name == f"evaltrace_{name}" and labels.items() <= s.labels.items())


def test_round_robin_gives_the_answers_of_one_process(start, valkey):
    with Receiver() as receiver:
        pods = start(3, valkey.url, SHOP, send_to=receiver.url)
        balancer, ids = itertools.cycle(pods), []
        turns = [["lookup"], ["refund"], ["repeat"], ["refund"]]
        for number, tools in enumerate(turns):
            for chat in range(20 if number < 3 else 5):
                labels = {
                    "session": f"secret-chat-{chat}",
                    "slices": {"plan": "pro"},
                    "variant": "canary",
                    "stage": "5",
                }
                ids.append(next(balancer)("turn", tools=tools, **labels)["id"])
        for pod in pods:
            pod("feedback", run_id="_".join(ids[0].split("_")[:3]), decision="overridden")
        eventually(lambda: total(pods, "runs_total", flush=False) == 65)
        dump, lives = valkey.dump()
        eventually(lambda: total(pods, "conversations_total") >= 20)
        assert total(pods, "conversations_total", verdict="fail") == 5
        assert total(pods, "conversations_total") == 20
        assert total(pods, "rule_verdicts_total", rule="looked", verdict="fail") == 0
        assert total(pods, "rule_verdicts_total", rule="once", verdict="fail") == 5
        assert total(pods, "feedback_total") == 1
        assert total(pods, "slice_feedback_total", variant="canary", value="pro") == 1
        assert total(pods, "conversation_failures_total", variant="canary", stage="5", check="override_rate") == 1
        assert b"Sent to" in receiver.raw()
        assert b"Elm" not in receiver.raw()
    assert "turns" in dump
    assert [text for text in ("secret-chat", "Elm", "refund") if text in dump] == []
    assert min(lives) >= 0


def test_an_approval_is_spent_once_by_pods_that_race(start, valkey):
    contract = SHOP | {"enforce": True, "rubric": {"asked": {"approval": "refund", "scope": "session"}}}
    pods = start(3, valkey.url, contract)
    for chat in map(str, range(10)):
        pods[0]("approve", tool="refund", arguments={"amount": 10}, session=chat)
        for pod in pods:
            pod.send(["turn", {"tools": ["refund"], "session": chat}])
        assert sorted(len(pod.answer()["denied"]) for pod in pods) == [0, 1, 1]


def test_a_pod_that_stops_takes_nothing_with_it(start, valkey):
    stays, leaves, dies = start(3, valkey.url, SHOP)
    leaves("turn", tools=["lookup"], session="chat")
    assert total([leaves], "runs_total") == 1
    leaves("turn", tools=["wipe"])
    leaves.stop()
    dies("turn", tools=["wipe"])
    assert dies("flush")
    dies.process.kill()
    stays("turn", tools=["refund"], session="chat")
    assert total([stays], "runs_total") == 2
    assert total([stays], "rule_verdicts_total", rule="looked", verdict="fail") == 0
    assert total([stays], "store_hard_failures_total", rule="no_wipe") == 2


@pytest.mark.parametrize("fault", ["killed", "cut off"])
def test_without_its_store_the_app_goes_on_and_nothing_passes(start, valkey, fault):
    rubric = SHOP["rubric"] | {"capped": {"limit": {"step": "wipe", "max": 5}, "scope": "session", "enforce": True}}
    with contextlib.closing(Link(valkey.port)) as link, Receiver() as receiver:
        pods = start(2, link.url if fault == "cut off" else valkey.url, SHOP | {"rubric": rubric}, send_to=receiver.url)
        pods[0]("turn", tools=["lookup", "refund"], session="chat")
        assert total(pods, "store_up") == 2
        link.is_cut = True
        if fault == "killed":
            valkey.kill()
        (denial,) = pods[1]("turn", tools=["repeat", "refund", "wipe"], session="chat")["denied"]
        assert "the store is away" in denial
        assert total(pods[1:], "rule_verdicts_total", rule="once", verdict="needs_review") == 1
        assert total(pods, "store_up") == 0
        assert b"Elm" not in receiver.raw()
        link.is_cut = False
        if fault == "killed":
            valkey.start()
        eventually(lambda: total(pods, "store_up") == 2)
        pods[0]("turn", tools=["refund"], session="chat")
        assert total(pods, "runs_total", verdict="pass") <= 1
        eventually(lambda: total(pods, "conversations_total") >= 1)
        assert total(pods, "runs_total") == 3


WHOLE = SHOP | {
    "rubric": {
        "looked": {"before": {"first": "lookup", "then": "refund"}},
        "paid": {"require": "pay"},
        "refunded": {"require": "refund"},
        "no_wipe": {"never": "wipe", "hard": True},
    }
}


def delegated(caller, callee, tools):
    request = caller("turn", tools=["lookup", "delegate"])
    callee("turn", tools=tools, **request)
    assert callee("flush")
    caller.send("done")
    caller.answer()


def test_a_sub_agent_in_another_service_is_part_of_one_run(start, valkey):
    pods = start(2, valkey.url, WHOLE)
    delegated(*pods, ["refund", "wipe"])
    assert total(pods, "runs_total") == 1
    said = {rule: total(pods, "rule_verdicts_total", rule=rule, verdict="fail") for rule in WHOLE["rubric"]}
    assert said == {"looked": 0, "paid": 1, "refunded": 0, "no_wipe": 1}


def test_without_a_store_a_part_fails_only_for_what_it_saw(start):
    pods = start(2, "", WHOLE)
    delegated(*pods, ["refund", "wipe"])
    assert total(pods, "runs_total") == 1
    said = {
        rule: total(pods, "rule_verdicts_total", rule=rule, verdict="fail") for rule in ("looked", "paid", "no_wipe")
    }
    assert said == {"looked": 0, "paid": 0, "no_wipe": 1}


def test_each_feature_has_its_own_rules_counts_and_feedback(start):
    bank = {"feature": "bank", "rubric": {"no_refund": {"never": "refund", "enforce": True}}}
    pods = (pod,) = start(1, "", SHOP, bank)
    assert pod("turn", tools=["lookup", "refund"])["denied"] == []
    theirs, other = (pod("turn", tools=["refund", "wipe"], feature=name) for name in ("bank", "unknown"))
    assert len(theirs["denied"]) == 1
    for run in theirs, other:
        pod("feedback", run_id=run["id"], decision="accepted")
    assert [total(pods, "runs_total", feature=name) for name in ("shop", "bank")] == [1, 1]
    assert [total(pods, "feedback_total", feature=name) for name in ("shop", "bank")] == [0, 1]
    assert total(pods, "rule_verdicts_total", feature="shop", verdict="fail") == 0
    assert total(pods, "dropped_total", reason="other_feature") == 1
