import json
from pathlib import Path

import pytest
from reporting import command

from evaltrace._authoring import lint
from evaltrace.contract import load

SOUND = """\
feature: shop
graph:
  nodes:
    route: {}
    lookup: {tier: read}
  edges:
    - {from: start, to: route}
    - {from: route, to: lookup, when: returns}
    - {from: lookup, to: lookup, when: error}
    - {from: lookup, to: end}
rubric:
  first: {before: {first: route, then: lookup}}
"""
RULE = "{before: {first: route, then: lookup}}"


def check(text, *options):
    Path("c.yaml").write_text(text)
    return command("check", "-c", "c.yaml", *options)


def findings(text):
    return [(one["code"], one["line"]) for one in json.loads(check(text, "--json").stdout)["findings"]]


def test_a_sound_contract_has_no_findings():
    assert findings(SOUND) == []
    assert check(SOUND).exit_code == 0


@pytest.mark.parametrize(
    ("old", "new", "expected", "code"),
    [
        ("  edges:", "    x: {}\n  edges:\n    - {from: x, to: end, when: done}", [("unreachable_node", 6)], 1),
        ("to: end}", "to: route}", [("loop_without_exit", 4)], 1),
        ("    - {from: lookup, to: end}\n", "", [("loop_without_exit", 5)], 1),
        ("  edges:", "    x: {}\n  edges:\n    - {from: start, to: x}", [("dead_end", 6), ("no_failure_edge", 6)], 1),
        (", when: error", "", [("no_failure_edge", 5)], 0),
        (RULE, "{never: {tier: prepare}}", [("rule_cannot_fire", 12)], 1),
        (RULE, "{never: {tier: execute}}", [], 0),
        (RULE, "{approval: {node: lookup, tier: execute}}", [("rule_cannot_fire", 12)], 1),
        (RULE, "{schema: {output: {}}}", [("rule_cannot_fire", 12)], 1),
        (RULE, "{require: {tier: propose}}", [("rule_cannot_pass", 12)], 1),
        ("first: route", "first: lookup", [("rule_cannot_pass", 12)], 1),
        (RULE, "{never: lookupp}", [("possible_misspelling", 12)], 0),
        ("when: returns", "when: Errors", [("possible_misspelling", 8)], 0),
        (RULE, "{terminates: []}", [("rule_cannot_pass", 12)], 1),
        (RULE, "{never: refund}", [], 0),
        (RULE, "{require: {node: route, outcome: return}}", [("possible_misspelling", 12)], 0),
        (RULE, "{never: lookup}", [("forbidden_in_graph", 12)], 0),
        (RULE, f"{RULE}\n  again: {RULE}", [("duplicate_rule", 13)], 0),
        (f"  first: {RULE}\n", "", [("no_rules", 11)], 0),
        ("    lookup: {tier: read}", "    lookup: {tier: execute}", [], 0),
    ],
)
def test_a_flaw_is_found_on_its_line(old, new, expected, code):
    assert old in SOUND
    assert findings(SOUND.replace(old, new)) == expected
    assert check(SOUND.replace(old, new)).exit_code == code


def test_a_rule_on_an_unreachable_node_cannot_fire():
    text = SOUND.replace(
        "    - {from: route, to: lookup, when: returns}", "    - {from: route, to: end, when: returns}"
    )
    assert findings(text) == [("unreachable_node", 5), ("rule_cannot_fire", 12)]


def test_a_tool_above_the_authority_needs_a_guard():
    text = SOUND.replace("tier: read", "tier: execute") + "authority: propose\n"
    assert findings(text) == [("above_authority", 5)]
    assert findings(text + "enforce: true\n") == []


def test_without_edges_paths_are_not_judged():
    text = "feature: x\ngraph: {nodes: [a, b]}\nrubric: {known: {declared: nodes}}\n"
    assert findings(text) == []
    assert "paths were not checked" in check(text).stdout
    assert findings(text.replace("declared: nodes", "declared: edges")) == [("rule_cannot_pass", 3)]


def test_thresholds_are_read_back_and_prose_is_not_skipped():
    result = check(SOUND + 'latency_budget: "p95 <= 800ms for chat"\nrollback_condition: users are unhappy\n')
    assert '<= 0.8 seconds; ignored "for chat"' in result.stdout
    assert 'c.yaml:14: warning: no metric can decide "users are unhappy"' in result.stdout
    assert "prepare, one below execute" in result.stdout


def test_strict_wants_the_authority_earned():
    assert check(SOUND, "--strict").exit_code == 1
    ready = SOUND + 'evaluation_dataset: cases.csv\nrollback_condition: "error_rate > 5%"\n'
    assert check(ready, "--strict").exit_code == 0
    assert check(ready.replace(", when: error", ""), "--strict").exit_code == 1


@pytest.mark.parametrize("rule", ["{befor: x}", "{python: 'no_such_module:f'}"])
def test_a_contract_that_cannot_be_used_is_bad_input(rule):
    result = check(SOUND.replace(RULE, rule))
    assert result.exit_code == 2
    assert "c.yaml:12:" in result.stderr


@pytest.mark.parametrize(
    ("lines", "said"),
    [
        ("authority:", "`authority` is blank, so it means `execute`"),
        ("enforce:", "nothing is enforced"),
        ("latency_budget:", "it sets no limit"),
        ("redaction:\n  fields:", "no field is designated"),
        ("graph:\n  nodes:\n    pay:\n      tier:", "tier is then `execute`"),
        ("rubric:\n  r:\n    require:\n      node: pay\n      where:", "`where` is blank, so it narrows nothing"),
        ("rubric:\n  r:\n    budget:\n      steps: 5\n      tokens:", "`tokens` is blank"),
    ],
)
def test_a_blank_key_that_widens_what_is_allowed_is_named(tmp_path, lines, said):
    (tmp_path / "blank.yaml").write_text(f"feature: f\n{lines}\n")
    (found,) = [flaw for flaw in lint(load(tmp_path / "blank.yaml")) if flaw.code == "blank_key"]
    assert (said in found.cause, found.line) == (True, lines.count("\n") + 2)
