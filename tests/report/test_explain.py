import json
from pathlib import Path

import chats
import pytest
from grading_support import agent, ours, trace
from reporting import command, contract, good, loses_a_span, refunds, traces

from evaltrace.run import RunRef


def explain(wanted, runs, *options, **keys):
    return command("explain", wanted, traces(*runs), "-c", contract(**keys), *options)


def test_it_prints_the_rule_the_path_and_the_bundle():
    spans = refunds(bundle__model_name="small-1", bundle__locale="en")
    result = explain(spans[0].trace_id, [good(), spans], bundle={"model_name": "small-2", "product": "Shop"})
    assert result.exit_code == 1
    assert "FAIL no_refund  never, hard, contract.yaml:" in result.stdout
    assert "start -> lookup -> >>refund<< -> handoff -> end" in result.stdout
    assert "model_name: small-1  (the contract now says small-2)" in result.stdout
    assert "product: not recorded  (the contract says Shop)" in result.stdout
    assert "unknown: model_version" in result.stdout
    assert [line.split()[1] for line in result.stdout.splitlines() if "<< no_refund" in line] == ["refund"]


@pytest.mark.parametrize(
    "form",
    [
        lambda root, step: str(RunRef(root.trace_id, root.span_id, "canary", "5")),
        lambda root, step: f" {root.trace_id.upper()} ",
        lambda root, step: root.trace_id[8:],
        lambda root, step: f"00-{root.trace_id}-{step.span_id}-01",
        lambda root, step: step.span_id,
        lambda root, step: "refunds",
    ],
)
def test_any_form_of_the_id_finds_the_run(form):
    spans = refunds()
    found = json.loads(explain(form(spans[-1], spans[1]), [spans], "--json").stdout)["runs"]
    assert [(one["case"], one["verdict"]) for one in found] == [("refunds", "fail")]


@pytest.mark.parametrize(("wanted", "code"), [("good", 0), ("lossy", 3), ("absent", 2), ("", 2)])
def test_the_exit_code_is_the_verdict_of_that_run_alone(wanted, code):
    assert explain(wanted, [good(), refunds(), loses_a_span()]).exit_code == code


def test_one_turn_says_how_to_see_the_others():
    turns = [trace(agent(attributes=ours(case=f"c{at}"), session="talk"), start=10 * at) for at in range(2)]
    assert "give its session as the id: talk" in " ".join(explain("c1", turns).stdout.split())
    whole = explain("talk", turns).stdout
    assert ("case c0" in whole, "case c1" in whole, "give its session" in whole) == (True, True, False)


def test_a_finding_names_the_earlier_step_that_it_rests_on():
    rule = {"order": {"never_after": {"first": "lookup", "then": "refund"}}}
    shown = explain("refunds", [refunds()], rubric=rule, graph={"nodes": ["lookup", "refund"]})
    assert "\n  see   the earlier step 1: lookup\n" in shown.stdout


def test_no_runs_is_undecided():
    assert explain("good", []).exit_code == 3


def test_it_prints_the_whole_conversation_or_says_how_to_see_it():
    messages = [
        chats.user("I want my **money**"),
        chats.says("Which **order**?\x1b[2J\n\n1. The first\n2. The last"),
        chats.user("The last. I am ada@example.com"),
        chats.asks(("c1", "refund", {"sum": 12})),
        chats.answer("c1"),
        chats.says("Done."),
    ]
    Path("talk.json").write_text(json.dumps({"case": "talk", "messages": messages}))
    shown = command("explain", "talk", "talk.json", "-c", contract(redaction={"content": "redacted"})).stdout
    parts = ["my **money**", "Which order?", "2. The last", "[REDACTED:email]", "step 1: refund  << no_refund", "Done."]
    assert sorted(parts, key=shown.index) == parts
    assert "\x1b" not in shown
    hidden = command("explain", "talk", "talk.json", "-c", contract()).stdout
    assert "`content: none`" in " ".join(hidden.split()) and "money" not in hidden
