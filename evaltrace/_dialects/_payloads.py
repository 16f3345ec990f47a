"""Arguments, results, questions and answers, taken out of each dialect's wrapping."""

from typing import Any

from evaltrace import _names as names
from evaltrace._content import MALFORMED, dig, optional_text, parse, text_of, value_of
from evaltrace._dialects._chat import is_failure, words
from evaltrace._dialects._dialect import Arguments, Keys, Result
from evaltrace._dialects._histories import messages_in
from evaltrace._dialects._tables import dialects_of, merged
from evaltrace._records import Span

_ARGUMENTS, _RESULTS, _INPUTS, _OUTPUTS = map(merged, ("arguments", "result", "input", "output"))
_DOCUMENTS = merged("documents")
_SPOKEN = frozenset(_INPUTS + _OUTPUTS)
_ID_KEYS = ("id", "doc_id", "document_id", "source")


def _first(span: Span, keys: Keys) -> tuple[str, str | None]:
    attributes = span.attributes
    for key in keys:
        if key in attributes and not attributes.get(names.CONTENT_MISSING):
            value = optional_text(attributes[key])
            if value is None or not any(dialect.is_withheld(span, key, value) for dialect in dialects_of(span)):
                return key, value
    return "", None


def _event(span: Span, name: str, key: str) -> str | None:
    if not span.events or span.attributes.get(names.CONTENT_MISSING):
        return None
    found = (optional_text(event.attributes.get(key)) for event in reversed(span.events) if event.name == name)
    return next(found, None)


def arguments(span: Span) -> Arguments:
    key, found = _first(span, _ARGUMENTS)
    if found is None:
        # The conventions' events, in their older and their newer form.
        details = parse(_event(span, "gen_ai.client.inference.operation.details", "gen_ai.input.messages") or "")
        older = _event(span, "gen_ai.tool.message", "content")
        return Arguments(older or optional_text(dig(details, 0, "parts", 0, "arguments")))
    return next(filter(None, (one.unwrap_arguments(key, found) for one in dialects_of(span))), Arguments(found))


def result(span: Span) -> Result:
    found = _result(span)
    return Result(found.text, "error") if found.status == "ok" and is_failure(found.text) else found


def _result(span: Span) -> Result:
    key, found = _first(span, _RESULTS)
    if found is not None:
        return next(filter(None, (one.unwrap_result(key, found) for one in dialects_of(span))), Result(found))
    found = _event(span, "gen_ai.choice", "message")
    for event in span.events:
        if "gen_ai.output.messages" in event.attributes and not span.attributes.get(names.CONTENT_MISSING):
            messages = parse(optional_text(event.attributes["gen_ai.output.messages"]) or "")
            found = optional_text(dig(messages, 0, "parts", 0, "response"))
    return Result((found and (words(parse(found)) if found.startswith("[") else None)) or found)


def _document_id(document: Any) -> str:
    if not isinstance(document, dict):
        return ""
    fields = value_of(text_of(document.get("metadata")))
    places = [document, fields] if isinstance(fields, dict) else [document]
    return next((text_of(place[key]) for place in places for key in _ID_KEYS if place.get(key) is not None), "")


def documents(span: Span) -> list[str] | None:
    """What a retriever span found: "" for a document without an id, and None if the span does not say."""
    attributes = span.attributes
    listed = next(filter(None, (dialect.find_documents(span) for dialect in dialects_of(span))), ())
    found = [_document_id(document) for document in listed] or None
    for key in sorted(_DOCUMENTS, key=_OUTPUTS.__contains__):  # A key that is only for documents is the surest.
        if key in attributes and not (found and all(found)):
            value = value_of(text_of(attributes[key]))
            value = value.get("documents") if isinstance(value, dict) else value
            found = [_document_id(document) for document in value] if isinstance(value, list) else found
    return None if attributes.get(names.CONTENT_MISSING) else found


def _message(item: Any) -> tuple[str, Any]:
    if isinstance(item, list) and len(item) == 2:
        return str(item[0]), item[1]
    if not isinstance(item, dict):
        return "", None
    body = next((item[key] for key in ("data", "kwargs") if isinstance(item.get(key), dict)), item)
    return str(body.get("role") or body.get("type") or item.get("type")), body.get("content", body.get("parts"))


def _said(found: str, roles: tuple[str, ...]) -> str | None:
    """What one side said last, if this is a list of messages or a state that holds one. Otherwise the text itself."""
    value = messages_in(found) or (parse(found) if found.startswith(("{", "[")) else MALFORMED)
    if isinstance(value, dict):
        paths = (("messages",), ("outputs", "messages"), ("inputs", "messages"), ("contents",))
        if isinstance(prompt := value.get("prompt"), str) and "user" in roles:
            return prompt
        lists = [dig(value, *path) for path in paths] + [[value.get("content")]]
        value = next((one for one in lists if isinstance(one, list) and one and isinstance(one[-1], dict | list)), None)
    is_chat = False
    for item in reversed(value) if isinstance(value, list) else ():
        role, content = _message(parse(item) if isinstance(item, bytes) else item)
        if role in roles and (said := words(content)):
            return said
        is_chat = is_chat or role in ("user", "human", "assistant", "ai", "model")
    return None if is_chat else found


def words_in(span: Span, text: str) -> str:
    """`text` is the span's question or answer."""
    return next(filter(None, (dialect.unwrap_words(text) for dialect in dialects_of(span))), text)


def has_words(span: Span) -> bool:
    """A quick test of whether `question` or `answer` could find anything."""
    return bool(span.events) or not _SPOKEN.isdisjoint(span.attributes)


def question(span: Span) -> str | None:
    key, found = _first(span, _INPUTS)
    if key == names.INPUT:
        return found
    if found is None:
        found = _event(span, "gen_ai.user.message", "content")
        return (found and (words(parse(found)) if found.startswith("[") else None)) or found
    return _said(found, ("user", "human"))


def answer(span: Span) -> str | None:
    key, found = _first(span, _OUTPUTS)
    if key in (names.OUTPUT, "final_result"):
        return found
    if found is None:
        found = _event(span, "gen_ai.choice", "message")
        return words(parse(found)) if found and found.startswith("[{") else found
    return _said(found, ("assistant", "ai", "model"))
