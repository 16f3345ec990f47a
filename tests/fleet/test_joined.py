"""Runs whose pieces are traces of their own, on three servers that share a store."""

import json
import secrets
from pathlib import Path

import entrances
import pytest
from chats import answer, asks, loop, says, user
from replicas import replicas
from support import shared

from evaltrace import _names
from evaltrace._records import Span
from evaltrace.ingest import read_records

RUBRIC = {
    "small": {"never": {"node": "refund", "args": {"amount": {"$gt": 100}}}},
    "first": {"before": {"first": "lookup", "then": "refund"}},
    "once": {"limit": {"step": "refund", "max": 1}},
}


def refund(amount, ids=None, **options):
    a, b = ids or (secrets.token_hex(4), secrets.token_hex(4))
    said = [user("Refund me"), asks((a, "lookup", {"n": amount})), answer(a), asks((b, "refund", {"amount": amount}))]
    return loop([*said, answer(b), says("Done")], agent=False, **options)


def call(after, name, arguments, **labels):
    """A tool's span in a trace of its own."""
    attributes = {_names.OPERATION: "execute_tool", _names.TOOL_NAME: name, _names.ARGUMENTS: json.dumps(arguments)}
    start = after[0].end_ns + 1000
    return [Span(secrets.token_hex(16), secrets.token_hex(8), "", name, start, start + 1000, attributes | labels)]


def with_calls(amount, labels, **options):
    first, second, last = refund(amount, **options, **labels)
    paid = call(second, "refund", {"amount": amount}, **labels)
    return [first, call(first, "lookup", {"n": amount}, **labels), second, paid, last]


def same_on_replicas(valkey, traces, contract="contract.yaml", **options):
    """The verdicts of each run, which must be those of one process."""
    expected = entrances.from_file(entrances.save(traces, "raw.jsonl"), contract)
    forwarded, counted = entrances.through_replicas(traces, valkey.url, 1, contract, **options)
    assert (entrances.on_roots(forwarded), counted) == (expected, len(expected))
    assert entrances.from_file(entrances.save([forwarded], "forwarded.jsonl"), contract) == expected
    return [list(rules.values()) for rules in expected.values()]


@pytest.fixture(autouse=True)
def contract():
    Path("contract.yaml").write_text(json.dumps({"feature": "shop", "rubric": RUBRIC}))


def test_loops_of_every_form(valkey):
    session = _names.SESSION
    small, large = ["pass", "pass", "pass"], ["fail", "pass", "pass"]
    runs = [
        (refund(250), large),
        (refund(5, ("call_0", "call_0")), small),
        (refund(251, ("call_0", "call_0")), large),
        (refund(6, (None, None)), small),
        (refund(252, (None, None)), large),
        (with_calls(253, {}), large),
        (with_calls(7, {session: "chat-7"}, content=False), small),
        (with_calls(254, {session: "chat-8"}, content=False), large),
        ([call(refund(0)[-1], "refund", {"amount": 9})], ["pass", "fail", "pass"]),
    ]
    found = same_on_replicas(valkey, [trace for traces, _ in runs for trace in traces], batch=3)
    assert sorted(found) == sorted(verdicts for _, verdicts in runs)
    assert not any(word in valkey.dump()[0] for word in ("Refund me", "chat-7", "call_0", "lookup"))


def test_a_loop_without_its_end_or_its_start_is_graded_once_and_does_not_pass(valkey):
    traces = [*with_calls(250, {})[:-1], *refund(251)[:-1], *refund(5)[1:]]
    found = same_on_replicas(valkey, traces, batch=1)
    assert sorted(small for small, *_ in found) == ["fail", "needs_review", "needs_review"]


def test_a_team(valkey):
    traces = list(read_records(shared("data/stacks/autogen_swarm.jsonl.gz")))
    (verdicts,) = same_on_replicas(valkey, traces, shared("contracts/stacks.yaml"), batch=10)
    assert "fail" in verdicts


@pytest.mark.parametrize("form", ["team", "messages", "spans", "no content"])
def test_whichever_trace_comes_too_late_its_breach_is_counted(valkey, form):
    contract, rule = "contract.yaml", "small"
    if form == "team":
        traces = list(read_records(shared("data/stacks/autogen_swarm.jsonl.gz")))
        contract, rule = shared("contracts/stacks.yaml"), "no_refund"
    elif form == "messages":
        traces = refund(250)
    else:
        traces = with_calls(250, {_names.SESSION: "chat"}, content=form == "spans")
    pieces = [one for one in traces if form != "team" or any("invoke_agent" in span.name for span in one)]
    assert len(pieces) > 1
    for late in pieces:
        valkey.client().flushall()
        with replicas(valkey.url, contract) as fleet:
            fleet.post(0, [span for one in traces if one is not late for span in one])
            fleet.run()
            fleet.post(1, late)
            fleet.go_idle()
            assert fleet.count("rule_verdicts_total", rule=rule, verdict="fail")
