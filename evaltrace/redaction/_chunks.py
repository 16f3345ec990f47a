"""Secrets that a stream split: between the events of one span, or between the items that a generator yielded."""

import bisect
import itertools
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec

from evaltrace import _names
from evaltrace._records import Attributes, Event
from evaltrace.redaction._hits import Hit, merged, splice, to_bytes, to_text
from evaltrace.redaction._values import MAX_DEPTH, ValuePass

Path = tuple[Any, ...]
_INTO_JSON = object()  # A step of a path that leads into a string's JSON.
_SERVER_SENT = re.compile(r"(?:(?:event|id):[^\n]*+\n)*+data: ?")


def _framed(text: str) -> tuple[str, Any, str]:
    """The value in a chunk, with what stands before and after it, as in a server-sent event. None: it is bare text."""
    start = field.end() if (field := _SERVER_SENT.match(text)) else 0
    body = text[start:].rstrip("\r\n") if field else text.rstrip()
    try:
        value = msgspec.json.decode(body) if body.startswith(("{", "[", '"')) else None
    except (msgspec.MsgspecError, ValueError, RecursionError):
        value = None
    if value is None and field:
        value = _Bare(body)
    return text[:start], value, text[start + len(body) :]


class _Bare(str):
    """The data of a server-sent event that is not JSON."""

    __slots__ = ()


def _leaves(value: Any, path: Path) -> Iterator[tuple[Path, str]]:
    if len(path) > MAX_DEPTH:
        return
    if isinstance(value, str):
        inner = None if isinstance(value, _Bare) else _framed(value)[1]
        yield from [(path, value)] if inner is None else _leaves(inner, (*path, _INTO_JSON))
    elif isinstance(value, dict | list | tuple):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _leaves(item, (*path, key))


def _replaced(value: Any, path: Path, text: str) -> Any:
    if not path:
        return text
    if path[0] is _INTO_JSON:
        before, inner, after = _framed(value)
        body = text if isinstance(inner, _Bare) else msgspec.json.encode(_replaced(inner, path[1:], text)).decode()
        return before + body + after
    copy: Any = dict(value) if isinstance(value, dict) else list(value)
    copy[path[0]] = _replaced(value[path[0]], path[1:], text)
    return copy


def _split_secrets(chunks: Sequence[str], walk: ValuePass) -> dict[int, str]:
    """New text for each chunk that holds a piece of a secret."""
    parts = [to_bytes(chunk) for chunk in chunks]
    starts = list(itertools.accumulate(map(len, parts), initial=0))
    pieces: defaultdict[int, list[Hit]] = defaultdict(list)
    whole = b"".join(parts)
    walk.learn_hits(hits := walk.rules.scanner.scan(whole, walk.recalled))
    for hit in walk.named(whole, merged(hits)):
        first, last = bisect.bisect_right(starts, hit.start) - 1, bisect.bisect_left(starts, hit.end) - 1
        if first < last:
            walk.mark(hit.detector)
            for index in range(first, last + 1):
                start, end = max(hit.start - starts[index], 0), min(hit.end - starts[index], len(parts[index]))
                pieces[index].append(hit.moved(start, end))
    return {index: to_text(splice(parts[index], some)) for index, some in pieces.items()}


def _changed_items(items: Sequence[Any], walk: ValuePass) -> dict[int, Any]:
    """Reads each place in the items as one text across them all."""
    streams: defaultdict[Path, list[tuple[int, str]]] = defaultdict(list)
    for index, item in enumerate(items):
        for path, text in _leaves(item, ()):
            streams[path].append((index, text))
    changed: dict[int, Any] = {}
    for path, stream in streams.items():
        if len(stream) > 1:
            try:
                texts = _split_secrets([text for _, text in stream], walk)
            except Exception as error:
                texts = dict.fromkeys(range(len(stream)), walk.failed(error))
            for position, text in texts.items():
                index = stream[position][0]
                changed[index] = _replaced(changed.get(index, items[index]), path, text)
    return changed


def events_without_split_secrets(events: tuple[Event, ...], walk: ValuePass) -> tuple[Event, ...]:
    # Each exception and verdict is whole, and joining them would only invent matches.
    whole = ("exception", "evaltrace.", "gen_ai.evaluation.")
    items = [None if event.name.startswith(whole) else event.attributes for event in events]
    if any(items) and (changed := _changed_items(items, walk)):
        return tuple(Event(e.name, e.time_ns, changed.get(index, e.attributes)) for index, e in enumerate(events))
    return events


def result_without_split_secrets(attributes: Attributes, walk: ValuePass) -> Attributes:
    search = _members_searched if attributes[_names.STREAMED] == _names.MEMBERS else _joined_and_searched
    for key in attributes.keys() & (_names.RESULT, _names.OUTPUT):
        if type(text := attributes[key]) is str and (clean := search(text, walk)) is not text:
            attributes = {**attributes, key: clean}
    return attributes


def _members_searched(text: str, walk: ValuePass) -> str:
    if not isinstance(members := _framed(text)[1], list | dict):
        return _joined_and_searched(text, walk)
    changed = False
    for key, one in list(members.items() if isinstance(members, dict) else enumerate(members)):
        if isinstance(one, list) and (items := _changed_items(one, walk)):
            members[key], changed = [items.get(index, item) for index, item in enumerate(one)], True
        elif isinstance(one, str) and (clean := _joined_and_searched(one, walk)) is not one:
            members[key], changed = clean, True
    return msgspec.json.encode(members).decode() if changed else text


def _joined_and_searched(text: str, walk: ValuePass) -> str:
    """`text` is a JSON list of what was yielded, or the joined text, whose lines may be events or JSON."""
    listed = _framed(text)[1]
    items = listed if isinstance(listed, list) else text.splitlines(keepends=True)
    if not (changed := _changed_items(items, walk)):
        return text
    items = [changed.get(index, item) for index, item in enumerate(items)]
    return msgspec.json.encode(items).decode() if isinstance(listed, list) else "".join(items)
