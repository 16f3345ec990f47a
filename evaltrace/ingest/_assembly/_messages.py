"""A run's messages, as they are kept on its root span."""

from collections.abc import Sequence
from typing import Any

from evaltrace import _names as names
from evaltrace._content import strings
from evaltrace._records import Attributes, Span
from evaltrace.run import Message

_ROLES: dict[str, Any] = {role: role for role in ("user", "assistant", "system")}


def as_attributes(messages: Sequence[Message], start_ns: int) -> Attributes:
    """Who spoke when is kept apart from the words, since it outlives `content: none`."""
    if not messages:
        return {}
    speakers = [f"{message.role}@{max(message.time_ns - start_ns, 0)}" for message in messages]
    return {names.SPEAKERS: speakers, names.MESSAGES: [message.text or "" for message in messages]}


def recorded_messages(root: Span) -> tuple[Message, ...]:
    speakers, texts = strings(root.attributes.get(names.SPEAKERS)), strings(root.attributes.get(names.MESSAGES))
    found = []
    for place, speaker in enumerate(speakers):
        role, _, offset = speaker.partition("@")
        if role in _ROLES and offset.isdecimal() and len(offset) < 20:
            text = texts[place] if len(texts) == len(speakers) else None
            found.append(Message(role=_ROLES[role], text=text or None, time_ns=root.start_ns + int(offset)))
    return tuple(found)
