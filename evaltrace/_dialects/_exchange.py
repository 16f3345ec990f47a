"""What one call of a model adds to its conversation.

Its span repeats all that was said before. That is split into messages without being decoded, and only those after the
model's own last one are read, so each message is decoded once however many spans hold it.
"""

import re
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec
from msgspec import Raw, Struct
from msgspec.structs import replace

from evaltrace import _names
from evaltrace._content import dig, encoded_size, optional_text, parse, value_of
from evaltrace._dialects._chat import Call, Entry, is_message, read_entry, writes_a_call
from evaltrace._dialects._content_keys import without_content
from evaltrace._dialects._histories import messages_in
from evaltrace._dialects._tables import dialects_of, matcher, merged
from evaltrace._errors import InputError
from evaltrace._records import STATUS_ERROR, Attributes, Log, Span

_INPUTS, _OUTPUTS, _FINISH, _OFFERS = map(merged, ("input", "output", "finish_reason", "tools_offered"))
_TELLING = frozenset((*_INPUTS, *_OUTPUTS, *_FINISH, *_OFFERS))
_PROVIDERS = merged("provider")
_drops_error_flag = matcher(merged("drops_error_flag"))
_ASKS = re.compile(r"tool.?(?:call|use)|function.?call", re.IGNORECASE)
_MESSAGE_EVENT = re.compile(r"gen_ai\.(system|user|assistant|tool)\.message")
_DETAILS = "gen_ai.client.inference.operation.details"
_READ = "evaltrace.exchange"
_LONG = 2000
_Events = list[tuple[str, dict[str, Any]]]


class Exchange(Struct, frozen=True):
    previous: list[Entry]  # The model's own last message in the history, which may be several items.
    new: list[Entry]  # What follows that.
    place: int  # How many messages come before `new`.
    reply: list[Entry] | None  # None: not recorded.
    ended_in_calls: bool  # By its finish reason.
    had_tools: bool
    may_have_asked: bool = False  # Neither a reply nor the finish reason says.


class _Request(Struct):
    messages: list[Raw] | None = None
    contents: list[Raw] | None = None
    input: list[Raw] | str | None = None


_split = msgspec.json.Decoder(list[Raw] | _Request).decode


def _listed(value: Any) -> Sequence[Any]:
    """The messages in a list of them, or in the body of a request."""
    if isinstance(value, str):
        try:
            value = messages_in(value) or _split(value)
        except (msgspec.MsgspecError, ValueError, RecursionError):
            return ()
    if isinstance(value, _Request):
        value = value.messages or value.contents or value.input
        return [{"role": "user", "content": value}] if isinstance(value, str) else value or ()
    return value if isinstance(value, list | tuple) else ()


def _decoded(item: Any) -> Any:
    if isinstance(item, Raw | bytes):
        return msgspec.json.decode(item)
    # OpenTelemetry's SDK turns the lists in a structured attribute into tuples.
    is_frozen = isinstance(item, dict) and isinstance(item.get("parts"), tuple)
    return item | {"parts": list(item["parts"])} if is_frozen else item


def _entry(message: Any) -> Entry:
    try:
        return read_entry(_decoded(message))
    except (InputError, msgspec.MsgspecError, RecursionError):
        return Entry("other", unread="a message that is malformed")


def _events(span: Span, logs: Sequence[Log]) -> _Events:
    found = [(event.name, event.attributes) for event in span.events]
    for log in sorted(logs, key=lambda log: log.time_ns or log.observed_ns):
        body = value_of(log.body) if isinstance(log.body, str) else log.body
        name = log.event_name or str(log.attributes.get("event.name"))
        found.append((name, log.attributes | body if isinstance(body, dict) else log.attributes))
    return found


def _event_message(role: str, fields: dict[str, Any]) -> dict[str, Any]:
    """An event's attributes can hold a list only as JSON."""
    lists = {key: parse(text) for key, text in fields.items() if isinstance(text, str) and text.startswith("[{")}
    return fields | {key: value for key, value in lists.items() if isinstance(value, list)} | {"role": role}


def _histories(span: Span, attributes: Attributes, events: _Events) -> Iterator[Sequence[Any]]:
    # A request as it was sent comes first, since it keeps a result's error flag.
    yield from (_listed(attributes[key]) for key in _INPUTS if key in attributes)
    yield from (dialect.history(span) or () for dialect in dialects_of(span))
    yield [_event_message(role[1], fields) for name, fields in events if (role := _MESSAGE_EVENT.fullmatch(name))]


def _replied(value: Any) -> list[Any]:
    """The messages in a list of them, or in the body of a response."""
    value = parse(value) if isinstance(value, str) else value
    if isinstance(value, dict):
        inner = dig(value, "choices", 0, "message") or dig(value, "candidates", 0, "content")
        inner = inner or (
            value if "role" in value else value.get("output") or value.get("message") or value.get("content")
        )
        value = [inner] if isinstance(inner, dict) else inner
    if not (isinstance(value, list | tuple) and any(map(is_message, value))):
        return []
    return [item for item in value if isinstance(item, dict)]


def _replies(span: Span, attributes: Attributes, events: _Events) -> Iterator[Sequence[Any]]:
    yield from (_replied(attributes[key]) for key in _OUTPUTS if key in attributes)
    yield from (dialect.reply(span) or () for dialect in dialects_of(span))
    for name, fields in events:
        if name == "gen_ai.choice" and (message := fields.get("message")) is not None and not fields.get("index"):
            yield [_event_message("assistant", message if isinstance(message, dict) else {"content": message})]


def _ends_in_message(history: Sequence[Any]) -> bool:
    try:
        last = _decoded(history[-1]) if history else None
        return is_message(last) or dig(last, "call_id") is not None
    except (msgspec.MsgspecError, RecursionError):
        return False


def _tail(history: Sequence[Any]) -> tuple[list[Entry], list[Entry]]:
    previous, new = list[Entry](), list[Entry]()
    for index in reversed(range(len(history))):
        entry = _entry(history[index])
        if entry.speaker == "assistant":
            previous.append(entry)
        elif not previous:
            new.append(entry)
        is_item = entry.is_item or any(map(_has_item_id, entry.calls))
        if previous and not (is_item or (entry.speaker == "other" and not entry.unread)):
            break
    previous, new = previous[::-1], new[::-1]
    pair_by_place([call for entry in previous for call in entry.calls], new)
    return previous, new


def _has_item_id(call: Call) -> bool:
    return bool(call.id and call.id.startswith("fc_"))


def pair_by_place(calls: list[Call], new: list[Entry]) -> None:
    """OpenLLMetry gives a Responses call the id of its item, which the call's result does not name.

    Results may be sent in any order, so of several only what they have in common is known.
    """
    if not (ids := [call.id for call in calls if _has_item_id(call)]):
        return
    answers = [answer for entry in new for answer in entry.answers]
    if len(answers) == len(ids) and set(ids).isdisjoint(answer.id for answer in answers):
        alike, unsure = len({one.result for one in answers}) == 1, len({one.failed for one in answers}) > 1
        for entry in new:
            entry.answers = [
                replace(one, id=ids.pop(0), result=one.result if alike else None, unsure=unsure or one.unsure)
                for one in entry.answers
            ]


def _doubt_successes(new: list[Entry]) -> None:
    for entry in new:
        entry.answers = [one if one.failed or one.flagged else replace(one, unsure=True) for one in entry.answers]


def _is_vague(span: Span, has_reason: bool, had_tools: bool) -> bool:
    """Whether a reply that is not recorded may have ended in calls, although no finish reason says so."""
    get = span.attributes.get
    # A long history can use up OpenTelemetry's limit on attributes, and leave no room for the finish reason.
    if not has_reason and (had_tools or span.dropped_attributes):
        return True
    is_gemini = get(_names.OPERATION) == "generate_content" or any(str(get(key))[:4] == "gcp." for key in _PROVIDERS)
    return is_gemini or any(one.stops_for_calls(span) for one in dialects_of(span))


def is_silent(span: Span) -> bool:
    """A quick test for a model's span, of no dialect, that says nothing of messages or calls."""
    attributes = span.attributes
    return (
        not span.events and _TELLING.isdisjoint(attributes) and _READ not in attributes and not span.dropped_attributes
    )


def exchange(span: Span, logs: Sequence[Log] = ()) -> Exchange:
    """`logs` are the span's own. Some instrumentors put the messages there."""
    if isinstance(read := span.attributes.get(_READ), Exchange):
        return read
    attributes, events = span.attributes, _events(span, logs) if logs or span.events else []
    for name, fields in events:
        if name == _DETAILS:
            attributes = fields | attributes
    history = next(filter(_ends_in_message, _histories(span, attributes, events)), ())
    previous, new = _tail(history)
    if _drops_error_flag(span.scope.name):
        _doubt_successes(new)
    # Of a streamed reply, one record may lack the calls that another has.
    replies = [list(map(_entry, messages)) for messages in _replies(span, attributes, events) if messages]
    reply = max(replies, key=lambda entries: sum(len(entry.calls) for entry in entries), default=None)
    reasons = [attributes[key] for key in _FINISH if key in attributes]
    reasons += [fields.get("finish_reason") for name, fields in events if name == "gen_ai.choice"]
    asks = any(_ASKS.search(optional_text(reason) or "") for reason in reasons)
    asks = asks or any(writes_a_call(entry.text) for entry in reply or ())
    had_tools = any(map(attributes.get, _OFFERS))
    unsure = reply is None and span.status != STATUS_ERROR and _is_vague(span, any(reasons), had_tools)
    return Exchange(previous, new, len(history) - len(new), reply, asks, had_tools, unsure)


def condensed(span: Span, logs: Sequence[Log] = ()) -> Span:
    """A model's span with only its new messages, to hold until its run is graded. It cannot be exported."""
    bare = without_content(span)
    reply = {key: value for key, value in span.attributes.items() if key.startswith(tuple(_OUTPUTS))}
    return msgspec.structs.replace(bare, attributes=bare.attributes | reply | {_READ: exchange(span, logs)})


def decoded(span: Span) -> Span:
    """A span that may have been `condensed`, and has come back from a store as plain data."""
    if not isinstance(plain := span.attributes.get(_READ), dict):
        return span
    return msgspec.structs.replace(span, attributes=span.attributes | {_READ: msgspec.convert(plain, Exchange)})


def is_condensed(span: Span) -> bool:
    return isinstance(span.attributes.get(_READ), Exchange)


def outline(span: Span) -> Span:
    """An annotated or condensed span without its long texts. A rule that would have read them needs review."""
    if isinstance(read := span.attributes.get(_READ), Exchange):

        def short(entries: list[Entry]) -> list[Entry]:
            return [replace(one, text=None) if len(one.text or "") > _LONG else one for one in entries]

        read = replace(read, previous=short(read.previous), new=short(read.new), reply=read.reply and short(read.reply))
        kept = {key: value for key, value in span.attributes.items() if not (type(value) is str and len(value) > _LONG)}
        return replace(span, attributes=kept | {_READ: read})
    if encoded_size([span.attributes, span.events]) <= _LONG:
        return span
    bare = without_content(span)
    return replace(bare, attributes=bare.attributes | {_names.CONTENT_MISSING: True})
