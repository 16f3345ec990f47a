"""Claude Code's session files, and what it prints with `--output-format stream-json`."""

from collections.abc import Iterator
from typing import Any

from evaltrace._content import dig, number, optional_text
from evaltrace._dialects import first, is_message, seems_a_call
from evaltrace.ingest._formats._format import Copies, LogFormat, Piece, listed, mapping, objects
from evaltrace.ingest._formats._transcripts._run import whole
from evaltrace.ingest._formats._transcripts._transcript import Transcript

_SPOKEN = ("user", "assistant")
_FIRST_LINES = ("summary", "file-history-snapshot")
# These hold no call, or only repeat one that a message holds.
_BOOKKEEPING = (
    *_FIRST_LINES, "system", "result", "progress", "attachment", "queue-operation", "stream_event", "custom-title",
    "ai-title", "last-prompt", "tag", "agent-name", "agent-color", "agent-setting", "mode", "permission-mode",
    "pr-link", "worktree-state", "attribution-snapshot", "content-replacement", "rate_limit_event", "tool_progress",
    "tool_use_summary", "auth_status", "prompt_suggestion", "task-summary", "bridge-session",
)  # fmt: skip


def _matches(line: dict[str, Any]) -> bool:
    kind = line.get("type")
    if kind in _SPOKEN:
        return is_message(line.get("message"))
    if kind in _FIRST_LINES:
        return "leafUuid" in line or "snapshot" in line
    return kind in _BOOKKEEPING and ("sessionId" in line or ("session_id" in line and "subtype" in line))


def _sessions(lines: list[dict[str, Any]]) -> list[list[dict[str, Any]]]:
    """A resumed session has a new id, but goes on from a line of the old one."""
    sessions: dict[str | None, list[dict[str, Any]]] = {}
    by_line: dict[str | None, str | None] = {}
    names: dict[str, str | None] = {}
    current = next(filter(None, (optional_text(first(line, "sessionId", "session_id")) for line in lines)), None)
    for line in lines:
        if given := optional_text(first(line, "sessionId", "session_id")):
            current = names.setdefault(given, by_line.get(optional_text(line.get("parentUuid")) or "", given))
        if (uuid := optional_text(line.get("uuid"))) and uuid in by_line and line in sessions.get(by_line[uuid], ()):
            continue
        by_line[uuid] = current
        sessions.setdefault(current, []).append(line)
    return list(sessions.values())


def _is_inner(line: dict[str, Any]) -> bool:
    return bool(line.get("isSidechain") or line.get("parent_tool_use_id"))


def _blocks(message: dict[str, Any], *, spoken: bool) -> list[Any]:
    content = message.get("content")
    blocks = [{"type": "text", "text": content}] if isinstance(content, str) else listed(content)
    return [block for block in blocks if spoken or dig(block, "type") != "text"]


def _transcript(lines: list[dict[str, Any]]) -> Transcript:
    found, replies = Transcript(lines), dict[str | None, dict[str, Any]]()
    has_outer = any(line.get("type") in _SPOKEN and not _is_inner(line) for line in lines)
    for line in lines:
        inner = has_outer and _is_inner(line)
        if line.get("type") == "progress" and _matches(mapping(dig(line, "data", "message"))):
            line, inner = line["data"]["message"], True  # A subagent at work.
        kind, message = line.get("type"), mapping(line.get("message"))
        if kind == "result":
            found.fields |= {"cost_usd": line.get("total_cost_usd"), "termination_reason": line.get("subtype")}
            found.fields["duration"] = (number(line.get("duration_ms")) or 0) / 1000 or None
            found.failed = bool(line.get("is_error"))
        elif kind in _SPOKEN and is_message(message):
            # Neither a subagent's words nor the program's own reminders are part of the conversation.
            blocks = _blocks(message, spoken=not (inner or line.get("isMeta") or line.get("isCompactSummary")))
            reply_id = optional_text(message.get("id")) if kind == "assistant" else None
            if reply_id and (reply := replies.get(reply_id)):
                # Each block of a reply is on a line of its own, with the whole reply's usage.
                reply["content"] += [block for block in blocks if block not in reply["content"]]
                reply["usage"] = message.get("usage") or reply.get("usage")
            else:
                replies[reply_id] = message = message | {"content": blocks}
                found.messages.append(message | {"model": None} if message.get("model") == "<synthetic>" else message)
        elif kind not in _BOOKKEEPING or (kind == "attachment" and seems_a_call(line)):
            found.unread(kind)
    return found


def _read(lines: list[Any], copies: Copies) -> Iterator[Piece]:
    for session in _sessions(objects(lines, "the log")):
        # A file of titles and snapshots alone is no run.
        if (found := _transcript(session)).messages or found.gap or found.fields:
            yield whole(found, copies)


LOG = LogFormat(name="Claude Code logs", matches=_matches, read=_read)
