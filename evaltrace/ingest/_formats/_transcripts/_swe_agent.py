"""The trajectories of SWE-agent and mini-swe-agent."""

import re
from collections.abc import Iterator
from typing import Any

from evaltrace._content import dig
from evaltrace._dialects import words
from evaltrace.ingest._formats._format import Copies, Format, Piece, listed, mapping, objects
from evaltrace.ingest._formats._transcripts._run import whole
from evaltrace.ingest._formats._transcripts._transcript import Transcript, answering, asking

_COMMANDS = (
    "open", "goto", "scroll_up", "scroll_down", "create", "edit", "insert", "submit", "search_dir", "search_file",
    "find_file", "filemap", "str_replace_editor",
)  # fmt: skip
_DOCUMENTED = re.compile(r"^(\w+):\r?\n\s+docstring:", re.MULTILINE)
_FENCED = re.compile(r"```(?:bash|mswea_bash_command)[ \t]*\r?\n(.*?)\r?\n```", re.DOTALL)
_BAD_EXIT = re.compile(r"\s*<returncode>-?[1-9]")


def _is_mini(document: dict[str, Any]) -> bool:
    return str(document.get("trajectory_format")).startswith("mini-swe-agent")


def _matches(document: dict[str, Any]) -> bool:
    step = dig(document, "trajectory", 0)
    acts = isinstance(step, dict) and "action" in step and "observation" in step and "role" not in step
    has_parts = "trajectory" in document and "history" in document and "info" in document
    return acts or has_parts or _is_mini(document)


def _from_actions(document: dict[str, Any], history: list[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    """Without function calling an action is a line for a shell, in which the agent's own commands are defined."""
    opening = next((place for place, message in enumerate(history) if message.get("role") == "assistant"), None)
    yield from history[:opening]
    commands = {*_COMMANDS, *_DOCUMENTED.findall(words(dig(history, 0, "content")) or "")}
    for number, step in enumerate(objects(document.get("trajectory"), "trajectory")):
        if isinstance(step.get("action") or "", dict | list):
            yield {"type": "action"}
        elif action := str(step.get("action") or "").strip():
            name = word if (word := action.split()[0]) in commands else "bash"
            yield asking([(number, name, {"command": action})], step.get("thought"))
            yield answering(number, step.get("observation"))
        else:
            yield {"role": "assistant", "content": step.get("thought") or step.get("response")}


def _from_mini(messages: list[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    waiting: list[Any] = []
    for number, message in enumerate(messages):
        role, text = message.get("role"), words(message.get("content")) or ""
        failed = bool(_BAD_EXIT.match(text))
        if role == "assistant" and message.get("tool_calls"):
            waiting = [dig(call, "id") for call in listed(message["tool_calls"])]
        elif role == "assistant":
            commands = [dig(action, "command") for action in listed(dig(message, "extra", "actions"))]
            # A reply with several blocks is refused, and none of them is run.
            commands = commands or (fenced if len(fenced := _FENCED.findall(text)) == 1 else [])
            waiting = [f"{number}.{place}" for place in range(len(commands))]
            message = message | asking(
                [(i, "bash", {"command": c}) for i, c in zip(waiting, commands, strict=True)], text
            )
        elif waiting and role in ("user", "exit", "tool"):
            message = answering(message.get("tool_call_id") or waiting[0], text, failed)
            waiting = [call_id for call_id in waiting if call_id != message["tool_call_id"]]
        yield message


def _transcript(document: dict[str, Any]) -> Transcript:
    found, stats = Transcript(document), mapping(dig(document, "info", "model_stats"))
    history = [message for message in objects(document.get("history"), "history") if not message.get("is_demo")]
    if _is_mini(document):
        found.messages = list(_from_mini(objects(document.get("messages"), "messages")))
    elif any(message.get("tool_calls") for message in history):
        found.messages = history
    else:
        found.messages = list(_from_actions(document, history))
    model = dig(mapping(document.get("replay_config")), "agent", "model", "name")
    model = model or dig(document, "info", "config", "model", "model_name")
    found.fields = {
        "case": document.get("instance_id"), "model": model, "cost_usd": stats.get("instance_cost"),
        "termination_reason": dig(document, "info", "exit_status"),
    }  # fmt: skip
    if stats.get("tokens_sent"):  # A replay records none.
        usage = {"input_tokens": stats["tokens_sent"], "output_tokens": stats.get("tokens_received")}
        found.spend(usage, model, summed=True)
    return found


def _read(document: dict[str, Any], copies: Copies) -> Iterator[Piece]:
    """With retries, the top of the file repeats the best attempt."""
    return (whole(_transcript(one), copies) for one in objects(document.get("attempts"), "attempts") or [document])


FORMAT = Format(name="SWE-agent trajectories", matches=_matches, read=_read)
