from pathlib import Path

import pytest
from evidence_support import (
    as_json,
    by_answer,
    command,
    endpoint,
    judged_by,
    run_id,
    spans,
    unpack_samples,
    verdict,
    write_contract,
    write_labels,
    write_traces,
)

from evaltrace._evidence._labels import read_findings, read_labels
from evaltrace._judge._calibration import agreement, calibration
from evaltrace._judge._results import read_judgments, with_judgments
from evaltrace.contract import load
from evaltrace.contract._evaluation import CalibrationBar
from evaltrace.run import Graded, Run, Verdict

JUDGMENTS = Path("evidence/judgments.jsonl")


@pytest.fixture
def server():
    with endpoint() as running:
        write_contract(judge=judged_by(running.url))
        write_traces("runs.jsonl", spans(1), spans(2, "We never open."), spans(3, "At ten, perhaps."))
        yield running


def test_the_command_reports_each_verdict_and_saves_it(server):
    code, report = as_json("judge", "runs.jsonl")
    assert code == 1
    assert [(j["run"], j["verdict"], j["score"]) for j in report["judgments"]] == [
        (run_id(1), "pass", 1), (run_id(2), "fail", 0), (run_id(3), "needs_review", None),
    ]  # fmt: skip
    assert report["criteria"]["helpful"]["mean_score"] == 0.5  # The unsure one is not a zero.
    assert len(read_judgments(load("contract.yaml"))) == 3
    assert "helpful, case case3: judge-model is unsure (confidence 0.3)" in command("judge", "runs.jsonl").stdout


def test_exit_codes(server):
    Path("empty.jsonl").touch()
    assert command("judge", write_traces("good.jsonl", spans(1))).exit_code == 0
    assert command("judge", write_traces("unsure.jsonl", spans(3, "perhaps"))).exit_code == 3
    assert command("judge", "empty.jsonl").exit_code == 3
    assert command("judge", "runs.jsonl", "--url", "localhost:1").exit_code == 2
    assert command("judge", "runs.jsonl", "--sample", "5").exit_code == 2
    write_contract()
    assert "declares no judge" in command("judge", "runs.jsonl").stderr


def test_a_result_is_asked_for_once_unless_it_was_an_outage_or_the_setup_changed(server):
    server.answer = lambda request: (404, {}, "") if b"never" in request["raw"] else by_answer(request)
    command("judge", "runs.jsonl", "runs.jsonl")
    server.answer = by_answer
    server.requests.clear()
    assert as_json("judge", "runs.jsonl")[1]["reused"] == 2
    assert [b"never" in request["raw"] for request in server.requests] == [True, True]
    assert as_json("judge", "runs.jsonl", "--again")[1]["reused"] == 0
    write_contract(judge=judged_by(server.url, criteria={"helpful": "Is it kind?"}))
    assert read_judgments(load("contract.yaml")) == {}


def test_a_case_gives_its_ground_truth(server):
    Path("cases.csv").write_text("id,input,expected\ncase1,When?,Ten sharp\n")
    write_contract(judge=judged_by(server.url), evaluation_dataset="cases.csv")
    command("judge", "runs.jsonl")
    assert sum(b"Ten sharp" in request["raw"] for request in server.requests) == 2


def test_a_write_cut_short_loses_only_itself(server):
    command("judge", "runs.jsonl")
    JUDGMENTS.write_bytes(JUDGMENTS.read_bytes()[:-40])
    assert as_json("judge", "runs.jsonl")[1]["reused"] == 2
    assert len(read_judgments(load("contract.yaml"))) == 3


@pytest.mark.parametrize(("line", "words"), [("<<<<<<< HEAD", "not a judgment"), ('{"schema": 2}', "Upgrade")])
def test_a_damaged_or_newer_file_is_refused_untouched(server, line, words):
    JUDGMENTS.parent.mkdir()
    JUDGMENTS.write_text(f"\n{line}\n")
    done = command("judge", "runs.jsonl")
    assert (done.exit_code, JUDGMENTS.read_text()) == (2, f"\n{line}\n")
    assert "judgments.jsonl:2" in done.stderr
    assert words in done.stderr


def test_people_outrank_the_judge_and_settle_doubts_but_not_failures(server):
    command("judge", "runs.jsonl")
    rules = {1: "fail", 2: "needs_review", 3: "pass"}
    runs = [Graded(run=Run(id=run_id(n)), rules={"no_fines": Verdict(rule)}) for n, rule in rules.items()]

    def outcome():
        return [(g.verdict, g.run.scores.get("helpful")) for g in with_judgments(runs, load("contract.yaml"))]

    assert outcome() == [("fail", 1), ("needs_review", 0), ("needs_review", None)]
    write_labels([(n, "rule:no_fines", "pass", "first reader") for n in (1, 2)], "rules.csv")
    write_labels([(1, "helpful", 2, "first reader"), (3, "helpful", 4, "first reader")])
    assert outcome() == [("fail", 0.25), ("pass", 0), ("pass", 0.75)]


def test_agreement_figures():
    # A textbook table: 70% observed agreement, 50% by chance.
    pairs = [("pass", "pass")] * 20 + [("pass", "fail")] * 5 + [("fail", "pass")] * 10 + [("fail", "fail")] * 15
    found = agreement("q", [*pairs, ("needs_review", "pass"), (None, "fail")], CalibrationBar())
    assert (found.labels, found.agreement, found.kappa, found.interval) == (50, 0.7, 0.4, (0.5625, 0.809))
    assert (found.false_passes, found.false_fails, found.undecided, found.state) == (5, 10, 2, "failed")
    assert agreement("q", pairs, CalibrationBar(min_agreement=0.7, min_kappa=0.4)).state == "done"


def test_a_judge_that_always_passes_is_never_calibrated():
    assert agreement("q", [("pass", "pass")] * 99, CalibrationBar()).state == "pending"
    assert agreement("q", [("pass", "pass")] * 95 + [("pass", "fail")] * 5, CalibrationBar()).state == "failed"


def test_labels_calibrate_the_judge_until_it_changes(server):
    policy = {"calibration": {"min_labels": 2}}
    write_contract(judge=judged_by(server.url), human_review_policy=policy)
    command("judge", "runs.jsonl")
    assert command("judge", "--calibration").exit_code == 3
    write_labels([(1, "helpful", "fail", "first reader"), (2, "helpful", "pass", "first reader")])
    assert command("judge", "--calibration").exit_code == 1
    write_labels([(1, "helpful", 5, "first reader"), (2, "helpful", "no", "first reader")])
    done = command("judge", "--calibration")
    assert (done.exit_code, "agrees with people on 2 of 2 runs, kappa 1.00" in done.stdout) == (0, True)
    write_contract(judge=judged_by(server.url, model="newer-judge"), human_review_policy=policy)
    assert calibration(load("contract.yaml")).state == "pending"


def test_the_gate_waits_for_calibration_and_for_an_unsure_judge(server):
    write_contract(
        judge=judged_by(server.url),
        human_review_policy={"calibration": {"min_labels": 2}},
        quality_threshold={"helpful": ">= 0.9"},
    )
    answers = {1: "We never open.", 41: "At ten, perhaps."}
    for name, first in (("old.jsonl", 1), ("new.jsonl", 41)):
        runs = [spans(first + n, answers.get(first + n, "At ten."), **{"evaltrace.case": str(n)}) for n in range(40)]
        write_traces(name, *runs)
    command("judge", "old.jsonl", "new.jsonl")

    def decision(baseline="old.jsonl", candidate="new.jsonl"):
        return as_json("gate", "--baseline", baseline, "--candidate", candidate)[1]["decision"]

    write_labels([(41, "helpful", 5, "first reader")], "unsure.csv")
    assert decision() == "human_review"
    write_labels([(1, "helpful", 1, "first reader"), (2, "helpful", 5, "first reader")])
    assert decision() == "accept_for_canary"
    Path("evidence/labels/unsure.csv").unlink()
    assert decision() == "human_review"
    server.answer = lambda request: verdict(4) if b"Soon" in request["raw"] else by_answer(request)
    command(
        "judge", write_traces("worse.jsonl", *(spans(100 + n, "Soon", **{"evaltrace.case": str(n)}) for n in range(40)))
    )
    assert decision(candidate="worse.jsonl") == "block_release"


def test_prose_alone_asks_for_no_calibration():
    assert calibration(load({"feature": "x", "human_review_policy": "A lawyer signs."})).state == "not_required"
    assert calibration(load({"feature": "x", "human_review_policy": {"calibration": True}})).state == "pending"


def test_most_reviewers_decide_and_a_later_answer_replaces_an_earlier(server):
    write_labels(
        [
            (1, "helpful", 5, "reader a"), (1, "helpful", 4, "reader b"), (1, "helpful", 1, "reader c"),
            (2, "helpful", 5, "reader a"), (2, "helpful", 1, "reader b"), (2, "helpful", "unsure", "reader c"),
            (3, "helpful", 5, "reader a"), (3, "helpful", 2, "Reader  A"), (4, "helpful", "", ""),
        ]
    )  # fmt: skip
    found = {run: (f.verdict, f.score) for (run, _), f in read_findings(load("contract.yaml")).items()}
    assert found == {run_id(1): ("pass", 0.875), run_id(3): ("fail", 0.25)}


def test_labels_as_a_spreadsheet_saves_them(server):
    write_labels([])
    text = (
        f"Labels, March\r\n\r\nReviewer;Run ID;Criterion;Answer;Team\r\n;;;;\r\nreader a;{run_id(1)};Helpful;4,5;x\r\n"
    )
    Path("evidence/labels/people.csv").write_text(text, encoding="utf-16", newline="")
    assert read_findings(load("contract.yaml"))[run_id(1), "helpful"].score == 0.875


@pytest.mark.parametrize(
    ("row", "words"),
    [
        (("helpfull", 5, "reader a"), 'Did you mean "helpful"?'),
        (("helpful", 6, "reader a"), "a number from 1 to 5"),
        (("overall", 5, "reader a"), "Write pass, fail or unsure."),
        *((("helpful", 5, name), "does not name a person") for name in ("", "TBD", "judge-model", "GPT-5", "ci[bot]")),
    ],
)
def test_a_bad_label_names_its_line(server, row, words):
    write_labels([(1, *row)])
    done = command("judge", "--calibration")
    assert done.exit_code == 2
    assert "people.csv:2" in done.stderr
    assert words in done.stderr


def test_stored_samples_still_open():
    unpack_samples()
    contract = load("contract.yaml")
    assert [one.verdict for _, one in sorted(read_judgments(contract).items())] == ["pass", "fail", "needs_review"]
    assert [(one.question, one.answer) for one in read_labels(contract)] == [("overall", "pass"), ("helpful", "4")]
