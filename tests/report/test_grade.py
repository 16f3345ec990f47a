import json
import os
import pty
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest
from grading_support import tool
from markdown_it import MarkdownIt
from reporting import command, contract, gives_up, good, grade, loses_a_span, refunds, run, traces
from support import cli, shared

from evaltrace.report._markdown import escape

EVERY_FILE = ("--html", "r.html", "--junit", "r.xml", "--markdown", "r.md")


def test_the_recorded_airline_runs_give_the_independent_counts():
    data, airline = shared("data/public/tau-bench/airline_gpt-4o.json.gz"), shared("contracts/airline.yaml")
    done = cli("grade", data, "-c", airline, "--json")
    report = json.loads(done.stdout)
    runs, steps = report["runs"], [step for one in report["runs"] for step in one["steps"]]
    failing = {rule: [one for one in runs if one["rules"][rule]["verdict"] == "fail"] for rule in report["rules"]}
    pairs = {(edge["from"], edge["to"]) for edge in report["observed_edges"]}

    assert (done.returncode, done.stderr) == (1, "")
    assert (len(runs), len(steps), sum(step["status"] == "error" for step in steps)) == (100, 577, 21)
    assert {rule: len(found) for rule, found in failing.items()} == {
        "known_tools": 0, "identify_first": 14, "no_blind_retry": 3, "bounded": 1,
    }  # fmt: skip
    assert sum(one["scores"]["reward"] == 1 for one in failing["identify_first"]) == 7
    assert (report["coverage"]["node"]["covered"], report["coverage"]["node"]["total"]) == (13, 14)
    assert len({pair for pair in pairs if not {"start", "end"} & set(pair)}) == 65
    assert command("grade", data, "-c", airline).stdout.count("\n  step  ") == 18


def test_a_failure_shows_its_rule_path_and_step():
    spans = refunds()
    result = grade([good(), spans])
    assert result.exit_code == 1
    assert "FAIL no_refund  case refunds\n  why   refund is forbidden" in result.stdout
    assert "start -> lookup -> >>refund<< -> handoff -> end" in result.stdout
    assert f"2 of 3: refund (ok), span {spans[1].span_id}" in result.stdout
    assert result.stdout.endswith("FAIL shop, 2 runs: 1 passed, 1 failed; 4 steps, 0 of them failed\n")


def test_a_long_path_keeps_the_offending_step_and_counts_the_rest():
    steps = [tool(f"step{n}") for n in range(40)]
    shown = grade([run("long", *steps[:20], tool("refund"), *steps[20:])]).stdout
    path = " ".join(shown[shown.index("  path") : shown.index("  step  ")].split())
    assert "step2 -> (13 more steps) -> step16" in path
    assert "step19 -> >>refund<< -> step20" in path
    assert path.endswith("(13 more steps) -> step37 -> step38 -> step39 -> end")


def test_overlapping_and_repeated_steps_read_as_such():
    steps = tool("lookup"), tool("lookup"), tool("handoff", when=(5, 8)), tool("refund", when=(6, 7))
    assert "start -> lookup x2 -> handoff + >>refund<< -> end" in grade([run("x", *steps)]).stdout


def test_missed_and_undeclared_edges_are_sentences():
    shown = grade([good()]).stdout
    assert "handoff never ran." in shown
    assert "No run went on to handoff after lookup failed: it never failed." in shown
    shown = grade([good(), gives_up()]).stdout
    assert "No run went on to handoff after lookup failed.\n" in shown
    assert "A run ended after lookup failed, 1 time." in shown


def test_scores_are_apart_from_the_path():
    runs = [good(score__reward=0.0), good(score__reward=0.5), refunds(score__reward=1.0)]
    report = json.loads(grade(runs, "--json").stdout)
    assert [one["verdict"] for one in report["runs"]] == ["pass", "pass", "fail"]
    assert report["scores"]["reward"] == {
        "all": {"runs": 3, "mean": 0.5}, "pass": {"runs": 2, "mean": 0.25}, "fail": {"runs": 1, "mean": 1.0},
    }  # fmt: skip
    assert ["reward", "3", "0.5", "0.25", "1"] in [line.split() for line in grade(runs).stdout.splitlines()]


def test_a_common_failure_does_not_crowd_out_a_rare_one():
    shown = grade([*(gives_up() for _ in range(5)), refunds()], "--show", "2").stdout
    assert (shown.count("FAIL outage"), shown.count("FAIL no_refund")) == (2, 1)
    assert "3 more findings" in shown


def keys_of(value, at=""):
    if isinstance(value, dict):
        return {path for key, item in value.items() for path in (f"{at}.{key}", *keys_of(item, f"{at}.{key}"))}
    return {path for item in value for path in keys_of(item, at)} if isinstance(value, list) else set()


def test_json_keeps_every_key_of_version_1():
    spans = gives_up("12", score__reward=1.0)
    report = json.loads(grade([spans], "--json", "--fail-under", "edge=20").stdout)
    (one,) = report["runs"]
    sample = json.loads(Path(__file__).with_name("grade_v1.json").read_text())

    assert keys_of(sample) <= keys_of(report)
    assert report["schema"] == sample["schema"]
    assert (one["case"], one["verdict"], one["completeness"], one["trace_id"]) == (
        "12",
        "fail",
        "assumed",
        spans[0].trace_id,
    )
    assert one["rules"]["outage"]["spans"] == [one["steps"][0]["id"]] == [spans[0].span_id]
    assert one["groups"] == {"scope": "pass"}
    assert {"from": "lookup", "to": "end", "when": "error", "count": 1} in report["observed_edges"]
    assert report["coverage"]["node"] == {"covered": 1, "total": 2, "percent": 50, "missing": ["handoff"]}
    assert report["coverage"]["schema_version"]["percent"] is None


@pytest.mark.parametrize(
    ("runs", "options", "code"),
    [
        ([good], [], 0),
        ([good, refunds], [], 1),
        ([good, loses_a_span], [], 3),
        ([loses_a_span, refunds], [], 1),
        ([], [], 3),
        ([], ["--fail-under", "edge=0"], 3),
        ([good], ["--fail-under", "edge=50"], 0),
        ([good], ["--fail-under", "edge=50.1"], 1),
        ([good], ["--fail-under", "node=50%, edge=60"], 1),
        ([good], ["--fail-under", "schema_version=0"], 1),
    ],
)
def test_every_output_agrees_with_the_exit_code(runs, options, code):
    result = grade([make() for make in runs], *options, "--json", *EVERY_FILE)
    verdict, suite = {0: "pass", 1: "fail", 3: "undecided"}[code], ElementTree.parse("r.xml").getroot()
    assert result.exit_code == code
    assert json.loads(result.stdout)["verdict"] == verdict
    assert Path("r.md").read_text().startswith(f"## shop: {verdict}\n")
    assert f"<title>shop: {verdict} " in Path("r.html").read_text()
    assert (suite.get("failures") != "0") == (code == 1)
    assert (suite.get("failures") == suite.get("errors") == "0") == (code == 0)


@pytest.mark.parametrize(
    ("floor", "fix"), [("egde=90", '"edge"'), ("90", "edge=90"), ("edge=101", "0 to 100"), ("edge=0.9", "edge=90")]
)
def test_a_bad_floor_is_explained(floor, fix):
    result = grade([good()], "--fail-under", floor)
    assert result.exit_code == 2
    assert fix in result.stderr


def test_a_cut_off_file_is_reported_graded_and_undecided():
    file = Path(traces(good()))
    file.write_bytes(file.read_bytes() + file.read_bytes()[:50])
    result = command("grade", file, "-c", contract(), "--json", "--junit", "r.xml")
    report = json.loads(result.stdout)
    assert (result.exit_code, report["summary"]["pass"], len(report["problems"])) == (3, 1, 1)
    assert "traces.jsonl:3" in result.stderr
    assert ElementTree.parse("r.xml").getroot().get("errors") == "1"


def test_bad_input_prints_no_half_document_and_keeps_the_old_report():
    Path("r.xml").write_text("old")
    Path("notes.txt").write_text("not a trace\n")
    result = command("grade", traces(good()), "notes.txt", "-c", contract(), "--json", "--junit", "r.xml")
    assert (result.exit_code, result.stdout, Path("r.xml").read_text()) == (2, "", "old")
    assert "notes.txt" in result.stderr


@pytest.mark.parametrize("target", ["traces.jsonl", "./contract.yaml"])
def test_a_report_never_replaces_an_input(target):
    result = grade([good()], "--html", target)
    assert result.exit_code == 2
    assert Path(target).read_text().startswith("{")


def test_a_folder_may_hold_other_json_but_not_an_unfinished_run_of_cases():
    traces(good())
    Path("package.json").write_text('{"name": "x"}')
    assert command("grade", ".", "-c", contract()).exit_code == 0
    keys = ("feature", "agent", "evaluator_version", "contract_hash", "dataset_hash", "started")
    manifest = {"format": "evaltrace.manifest", "schema": 1, "verdict": "not_run"} | dict.fromkeys(keys, "x")
    Path("manifest.json").write_text(json.dumps(manifest))
    result = command("grade", ".", "-c", contract())
    assert result.exit_code == 3
    assert "did not finish" in result.stdout


def test_junit_has_a_case_for_each_run_and_floor():
    grade([good(), refunds('<a href="x">&\x01'), loses_a_span()], "--junit", "out/r.xml", "--fail-under", "edge=100")
    cases = {case.get("name"): list(case) for case in ElementTree.parse("out/r.xml").iter("testcase")}
    (failure,) = cases['case <a href="x">&\ufffd']
    assert cases["case good"] == []
    assert (failure.tag, failure.get("message")) == ("failure", "fail: no_refund")
    assert ">>refund<<" in failure.text
    assert cases["case lossy"][0].tag == "error"
    assert "missing: lookup -> handoff when error" in cases["edge coverage is at least 100%"][0].text


@pytest.mark.parametrize(
    "text", ["a|b", "[x](y) ![i](z)", "<b>x</b>", "*a* _b_ `c` ~~d~~", "# h", "1. x", "- x", "a\\", "&amp;", "a_b_c"]
)
def test_text_stays_text_in_markdown(text):
    parser = MarkdownIt("commonmark").enable(["table", "strikethrough"])
    for source in (escape(text), f"| {escape(text)} |\n|---|"):
        (inline,) = [token for token in parser.parse(source) if token.type == "inline"]
        assert [(child.type, child.content) for child in inline.children] == [("text", text)]


def test_markdown_fits_in_a_comment_and_says_what_did_not():
    grade([refunds(f"{n} @team") for n in range(320)], "--markdown", "r.md", "--show", "1000")
    text = Path("r.md").read_text()
    assert 50_000 < len(text) < 65_536
    assert "| no_refund (hard, scope) | 0 | 320 |" in text
    assert f"{320 - text.count('**fail: no_refund**')} more findings" in text
    assert "@team" not in text


@pytest.mark.parametrize("content", ["none", "redacted"])
def test_no_output_holds_a_secret(content):
    secret, street = "SYNTHETIC_CARD_SENTINEL", "12 Quince Lane"
    steps = [
        tool("lookup", args={"address": street, "topic": "plain words"}, result="x" * 1990 + " ada@example.com"),
        tool(f"mail_{secret}", outcome=f"for {secret}", error=secret),
        tool("refund", args={"note": "y" * 285 + secret}, result=f"sent to {street}"),
    ]
    labels = {f"score__{secret}": 1.0, "slice__address": "9 Elm Row", "slice__who": "ada@example.com"}
    spans = run(f"{secret} of {street}", *steps, output=f"It goes to {street}", bundle__locale=secret, **labels)
    policy = {"content": content, "literals": [secret], "fields": ["address"]}
    outputs = [grade([spans], *EVERY_FILE, redaction=policy).output, grade([spans], "--json", redaction=policy).output]
    outputs += [Path(name).read_text() for name in EVERY_FILE[1::2]]
    for options in ([], ["--json"]):
        outputs.append(command("explain", spans[0].trace_id, "traces.jsonl", "-c", "contract.yaml", *options).output)

    for output in outputs:
        assert "REDACTED:literal" in output
        assert not [part for part in ("SYNTH", "Quince", "Elm Row", "ada@") if part in output]
    with_content = [2, 5] if content == "redacted" else []  # The page, and `explain` without --json.
    assert [index for index, output in enumerate(outputs) if "plain words" in output] == with_content


def test_trace_text_cannot_control_the_terminal():
    shown = grade([refunds("a\x1b[2J\nPASS shop [bold]b")]).stdout
    assert "case a\ufffd[2J PASS shop [bold]b" in shown


def test_a_terminal_gets_a_progress_bar_and_stdout_stays_json():
    ours, theirs = pty.openpty()
    arguments = [sys.executable, "-m", "evaltrace", "grade", traces(good()), "-c", contract(), "--json"]
    done = subprocess.run(
        arguments, stdout=subprocess.PIPE, stderr=theirs, env=os.environ | {"TERM": "xterm"}, check=True
    )
    drawn = os.read(ours, 1 << 16)
    os.close(ours)
    os.close(theirs)
    assert b"Reading traces" in drawn
    assert json.loads(done.stdout)["verdict"] == "pass"


def test_what_a_python_rule_prints_stays_out_of_the_json():
    Path("chatty_rule.py").write_text("def check(run):\n    print('debugging')\n    return True\n")
    result = command("grade", traces(good()), "-c", contract(rubric={"own": {"python": "chatty_rule:check"}}), "--json")
    assert (json.loads(result.stdout)["verdict"], result.stderr) == ("pass", "debugging\n")
