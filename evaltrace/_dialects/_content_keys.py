"""Which attributes and events hold prompts, arguments and results, in the dialects we know."""

import functools
import re

from msgspec.structs import replace

from evaltrace import _names
from evaltrace._dialects._tables import KIND_KEYS, merged
from evaltrace._records import Span

PAYLOAD_KEYS = frozenset(merged("arguments", "result", "input", "output"))
"""Content whatever its type. Under any other key a number is a count, as of tokens or messages."""

HISTORY_KEYS = frozenset(merged("input")) - {_names.INPUT}
"""On a model's span, these hold the conversation so far."""

STRUCTURAL_KEYS = frozenset((*KIND_KEYS, *merged("tool_name", "agent_name")))
"""These say what a span is."""

_EXACT = PAYLOAD_KEYS.union(merged("documents", "content_keys"))
_FLATTENED, _NAMESPACES, _EVENTS = map(merged, ("content_prefixes", "namespaces", "content_events"))

# Within those namespaces any of these words marks content, so that a key added next month is covered too.
_CONTENT_WORD = re.compile(
    r"(?:^|[._]|(?<=[a-z])(?=[A-Z]))(?i:prompts?|completions?|messages?|contents?|arguments?|args|inputs?|outputs?"
    r"|results?|instructions?|text|query|documents?|choices|definitions|functions|tools|calls|values?|data|embeddings?"
    r"|reasoning|variables)(?![a-z])"
)
_DESCRIBES = re.compile(r"(?:^|[._])(?:id|mime_type|type|role|name|finish_reasons?|version|effort|language)$")


@functools.lru_cache(8192)
def is_content(key: str) -> bool:
    if key in _EXACT or key.startswith(_FLATTENED):
        return True
    return key.startswith(_NAMESPACES) and bool(_CONTENT_WORD.search(key)) and not _DESCRIBES.search(key)


def is_content_event(name: str) -> bool:
    """Everything in such an event is content, but for the keys that `is_metadata` knows."""
    return name.startswith(_EVENTS) and name != _names.EVALUATION_EVENT


def without_content(span: Span) -> Span:
    """To hold it cheaply. This is no redaction."""
    kept = {key: value for key, value in span.attributes.items() if type(value) in (int, float) or not is_content(key)}
    return replace(span, attributes=kept, events=tuple(one for one in span.events if not is_content_event(one.name)))
