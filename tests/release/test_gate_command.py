import json
import shutil
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright
from reporting import command
from support import ROOT, cli, program, shared

from evaltrace import _yaml
from evaltrace.contract import Contract, load
from evaltrace.release._readiness import readiness

EXAMPLE = ROOT / "examples/document_review"


def gate(baseline, candidate, contract, *options):
    return command("gate", "--baseline", baseline, "--candidate", candidate, "-c", contract, *options)


def tau2(domain, *options):
    files = (shared(f"data/public/tau2-bench/{domain}_gpt-4.1{build}.json.gz") for build in ("", "-sft"))
    return gate(*files, shared("contracts/telecom.yaml"), *options)


def test_the_telecom_fine_tune_solves_more_and_is_rejected():
    done = tau2("telecom", "--json")
    result = json.loads(done.stdout)
    assert (done.exit_code, result["decision"]) == (1, "reject")
    assert sorted(int(run["reason"].split()[0]) for run in result["checks"][0]["runs"]) == [73, 81, 97, 99]
    rows = {row["name"]: row for row in result["comparisons"]}
    assert [rows["reward"][side]["text"] for side in ("baseline", "candidate")] == ["6 of 20 (30%)", "14 of 20 (70%)"]
    assert (rows["reward"]["finding"], rows["cost"]["candidate"]) == ("better", None)
    shown = tau2("telecom").stdout
    assert "fails 4 of 20 runs" in shown and "14 of 20" in shown


def test_retail_shows_no_difference_in_reward():
    done = tau2("retail", "--markdown", "-")
    assert done.exit_code == 0 and "`accept_for_canary`" in done.stdout
    row = next(line for line in done.stdout.splitlines() if line.startswith("| reward | 18 of 21"))
    assert "19 of 21" in row and "no demonstrated difference" in row


def test_the_example_uses_every_key_and_all_of_it_is_decidable():
    assert set(_yaml.load(EXAMPLE / "contract.yaml").data) == set(Contract.model_fields)
    ready = readiness(load(EXAMPLE / "contract.yaml"))
    assert (ready.missing, ready.undecidable) == ((), ())


@pytest.fixture(scope="module")
def example(tmp_path_factory):
    folder = shutil.copytree(EXAMPLE, tmp_path_factory.mktemp("example") / "it", ignore=shutil.ignore_patterns(".*"))
    for build, code in (("baseline", 1), ("candidate", 0), ("leaky", 1)):
        done = cli("run", f"assistant.py:{build}", "-c", "contract.yaml", "--out", build, cwd=folder)
        assert done.returncode == code, done.stdout + done.stderr
    terms = _yaml.load(folder / "contract.yaml").data
    del terms["judge"], terms["human_review_policy"]["calibration"]
    (folder / "no_judge.yaml").write_text(json.dumps(terms))
    return folder


@pytest.mark.parametrize(
    ("build", "contract", "code", "decision", "deciding"),
    [
        ("leaky", "contract.yaml", 1, "reject", "own_tenant_only"),
        ("candidate", "contract.yaml", 3, "human_review", "agreement with people"),
        ("baseline", "no_judge.yaml", 1, "block_release", "risk_recall: >= 0.95 on critical slice"),
        ("candidate", "no_judge.yaml", 0, "accept_for_canary", "own_tenant_only"),
    ],
)
def test_the_example_reaches_each_decision(example, build, contract, code, decision, deciding):
    done = gate(example / "baseline", example / build, example / contract, "--json")
    result = json.loads(done.stdout)
    assert (done.exit_code, result["decision"], result["checks"][0]["name"]) == (code, decision, deciding)


def test_empty_and_cut_off_files_are_undecided_and_a_missing_one_is_bad_input(example):
    Path("empty.jsonl").touch()
    Path("cut.jsonl").write_bytes((example / "candidate/traces.jsonl").read_bytes() + b'{"resourceSpans": [')
    for candidate, code in (("empty.jsonl", 3), ("cut.jsonl", 3), ("missing.jsonl", 2)):
        done = gate(
            example / "baseline", candidate, example / "no_judge.yaml", "--html", "g.html", "--markdown", "g.md"
        )
        assert done.exit_code == code, done.output
    assert gate("empty.jsonl", "empty.jsonl", example / "no_judge.yaml", "--html", "g.html").exit_code == 3


def test_a_report_does_not_replace_an_input():
    Path("c.yaml").write_text("feature: shop")
    Path("runs.jsonl").touch()
    assert gate("runs.jsonl", "runs.jsonl", "c.yaml", "--html", "runs.jsonl").exit_code == 2
    assert gate("runs.jsonl", "runs.jsonl", "c.yaml", "--markdown", "c.yaml").exit_code == 2
    assert (Path("runs.jsonl").read_text(), Path("c.yaml").read_text()) == ("", "feature: shop")


def test_the_page_plots_differences_and_trace_text_stays_text():
    odd = "<img src=x onerror=alert(1)> | @all ada@example.com"
    for name, rewards in (("old.json", [1] * 12), ("new.json", [0] * 9 + [1] * 3)):
        talk = [{"role": "user", "content": "Hello"}, {"role": "assistant", "content": "Hello"}]
        runs = [
            {"task_id": f"{odd} {n}", "trial": 0, "reward": reward, "traj": talk} for n, reward in enumerate(rewards)
        ]
        Path(name).write_text(json.dumps(runs))
    Path("c.yaml").write_text("feature: shop\nquality_threshold: {reward: 0.9}")
    done = gate("old.json", "new.json", "c.yaml", "--html", "gate.html", "--markdown", "gate.md")
    markdown = Path("gate.md").read_text()
    assert all("ada@example.com" not in text for text in (done.stdout, markdown, Path("gate.html").read_text()))
    assert r"\<img src=x" in markdown and "@all" not in markdown

    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=program("chromium", "chromium-browser")).new_page()
        fetched = []
        page.on("request", lambda request: fetched.append(request.url))
        page.goto(Path("gate.html").resolve().as_uri())
        assert page.inner_text("h1").lower() == "block release"
        assert page.locator("img").count() == 0 and "<img src=x" in page.inner_text("#cases")
        plot = page.locator("#comparison tr.worse svg").first
        bar, zero = (plot.locator(part).bounding_box() for part in (".span", ".zero"))
        assert bar["width"] > 10 and bar["x"] + bar["width"] < zero["x"]
        page.set_viewport_size({"width": 390, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= 390
        edges = "cells => cells.map(cell => cell.getBoundingClientRect().right)"
        assert max(page.locator("#checks td, #comparison td").evaluate_all(edges)) <= 390
        assert len(fetched) == 1
