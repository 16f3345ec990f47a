"""The messages in a model's request and in its reply, however an API or a framework wraps them."""

import re
from typing import Any

from evaltrace._content import dig, parse, text_of
from evaltrace._dialects._chat._entry import is_message
from evaltrace._dialects._chat._words import first

_QUOTE = r"""\\{0,7}["']{1,2}"""  # Escaped in JSON within JSON, doubled in CSV, single in Python's own printing.
SEEMS_A_CALL = (
    rf"(?i){_QUOTE}(?:tool_?calls?|tool_?uses?|function_?calls?|tool_?invocations){_QUOTE}\s*:\s*(?:\[\s*)?\{{"
    rf"|(?:type|kind|event|role){_QUOTE}\s*:\s*{_QUOTE}(?:tool|\w*(?:tool|function)[_.-]?(?:call|use)\w*){_QUOTE}"
    rf"|{_QUOTE}(?:tool[_.]?name|function_name|tool_call_id){_QUOTE}\s*:\s*{_QUOTE}\w"
    rf"|{_QUOTE}(?:name|tool|function|action){_QUOTE}\s*:\s*{_QUOTE}[\w.-]+{_QUOTE}\s*,\s*"
    rf"{_QUOTE}(?:arguments|args|(?:tool|action)_input){_QUOTE}"
    r"|gen_ai\.tool\.name|attributes\.tool\.name|execute_tool[ \x22]|ai\.toolCall"
)
"""A pattern for text that records a tool call, in a form that we may not read."""

_MAX_DEPTH = 6
_MARKED_CALL = re.compile(r"^(?:<tool_call>|<function=|<function_calls>|\[TOOL_CALLS\]|<\|python_tag\|>)", re.MULTILINE)
_JSON_CALL = re.compile(r'\[?\s*\{\s*(?:"type":\s*"(?:tool_use|function_call)"|"name":\s*"[\w.-]+",\s*"arguments")')


def seems_a_call(value: Any) -> bool:
    return re.search(SEEMS_A_CALL, text_of(value)) is not None


def writes_a_call(text: str | None) -> bool:
    """Whether a model's words are a call in an open model's syntax, which the app parses for itself."""
    if not text:
        return False
    is_marked = ("<" in text or "[TOOL" in text) and _MARKED_CALL.search(text)
    return bool(is_marked or _JSON_CALL.match(text))


def are_messages(value: Any) -> bool:
    """Some may be items of a kind that we do not know."""
    return isinstance(value, list) and any(map(is_message, value))


def _decoded(value: Any) -> Any:
    is_json = isinstance(value, str) and value.startswith(("{", "["))
    return found if is_json and isinstance(found := parse(value), dict | list) else value


def request_messages(request: Any, depth: int = 0) -> list[Any]:
    request = _decoded(request)
    if isinstance(request, str):
        return [{"role": "user", "content": request}] if request else []
    if are_messages(request):
        return list(request)
    if is_message(request):
        return [request]
    if isinstance(request, list) and request and depth < _MAX_DEPTH:
        if all(isinstance(content, dict) and "parts" in content for content in request):
            return [{"role": "user"} | content for content in request]
        return request_messages(request[0], depth + 1)  # LangChain sends a batch of one.
    if not isinstance(request, dict) or depth >= _MAX_DEPTH:
        return []
    if isinstance(contents := request.get("contents"), list):  # Gemini may leave out the user's role.
        return [one | {"role": one.get("role") or "user"} if isinstance(one, dict) else one for one in contents]
    keys = ("messages", "contents", "input", "input_items", "prompt", "prompts", "body", "kwargs", "args")
    return next(filter(None, (request_messages(request.get(key), depth + 1) for key in keys if key in request)), [])


def _candidate(candidate: Any) -> list[Any]:
    content = dig(candidate, "content")
    said = [content | {"role": "model"}] if isinstance(content, dict) else []
    grounding = dig(candidate, "groundingMetadata") or dig(candidate, "grounding_metadata")
    if queries := dig(grounding, "webSearchQueries") or dig(grounding, "web_search_queries"):
        return [{"type": "web_search_call", "name": "google_search", "action": {"queries": queries}}, *said]
    return said


def _reply(reply: Any, depth: int) -> list[Any]:
    reply = _decoded(reply)
    if isinstance(reply, str):
        return [{"role": "assistant", "content": reply}] if reply else []
    if is_message(reply):
        return [reply]
    if are_messages(reply):
        return list(reply)
    if depth >= _MAX_DEPTH or not reply or not isinstance(reply, dict | list):
        return []
    if isinstance(reply, list):
        if all(isinstance(dig(block, "type"), str) and "message" not in block for block in reply):
            is_blocks = any(block["type"] in ("text", "tool_use", "tool_call", "tool-call") for block in reply)
            return [{"role": "assistant", "content": reply}] if is_blocks else list(reply)
        return [message for chunk in reply for message in _reply(chunk, depth + 1)]
    if "candidates" in reply:
        return _candidate(dig(reply, "candidates", 0))
    if first(reply, "tool_calls", "toolCalls", "function_call") or isinstance(reply.get("content"), list):
        return [reply | {"role": "assistant"}]
    inner = [dig(reply, "choices", 0), dig(reply, "generations", 0)]
    inner += map(reply.get, ("message", "output", "response", "body", "content", "text", "completion", "output_text"))
    return next(filter(None, (_reply(one, depth + 1) for one in inner)), [])


def reply_messages(reply: Any) -> list[Any]:
    """What seems to hold a call, and is not understood, becomes an item that `read_entry` reports as unread."""
    return _reply(reply, 0) or ([{"type": "reply"}] if reply and seems_a_call(reply) else [])
