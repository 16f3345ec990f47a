"""A run's messages, as they are kept on its root span."""

import contextlib
from collections.abc import Sequence
from typing import Any

from msgspec.structs import replace

from evaltrace import _dialects
from evaltrace import _names as names
from evaltrace._content import parse, strings
from evaltrace._errors import InputError
from evaltrace._records import Attributes, Span
from evaltrace.run import Message

_SPOKEN_PARAMETERS = (
    "message",
    "user_message",
    "user_input",
    "question",
    "query",
    "prompt",
    "text",
    "input",
    "request",
    "task",
)
_ROLES: dict[str, Any] = {role: role for role in ("user", "assistant", "system")}


def as_attributes(messages: Sequence[Message], start_ns: int) -> Attributes:
    """Who spoke when is kept apart from the words, since it outlives `content: none`."""
    if not messages:
        return {}
    speakers = [f"{message.role}@{max(message.time_ns - start_ns, 0)}" for message in messages]
    return {names.SPEAKERS: speakers, names.MESSAGES: [message.text or "" for message in messages]}


def recorded_messages(root: Span) -> tuple[Message, ...]:
    if names.SPEAKERS not in root.attributes:
        return ()
    speakers, texts = strings(root.attributes.get(names.SPEAKERS)), strings(root.attributes.get(names.MESSAGES))
    found = []
    for place, speaker in enumerate(speakers):
        role, _, offset = speaker.partition("@")
        if role in _ROLES and offset.isdecimal() and len(offset) < 20:
            text = texts[place] if len(texts) == len(speakers) else None
            found.append(Message(role=_ROLES[role], text=text or None, time_ns=root.start_ns + int(offset)))
    return tuple(found)


def _user_words(given: str) -> str:
    """An `@agent`'s input is its arguments by name."""
    if not (given.startswith("{") and isinstance(arguments := parse(given), dict)):
        return given
    texts = {name: value for name, value in arguments.items() if isinstance(value, str)}
    for name in _SPOKEN_PARAMETERS:
        if name in texts:
            return texts[name]
    for value in arguments.values():
        if isinstance(value, list) and value and _dialects.is_message(value[-1]):
            with contextlib.suppress(InputError):
                return _dialects.read_entry(value[-1]).text or given
    return next(iter(texts.values())) if len(texts) == 1 else given


def spoken(question: str | None, answer: str | None, root: Span) -> list[Message]:
    """The messages of a run that shows only its input and its output."""
    if root.scope.name != names.SCOPE:
        question, answer = (text and _dialects.words_in(root, text) for text in (question, answer))
    elif answer == "null":  # The function returned nothing.
        answer = None
    asked = [Message(role="user", text=_user_words(question), time_ns=root.start_ns)] if question else []
    return asked + ([Message(role="assistant", text=answer, time_ns=root.end_ns)] if answer else [])


def with_own_words(messages: list[Message], root: Span) -> list[Message]:
    """A model's messages, completed by what the agent itself was asked and what it answered."""
    is_ours = root.scope.name == names.SCOPE
    messages = sorted(messages, key=lambda message: message.time_ns)
    for own in spoken(_dialects.question(root), _dialects.answer(root), root):
        same = [place for place, message in enumerate(messages) if message.role == own.role]
        if own.role == "assistant":
            # Chunks or frames are the model's own words again, in pieces.
            is_raw = names.STREAMED in root.attributes and (own.text or "").startswith(("[", "{", "data:", "event:"))
            if not same or (is_ours and not is_raw and (messages[same[-1]].text or "") not in (own.text or "")):
                messages.append(own)
        elif not same:
            messages.insert(0, own)
        elif (own.text or "") in (messages[same[0]].text or ""):
            # The app or its framework may have put the user's words into a prompt of its own.
            first = messages[same[0]]
            messages[same[0]] = replace(first, text=own.text, time_ns=root.start_ns if is_ours else first.time_ns)
    return sorted(messages, key=lambda message: message.time_ns)
