"""Splitting a history into its messages. Most are an earlier one with a few messages more, and only those are split."""

import msgspec

MAX_BYTES = 8 << 20  # Of the histories that are kept. They are all forgotten at once.
MIN_HISTORY = 1000
_MAX_ADDED = 16
_LIST_KEYS = ("messages", "contents", "input")
_members = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_split = msgspec.json.Decoder(list[msgspec.Raw]).decode


class _Recent:
    """Any thread may use it."""

    def __init__(self) -> None:
        self._known: dict[tuple[int, str], tuple[str, list[bytes]]] = {}
        self._bytes = 0

    def starting(self, text: str, end: int) -> list[bytes] | None:
        """The messages of a known history that is the text up to `end`, and a closing bracket."""
        known, messages = self._known.get((end, text[end - 64 : end]), ("", None))
        return messages if known is text or text.startswith(known[:-1]) else None

    def keep(self, text: str, messages: list[bytes]) -> None:
        self._bytes += len(text) + 8 * len(messages)
        if self._bytes > MAX_BYTES:
            self._known, self._bytes = {}, len(text)
        if len(text) <= MAX_BYTES:
            self._known[len(text) - 1, text[-65:-1]] = text, messages


_recent = _Recent()


def _with_added(text: str) -> list[bytes]:
    start, opening = len(text), text[1:8]  # Such as {"role", which cannot stand inside a JSON string.
    for _ in range(_MAX_ADDED):
        if (start := text.rfind(opening, MIN_HISTORY, start)) < 0:
            break
        comma = start - 1 - (text[start - 1] == " ")
        if text[comma] == "," and (earlier := _recent.starting(text, comma)):
            return [*earlier, *map(bytes, _split("[" + text[start:]))]
    return list(map(bytes, _split(text)))


def messages_in(text: str) -> list[bytes] | None:
    """The members of a long JSON list of objects, undecoded. The list is shared, and must not be changed."""
    if len(text) < MIN_HISTORY or not (text.startswith("[{") and text.endswith("]")):
        return None
    if (messages := _recent.starting(text, len(text) - 1)) is None:
        try:
            _recent.keep(text, messages := _with_added(text))
        except (msgspec.MsgspecError, UnicodeError, RecursionError):
            return None
    return messages


def history_in(text: str) -> tuple[str, list[bytes], str] | None:
    """The messages in a list of them or in the body of a request, with what stands before and after their list."""
    listed = text
    if len(text) >= MIN_HISTORY and text.startswith("{"):
        try:
            listed = bytes(next(filter(None, map(_members(text).get, _LIST_KEYS)), b"")).decode()
        except (msgspec.MsgspecError, UnicodeError, RecursionError):
            return None
        listed = listed[1:-1] if listed.startswith("[[") else listed  # LangChain lists its prompts.
    if (messages := messages_in(listed)) is None:
        return None
    before, _, after = ("", "", "") if listed is text else text.partition(listed)
    return before, messages, after
