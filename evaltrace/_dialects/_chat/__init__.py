"""Chat messages in each provider's and framework's style, whether they stand in a transcript or on a model's span."""

from evaltrace._dialects._chat._entry import Answer, Call, Entry, is_message, read_entry
from evaltrace._dialects._chat._failures import reports_failure
from evaltrace._dialects._chat._words import words

__all__ = ["Answer", "Call", "Entry", "is_message", "read_entry", "reports_failure", "words"]
