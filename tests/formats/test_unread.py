import gzip
import json
from pathlib import Path

import pytest
from formats_support import REPLY, TRANSCRIPTS, USER
from grading_support import contract_of, grade_file
from support import cli

from evaltrace._errors import InputError

OURS = json.dumps({"log": [{"tool": "pay", "args": {"card": "SECRET"}}]})
CALLS = {
    "own.json": OURS.encode(),
    "own.json.gz": gzip.compress(OURS.encode()),
    "own.traj": OURS.encode(),
    "wide.txt": OURS.encode("utf-16"),
    "app.log": b"INFO {'role': 'assistant', 'tool_calls': [{'id': 'c'}]}",
    "codex.out": TRANSCRIPTS["codex.jsonl"].encode(),
    "spans.csv": b"name,kind,start\npay,TOOL,1\n",
    "traces.jsonl.zst": b"\x28\xb5\x2f\xfd",
}
HARMLESS = {
    "notes.txt": b"The agent makes tool calls.",
    "app.py": b'message = {"tool_calls": [{"id": "c"}]}',
    "schema.json": b'{"type": "object"}',
    "cases.jsonl": json.dumps({"id": "a", "input": [USER]}).encode(),
    "scores.jsonl": b'{"id": "s", "timestamp": "2025-01-01", "project_id": "p", "value": 1}',
}


@pytest.mark.parametrize(("files", "code"), [(CALLS, 3), (HARMLESS, 0)])
def test_a_skipped_file_that_seems_to_hold_calls_is_a_problem(files, code):
    Path("runs").mkdir()
    Path("runs/good.json").write_text(json.dumps([USER, REPLY]))
    Path("c.yaml").write_text("feature: x\nrubric: {r: {never: pay}}\n")
    for name, data in files.items():
        Path("runs", name).write_bytes(data)
    done = cli("grade", "runs", "-c", "c.yaml", "--json")
    problems = sorted(Path(problem.partition(":")[0]).name for problem in json.loads(done.stdout)["problems"])
    assert (done.returncode, problems) == (code, sorted(files) if code else [])
    assert "SECRET" not in done.stdout + done.stderr


def test_a_file_with_another_ending_is_read_once_it_is_named():
    Path("runs").mkdir()
    Path("runs/codex.out").write_bytes(CALLS["codex.out"])
    Path("c.yaml").write_text("feature: x\nrubric: {r: {require: pay}}\n")
    assert cli("grade", "runs", "runs/codex.out", "-c", "c.yaml").returncode == 0


@pytest.mark.parametrize(
    ("data", "found"),
    [
        (b'{"episodes": ["SECRET"], "SECRET@example.com": 1}', "an object with the keys episodes and others"),
        (b'[{"type": "SECRET"}, {"type": "b"}]', "an object with the keys type"),
        (b'["SECRET"]', "found text"),
        (b"PAR1SECRET", "a Parquet file"),
        (b"SECRET", "other text"),
    ],
)
def test_a_refusal_says_what_was_found_and_what_is_read(data, found):
    Path("input").write_bytes(data)
    with pytest.raises(InputError, match=found) as caught:
        grade_file("input", contract_of())
    assert ("Langfuse" in caught.value.fix, "SECRET" in str(caught.value)) == (True, False)
