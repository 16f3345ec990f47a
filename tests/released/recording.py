"""Has a release write a sample of each stored format, and note what it reads back from them."""

import contextlib
import json
import os
import shutil
import sys
import tempfile
from pathlib import Path
from unittest import mock

import msgspec
import requests
from released import rig
from released.rig import CONTRACT

import evaltrace
from evaltrace.contract import load
from evaltrace.datasets import read_cases
from evaltrace.grading import Grader
from evaltrace.ingest import read_runs

KEYS = {"EVALTRACE_GOLDEN_KEY": "made-up-key", "EVALTRACE_DIGEST_KEY": "made-up-key"}
CONTRACTS = ("contract.yaml", "every-key.yaml")
SPANS = ("spans.jsonl", "spans-without-content.jsonl")
# Each is run in this order on a copy of the samples. STUB stands for the stub's address.
COMMANDS = {
    "check": "check -c contract.yaml",
    "grade": "grade spans.jsonl -c contract.yaml --fail-under edge=90",
    "explain": "explain fine spans.jsonl -c contract.yaml",
    "mutate": "mutate spans.jsonl -c contract.yaml",
    "scan": "scan app.py -c contract.yaml",
    "verify": "verify -c contract.yaml --json -- cat app.py",  # It prints the marker, so there is a finding.
    "generate": "generate -c unjudged.yaml --out generated",
    "drift": "drift --baseline reference.json --candidate drifted.json -c contract.yaml",
    "gate": "gate --baseline runs --candidate runs -c contract.yaml",
    "rollout start": "rollout start -c unjudged.yaml --state second.json --gate gate.json --prometheus STUB",
    "rollout step": "rollout step --state rollout.json --prometheus STUB",
    "rollout status": "rollout status --state rollout.json",
    "rollout abort": "rollout abort --state rollout.json",
    "run": "run app:answer -c contract.yaml --out again --trials 2",
    "cases check": "cases check -c contract.yaml",
    "judge": "judge spans.jsonl -c contract.yaml --url STUB",
    "judge --calibration": "judge --calibration -c contract.yaml",
    "review": "review -c contract.yaml --store review.sqlite",
    "golden promote": "golden promote saturday runs -c contract.yaml --name second",
    "golden verify": "golden verify -c contract.yaml",
    "status": "status -c contract.yaml",
}


def as_read(folder):
    """What the public readers make of the samples."""
    contracts = {name: load(folder / name) for name in CONTRACTS}
    found = {name: one.model_dump(mode="json", by_alias=True) | {"hash": one.hash} for name, one in contracts.items()}
    found["cases.yaml"] = [case.model_dump(mode="json") for case in read_cases(folder / "cases.yaml")]
    for name in SPANS:
        graded = Grader(contracts["contract.yaml"]).grade_all(read_runs(folder / name, contracts["contract.yaml"]))
        found[name] = [_without_words(json.loads(msgspec.json.encode(one))) for one in graded]
    return found


def _without_words(graded):
    """A reason may be reworded, and the source is wherever the samples lie."""
    graded["run"] = {key: value for key, value in graded["run"].items() if key != "source" and key[0] != "_"}
    for rule in graded["rules"].values():
        del rule["reason"]
    return graded


def outputs(folder):
    """Each command's --json on the samples, and verify's receipt."""
    found = {}
    with tempfile.TemporaryDirectory() as copy, contextlib.chdir(copy), rig.stub() as stub:
        shutil.copytree(folder, ".", dirs_exist_ok=True)
        with mock.patch.dict(os.environ, KEYS):
            for name, line in COMMANDS.items():
                words = [*line.replace("STUB", stub.url).split(), *(rig.PROMOTE if name == "golden promote" else ())]
                found[name] = json.loads(rig.command(*words, *([] if "--json" in words else ["--json"])))
        found["receipt"] = json.loads(Path("evaltrace-receipt.json").read_text())
    return found


def _spans(app):
    contract = Path("contract.yaml").read_text()
    Path("bare.yaml").write_text(contract.replace("content: redacted", "content: none"))
    ids = {}
    for source, file, labels in (("contract.yaml", SPANS[0], {}), ("bare.yaml", SPANS[1], {"stage": "25"})):
        labels["variant"] = "canary" if labels else "baseline"
        evaltrace.configure(source, exporters=[file], judge=False, **labels)
        ids[run_id := app.converse("When do you open?")] = labels
        evaltrace.feedback(run_id, "edited", correct=True)
        app.converse("Drop my fine.", turn=2, case="fine", replayed=True)
        evaltrace.shutdown()
    Path("bare.yaml").unlink()
    # A run from an app without the SDK has an id with no labels.
    Path("chat.json").write_text('[{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]')
    Path("chat.jsonl").write_text(rig.command("redact", "chat.json", *CONTRACT))
    ids[json.loads(rig.command("grade", "chat.jsonl", *CONTRACT, "--json"))["runs"][0]["id"]] = {}
    Path("chat.json").unlink()
    Path("chat.jsonl").unlink()
    _save("run-ids.json", ids)


def _spool(app):
    with rig.stub(status=503) as backend:
        evaltrace.configure("contract.yaml", exporters=[backend.url], spool="spool", judge=False)
        app.converse("When do you open?")
        evaltrace.shutdown(timeout_seconds=1)
    _save("spool.json", {"endpoint": backend.url})


def _references(app):
    for name, question, version in (("reference.json", "When do you open?", 1), ("drifted.json", "Drop my fine.", 2)):
        evaltrace.configure("contract.yaml", exporters=["many.jsonl"], judge=False, bundle={"model_version": version})
        for number in range(30):
            app.converse(question, f"s-{number}")
        evaltrace.shutdown()
        rig.command("baseline", "many.jsonl", *CONTRACT, "-o", name)
        Path("many.jsonl").unlink()


def _evidence(url):
    rig.command("cases", "expose", "holiday", "--reason", "It was used for tuning.", *CONTRACT)
    rig.command("run", "app:answer", *CONTRACT, "--out", "runs")
    rig.command("verify", *CONTRACT, "--receipt", "evidence/verify.json", "--", "python", "app.py")
    rig.command("judge", "spans.jsonl", "runs", *CONTRACT, "--url", url)
    with rig.server("review", "spans.jsonl", *CONTRACT, "--store", "review.sqlite") as (home,):
        for number, overall, helpful in ((1, "fail", "2"), (2, "pass", "4")):
            form = {
                "reviewer": "first reader",
                "answer:overall": overall,
                "answer:helpful": helpful,
                "note": "Made up.",
            }
            assert requests.post(f"{home}runs/{number}", form, allow_redirects=False, timeout=30).status_code == 303
    rig.command("golden", "promote", "saturday", "runs", *CONTRACT, *rig.PROMOTE)


def _rollout(url):
    """The gate accepts only passing runs, and no judge that people have not calibrated."""
    contract = Path("contract.yaml").read_text()
    Path("unjudged.yaml").write_text(contract.partition("judge:\n")[0].replace(', "<= 50 USD per day"', ""))
    unjudged, state = ("-c", "unjudged.yaml"), ("--state", "rollout.json")
    rig.command("run", "app:answer", *unjudged, "--out", "passing", "--only", "saturday")
    gate = rig.command("gate", "--baseline", "passing", "--candidate", "passing", *unjudged, "--json")
    Path("gate.json").write_text(gate)
    shutil.rmtree("passing")
    rig.command("rollout", "start", *state, *unjudged, "--gate", "gate.json", "--prometheus", url)
    rig.command("rollout", "step", *state)


def keys_of(value, path=""):
    """Every key at any depth, with the type of its value unless that is null."""
    if isinstance(value, dict):
        inner = [(f"{path}.{key}", item) for key, item in value.items()]
    else:
        inner = [(f"{path}[]", item) for item in value] if isinstance(value, list) else []
    kind = "number" if type(value) in (int, float) else type(value).__name__
    own = {path} if value is None else {path, f"{path} as {kind}"}
    return own.union(*(keys_of(item, at) for at, item in inner))


def _shortened(value):
    """Without the items of a list that show no new key."""
    if isinstance(value, dict):
        return {key: _shortened(item) for key, item in value.items()}
    if not isinstance(value, list):
        return value
    kept = []
    for item in value:
        if not keys_of([item]) <= keys_of(kept):
            kept.append(_shortened(item))
    return kept


def _save(path, document):
    lines = ",\n".join(f" {json.dumps(key)}: {json.dumps(value)}" for key, value in document.items())
    Path(path).write_text(f"{{\n{lines}\n}}\n")


def record(target):
    with rig.desk() as app, rig.stub() as stub:
        os.environ.update(KEYS, PATH=f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
        _spans(app)
        _spool(app)
        _references(app)
        _evidence(stub.url)
        _rollout(stub.url)
        shutil.copytree(".", target, ignore=shutil.ignore_patterns("__pycache__"))
    _save(target / "as-read.json", as_read(target))
    _save(target / "outputs.json", _shortened(outputs(target)))


if __name__ == "__main__":
    if sys.argv[1] == "--record":
        record(rig.HERE / "samples" / rig.release())
    else:
        print(json.dumps(outputs(Path(sys.argv[1]))))
