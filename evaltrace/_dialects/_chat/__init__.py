"""Chat messages in each provider's and framework's style, whether they stand in a transcript or on a model's span."""

from evaltrace._dialects._chat._entry import is_message, read_entry
from evaltrace._dialects._chat._exchange import (
    SEEMS_A_CALL,
    are_messages,
    reply_messages,
    request_messages,
    seems_a_call,
    writes_a_call,
)
from evaltrace._dialects._chat._failures import is_failure
from evaltrace._dialects._chat._tokens import Tokens, read_tokens, with_cached
from evaltrace._dialects._chat._values import Answer, Call, Entry, answered, kind_name
from evaltrace._dialects._chat._words import first, words

__all__ = [
    "SEEMS_A_CALL",
    "Answer",
    "Call",
    "Entry",
    "Tokens",
    "answered",
    "are_messages",
    "first",
    "is_failure",
    "is_message",
    "kind_name",
    "read_entry",
    "read_tokens",
    "reply_messages",
    "request_messages",
    "seems_a_call",
    "with_cached",
    "words",
    "writes_a_call",
]  # fmt: skip
