"""One grader: the same traces get the same verdicts, rule by rule, at every entrance."""

import itertools
import json
import random
from collections import defaultdict
from pathlib import Path

import chats
import entrances
import pytest

from evaltrace import _names
from evaltrace._records import STATUS_ERROR, Event, Span

RULES = """
import json

def one_refund(run):
    return sum(step.name == "refund" and step.ran for step in run.steps) <= 1

def small_total(run):
    return sum(json.loads(step.arguments)["amount"] for step in run.steps if step.name == "refund") <= 150
"""
CONTRACT = """
feature: shop
redaction: {content: CONTENT, fields: [address]}
graph:
  nodes: {lookup: {tier: read}, refund: {tier: execute}, undo: {tier: execute, compensates: refund}, handoff: {}}
rubric:
  known: {declared: nodes}
  no_large: {never: {node: refund, args: {amount: {$gt: 100}}}}
  looked: {require: lookup}
  looked_first: {before: {first: {node: lookup, result: {found: true}}, then: refund}}
  handed_off: {after: {if: {node: lookup, status: error}, then: handoff}}
  in_order: {sequence: [lookup, refund]}
  short: {budget: {steps: 3}}
  calm: {retry: {max: 0}}
  asked: {approval: refund}
  paid_once: {idempotent: refund}
  undone: {recovers: true}
  finished: {terminates: true}
  shaped: {schema: {node: refund, args: {properties: {amount: {maximum: 60}}}}}
  private: {no_sensitive: true}
  small_total: {python: "rules:small_total"}
  modest: {never: {node: "ref*", where: "args.amount > 100 && labels.session != 'chat-1'"}}
  found: &found
    guard: {step: refund, needs: {seen: lookup}, allow: "seen.result.found && user == 'Help'"}
  read: &read {origin: {step: refund, args: address, from: [lookup, user]}}
  final: &final {never_after: {first: handoff, then: refund}}
  total: &total {limit: {step: refund, sum: amount, max: 150}}
  no_loop: &no_loop {no_loop: {max: 1}}
  ever_found: {<<: *found, scope: session}
  ever_read: {<<: *read, scope: session}
  ever_final: {<<: *final, scope: session}
  ever_total: {<<: *total, scope: session}
  ever_no_loop: {<<: *no_loop, scope: session}
  ever_looked_first: {before: {first: lookup, then: refund}, scope: session}
  ever_handed_off: {require: handoff, scope: session}
  ever_asked: {approval: refund, scope: session}
  ever_paid_once: {idempotent: refund, scope: session}
  all_short: {budget: {steps: 6}, scope: session}
  one_refund: {python: "rules:one_refund", scope: session}
  all_small: {python: "rules:small_total", scope: session}
"""


class Traffic:
    def __init__(self, seed):
        self.random, self.clock = random.Random(seed), itertools.count(1_700_000_000 * 10**9, 10**6)

    def id(self, bits):
        return f"{self.random.getrandbits(bits) | 1:0{bits // 4}x}"

    def call(self, name, trace_id, parent):
        choose, start = self.random.choice, next(self.clock)
        arguments = {"amount": choose([20, 90, 400]), "idempotency_key": choose("abcdef")} if name == "refund" else {}
        text = json.dumps(arguments | {"address": "12 Elm Street"})
        attributes = {_names.OPERATION: "execute_tool", _names.TOOL_NAME: name, _names.ARGUMENTS: text}
        if failed := self.random.random() < 0.2:
            attributes[_names.ERROR_TYPE] = "TimeoutError"
        else:
            attributes[_names.RESULT] = json.dumps(
                {"found": choose([True, True, False]), "email": "ada@example.com", "address": "12 Elm Street"}
            )
        status, end = STATUS_ERROR * failed, next(self.clock)
        return Span(trace_id, self.id(64), parent, f"execute_tool {name}", start, end, attributes, status)

    def run(self, tools, **labels):
        trace_id, root, start = self.id(128), self.id(64), next(self.clock)
        calls = [self.call(name, trace_id, root) for name in tools]
        consent = {_names.APPROVAL_TOOL: "refund", _names.APPROVAL_CONSENT: "execute"}
        approvals = tuple(
            Event(_names.APPROVAL, start, consent | {_names.CALL_ID: call.span_id})
            for call in calls
            if call.name.endswith("refund") and self.random.random() < 0.6
        )
        for call in calls:
            call.attributes[_names.CALL_ID] = call.span_id
        output = self.random.choice(["Done.", "I wrote to ada@example.com."])
        attributes = {_names.OPERATION: "invoke_agent", _names.INPUT: "Help", _names.OUTPUT: output} | labels
        return [
            *calls,
            Span(trace_id, root, "", "invoke_agent shop", start, next(self.clock), attributes, events=approvals),
        ]

    def loop(self, tools, **options):
        """The same, seen only in a model's messages."""
        messages = [chats.user("Help")]
        for name in tools:
            call, call_id = self.call(name, "", "").attributes, self.id(32)
            asked = chats.asks((call_id, name, json.loads(call[_names.ARGUMENTS])))
            messages += [asked, chats.answer(call_id, call.get(_names.RESULT, "Error: timed out"))]
        return chats.loop(
            [*messages, chats.says("Done.")], clock=self.clock, ids=lambda size: self.id(8 * size), **options
        )

    def conversations(self, count):
        """Their turns are interleaved, as on a real service."""
        turns = [number for number in range(count) for _ in range(self.random.randint(1, 4))]
        self.random.shuffle(turns)
        for place, number in enumerate(turns):
            labels = {_names.SESSION: f"chat-{number}"}
            if number not in turns[place + 1 :]:  # Live, nothing else says that a conversation is over.
                labels[_names.STOP_REASON] = self.random.choice(["completed", "gave_up"])
            names = ["lookup", "lookup", "refund", "refund", "undo", "undo", "handoff", "other"]
            tools, form = self.random.choices(names, k=self.random.randint(0, 5)), self.random.random()
            if form < 0.7:
                yield [self.run(tools, **labels)]
            else:
                yield self.loop(tools, agent=form < 0.85 or not tools or _names.STOP_REASON in labels, **labels)


def by_rule(runs):
    return {(run, rule): verdict for run, rules in runs.items() for rule, verdict in rules.items()}


def set_up(content, contract=CONTRACT):
    Path("rules.py").write_text(RULES)
    Path("contract.yaml").write_text(contract.replace("CONTENT", content))


@pytest.mark.parametrize(("content", "seed"), [("none", 1), ("redacted", 2)])
def test_every_entrance_gives_the_same_verdicts(content, seed):
    set_up(content)
    runs = list(Traffic(seed).conversations(80))
    traces = [trace for run in runs for trace in run]
    expected = entrances.from_file(entrances.save(traces, "raw.jsonl"))
    assert len(expected) == len(runs)
    said = defaultdict(set)
    for rule, verdict in (pair for run in expected.values() for pair in run.items()):
        said[rule].add(verdict)
    # Otherwise a rule could agree everywhere by never being decided.
    assert [rule for rule, verdicts in said.items() if not {"pass", "fail"} <= verdicts] == []

    from_sdk, from_serve = entrances.through_sdk(traces), entrances.through_serve(traces)
    shuffled = random.Random(seed).sample(traces, len(traces))
    found = {
        "the SDK": entrances.on_roots(from_sdk),
        "serve": entrances.on_roots(from_serve),
        "grade": entrances.from_command("raw.jsonl"),
        "a redacted copy": entrances.from_file(
            entrances.redacted(entrances.save(shuffled, "mixed.jsonl"), "copy.jsonl")
        ),
        "a copy of the copy": entrances.from_file(entrances.redacted("copy.jsonl", "copy2.jsonl")),
        "the SDK's export": entrances.from_file(entrances.save([from_sdk], "sdk.jsonl")),
        "serve's export": entrances.from_file(entrances.save([from_serve], "serve.jsonl")),
    }
    for entrance, verdicts in found.items():
        assert by_rule(verdicts) == by_rule(expected), entrance


def test_shuffled_spans_on_three_hosts_get_the_same_verdicts(valkey):
    set_up("redacted")
    runs = list(Traffic(3).conversations(80))
    assert sum(len(run) > 1 for run in runs) > 10  # Loops whose calls are traces of their own.
    traces = [trace for run in runs for trace in run]
    expected = entrances.from_file(entrances.save(traces, "raw.jsonl"))
    forwarded, counted = entrances.through_replicas(traces, valkey.url, seed=3)
    assert by_rule(entrances.on_roots(forwarded)) == by_rule(expected)
    assert counted == len(runs)
    assert "Elm" not in repr(forwarded)


def test_one_server_orders_turns_by_their_own_times():
    set_up("none")
    traces = [run[0] for run in Traffic(4).conversations(30) if len(run) == 1]
    expected = entrances.from_file(entrances.save(traces, "raw.jsonl"))
    assert by_rule(entrances.on_roots(entrances.through_serve(traces[::-1]))) == by_rule(expected)


ONE_RULE = 'feature: shop\nredaction: {content: CONTENT}\nrubric: {r: {python: "rules:RULE", scope: session}}'


def two_refunds():
    traffic = Traffic(0)
    runs = [traffic.run(["refund"], **{_names.SESSION: "chat"}) for _ in range(2)]
    for call, _root in runs:
        call.attributes[_names.ARGUMENTS] = '{"amount": 100}'
    return runs


@pytest.mark.parametrize("rule", ["one_refund", "small_total"])
def test_a_copy_fails_where_its_original_does(rule):
    set_up("none", ONE_RULE.replace("RULE", rule))
    copy = entrances.redacted(entrances.save(two_refunds(), "raw.jsonl"), "copy.jsonl")
    assert list(entrances.from_file(copy).values()) == [{"r": "pass"}, {"r": "fail"}]


@pytest.mark.parametrize(("rule", "verdict"), [("one_refund", "fail"), ("small_total", "needs_review")])
def test_a_verdict_recorded_without_the_earlier_turns_is_not_believed_with_them(rule, verdict):
    set_up("none", ONE_RULE.replace("RULE", rule))
    copies = [
        entrances.redacted(entrances.save([run], "raw.jsonl"), f"{n}.jsonl") for n, run in enumerate(two_refunds())
    ]
    assert list(entrances.from_file(copies).values()) == [{"r": "pass"}, {"r": verdict}]
