"""Codex's session files, and what `codex exec --json` prints."""

from collections.abc import Iterator
from typing import Any

from evaltrace._content import dig, optional_text
from evaltrace._dialects import is_message, words
from evaltrace.ingest._formats._format import Copies, LogFormat, Piece, mapping, objects
from evaltrace.ingest._formats._transcripts._run import whole
from evaltrace.ingest._formats._transcripts._transcript import Transcript, answering, asking

_RECORDS = ("session_meta", "response_item", "event_msg", "turn_context", "compacted")
_EVENTS = ("thread.started", "turn.started", "turn.completed", "turn.failed", "item.started", "item.updated",
           "item.completed")  # fmt: skip
_STARTS = ("session_meta", "thread.started")
# The keys that hold the arguments of each kind of item that is a call.
_CALLS = {
    "command_execution": ("command",), "file_change": ("changes",), "web_search": ("query", "action"),
    "todo_list": ("items",), "mcp_tool_call": (), "collab_tool_call": ("prompt", "receiver_thread_ids"),
}  # fmt: skip
_CALL_EVENTS = ("exec_command_end", "patch_apply_end", "mcp_tool_call_end")
_OWN_WORDS = ("<environment_context>", "<user_instructions>", "# AGENTS.md instructions")


def _matches(line: dict[str, Any]) -> bool:
    kind = line.get("type")
    if kind in _RECORDS:
        return isinstance(line.get("payload"), dict)
    # Early versions wrote bare items, after a header and between records of state.
    is_header = "instructions" in line and line.keys() <= {"id", "timestamp", "instructions", "git"}
    return kind in _EVENTS or line.get("record_type") == "state" or (is_header and "timestamp" in line)


class _Session:
    def __init__(self, lines: list[dict[str, Any]]) -> None:
        self.found = Transcript(lines)
        self._started: set[str | None] = set()
        self._ran: dict[str | None, str] = {}
        self._total: Any = None
        for line in lines:
            self._line(line)
        asked = {optional_text(dig(item, "call_id")) for item in self.found.messages}
        if lost := next((kind for call_id, kind in self._ran.items() if call_id not in asked), None):
            self.found.unread(lost)

    def _line(self, line: dict[str, Any]) -> None:
        found, kind, payload = self.found, line.get("type"), mapping(line.get("payload"))
        if kind == "response_item" or is_message(line):
            self._response_item(payload or line)
        elif kind == "turn_context":
            found.fields["model"] = payload.get("model")
        elif kind == "event_msg":
            self._event(payload)
        elif kind in ("item.started", "item.completed"):
            self._item(mapping(line.get("item")), done=kind == "item.completed")
        elif kind in ("turn.completed", "turn.failed"):
            found.spend(line.get("usage"), summed=True)
            found.failed = kind == "turn.failed"
        elif not (kind == "error" or _matches(line)):
            found.unread(kind)

    def _response_item(self, item: dict[str, Any]) -> None:
        if item.get("role") == "user" and (words(item.get("content")) or "").lstrip().startswith(_OWN_WORDS):
            item = item | {"role": "system"}
        if item.get("type") not in ("ghost_snapshot", "compaction_summary"):
            self.found.messages.append(item)

    def _event(self, event: dict[str, Any]) -> None:
        """Events repeat the items. The count of tokens is itself repeated until it changes."""
        if event.get("type") in _CALL_EVENTS:
            self._ran[optional_text(event.get("call_id"))] = event["type"]
        elif (total := dig(event, "info", "total_token_usage")) and total != self._total:
            self._total, last = total, dig(event, "info", "last_token_usage")
            if not last:
                self.found.spent.clear()
            self.found.spend(last or total, self.found.fields.get("model"), summed=not last)

    def _item(self, item: dict[str, Any], *, done: bool) -> None:
        messages, item_id = self.found.messages, optional_text(item.get("id"))
        kind = optional_text(item.get("type") or item.get("item_type"))
        if kind in ("agent_message", "assistant_message"):
            messages += [{"role": "assistant", "content": item.get("text")}] * done
        elif kind in _CALLS:
            if item_id not in self._started:
                arguments = {key: item[key] for key in _CALLS[kind] if key in item} or item.get("arguments")
                messages.append(asking([(item_id, item.get("tool") or kind, arguments)]))
            self._started.add(item_id)
            if done:
                self._started.discard(item_id)
                failed = item.get("status") in ("failed", "declined") or bool(
                    item.get("exit_code") or item.get("error")
                )
                messages.append(answering(item_id, item.get("aggregated_output", item.get("result")), failed))
        elif kind not in ("reasoning", "error"):
            self.found.unread(kind)


def _read(lines: list[Any], copies: Copies) -> Iterator[Piece]:
    sessions: list[list[dict[str, Any]]] = [[]]
    session, begun = None, False
    for line in objects(lines, "the log"):
        if line.get("type") in _STARTS:
            # A resumed session repeats its id, and a fork begins with its parent's.
            given = line.get("thread_id") or dig(line, "payload", "id")
            if begun and given != session:
                sessions.append([])
            session, begun = given, begun and given == session
        else:
            begun = True
        sessions[-1].append(line)
    return (whole(_Session(session).found, copies) for session in sessions)


LOG = LogFormat(name="Codex logs", matches=_matches, read=_read)
