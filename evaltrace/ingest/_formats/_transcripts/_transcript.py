"""What every format of conversation is read into."""

from typing import Any

from msgspec import Struct

from evaltrace._dialects import Tokens, kind_name, read_tokens


class Spent(Struct, frozen=True):
    tokens: Tokens
    model: Any = None
    summed: bool = False  # Of several calls.


class Transcript(Struct):
    source: Any  # What it was read from. The run's id is a digest of this.
    messages: list[Any] = []  # In any style that `read_entry` takes.
    fields: dict[str, Any] = {}  # Labels and totals, under the keys that may stand beside a list of messages.
    spent: list[Spent] = []  # If given, it replaces the usage on the messages.
    gap: str | None = None
    failed: bool = False
    answer_tools: tuple[str, ...] = ("final_answer",)  # Given only an `answer`, they are how the agent speaks.

    def spend(self, usage: Any, model: Any = None, *, summed: bool = False) -> None:
        if tokens := read_tokens(usage):
            self.spent.append(Spent(tokens, model, summed))

    def unread(self, kind: Any) -> None:
        self.gap = self.gap or unread_gap(kind_name(kind))


def unread_gap(kind: str) -> str:
    return f"the transcript has an item of the kind {kind}, which may be a tool call and is not read"


def asking(calls: list[tuple[Any, Any, Any]], text: Any = None) -> dict[str, Any]:
    """The agent's message, from each call's id, name and arguments."""
    listed = [{"id": call_id, "name": name, "arguments": arguments} for call_id, name, arguments in calls]
    return {"role": "assistant", "content": text, "tool_calls": listed}


def answering(call_id: Any, result: Any, failed: bool | None = None) -> dict[str, Any]:
    return {"role": "tool", "tool_call_id": call_id, "content": result, "is_error": failed}
