import codecs
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import ROOT, shared

from evaltrace._authoring._lint import SEVERITIES
from evaltrace._errors import ContractError
from evaltrace.contract import Contract, load
from evaltrace.contract._graph import GraphEdge, Node

GOOD = """\
feature: café
graph:
  nodes:
    lookup: {tier: read}
    handoff: {tier: propose}
  edges:
    - {from: start, to: lookup}
    - {from: lookup, to: handoff, when: error}
rubric:
  first: {before: {first: lookup, then: handoff}}
"""


def loaded(content):
    Path("c.yaml").write_bytes(content.encode() if isinstance(content, str) else content)
    return load("c.yaml")


def refusal(content):
    with pytest.raises(ContractError) as caught:
        loaded(content)
    return caught.value


@pytest.mark.parametrize(
    ("old", "new", "line", "cause", "fix"),
    [
        ("rubric:", "rubrik:", 9, 'unknown key "rubrik"', '"rubric"'),
        ("{tier: read}", "{teir: read}", 4, 'unknown key "teir"', '"tier"'),
        ("{tier: read}", "{tier: raed}", 4, '"raed"', '"read"'),
        ("to: lookup}", "to: lokup}", 7, '"lokup" is not listed', '"lookup"'),
        ("then: handoff", "then: handof", 10, '"handof" is not listed', '"handoff"'),
        ("then: handoff", "then: {node: handoff, status: eror}", 10, '"eror"', '"error"'),
        ("{before:", "{befor:", 10, 'unknown key "befor"', '"before"'),
        (", then: handoff", "", 10, "`then` is missing", "Add it"),
        ("    handoff: {", "    lookup: {", 5, 'duplicate key "lookup"', "line 4"),
        ("    handoff: {", "    end: {}\n    handoff: {", 5, '"end" is built in', "Remove it"),
        ("rubric:", "    - {from: start, to: lookup}\nrubric:", 9, "listed twice", "Remove one"),
        ("{before:", "{never: refund, before:", 10, "holds 2 rules", "id of its own"),
        ("{before: {first: lookup, then: handoff}}", "{hard: true}", 10, "holds no rule", "never"),
        ("{before: {first: lookup, then: handoff}}", "{budget: {steps: many}}", 10, "`steps`", "whole number"),
        ("{before: {first: lookup, then: handoff}}", "{budget: {steps: -1}}", 10, "`steps`", "0"),
        ("feature: café", "owner: me", 1, "`feature` is missing", "Add it"),
        ("feature: café", "feature: x\nversion: 2\nnovelty: 1", 2, "version 1 only", "upgrade"),
        ("    lookup: {", "\tlookup: {", 4, "not valid YAML", "spaces"),
        ("feature: café", "feature: !secret x", 1, "tags are not supported", "quotes"),
        ("rubric:", "redaction: {patterns: {id: '(?<=a)b'}}\nrubric:", 9, "not an RE2 pattern", "lookarounds"),
    ],
)
def test_a_mistake_is_named_with_its_line_and_fix(old, new, line, cause, fix):
    assert GOOD.count(old) == 1
    error = refusal(GOOD.replace(old, new))
    assert str(error).startswith(f"c.yaml:{line}: ")
    assert cause in error.cause
    assert fix in error.fix


def test_several_mistakes_are_reported_together():
    message = str(refusal(GOOD.replace("tier: read", "tier: raed").replace("{before:", "{befor:")))
    assert "c.yaml:4:" in message
    assert "c.yaml:10:" in message


@pytest.mark.parametrize("content", ["", "# nothing\n", "- feature: x\n", "words\n", b"\x89PNG\r\n\x1a\n\0\xff"])
def test_a_file_that_is_no_contract_is_refused(content):
    error = refusal(content)
    assert error.file == "c.yaml"
    assert error.fix


@pytest.mark.parametrize("path", ["absent.yaml", "."])
def test_an_unreadable_path_is_named(path):
    with pytest.raises(ContractError, match="cannot read it") as caught:
        load(path)
    assert caught.value.file == path


@pytest.mark.parametrize(
    "content",
    [
        codecs.BOM_UTF8 + GOOD.encode(),
        GOOD.encode("utf-16"),
        GOOD.encode("utf-16-be"),
        GOOD.replace("\n", "\r\n"),
        GOOD.replace("\n", "  \n\n").rstrip(),
        f"---\n# A comment.\n{GOOD}...\n",
        f"{GOOD}version: 1\nenforce: false\nredaction:\n",
    ],
)
def test_the_way_it_was_saved_makes_no_difference(content):
    assert loaded(content).hash == loaded(GOOD).hash


def test_a_changed_rule_changes_the_hash():
    assert loaded(GOOD.replace("{before:", "{hard: true, before:")).hash != loaded(GOOD).hash


def test_words_and_numbers_keep_their_spelling():
    contract = loaded("feature: no\ngraph: {nodes: {on: {schema_versions: [1.10, 007, 2026-01-02]}}}")
    assert contract.feature == "no"
    assert contract.graph.nodes["on"].schema_versions == ("1.10", "007", "2026-01-02")


def test_never_may_name_a_tool_that_the_graph_lacks():
    assert loaded(f"{GOOD}  no_refund: {{never: refund}}").rubric["no_refund"].never.node == ("refund",)


def test_a_refused_literal_is_not_quoted():
    assert "zq9" not in str(refusal("feature: x\nredaction: {literals: [zq9]}"))


@pytest.mark.parametrize(
    ("content", "limit"),
    [
        ("feature: x\n#" + "x" * (1 << 20), "1,048,576 bytes"),
        ("feature: " + "[" * 60 + "]" * 60, "40 levels"),
        ("feature: &a [*a]", "40 levels"),
        ("a0: &a0 x\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(12)), "200,000 values"),
    ],
    ids=["size", "depth", "cycle", "aliases"],
)
def test_limits_are_stated(content, limit):
    assert limit in refusal(content).cause


@settings(max_examples=150)
@given(st.integers(0, len(GOOD)), st.integers(0, 12), st.text("{}[]:,-&*!|>'\"#?%@ \n\t1a.", max_size=4))
def test_any_slip_of_the_hand_loads_or_is_explained(at, removed, typed):
    try:
        assert loaded(GOOD[:at] + typed + GOOD[at + removed :]).feature
    except ContractError as error:
        assert error.file == "c.yaml"
        assert error.place >= 1
        assert error.fix


@pytest.mark.parametrize("name", ["airline", "support", "telecom"])
def test_the_contracts_of_the_recorded_data_load(name):
    assert load(shared(f"contracts/{name}.yaml")).feature.endswith("support")


def test_the_reference_names_every_key():
    page = (ROOT / "docs/contract.md").read_text()
    keys = [field.alias or name for model in (Contract, Node, GraphEdge) for name, field in model.model_fields.items()]
    assert [key for key in [*keys, *SEVERITIES] if f"`{key}`" not in page] == []


@pytest.mark.parametrize(
    ("rule", "fix"),
    [
        ('never: ""', "Give a name"),
        ('never: {node: pay, args: {amount: ">= 100"}}', "{$gte: 100}"),
        ("never: [{node: pay, status: error}, look]", "one mapping"),
        ("idempotent: true", "{tier: execute}"),
        ("evidence: required", "Write `true`."),
        ("recovers: pay", "`effects` or `failure`"),
    ],
)
def test_a_rule_that_would_not_mean_what_it_says_is_refused(rule, fix):
    assert fix in refusal(f"feature: x\nrubric:\n  rule: {{{rule}}}").fix


def test_text_that_looks_like_a_comparison_can_still_be_matched():
    assert loaded('feature: x\nrubric: {rule: {never: {args: {a: {$eq: "> 1"}, b: {$contains: "> 1"}}}}}').rubric
