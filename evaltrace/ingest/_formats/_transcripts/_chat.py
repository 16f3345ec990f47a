"""A list of messages, or one request to a model with or without its reply."""

from typing import Any

from evaltrace._content import dig
from evaltrace._dialects import (
    are_messages,
    first,
    is_message,
    read_entry,
    reply_messages,
    request_messages,
    seems_a_call,
)
from evaltrace._errors import InputError
from evaltrace.ingest._formats._format import Format, mapping
from evaltrace.ingest._formats._transcripts._run import whole
from evaltrace.ingest._formats._transcripts._transcript import Transcript

MESSAGE_KEYS = ("messages", "traj", "trajectory", "conversation")
# Other files have these keys too, so what they hold must look like messages.
_OTHER_KEYS = ("items", "history", "chat_history", "input_items")
_OTHER_REPLY_KEYS = ("completion", "reply", "message")
_CALL_KEYS = ("tool_calls", "toolCalls", "function_calls", "intermediate_steps")
_USAGE_KEYS = ("usage", "usageMetadata", "usage_metadata")


def request_of(document: dict[str, Any]) -> dict[str, Any]:
    """A log or a batch keeps the request under a key."""
    request = mapping(first(document, "request", "request_body")) or document
    return mapping(request.get("body")) or request


def response_of(document: dict[str, Any]) -> dict[str, Any]:
    response = mapping(first(document, "response", "response_body")) or document
    return mapping(response.get("body")) or response


def _listed(request: dict[str, Any]) -> list[Any] | None:
    given = [request[key] for key in MESSAGE_KEYS if key in request]
    # A Responses request may name a stored `conversation`.
    found = next((one for one in given if isinstance(one, list)), None)
    return found if found is not None else next(filter(are_messages, map(request.get, _OTHER_KEYS)), None)


def _is_reply(value: dict[str, Any]) -> bool:
    return (
        value.get("object") == "response"
        or are_messages(value.get("output"))
        or is_message(dig(value, "choices", 0, "message") or dig(value, "output", "message"))
        or isinstance(dig(value, "candidates", 0, "content"), dict)
    )


def _matches(document: dict[str, Any]) -> bool:
    request, response = request_of(document), response_of(document)
    if any(key in request for key in MESSAGE_KEYS) or _listed(request) or _is_reply(response):
        return True
    if isinstance(dig(request, "contents", 0, "parts"), list):
        return True
    # The `input` of a test case is no run: the agent must have had its turn, or a model must be named.
    given = request.get("input")
    if not are_messages(given):
        return isinstance(given, str) and is_message(response)
    replied = first(document, "response", "output") is not None
    return replied or "model" in request or any(dig(one, "role") in (None, "assistant") for one in request["input"])


def _signs(message: Any) -> tuple[Any, ...]:
    """What shows that two spellings are of one message."""
    entry = read_entry(message)
    return entry.speaker, entry.text, [(call.id, call.name, call.arguments) for call in entry.calls], entry.unread


def _reply(document: dict[str, Any], messages: list[Any]) -> list[Any]:
    given = first(document, "response", "response_body", "output")
    if given is None:
        given = next(filter(seems_a_call, filter(None, map(document.get, _OTHER_REPLY_KEYS))), None)
    if "choices" in document or "candidates" in document:
        given = {key: document[key] for key in ("choices", "candidates") if key in document}
    reply = reply_messages(given)
    if not (reply and messages and is_message(messages[-1])):
        return reply
    if reply[: len(messages)] == messages:  # A graph's output repeats its input.
        return reply[len(messages) :]
    last = _signs(messages[-1])
    is_text = isinstance(given, str) and dig(reply, 0, "content") == given
    repeats = messages[-len(reply) :] == reply or (len(reply) == 1 and _signs(reply[0]) == last)
    return [] if repeats or (is_text and last[0] == "assistant" and last[1]) else reply


def asked_in(request: dict[str, Any]) -> list[Any]:
    found = _listed(request)
    if found is None and any(key in request for key in MESSAGE_KEYS) and not {"input", "output"} & request.keys():
        raise InputError("its messages are not a list.", 'Write them as [{"role": ..., "content": ...}, ...].')
    if found is None and isinstance(request.get("input"), list):
        found = request["input"]
    return request_messages({key: request.get(key) for key in ("contents", "input")}) if found is None else found


def transcript(document: dict[str, Any]) -> Transcript:
    request, response = request_of(document), response_of(document)
    messages = asked_in(request)
    # Gemini's SDK runs the tools itself, and returns the request with the turns that it added.
    whole_history = first(response, "automatic_function_calling_history", "automaticFunctionCallingHistory")
    if are_messages(whole_history) and len(whole_history) > len(messages):
        messages = request_messages({"contents": whole_history})
    model = first(response, "model", "modelVersion", "model_version") or request.get("model")
    found = Transcript(document, [*messages, *_reply(document, messages)], dict(document))
    found.fields["model"] = document.get("model") or model
    # Beside a reply, the usage is of that one call. Otherwise it is the whole conversation's.
    if response is document or not document.get("usage"):
        found.spend(first(response, *_USAGE_KEYS), model, summed=len(found.messages) == len(messages))
    else:
        found.spend(document["usage"], model)
    if request.get("previous_response_id") or (
        "input" in request and request.get("conversation") not in (None, messages)
    ):
        found.gap = "it continues a stored conversation that is not in the file"
    beside = next((key for key in _CALL_KEYS if isinstance(document.get(key), list) and document[key]), None)
    if beside and not seems_a_call(found.messages):
        found.gap = f"its calls are listed under `{beside}`, apart from its messages, and are not read"
    found.failed = response.get("object") == "response" and response.get("status") == "failed"
    return found


FORMAT = Format(
    name="chat transcripts (OpenAI, Anthropic, Gemini, Bedrock, LangChain)",
    matches=_matches,
    read=lambda document, copies: [whole(transcript(document), copies)],
)
