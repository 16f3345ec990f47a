"""One message or item of a chat, as words, calls and answers to calls."""

import re
from typing import Any

from evaltrace._content import dig, optional_text, text_of
from evaltrace._dialects._chat._failures import reads_as_failure, reports_failure
from evaltrace._dialects._chat._items import HOSTED, ITEMS, hosted_call, nameless, read_item
from evaltrace._dialects._chat._values import Answer, Call, Entry, Speaker, kind_name
from evaltrace._dialects._chat._words import first, words
from evaltrace._errors import InputError

_SPEAKERS: dict[str, Speaker] = {
    "user": "user", "human": "user", "assistant": "assistant", "ai": "assistant", "model": "assistant",
    "agent": "assistant", "system": "system", "developer": "system", "tool": "tool", "function": "tool",
}  # fmt: skip
_CALL_BLOCKS = (
    "tool_use", "server_tool_use", "mcp_tool_use", "tool_call", "tool-call", "server_tool_call", "function_call",
    "custom_tool_call",
)  # fmt: skip
_RESULT_ENDINGS = ("tool_result", "tool-result", "tool_call_response", "tool-error", "function_result")
_NO_CALLS = ("mcp_tool_listing", "mcp_list_tools", "tool_reference")
_KNOWN_BLOCKS = frozenset(("text", *_CALL_BLOCKS, *HOSTED, *_NO_CALLS))
_PART_LISTS = ("parts", "contents", "items", "blocks")
_KEYED_CALLS = ("toolUse", "functionCall", "function_call")
_KEYED_RESULTS = ("toolResult", "functionResponse", "function_response")
_KEYED = frozenset(_KEYED_CALLS + _KEYED_RESULTS)
_LANGCHAIN_TYPES = ("human", "ai", "tool", "system", "AIMessageChunk")
_TOOL_USE = re.compile(r"tool|function.?call|[_-]call$|approval", re.IGNORECASE)
_UNREAD_KEYS = ("toolInvocations", "tool_invocations", "tool_call", "tool_use", "tool_uses", "function_calls")


def _langchain_class(value: dict[str, Any]) -> str | None:
    """The role of a message as LangChain's `dumps` writes it."""
    name = (
        dig(value, "id", -1) if value.get("type") == "constructor" and isinstance(value.get("kwargs"), dict) else None
    )
    role, found, _ = name.partition("Message") if isinstance(name, str) else ("", "", "")
    return role.lower() if found else None


def is_message(value: Any) -> bool:
    if not isinstance(value, dict):
        return False
    kind = value.get("type")
    return "role" in value or (
        isinstance(kind, str) and (kind in ITEMS or kind in _LANGCHAIN_TYPES or bool(_langchain_class(value)))
    )


def _keyed(block: dict[str, Any]) -> dict[str, Any]:
    """Bedrock and Gemini name a block's kind by its key."""
    if "type" in block and _KEYED.isdisjoint(block):
        return block
    if isinstance(found := first(block, *_KEYED_CALLS), dict):
        return found | {"type": "tool_use"}
    if isinstance(found := first(block, *_KEYED_RESULTS), dict):
        return found | {"type": "tool_result"}
    if "type" in block:
        return block
    if isinstance(kind := first(block, "content_type", "block_type", "part_kind"), str) and _TOOL_USE.search(kind):
        return {"type": f"{kind} part"}
    if isinstance(found := first(block, "executableCode", "executable_code"), dict):
        return {"type": "tool_use", "name": "code_execution", "id": found.get("id"), "args": found}
    if isinstance(found := first(block, "codeExecutionResult", "code_execution_result"), dict):
        failed = found.get("outcome") not in (None, "OUTCOME_OK")
        return found | {"type": "tool_result", "name": "code_execution", "is_error": failed}
    for kind, keys in (("tool_use", ("toolCall", "tool_call")), ("tool_result", ("toolResponse", "tool_response"))):
        if isinstance(found := first(block, *keys), dict) and (tool := first(found, "toolType", "tool_type")):
            name = first(found, "toolName", "tool_name") if kind == "tool_use" else None
            return found | {"type": kind, "name": name or text_of(tool).lower()}
    unknown = next((key for key, value in block.items() if value and _TOOL_USE.search(key)), None)
    return {"type": f"{unknown} part"} if unknown else block


def _blocks(message: dict[str, Any]) -> list[dict[str, Any]]:
    if not isinstance(content := message.get("content"), list | dict):  # Words may stand beside the list of parts.
        content = first(message, *_PART_LISTS)
    return [_keyed(one) for one in (content if isinstance(content, list) else [content]) if isinstance(one, dict)]


def _is_result(block: dict[str, Any]) -> bool:
    kind = block.get("type")
    return isinstance(kind, str) and kind.endswith(_RESULT_ENDINGS)


def _unread(message: dict[str, Any], blocks: list[dict[str, Any]]) -> str | None:
    if key := next(filter(message.get, _UNREAD_KEYS), None):
        return key
    for block in blocks:
        is_unknown = isinstance(kind := block.get("type"), str) and kind not in _KNOWN_BLOCKS and not _is_result(block)
        if is_unknown and _TOOL_USE.search(kind := str(kind).removesuffix(" part")):
            return kind_name(kind)
    return None


def _call(call: Any) -> Call:
    if not isinstance(call, dict):
        raise nameless()
    if call.get("type") in HOSTED:
        return hosted_call(call, call["type"])
    body = inner if isinstance(inner := first(call, "function", "custom"), dict) and inner else call
    name = first(body, "name", "toolName", "function")  # In Inspect, `function` is the name.
    if not (isinstance(name, str) and name):
        raise nameless()
    arguments = optional_text(first(body, "arguments", "input", "args"))
    call_id = optional_text(first(call, "call_id", "id", "toolUseId", "toolCallId"))
    # Inspect keeps the result of a tool that the provider ran in the call's own block.
    answer = _answer(call) if "tool_type" in call and "result" in call else None
    return Call(name, call_id, "{}" if arguments == "" else arguments, answer)


def _answer(message: dict[str, Any]) -> Answer:
    call_id = first(message, "tool_call_id", "tool_use_id", "call_id", "toolUseId", "toolCallId", "id")
    call_id = dig(message, "tool_call_ids", 0) or call_id
    content = first(message, "content", "output", "response", "result")
    result, name = words(content) or optional_text(content), first(message, "name", "toolName", "function")
    flag = first(message, "is_error", "isError", "error")
    failed = reads_as_failure(result) if flag is None else bool(flag) or reports_failure(result)
    failed = failed or message.get("status") in ("error", "failed") or message.get("type") == "tool-error"
    denied = dig(content, "type") == "execution-denied"
    if isinstance(content, dict) and content.keys() == {"type", "value"}:
        result = optional_text(content["value"])  # The Vercel AI SDK's wrapping.
    flagged = flag is not None or message.get("type") == "tool_result"
    return Answer(optional_text(call_id), name if isinstance(name, str) else None, result, failed, denied, flagged)


def _calls(message: Any) -> Any:
    if not isinstance(message, dict):
        return None
    return message.get("tool_calls") or message.get("toolCalls") or message.get("function_call")


def _read_calls(entry: Entry, message: dict[str, Any], blocks: list[dict[str, Any]]) -> None:
    calls = _calls(message) or _calls(message.get("additional_kwargs")) or []
    if not isinstance(calls, list | dict):
        raise InputError("`tool_calls` is not a list.", "Write it as the model's API gave it.")
    listed = list(map(_call, [calls] if isinstance(calls, dict) else calls))
    in_blocks = [_call(block) for block in blocks if block.get("type") in _CALL_BLOCKS or block.get("type") in HOSTED]
    # LangChain lists again the calls in the provider's blocks, but not those that the provider ran.
    names = {call.name for call in listed}
    entry.calls = [call for call in in_blocks if call.name not in names] + listed
    entry.unread = _unread(message, blocks)


def read_entry(message: Any) -> Entry:
    """Raises InputError, without a place, for what is no message at all. An item of an unknown kind is `unread`."""
    kind = message.get("type") if isinstance(message, dict) else None
    if not is_message(message):
        if isinstance(kind, str):
            return Entry("other", unread=kind_name(kind))
        raise InputError("this is not a message.", 'Each must be an object with a "role".')
    if (
        isinstance(kind, str)
        and kind in ITEMS
        and not ("role" in message and ("content" in message or _calls(message)))
    ):
        return read_item(message, kind)
    role = "ai" if kind == "AIMessageChunk" else text_of(first(message, "role", "type")).lower()
    if "role" not in message:  # LangChain's wrappings.
        if named := _langchain_class(message):
            role, message = text_of(message["kwargs"].get("role") or named), message["kwargs"]
        elif isinstance(message.get("data"), dict):
            message = message["data"]
    entry = _read_message(message, _SPEAKERS.get(role, "other"))
    if "recipient" in message and not entry.calls and text_of(message["recipient"]).startswith("functions."):
        entry.unread = "recipient"  # A call in OpenAI's Harmony.
    return entry


def _read_message(message: dict[str, Any], speaker: Speaker) -> Entry:
    blocks, entry = _blocks(message), Entry(speaker)
    results = list(filter(_is_result, blocks))
    if speaker == "tool" and not results:
        parts = message.get("tool_messages")
        results = [part for part in parts if isinstance(part, dict)] if isinstance(parts, list) else [message]
    elif speaker != "tool":
        entry.text = words(first(message, "content", *_PART_LISTS))
        if speaker != "user" and (_calls(message) or any(block.get("type") in _CALL_BLOCKS for block in blocks)):
            entry.speaker = "assistant"
        if entry.speaker == "assistant":
            _read_calls(entry, message, blocks)
    # A simulated user has tools of its own.
    entry.answers = [_answer(result) for result in results if result.get("requestor") != "user"]
    return entry
