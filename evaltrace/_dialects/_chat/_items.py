"""The items of OpenAI's Responses API, other than messages."""

import re
from typing import Any

from evaltrace._content import dig, optional_text, text_of
from evaltrace._dialects._chat._failures import reads_as_failure
from evaltrace._dialects._chat._values import Answer, Call, Entry
from evaltrace._dialects._chat._words import first, words
from evaltrace._errors import InputError

# A call whose result is another item, and that item's type.
_PAIRS = {
    "function_call": "function_call_output", "custom_tool_call": "custom_tool_call_output",
    "computer_call": "computer_call_output", "local_shell_call": "local_shell_call_output",
    "shell_call": "shell_call_output", "apply_patch_call": "apply_patch_call_output",
    "tool_search_call": "tool_search_output", "clock_call": "clock_call_output", "program": "program_output",
    "video_metadata_call": "video_metadata_call_output", "video_read_call": "video_read_call_output",
    "multi_agent_call": "multi_agent_call_output",
}  # fmt: skip
_RESULTS = {result: call for call, result in _PAIRS.items()} | {"function_call_result": "function_call"}
_NAMED = ("function_call", "custom_tool_call", "mcp_approval_request")
# The provider runs these tools itself, so one item is both the call and its result.
HOSTED = ("web_search_call", "file_search_call", "code_interpreter_call", "image_generation_call", "mcp_call")
_SILENT = (
    "reasoning", "reasoning_deadline", "mcp_list_tools", "additional_tools", "configuration_update", "compaction",
    "compaction_trigger", "current_time_reminder", "agent_message",
)  # fmt: skip
# A reference stands for a stored item, which may be a call.
ITEMS = frozenset((*_PAIRS, *_RESULTS, *_NAMED, *HOSTED, *_SILENT, "mcp_approval_response", "item_reference"))

_OUTCOMES = ("output", "outputs", "results", "result", "tools")
_BOOKKEEPING = frozenset(
    (*_OUTCOMES, "type", "id", "call_id", "name", "status", "error", "agent", "caller", "created_by", "execution")
)
# How Codex's shell tools report a command that failed.
_BAD_EXIT = re.compile(
    r"(?:(?:Chunk ID|Wall time): .*\n){0,2}(?:Process exited with code|Exit code:) -?[1-9]"
    r'|\{"output":.*"metadata": ?\{"exit_code": ?-?[1-9]'
)


def nameless() -> InputError:
    return InputError("a tool call has no name.", 'Give it a "name", or a "function" that has one.')


def _name(item: dict[str, Any], kind: str) -> str | None:
    name = item.get("action" if kind == "multi_agent_call" else "name")
    return name if isinstance(name, str) and name else None if kind in _NAMED else kind.removesuffix("_call")


def _arguments(item: dict[str, Any], kind: str) -> str | None:
    given = first(item, "arguments", "input")
    if given is None and kind not in _NAMED and kind != "mcp_call":
        given = next((item[key] for key in ("action", "operation") if isinstance(item.get(key), dict)), None)
        given = given or {k: v for k, v in item.items() if k not in _BOOKKEEPING and v is not None} or None
    return "{}" if given == "" else optional_text(given)


def _answer(item: dict[str, Any], call_id: str | None, name: str | None) -> Answer:
    content = first(item, *_OUTCOMES)
    result = words(content) or optional_text(content)
    failed = bool(item.get("error") or item.get("is_error")) or item.get("status") in ("failed", "error")
    if isinstance(content, list):
        failed = failed or any(
            dig(p, "outcome", "exit_code") or dig(p, "outcome", "type") == "timeout" for p in content
        )
    return Answer(call_id, name, result, failed or reads_as_failure(result) or bool(_BAD_EXIT.match(result or "")))


def hosted_call(item: dict[str, Any], kind: str) -> Call:
    name, call_id = _name(item, kind) or kind, optional_text(first(item, "approval_request_id", "id"))
    return Call(name, call_id, _arguments(item, kind), _answer(item, call_id, name))


def read_item(item: dict[str, Any], kind: str) -> Entry:
    if kind in _SILENT:
        return Entry("other")
    if kind == "item_reference":
        return Entry("other", unread=kind)
    if kind in HOSTED:
        return Entry("assistant", calls=[hosted_call(item, kind)])
    if kind == "mcp_approval_response":
        refusal = Answer(text_of(item.get("approval_request_id")), None, None, denied=True)
        return Entry("tool", answers=[] if item.get("approve") else [refusal])
    # A call that the server ran has no `call_id`, and its `id` is not that of its result.
    by_id = kind in (*_NAMED, "local_shell_call_output", "function_call_output", "custom_tool_call_output")
    call_id = optional_text(first(item, "call_id", "callId", *["id"] * by_id))
    name = _name(item, _RESULTS.get(kind, kind))
    if kind in _RESULTS:
        return Entry("tool", answers=[_answer(item, call_id, name)])
    if name is None:
        raise nameless()
    call = Call(name, call_id, _arguments(item, kind), waits=kind == "mcp_approval_request")
    return Entry("assistant", calls=[call], is_item=True)
