"""Recordings of real stacks, each with a plain run and a streamed one. samples/record.py makes them."""

import json
from pathlib import Path

import entrances
import pytest
from grading_support import contract_of, grade_file, path
from live_support import CONTRACT, PATH, facts
from model_mock import ANSWER, QUESTION, REFUND

from evaltrace.contract import load
from evaltrace.ingest import read_records

SAMPLES = Path(__file__).with_name("samples")
# The agent that made the refund.
AGENTS = {
    "bedrock": None, "google_genai": None, "google_genai_automatic": None, "haystack_own": "haystack.agent",
    "langchain": "shop", "litellm": None, "openai_agents": "billing", "openllmetry_chat": None,
    "openllmetry_responses": None, "semantic_kernel": "shop", "smolagents": "shop", "vercel": "shop",
}  # fmt: skip


def graded(name):
    """The runs, which must be graded alike from a copy without content, and in process."""
    contract, raw = load(CONTRACT), SAMPLES / f"{name}.jsonl.gz"
    runs = grade_file(raw, contract)
    exported = entrances.through_sdk(list(read_records(raw)), contract)
    for file in (entrances.copied(raw, "copy.jsonl", contract), entrances.save([exported], "export.jsonl")):
        assert [facts(one) for one in grade_file(file, contract)] == [facts(one) for one in runs]
        assert not any(text in Path(file).read_text() for text in (QUESTION, ANSWER, "ada@example.com"))
    live = [list(rules.values()) for rules in entrances.on_roots(exported).values()]
    assert live == [facts(one)[1] for one in runs]
    return runs


@pytest.mark.parametrize("name", AGENTS)
def test_each_call_and_each_message_shows_once(name):
    plain, streamed = graded(name)
    for one in (plain, streamed):
        steps, verdicts, gap, _ = facts(one)
        assert sorted(step for step in steps if step != "handoff to billing") == sorted(PATH)
        assert (verdicts, gap) == (["fail", "fail", "pass"], None)
        assert (json.loads(one.run.steps[-1].arguments), one.run.steps[-1].agent) == (REFUND[1], AGENTS[name])
        assert [said.text for said in one.run.messages if said.role != "system"] == [QUESTION, ANSWER]


def test_anthropics_own_spans_show_the_calls():
    found = [([step.name for step in one.run.steps], facts(one)[1:]) for one in graded("anthropic_own")]
    assert found == [([name.partition(":")[0] for name in PATH], (["fail", "fail", "pass"], None, 180))] * 2


def test_an_instrumentor_that_hides_an_agents_calls_gives_no_pass():
    assert [(one.verdict, "Agent.run" in one.run.gap) for one in graded("haystack")] == [("needs_review", True)] * 2


@pytest.mark.parametrize("name", ["store-issue_refund", "store-issue_*"])
def test_a_contract_may_use_the_name_with_the_plugins(name):
    one, _ = grade_file(SAMPLES / "semantic_kernel.jsonl.gz", contract_of({"never": name}))
    assert (one.verdict, path(one.run)[-1]) == ("fail", "store-issue_refund")
