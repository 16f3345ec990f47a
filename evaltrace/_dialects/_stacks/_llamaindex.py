"""LlamaIndex, as OpenInference records it."""

from evaltrace._content import optional_text, parse
from evaltrace._dialects._chat import words
from evaltrace._dialects._dialect import Dialect, Result


def _result(_key: str, text: str) -> Result | None:
    """A tool's result comes wrapped in a `ToolOutput`."""
    if not (isinstance(value := parse(text), dict) and {"tool_name", "raw_input"} <= value.keys()):
        return None
    raw = value.get("raw_output")
    shown = words(value.get("blocks")) or optional_text(value.get("content"))
    flagged = value.get("is_error") or (isinstance(raw, dict) and (raw.get("isError") or raw.get("is_error")))
    return Result(shown if raw is None or isinstance(raw, str) else optional_text(raw), "error" if flagged else "ok")


DIALECT = Dialect(scopes=("*.llama_index",), unwrap_result=_result)
