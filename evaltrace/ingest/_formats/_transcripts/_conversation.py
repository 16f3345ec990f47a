"""The messages of a transcript, with each call joined to its answer."""

import re
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from evaltrace._content import dig, optional_text, parse
from evaltrace._dialects import Answer, Call, Entry, answered, first, kind_name, read_entry, read_tokens, writes_a_call
from evaltrace._errors import InputError
from evaltrace.ingest._formats._transcripts._transcript import Spent, unread_gap

_MAX_WAITING = 1000
_TOOL_ROLE = re.compile(r"tool|function|ipython", re.IGNORECASE)


class Asked(Struct):
    call: Call
    turn: int  # Calls of one turn were asked for together, and have no order.
    answer: Answer | None = None


def _only_answer(call: Call) -> str | None:
    arguments = parse(call.arguments or "")
    return (
        optional_text(arguments["answer"]) if isinstance(arguments, dict) and arguments.keys() == {"answer"} else None
    )


class Conversation:
    def __init__(self, messages: list[Any], answer_tools: tuple[str, ...] = ()) -> None:
        self._answer_tools = answer_tools
        self.calls: list[Asked] = []
        self.said: list[tuple[int, Any, str]] = []  # Turn, speaker and text.
        self.spent: list[Spent] = []
        self.model: Any = None
        self.turn = 0
        self.gap: str | None = None  # Why a call may be missing.
        self.unread: str | None = None  # The gap that names the first item that was not understood.
        self._waiting: list[Asked] = []
        self._ids: set[str | None] = set()  # Of all calls, a simulated user's too.
        self._spoken: set[str | None] = set()  # Of the calls that were only a way of answering.
        self._in_items = False
        for number, message in enumerate(messages, 1):
            try:
                self._read(read_entry(message), message)
            except InputError as error:
                raise InputError(error.cause, error.fix, place=f"message {number}") from None

    @property
    def input(self) -> str | None:
        return next((text for _, speaker, text in self.said if speaker == "user"), None)

    @property
    def output(self) -> str | None:
        return next((text for _, speaker, text in reversed(self.said) if speaker == "assistant"), None)

    def _read(self, entry: Entry, message: dict[str, Any]) -> None:
        self.turn += not (entry.is_item and self._in_items)
        self._in_items = entry.is_item
        if entry.text and entry.speaker != "other":
            self.said.append((self.turn, entry.speaker, entry.text))
        if entry.unread:
            self.unread = self.unread or unread_gap(entry.unread)
        elif entry.speaker == "assistant" and not entry.calls and writes_a_call(entry.text):
            self.unread = self.unread or "the transcript has a call that is written as text, and is not read"
        elif entry.speaker == "other" and not entry.answers and _TOOL_ROLE.search(role := str(message.get("role"))):
            self.unread = self.unread or unread_gap(kind_name(role))
        inner = None if "role" in message else first(message, "data", "kwargs")
        fields = inner if isinstance(inner, dict) else message
        if entry.speaker == "assistant":
            self.model = fields.get("model") or dig(fields, "response_metadata", "model_name") or self.model
            usage = fields.get("usage") or fields.get("usage_metadata") or dig(fields, "extra", "response", "usage")
            if tokens := read_tokens(usage):
                self.spent.append(Spent(tokens, self.model))
        elif isinstance(calls := fields.get("tool_calls"), list):
            self._ids.update(optional_text(dig(call, "id")) for call in calls)
        for given in entry.calls:
            self._call(given if given.answer else replace(given, arguments=given.arguments or "{}"))
        for answer in entry.answers:
            self._answer(answer)

    def _call(self, call: Call) -> None:
        if call.name in self._answer_tools and (said := _only_answer(call)):
            self._ids.add(call.id)
            self._spoken.add(call.id or call.name)
            self.said.append((self.turn, "assistant", said))
            return
        self._spoken.discard(call.id)
        if call.answer and (held := [one for one in self._waiting if one.call.waits and one.call.id == call.id]):
            self.calls = [one for one in self.calls if one is not held[0]]
            self._waiting = [one for one in self._waiting if one is not held[0]]
        self.calls.append(asked := Asked(call, self.turn, call.answer))
        if call.answer is None:
            self._ids.add(call.id)
            self._waiting = [*self._waiting[-_MAX_WAITING:], asked]

    def _answer(self, answer: Answer) -> None:
        if (answer.id or answer.name) in self._spoken:
            return
        asked = answered(self._waiting, answer)
        if not asked and answer.id not in self._ids:
            self.gap = "the transcript has a tool's result without its call"
            if answer.name:
                self.calls.append(asked := Asked(Call(answer.name, answer.id, None), self.turn))
        if asked:
            self._waiting = [other for other in self._waiting if other is not asked]
            asked.answer = answer
