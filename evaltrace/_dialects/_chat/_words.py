"""The text of a message."""

from typing import Any

from evaltrace._content import optional_text, text_of


def first(fields: dict[str, Any], *keys: str) -> Any:
    for key in keys:
        if (found := fields.get(key)) is not None:
            return found
    return None


def _is_text(block: dict[str, Any]) -> bool:
    if block.get("thought"):  # Gemini's reasoning is text too, but is not said.
        return False
    return block.get("type") in ("text", "output_text", "input_text") or ("type" not in block and "text" in block)


def words(content: Any) -> str | None:
    """`content` may be a list of blocks."""
    if not isinstance(content, list):
        return optional_text(content)
    blocks = [block for block in content if isinstance(block, str) or (isinstance(block, dict) and _is_text(block))]
    return "".join(b if isinstance(b, str) else text_of(first(b, "text", "content") or "") for b in blocks) or None
