"""Each type of item in the `openai` package's Responses API."""

import json
from pathlib import Path

import pytest
from formats_support import REPLY, USER
from grading_support import contract_of, grade_file, path

from evaltrace._dialects._chat._items import ITEMS

NAMED, COMMAND = {"name": "pay", "arguments": '{"x":1}'}, {"action": {"x": 1}}
# The call's type and fields, its result's type, and the step.
CALLS = [
    ("function_call", NAMED, "function_call_output", "pay"),
    ("function_call", NAMED, "function_call_result", "pay"),
    ("custom_tool_call", {"name": "pay", "input": '{"x":1}'}, "custom_tool_call_output", "pay"),
    ("computer_call", COMMAND, "computer_call_output", "computer"),
    ("local_shell_call", COMMAND, "local_shell_call_output", "local_shell"),
    ("shell_call", COMMAND, "shell_call_output", "shell"),
    ("apply_patch_call", {"operation": {"x": 1}}, "apply_patch_call_output", "apply_patch"),
    ("tool_search_call", {"arguments": {"x": 1}}, "tool_search_output", "tool_search"),
    ("clock_call", {"x": 1}, "clock_call_output", "clock"),
    ("program", {"x": 1}, "program_output", "program"),
    ("video_metadata_call", {"x": 1}, "video_metadata_call_output", "video_metadata"),
    ("video_read_call", {"x": 1}, "video_read_call_output", "video_read"),
    ("multi_agent_call", {"action": "spawn_agent", "arguments": '{"x":1}'}, "multi_agent_call_output", "spawn_agent"),
    ("web_search_call", COMMAND, None, "web_search"),
    ("file_search_call", {"x": 1}, None, "file_search"),
    ("code_interpreter_call", {"x": 1}, None, "code_interpreter"),
    ("image_generation_call", {"x": 1}, None, "image_generation"),
    ("mcp_call", NAMED, None, "pay"),
]
SILENT = [
    "reasoning", "reasoning_deadline", "mcp_list_tools", "additional_tools", "configuration_update", "compaction",
    "compaction_trigger", "current_time_reminder", "agent_message",
]  # fmt: skip


def run_of(*items):
    Path("input").write_text(json.dumps({"model": "m", "input": [USER, *items, REPLY | {"type": "message"}]}))
    return grade_file("input", contract_of())[0].run


@pytest.mark.parametrize(("kind", "fields", "result", "name"), CALLS)
@pytest.mark.parametrize("status", ["completed", "failed"])
def test_a_call(kind, fields, result, name, status):
    call = {"type": kind, "id": "a", "call_id": "c", "status": status} | fields
    run = run_of(call, *[{"type": result, "id": "b", "call_id": "c", "output": "ok", "status": status}] * bool(result))
    assert (path(run), run.steps[0].arguments, run.gap) == ([name + ":error" * (status == "failed")], '{"x":1}', None)
    assert (run_of(call).gap is None) == (result is None)


@pytest.mark.parametrize("kind", SILENT)
def test_an_item_that_is_no_call(kind):
    run = run_of({"type": kind, "id": "a"})
    assert (run.steps, run.gap) == ((), None)


def test_a_reference_may_stand_for_a_call():
    assert "item_reference" in run_of({"type": "item_reference", "id": "a"}).gap


def test_a_call_that_needs_approval_is_one_step():
    asks, says = {"type": "mcp_approval_request", "id": "r"} | NAMED, {"type": "mcp_approval_response"}
    ran = {"type": "mcp_call", "id": "m", "approval_request_id": "r", "output": "ok"} | NAMED
    says["approval_request_id"] = "r"
    assert path(run_of(asks)) == ["pay:pending"]
    assert path(run_of(asks, says | {"approve": False})) == ["pay:denied"]
    assert path(run_of(asks, says | {"approve": True}, ran)) == ["pay"]


def test_every_type_that_is_read_is_tried_here():
    tried = {kind for call in CALLS for kind in (call[0], call[2]) if kind}
    assert {*tried, *SILENT, "item_reference", "mcp_approval_request", "mcp_approval_response"} == ITEMS
