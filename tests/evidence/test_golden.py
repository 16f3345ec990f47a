import hashlib
import json
import shutil
from pathlib import Path

import chats
import pytest
from evidence_support import (
    CONTRACT,
    JUNIT,
    PARTS,
    as_json,
    command,
    prepare_golden,
    promote,
    run_id,
    spans,
    unpack_samples,
    write_contract,
    write_labels,
    write_traces,
)
from support import ROOT

GOLDEN = Path("evidence/golden")
RECORD, SEAL = GOLDEN / "case1/golden.json", GOLDEN / "seals/case1.json"


@pytest.fixture(autouse=True)
def parts(isolated):
    write_contract()
    prepare_golden()


def problems():
    code, report = as_json("golden", "verify")
    found = [problem for one in report["golden"] for problem in one["problems"]]
    assert code == bool(found)
    return found


def test_a_complete_run_is_promoted_once():
    assert command("golden", "verify").exit_code == 3
    assert promote().exit_code == 0
    record = json.loads(RECORD.read_text())
    assert set(record["files"]) == {"manifest.json", "evidence.json", "artifacts/answer.json", "verification/tests.xml"}
    assert record["files"]["artifacts/answer.json"] == hashlib.sha256(Path("answer.json").read_bytes()).hexdigest()
    assert json.loads((GOLDEN / "case1/evidence.json").read_text())["response"] == "We open at ten."
    assert "case1: intact, approved by first reader" in command("golden", "verify").stdout
    assert (promote(rationale="Second thoughts.").exit_code, json.loads(RECORD.read_text())) == (2, record)


@pytest.mark.parametrize(
    "change",
    [*({part: None} for part in PARTS), {"reviewer": "agent-model"}, {"reviewer": "TODO"}, {"rationale": " "}],
    ids=str,
)
def test_every_part_is_needed(change):
    done = promote(**change)
    assert (done.exit_code, GOLDEN.exists()) == (2, False)
    assert f"--{next(iter(change))} " in done.stderr


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda: write_traces("runs.jsonl", spans(1, tool="waive_fine")), "no_fines fails"),
        (lambda: write_contract(rubric={"cheap": {"budget": {"cost_usd": 1}}}), "cheap needs review"),
        (lambda: write_labels([(1, "overall", "fail", "second reader")]), "not handled properly"),
        (lambda: Path("tests.xml").write_text(JUNIT.replace("/>", "><failure/></testcase>")), "failed tests"),
        (lambda: Path("tests.xml").write_text('{"verdict": "fail"}'), "says fail"),
        (lambda: Path("tests.xml").write_text(" "), "is empty"),
        (lambda: Path("answer.json").write_text('"ada@example.com"', encoding="utf-16"), "would remove (email)"),
        (lambda: write_contract(proof={"artifacts": "answer.json"}), "in quarantine"),
    ],
)
def test_parts_that_speak_against_the_run_refuse_it(spoil, words):
    spoil()
    done = promote()
    assert (done.exit_code, words in done.stdout, GOLDEN.exists()) == (1, True, False), done.output


def test_a_rejected_run_is_not_promoted():
    assert (promote(decision="reject").exit_code, GOLDEN.exists()) == (1, False)


def test_the_snapshot_follows_the_redaction_policy():
    write_traces("runs.jsonl", spans(1, "Ask ada@example.com at ten."))
    promote(name="../../with content", rationale="Checked with ada@example.com")
    write_contract(redaction=CONTRACT["redaction"] | {"content": "none"})
    promote()
    assert "Ask [REDACTED:email] at ten." in (GOLDEN / "with-content/evidence.json").read_text()
    assert "at ten" not in (GOLDEN / "case1/evidence.json").read_text()
    assert not any(b"ada@" in file.read_bytes() for file in GOLDEN.rglob("*.json"))


def test_the_snapshot_holds_the_messages_with_the_calls_in_their_place():
    messages = [
        chats.user("When do you open?"),
        chats.says("Which branch?"),
        chats.user("Central. I am ada@example.com"),
        chats.asks(("c1", "opening_hours", {})),
        chats.answer("c1", "ten"),
        chats.says("At ten."),
    ]
    Path("runs.jsonl").write_text(json.dumps({"case": "case1", "messages": messages}))
    assert promote().exit_code == 0
    kept = json.loads((GOLDEN / "case1/evidence.json").read_text())["messages"]
    assert [(one["text"], one["steps_before"]) for one in kept[2:]] == [
        ("Central. I am [REDACTED:email]", 0),
        ("At ten.", 1),
    ]


def test_a_change_to_any_byte_of_any_file_is_found():
    promote()
    files = [file for file in (GOLDEN / "case1").rglob("*") if file.is_file()]
    assert len(files) == 5
    for file in files:
        original = file.read_bytes()
        file.write_bytes(original + b" ")
        assert problems() == [f"{file.relative_to(GOLDEN / 'case1')} was changed"]
        file.unlink()
        assert problems() == [f"{file.relative_to(GOLDEN / 'case1')} was removed"]
        file.write_bytes(original)
    assert problems() == []


@pytest.mark.parametrize(
    ("tamper", "words"),
    [
        (lambda: (GOLDEN / "case1/artifacts/.extra").write_text("x"), "was added"),
        (lambda: shutil.rmtree(GOLDEN / "case1"), "folder was removed"),
        (lambda: SEAL.unlink(), "no seal"),
        (lambda: SEAL.write_text("{"), "damaged"),
        (lambda: ((GOLDEN / "case1").rename(GOLDEN / "b"), SEAL.rename(SEAL.with_stem("b"))), "promoted as case1"),
    ],
)
def test_other_tampering_is_found(tamper, words):
    promote()
    tamper()
    assert words in " ".join(problems())


@pytest.mark.parametrize("signature", ["kept", "dropped"])
def test_with_a_key_even_recomputed_hashes_are_found(monkeypatch, signature):
    monkeypatch.setenv("EVALTRACE_GOLDEN_KEY", "a key for this test")
    promote()
    assert problems() == []
    RECORD.write_text(RECORD.read_text().replace("first reader", "other reader"))
    seal = json.loads(SEAL.read_text()) | {"sha256": hashlib.sha256(RECORD.read_bytes()).hexdigest()}
    SEAL.write_text(json.dumps(seal | ({"hmac": None} if signature == "dropped" else {})))
    assert problems() == ["it was not signed with this EVALTRACE_GOLDEN_KEY"]


def test_the_stored_sample_verifies_and_a_newer_one_is_refused():
    unpack_samples()
    assert problems() == []
    SEAL.write_text(json.dumps(json.loads(SEAL.read_text()) | {"schema": 2}))
    assert "Upgrade evaltrace" in command("golden", "verify").stderr


def test_a_run_whose_score_crashed_is_not_promoted():
    manifest = json.loads((ROOT / "tests/cases/samples/manifest.json").read_text())
    manifest["cases"][0]["trials"][0] |= {"runs": [run_id(1)], "output": "needs_review"}
    Path("manifest.json").write_text(json.dumps(manifest))
    done = promote(manifest=None)
    assert (done.exit_code, "a score of the output could not be had" in done.stdout) == (1, True)
