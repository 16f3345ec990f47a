"""The messages of a chat transcript, in OpenAI's, Anthropic's and the tau benchmarks' styles, as calls and words."""

import re
from collections.abc import Iterator
from typing import Any

from msgspec import Struct

from evaltrace._content import optional_text, parse, text_of
from evaltrace._errors import InputError

_ERROR = re.compile(r"\s*(?:Error(?![a-z-])|(?:error|ERROR|[A-Z]\w{0,60}(?:Error|Exception)):|Traceback \(most recent)")
_MAX_WAITING = 1000
_AGENT_ROLES = ("assistant", "ai", "model", "agent")
_CALL_BLOCKS = ("tool_use", "server_tool_use", "mcp_tool_use", "tool_call", "tool-call")
_CALL_ITEMS = ("function_call", "custom_tool_call")
_RESULT_ITEMS = ("function_call_output", "custom_tool_call_output")
# The provider runs these tools itself, so one item is both the call and its result.
_HOSTED_ITEMS = ("web_search_call", "file_search_call", "code_interpreter_call", "image_generation_call", "mcp_call")
_ITEMS = (*_CALL_ITEMS, *_RESULT_ITEMS, *_HOSTED_ITEMS, "reasoning", "mcp_list_tools")
_TOOL_USE = re.compile(r"tool|function.?call", re.IGNORECASE)
_UNREAD_KEYS = ("toolInvocations", "tool_invocations", "tool_call", "tool_use", "tool_uses", "function_calls")


class Call(Struct):
    name: str
    id: str | None
    arguments: str | None
    turn: int  # Calls of one turn were asked for together, and have no order.
    answered: bool = False
    result: str | None = None
    failed: bool = False


def is_message(value: Any) -> bool:
    return isinstance(value, dict) and (
        "role" in value or value.get("type") in (*_ITEMS, "human", "ai", "tool", "system")
    )


def _first(fields: dict[str, Any], *keys: str) -> Any:
    return next((fields[key] for key in keys if fields.get(key) is not None), None)


def words(content: Any) -> str | None:
    """The text of a message, whose content may be a list of blocks."""
    if not isinstance(content, list):
        return optional_text(content)
    blocks = [block for block in content if isinstance(block, str) or (isinstance(block, dict) and _is_text(block))]
    return "".join(b if isinstance(b, str) else text_of(_first(b, "text", "content") or "") for b in blocks) or None


def _is_text(block: dict[str, Any]) -> bool:
    return block.get("type") in ("text", "output_text", "input_text") or ("type" not in block and "text" in block)


def _blocks(message: dict[str, Any]) -> Iterator[dict[str, Any]]:
    content = _first(message, "content", "parts")
    for block in content if isinstance(content, list) else [content]:
        if isinstance(block, dict):
            # Bedrock and Gemini name a block's kind by its only key.
            call, result = (
                _first(block, "toolUse", "functionCall", "function_call"),
                _first(block, "toolResult", "functionResponse", "function_response"),
            )
            if isinstance(call, dict):
                yield call | {"type": "tool_use"}
            else:
                yield result | {"type": "tool_result"} if isinstance(result, dict) else block


class Conversation:
    def __init__(self, messages: list[Any]) -> None:
        self.calls: list[Call] = []
        self.input: str | None = None
        self.output: str | None = None
        self.usage: list[dict[str, Any]] = []
        self.model: Any = None
        self.turn = 0
        self.gap: str | None = None  # Why a call may be missing.
        self._waiting: list[Call] = []
        self._asked: set[str | None] = set()  # The ids of all calls, a simulated user's too.
        self._in_calls = False
        for number, message in enumerate(messages, 1):
            try:
                self._read(message)
            except InputError as error:
                raise InputError(error.cause, error.fix, place=f"message {number}") from None

    def _read(self, message: Any) -> None:
        if not is_message(message):
            raise InputError("this is not a message.", 'Each must be an object with a "role".')
        role = text_of(_first(message, "role", "type")).lower()
        if "role" not in message and isinstance(message.get("data"), dict):
            message = message["data"]  # LangChain's wrapping.
        # OpenAI's Responses API lists the calls of one turn as neighbouring items.
        self.turn += not (role in _CALL_ITEMS and self._in_calls)
        self._in_calls = role in _CALL_ITEMS
        if role in _CALL_ITEMS:
            self._call(message)
        elif role in _HOSTED_ITEMS:
            self._hosted(message, role)
        elif role in ("tool", "function", *_RESULT_ITEMS) and not any(map(_is_result, _blocks(message))):
            parts = message.get("tool_messages")
            for part in parts if isinstance(parts, list) else [message]:
                self._answer(part)
        elif role in _AGENT_ROLES or (role not in ("user", "human") and message.get("tool_calls")):
            self._agent(message)
        elif role in ("user", "human"):
            self._user(message)
        for block in filter(_is_result, _blocks(message)):
            self._answer(block)

    def _user(self, message: dict[str, Any]) -> None:
        if self.input is None:
            self.input = words(_first(message, "content", "parts"))
        if isinstance(calls := message.get("tool_calls"), list):
            self._asked.update(optional_text(call.get("id")) for call in calls if isinstance(call, dict))

    def _hosted(self, item: dict[str, Any], kind: str) -> None:
        name, arguments = text_of(item.get("name") or kind.removesuffix("_call")), _first(item, "arguments", "action")
        failed = bool(item.get("error")) or item.get("status") == "failed"
        result = optional_text(_first(item, "output", "outputs", "results"))
        self.calls.append(Call(name, None, optional_text(arguments), self.turn, True, result, failed))

    def _agent(self, message: dict[str, Any]) -> None:
        calls = _calls_in(message) or _calls_in(message.get("additional_kwargs")) or []
        if not isinstance(calls, list | dict):
            raise InputError("`tool_calls` is not a list.", "Write it as the model's API gave it.")
        blocks = [block for block in _blocks(message) if block.get("type") in _CALL_BLOCKS]
        # LangChain keeps Anthropic's blocks beside its own list of the same calls.
        for call in ([calls] if isinstance(calls, dict) else calls) or blocks:
            self._call(call)
        if any(map(message.get, _UNREAD_KEYS)) or any(map(_is_unread, _blocks(message))):
            self.gap = "the transcript has a tool call in a form that is not read"
        self.output = words(_first(message, "content", "parts")) or self.output
        self.model = message.get("model") or self.model
        if isinstance(usage := _first(message, "usage", "usage_metadata"), dict):
            self.usage.append(usage)

    def _call(self, call: Any) -> None:
        body = _first(call, "function", "custom") or call if isinstance(call, dict) else None
        name = _first(body, "name", "toolName") if isinstance(body, dict) else None
        if not (body and isinstance(name, str) and name):
            raise InputError("a tool call has no name.", 'Give it a "name", or a "function" that has one.')
        arguments = optional_text(_first(body, "arguments", "input", "args"))
        call_id = optional_text(_first(call, "call_id", "id", "toolUseId", "toolCallId"))
        self.calls.append(Call(name, call_id, arguments or "{}", self.turn))
        self._asked.add(call_id)
        self._waiting = [*self._waiting[-_MAX_WAITING:], self.calls[-1]]

    def _answer(self, message: Any) -> None:
        if not isinstance(message, dict) or message.get("requestor") == "user":
            return  # A simulated user's own tool.
        call_id = optional_text(
            _first(message, "tool_call_id", "tool_use_id", "call_id", "toolUseId", "toolCallId", "id")
        )
        name = _first(message, "name", "toolName")
        fitting = [call for call in self._waiting if call.id == call_id and call_id]
        fitting = fitting or [call for call in self._waiting if not (call.id and call_id) and name in (None, call.name)]
        if not fitting and call_id not in self._asked:
            self.gap = "the transcript has a tool's result without its call"
            if isinstance(name, str) and name:
                fitting = [Call(name, call_id, None, self.turn)]
                self.calls += fitting
        if not fitting:
            return
        # Ids may repeat within a transcript: an answer belongs to the latest turn that asked.
        call = max(fitting, key=lambda call: (call.turn, call.name == name))
        self._waiting = [other for other in self._waiting if other is not call]
        content = _first(message, "content", "output", "response", "result")
        call.answered, call.result = True, words(content) or optional_text(content)
        flag = _first(message, "is_error", "isError", "error")
        failed = _says_error(call.result) if flag is None else bool(flag)
        call.failed = failed or message.get("status") == "error"


def _calls_in(message: Any) -> Any:
    return _first(message, "tool_calls", "toolCalls", "function_call") if isinstance(message, dict) else None


def _is_unread(block: dict[str, Any]) -> bool:
    kind = block.get("type")
    return isinstance(kind, str) and kind not in _CALL_BLOCKS and not _is_result(block) and bool(_TOOL_USE.search(kind))


def _is_result(block: dict[str, Any]) -> bool:
    kind = block.get("type")
    return isinstance(kind, str) and kind.endswith(("tool_result", "tool-result", "tool_call_response"))


def _says_error(result: str | None) -> bool:
    """A transcript has no status. Tools report a failure as "Error: ..." or as {"error": ...}."""
    if result and result.startswith("{") and '"error"' in result[:16]:
        return isinstance(value := parse(result), dict) and bool(value.get("error"))
    return bool(result and _ERROR.match(result))
