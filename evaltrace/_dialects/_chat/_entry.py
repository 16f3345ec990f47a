"""One message or item of a chat, as words, calls and answers to calls."""

import re
from collections.abc import Iterator
from typing import Any, Literal

from msgspec import Struct

from evaltrace._content import optional_text, text_of
from evaltrace._dialects._chat._failures import reads_as_failure, reports_failure
from evaltrace._dialects._chat._words import first, words
from evaltrace._errors import InputError

Speaker = Literal["user", "assistant", "system", "tool", "other"]

_SPEAKERS: dict[str, Speaker] = {
    "user": "user", "human": "user", "assistant": "assistant", "ai": "assistant", "model": "assistant",
    "agent": "assistant", "system": "system", "developer": "system", "tool": "tool", "function": "tool",
}  # fmt: skip
_CALL_BLOCKS = ("tool_use", "server_tool_use", "mcp_tool_use", "tool_call", "tool-call", "server_tool_call")
_CALL_ITEMS = ("function_call", "custom_tool_call")
_RESULT_ITEMS = ("function_call_output", "custom_tool_call_output")
# The provider runs these tools itself, so one item is both the call and its result.
_HOSTED_ITEMS = ("web_search_call", "file_search_call", "code_interpreter_call", "image_generation_call", "mcp_call")
_ITEMS = (*_CALL_ITEMS, *_RESULT_ITEMS, *_HOSTED_ITEMS, "reasoning", "mcp_list_tools")
_TOOL_USE = re.compile(r"tool|function.?call", re.IGNORECASE)
_UNREAD_KEYS = ("toolInvocations", "tool_invocations", "tool_call", "tool_use", "tool_uses", "function_calls")


class Answer(Struct, frozen=True):
    id: str | None
    name: str | None
    result: str | None
    failed: bool = False


class Call(Struct, frozen=True):
    name: str
    id: str | None
    arguments: str | None  # None: left out, as by an instrumentor that records no content.
    answer: Answer | None = None  # Given with the call, as when the provider runs the tool.


class Entry(Struct):
    speaker: Speaker
    text: str | None = None
    calls: list[Call] = []
    answers: list[Answer] = []
    unread: str | None = None  # The kind of something in it that may be a call.
    is_item: bool = False  # Neighbouring items were asked for together, as the calls of one message are.


def is_message(value: Any) -> bool:
    return isinstance(value, dict) and (
        "role" in value or value.get("type") in (*_ITEMS, "human", "ai", "tool", "system")
    )


def _blocks(message: dict[str, Any]) -> Iterator[dict[str, Any]]:
    content = first(message, "content", "parts")
    for block in content if isinstance(content, list) else [content]:
        if isinstance(block, dict):
            # Bedrock and Gemini name a block's kind by its only key.
            if isinstance(call := first(block, "toolUse", "functionCall", "function_call"), dict):
                yield call | {"type": "tool_use"}
            elif isinstance(result := first(block, "toolResult", "functionResponse", "function_response"), dict):
                yield result | {"type": "tool_result"}
            else:
                yield block


def _is_result(block: dict[str, Any]) -> bool:
    kind = block.get("type")
    return isinstance(kind, str) and kind.endswith(("tool_result", "tool-result", "tool_call_response", "tool-error"))


def _unread(message: dict[str, Any], blocks: list[dict[str, Any]]) -> str | None:
    kinds = (block.get("type") for block in blocks if not _is_result(block))
    unknown = (kind for kind in kinds if isinstance(kind, str) and kind not in _CALL_BLOCKS and _TOOL_USE.search(kind))
    return next(filter(message.get, _UNREAD_KEYS), None) or next(unknown, None)


def _call(call: Any) -> Call:
    body = first(call, "function", "custom") or call if isinstance(call, dict) else None
    name = first(body, "name", "toolName") if isinstance(body, dict) else None
    if not (body and isinstance(name, str) and name):
        raise InputError("a tool call has no name.", 'Give it a "name", or a "function" that has one.')
    arguments = optional_text(first(body, "arguments", "input", "args"))
    return Call(
        name,
        optional_text(first(call, "call_id", "id", "toolUseId", "toolCallId")),
        "{}" if arguments == "" else arguments,
    )


def _hosted(item: dict[str, Any], kind: str) -> Call:
    name, arguments = text_of(item.get("name") or kind.removesuffix("_call")), first(item, "arguments", "action")
    failed = bool(item.get("error")) or item.get("status") == "failed"
    result = optional_text(first(item, "output", "outputs", "results"))
    return Call(name, None, optional_text(arguments), Answer(None, name, result, failed))


def _answer(message: dict[str, Any]) -> Answer:
    call_id = first(message, "tool_call_id", "tool_use_id", "call_id", "toolUseId", "toolCallId", "id")
    content = first(message, "content", "output", "response", "result")
    result, name = words(content) or optional_text(content), first(message, "name", "toolName")
    flag = first(message, "is_error", "isError", "error")
    failed = reads_as_failure(result) if flag is None else bool(flag) or reports_failure(result)
    failed = failed or message.get("status") in ("error", "failed")
    if isinstance(content, dict) and content.keys() == {"type", "value"}:
        result = optional_text(content["value"])  # The Vercel AI SDK's wrapping.
    return Answer(optional_text(call_id), name if isinstance(name, str) else None, result, failed)


def _calls(message: Any) -> Any:
    return first(message, "tool_calls", "toolCalls", "function_call") if isinstance(message, dict) else None


def _read_calls(entry: Entry, message: dict[str, Any], blocks: list[dict[str, Any]]) -> None:
    calls = _calls(message) or _calls(message.get("additional_kwargs")) or []
    if not isinstance(calls, list | dict):
        raise InputError("`tool_calls` is not a list.", "Write it as the model's API gave it.")
    # LangChain keeps Anthropic's blocks beside its own list of the same calls.
    calls = ([calls] if isinstance(calls, dict) else calls) or [b for b in blocks if b.get("type") in _CALL_BLOCKS]
    entry.calls, entry.unread = list(map(_call, calls)), _unread(message, blocks)


def read_entry(message: Any) -> Entry:
    """Raises InputError, without a place, for what is no message at all."""
    if not is_message(message):
        raise InputError("this is not a message.", 'Each must be an object with a "role".')
    role = text_of(first(message, "role", "type")).lower()
    if "role" not in message and isinstance(message.get("data"), dict):
        message = message["data"]  # LangChain's wrapping.
    if role in _CALL_ITEMS or role in _HOSTED_ITEMS:
        call = _call(message) if role in _CALL_ITEMS else _hosted(message, role)
        return Entry("assistant", calls=[call], is_item=role in _CALL_ITEMS)
    blocks = list(_blocks(message))
    entry = Entry("tool" if role in _RESULT_ITEMS else _SPEAKERS.get(role, "other"))
    results = list(filter(_is_result, blocks))
    if entry.speaker == "tool" and not results:
        parts = message.get("tool_messages")
        results = [part for part in parts if isinstance(part, dict)] if isinstance(parts, list) else [message]
    elif entry.speaker != "tool":
        entry.text = words(first(message, "content", "parts"))
        if entry.speaker != "user" and message.get("tool_calls"):
            entry.speaker = "assistant"
        if entry.speaker == "assistant":
            _read_calls(entry, message, blocks)
    # A simulated user has tools of its own.
    entry.answers = [_answer(result) for result in results if result.get("requestor") != "user"]
    return entry
