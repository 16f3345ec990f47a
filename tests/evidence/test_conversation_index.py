"""What a trace holds around a run: values that only an attribute designates, and earlier turns."""

import json
from pathlib import Path

import pytest
from click.testing import CliRunner
from evidence_support import (
    as_json,
    command,
    endpoint,
    judged_by,
    prepare_golden,
    promote,
    run_id,
    spans,
    write_contract,
    write_traces,
)
from msgspec.structs import replace

from evaltrace._records import STATUS_ERROR
from evaltrace.cli import main

SECRET = "9 Hidden Lane"
REDACTED = "It goes to [REDACTED:field]."
LOOKUP = {
    "name": "opening_hours",
    "status": "ok",
    "arguments": {"day": "Saturday"},
    "result": {"opens": "10:00", "closes": "14:00"},
}


@pytest.fixture
def server():
    with endpoint() as running:
        write_contract(judge=judged_by(running.url, repeats=1))
        prepare_golden()
        write_traces("runs.jsonl", spans(1, f"It goes to {SECRET}.", **{"user.address": SECRET}))
        yield running


def records(server):
    return [json.loads(request["messages"][1]["content"].partition("\n")[0]) for request in server.requests]


def turn(number, answer, session="talk", **fields):
    later = number * 10**10
    made = spans(number, answer, **{"gen_ai.conversation.id": session}, **fields)
    return [replace(span, start_ns=span.start_ns + later, end_ns=span.end_ns + later) for span in made]


@pytest.mark.parametrize("file", ["runs.jsonl", "-"])
def test_the_judge_never_gets_a_value_that_an_attribute_designates(server, file):
    done = CliRunner().invoke(main, ["judge", file, "-c", "contract.yaml"], input=Path("runs.jsonl").read_bytes())
    assert done.exit_code == 0
    assert [record["response"] for record in records(server)] == [REDACTED]


def test_nor_does_the_review_store(server):
    stored = Path(as_json("review", "runs.jsonl", "--sample", "100%")[1]["store"]).read_bytes()
    assert REDACTED.encode() in stored
    assert SECRET.encode() not in stored


def test_nor_does_a_golden_run(server):
    Path("said.txt").write_text(f"To {SECRET}")
    assert "said.txt holds what the filter would remove (field)" in promote(artifact="said.txt").stdout
    assert promote().exit_code == 0
    assert json.loads(Path("evidence/golden/case1/evidence.json").read_text())["response"] == REDACTED


def test_nor_does_a_regression_case(server):
    write_traces("runs.jsonl", spans(1, question=f"Send it to {SECRET}", tool="waive_fine", address=SECRET))
    options = ["--to", "field.jsonl", "--consent", "terms", "--purpose", "tests", "--retention", "2999-01-01"]
    done = command("cases", "add", run_id(1), "runs.jsonl", *options)
    assert (done.exit_code, Path("field.jsonl").exists()) == (2, False)
    assert "would hold personal data (field)" in done.stderr


def test_a_turn_is_judged_with_the_earlier_ones_of_its_own_conversation(server):
    write_traces(
        "runs.jsonl",
        turn(3, f"It goes to {SECRET}.", question="Send it, then."),
        turn(1, "We have it.", question="Do you have Emma?", address=SECRET),
        turn(2, "At ten.", session="another"),
    )
    command("judge", "runs.jsonl")
    assert {record["response"]: record.get("earlier_turns") for record in records(server)} == {
        "We have it.": None,
        "At ten.": None,
        REDACTED: [{"question": "Do you have Emma?", "steps": [LOOKUP], "response": "We have it."}],
    }


def test_a_golden_run_keeps_its_whole_conversation(server):
    write_traces("runs.jsonl", turn(2, "We have it.", result={"at": SECRET}), turn(3, "At ten.", address=SECRET))
    assert promote("case3").exit_code == 0
    [earlier] = json.loads(Path("evidence/golden/case3/evidence.json").read_text())["earlier"]
    assert (earlier["response"], earlier["steps"][0]["result"]) == ("We have it.", {"at": "[REDACTED:field]"})


def test_a_crash_is_not_blamed_on_the_redaction_policy(server):
    call, root = spans(1)
    attributes = {key: value for key, value in root.attributes.items() if key != "evaltrace.output"}
    write_traces("runs.jsonl", [call, replace(root, attributes=attributes, status=STATUS_ERROR)])
    [judgment] = as_json("judge", "runs.jsonl")[1]["judgments"]
    assert (judgment["verdict"], judgment["reason"]) == ("needs_review", "the run ended in an error, with no response")
