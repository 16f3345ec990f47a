"""What a release stored opens whole, and what it printed is still printed."""

import contextlib
import csv
import hashlib
import json
import re
import shutil
import sqlite3
from pathlib import Path

import msgspec
import pytest
from prometheus_client import CollectorRegistry
from released import recording, rig
from support import ROOT, cli, eventually, run_python

import evaltrace
from evaltrace._evidence._labels import read_labels
from evaltrace._judge._results import read_judgments
from evaltrace._review._golden_store import verify
from evaltrace._review._store import Store
from evaltrace.contract import load
from evaltrace.datasets._ledger import Ledger
from evaltrace.datasets._manifest import read_manifest
from evaltrace.monitors._reference import read as read_reference
from evaltrace.release._state import read_state

RELEASES = sorted((rig.HERE / "samples").iterdir())
# Each format as docs/compatibility.md names it, and its samples.
FORMATS = {
    "contracts": recording.CONTRACTS,
    "case files in yaml": ["cases.yaml"],
    "exported spans": recording.SPANS,
    "run ids": ["run-ids.json"],
    "spool files": ["spool/*/*/*.batch"],
    "run manifests and journals": ["runs/manifest.json", "runs/.journal.jsonl"],
    "the exposure ledger": ["exposure.jsonl"],
    "judgments": ["evidence/judgments.jsonl"],
    "labels": ["evidence/labels/*.csv"],
    "drift references": ["reference.json"],
    "rollout state and its log": ["rollout.json", "rollout.json.log"],
    "golden runs": ["evidence/golden/*/golden.json", "evidence/golden/seals/*.json"],
    "the review store": ["review.sqlite"],
    "verify's receipt": ["evidence/verify.json", "outputs.json"],
    "each command's `--json`": ["outputs.json"],
}


@pytest.fixture(scope="module", params=RELEASES, ids=lambda folder: folder.name)
def release(request):
    return request.param


@pytest.fixture
def contract(release, tmp_path):
    """The test runs in a copy of the samples, and this is their contract."""
    shutil.copytree(release, tmp_path, dirs_exist_ok=True)
    return load("contract.yaml")


@pytest.fixture(scope="module")
def printed(release):
    done = run_python("-m", "released.recording", release, cwd=rig.HERE.parent)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def document(path):
    return json.loads(Path(path).read_text())


def lines(path):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


def lost(stored, read, path=""):
    """Where `read` lacks or changes something of `stored`. It may have more keys."""
    if isinstance(stored, dict) and isinstance(read, dict):
        gone = [f"{path}.{key} is gone" for key in stored if key not in read]
        return gone + [one for key in stored if key in read for one in lost(stored[key], read[key], f"{path}.{key}")]
    if isinstance(stored, list) and isinstance(read, list) and len(stored) == len(read):
        return [one for at, pair in enumerate(zip(stored, read, strict=True)) for one in lost(*pair, f"{path}[{at}]")]
    return [] if stored == read else [f"{path} was {stored!r}, and is {read!r}"]


def assert_whole(stored, read):
    assert stored  # Otherwise an empty sample would pass.
    assert lost(stored, json.loads(msgspec.json.encode(read))) == []


def test_a_lost_key_row_or_value_is_noticed_and_a_new_key_is_not():
    stored = {"rows": [{"a": 1}, {"a": 2}]}
    assert lost(stored, {"rows": [{"a": 1, "b": 0}, {"a": 2}], "more": 0}) == []
    assert lost(stored, {"rows": [{}, {"a": 3}]}) == [".rows[0].a is gone", ".rows[1].a was 2, and is 3"]
    assert len(lost(stored, {"rows": [{"a": 1}]})) == 1


def test_every_documented_format_has_a_sample():
    table = (ROOT / "docs/compatibility.md").read_text().partition("## Stored formats")[2].partition("\n## ")[0]
    rows = re.findall(r"^\| (.+?) \|", table, re.MULTILINE)[1:]
    assert {name for row in rows for name in re.split(r", (?:and )?", row.lower())} == FORMATS.keys()
    patterns = [pattern for samples in FORMATS.values() for pattern in samples]
    assert [one for one in patterns if not any(any(release.glob(one)) for release in RELEASES)] == []


def test_every_command_with_json_has_a_sample(release):
    offered = document(rig.HERE / f"surface-{release.name}.json")["commands"]
    with_json = {name.removeprefix("evaltrace ").removesuffix(" --json") for name in offered if name.endswith("--json")}
    assert with_json
    assert with_json <= document(release / "outputs.json").keys()


def test_no_sample_holds_a_path_of_the_machine_that_made_it(release):
    files = [path for path in release.rglob("*") if path.is_file()]
    assert [path.name for path in files if re.search(rb"/(tmp|home|root|Users|var)/|\.venv", path.read_bytes())] == []


@pytest.mark.parametrize("name", [*recording.CONTRACTS, "cases.yaml", *recording.SPANS])
def test_contracts_cases_and_spans_read_as_they_did(release, name):
    assert_whole(document(release / "as-read.json")[name], recording.as_read(release)[name])


def test_feedback_on_a_run_id_finds_its_run_variant_and_stage(contract):
    ids, registry = document("run-ids.json"), CollectorRegistry()
    evaltrace.configure(contract, exporters=["feedback.jsonl"], registry=registry, judge=False, variant="shadow")
    for run_id in ids:
        evaltrace.feedback(run_id, "overridden")
    assert evaltrace.flush()

    spans = rig.spans_in(Path("feedback.jsonl").read_text())
    assert [[span["traceId"], span["parentSpanId"]] for span in spans] == [run_id.split("_")[1:3] for run_id in ids]
    samples = [sample for family in registry.collect() for sample in family.samples if sample.value]
    counted = [one.labels for one in samples if one.name == "evaltrace_conversation_failures_total"]
    assert {(one["variant"], one["stage"]) for one in counted} == {
        (labels.get("variant", "shadow"), labels.get("stage", "none")) for labels in ids.values()
    }


def test_a_spool_is_found_and_sent_byte_for_byte(contract):
    def folder(url):
        backend = f"protobuf traces to {url}/v1/traces (http/protobuf)"
        return Path("spool", hashlib.sha256(backend.encode()).hexdigest()[:16])

    (batch,) = Path("spool").rglob("*.batch")
    request = batch.read_bytes().partition(b"\n")[2]
    with rig.stub() as backend:
        # The folder is named after the endpoint, whose port differs each time.
        folder(document("spool.json")["endpoint"]).rename(folder(backend.url))
        evaltrace.configure(contract, exporters=[backend.url], spool="spool", judge=False)
        assert eventually(lambda: backend.received, 10) == [request]
        assert evaltrace.flush()


def test_a_manifest(contract):
    assert_whole(document("runs/manifest.json"), read_manifest("runs"))


def test_a_journal_resumes_with_every_trial_and_runs_none_again(contract):
    stored, traces = document("runs/manifest.json"), Path("runs/traces.jsonl").read_bytes()
    Path("runs/manifest.json").unlink()
    done = cli("run", "app:answer", *rig.CONTRACT, "--out", "runs", "--resume", "--json")
    assert done.stdout, done.stderr
    resumed = json.loads(done.stdout)
    trials = {trial["case"]: trial for case in resumed["cases"] for trial in case["trials"]}
    journalled = (line["trial"] for line in lines("runs/.journal.jsonl")[1:] if line["trial"])
    assert_whole({trial["case"]: trial for trial in journalled}, trials)
    assert (resumed["started"], len(trials)) == (stored["started"], len(stored["cases"]))
    assert Path("runs/traces.jsonl").read_bytes() == traces


def test_the_exposure_ledger(contract):
    assert_whole(lines("exposure.jsonl"), Ledger("exposure.jsonl").entries)


def test_judgments(contract):
    assert_whole(lines("evidence/judgments.jsonl"), list(read_judgments(contract).values()))


def test_judgments_still_count_so_the_judge_is_not_asked_again(contract):
    stored = Path("evidence/judgments.jsonl").read_bytes()
    with rig.stub() as judge:
        done = cli("judge", "spans.jsonl", "runs", *rig.CONTRACT, "--url", judge.url, "--json")
    assert done.stdout, done.stderr
    assert Path("evidence/judgments.jsonl").read_bytes() == stored


def test_labels(contract):
    (file,) = Path("evidence/labels").iterdir()
    rows = list(csv.DictReader(file.read_text(encoding="utf-8-sig").splitlines()))
    assert {row.pop("schema") for row in rows} == {"1"}
    assert_whole(rows, read_labels(contract))


def test_a_drift_reference(contract):
    assert_whole(document("reference.json")["signals"], read_reference("reference.json", contract))


def test_rollout_state(contract):
    assert_whole(document("rollout.json"), read_state("rollout.json"))


def test_a_rollout_log_is_kept_and_continued_in_its_own_form(contract):
    stored = lines("rollout.json.log")
    with rig.stub() as prometheus:
        assert cli("rollout", "step", "--state", "rollout.json", "--prometheus", prometheus.url).returncode == 3
    assert cli("rollout", "abort", "--state", "rollout.json").returncode == 1
    now = lines("rollout.json.log")
    assert now[: len(stored)] == stored
    assert [entry["sequence"] - now[0]["sequence"] for entry in now] == list(range(len(now)))
    assert recording.keys_of(stored) - recording.keys_of(now[len(stored) :]) == set()


def test_a_golden_run_is_intact_and_its_signature_holds(contract, monkeypatch):
    monkeypatch.setenv("EVALTRACE_GOLDEN_KEY", recording.KEYS["EVALTRACE_GOLDEN_KEY"])
    (checked,) = verify(contract)
    assert (checked.problems, checked.signature) == ([], "valid")
    assert_whole(document("evidence/golden/saturday/golden.json"), checked.record)


def test_the_review_store(contract):
    with contextlib.closing(sqlite3.connect("review.sqlite")) as database:
        database.row_factory = sqlite3.Row
        items = {row["number"]: json.loads(row["item"]) for row in database.execute("SELECT * FROM runs")}
        columns = "run, question, answer, reviewer, note, reviewed_at, version, rubric"
        query = f"SELECT {columns} FROM answers JOIN runs USING (run) ORDER BY id"
        answers = [dict(row) for row in database.execute(query)]
    with Store("review.sqlite", contract.feature) as store:
        assert store.queue(None) == dict.fromkeys(items, True)
        assert_whole(list(items.values()), [store.item(number) for number in items])
        assert_whole(answers, store.labels())


def test_the_receipt_and_every_json_output_keep_their_keys(release, printed):
    stored = document(release / "outputs.json")
    assert "receipt" in stored
    assert sorted(recording.keys_of(stored) - recording.keys_of(printed)) == []


def test_status_reads_a_receipt_and_a_rollout_starts_from_a_gate(release, printed):
    assert document(release / "evidence/verify.json")["verdict"] in printed["status"]["lifecycle"]["redaction"]
    assert_whole(document(release / "rollout.json")["offline"], printed["rollout start"]["offline"])
