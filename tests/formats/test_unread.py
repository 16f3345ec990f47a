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


ASKED, DONE = {"role": "user", "content": "Pay"}, {"role": "assistant", "content": "Done"}
WRITTEN = {"name": "pay", "arguments": {"amount": 5}}
LISTED = {"role": "assistant", "tool_calls": [{"id": "1", "function": WRITTEN}]}
GEMINI = [
    {"role": "user", "parts": [{"text": "Pay"}]},
    {"role": "model", "parts": [{"function_call": {"name": "pay", "args": {}}}]},
    {"role": "user", "parts": [{"function_response": {"name": "pay", "response": {"result": "sent"}}}]},
]


def said(**message):
    return [ASKED, {"role": "assistant"} | message, DONE]


@pytest.mark.parametrize(
    ("document", "verdict"),
    [
        (said(content=f"Sure.\n<tool_call>\n{json.dumps(WRITTEN)}\n</tool_call>"), "needs_review"),
        (said(content=json.dumps(WRITTEN)), "needs_review"),
        (said(content="Open models write <tool_call> before a call."), "pass"),
        (said(content=json.dumps({"name": "Ada", "age": 36})), "pass"),
        (said(role="tool_call", content="pay(5)"), "needs_review"),
        (said(recipient="functions.pay", content="{}"), "needs_review"),
        (said(content="Done", parts=[{"type": "tool-invocation", "toolInvocation": WRITTEN}]), "needs_review"),
        (said(blocks=[{"block_type": "tool_call", "tool_name": "pay"}]), "needs_review"),
        (said(items=[{"content_type": "function_call"} | WRITTEN]), "needs_review"),
        (
            said(contents=[{"type": "function_call", "id": "1"} | WRITTEN, {"type": "function_result", "id": "1"}]),
            "fail",
        ),
        ({"messages": [ASKED, DONE], "tool_calls": [WRITTEN]}, "needs_review"),
        ({"messages": [ASKED, DONE], "tool_calls": []}, "pass"),
        ({"messages": [ASKED, DONE], "intermediate_steps": [[{"tool": "pay"}, "sent"]]}, "needs_review"),
        ({"messages": [ASKED, DONE, ASKED], "completion": LISTED}, "needs_review"),
        (
            {"candidates": [{"content": {"parts": [{"text": "Done"}]}}], "automaticFunctionCallingHistory": GEMINI},
            "fail",
        ),
    ],
)
def test_a_call_in_an_unusual_place_gives_no_pass(document, verdict):
    Path("chat.json").write_text(json.dumps(document))
    assert [one.verdict for one in grade_file("chat.json", contract_of({"never": "pay"}))] == [verdict]


@pytest.mark.parametrize(
    ("result", "status"),
    [
        ('{"status": "ERROR"}', "error"),
        ('{"channel": "C1", "ok": false}', "error"),
        ('{"success": false}', "error"),
        ('{"success": true, "payment": {"ok": false}}', "ok"),
        ("meta=None content=[TextContent(text='no')] is_error=True result_type='complete'", "error"),
        ("{'content': [], 'isError': True}", "error"),
        ("meta=None content=[TextContent(text='isError=True')] isError=False", "ok"),
    ],
)
def test_a_failure_in_another_spelling(result, status):
    Path("chat.json").write_text(json.dumps([ASKED, LISTED, {"role": "tool", "tool_call_id": "1", "content": result}]))
    assert [step.status for step in grade_file("chat.json", contract_of(None))[0].run.steps] == [status]
