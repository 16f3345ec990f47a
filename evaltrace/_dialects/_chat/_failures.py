"""Results that say that their call failed, although nothing was raised."""

import re

from evaltrace._content import parse

_LABELLED = re.compile(r"\s*(?:[Ee]rror|ERROR|[A-Z]\w{0,60}(?:Error|Exception)):")
_ERROR = re.compile(
    r"\s*(?:Error(?![a-z-])|Traceback \(most recent"
    r"|Failed to invoke Tool `|An error occurred while running the tool)"  # Haystack's and OpenAI Agents' words.
)
_FAILED = ("error", "Error", "ERROR")
_PRINTED_FLAG = re.compile(r"\b(?:isError|is_error)(?:=|': )True\b[^\]]*$")  # An MCP result that went through `str`.


def reports_failure(result: str | None) -> bool:
    """By a flag, as MCP, the Vercel AI SDK and Anthropic's own tools set one, by a false `ok` or `success`, or by
    the status "error".

    Other statuses are left alone: a lookup that finds a failed payment has succeeded.
    """
    if not result or result[0] != "{":
        return False
    may_deny = "false" in result and ('"ok"' in result or '"success"' in result)
    if not (may_deny or 'rror"' in result or '"error-' in result or '"ERROR"' in result):
        return False
    if not isinstance(value := parse(result), dict):
        return False
    kind = value.get("type")
    flagged = value.get("isError") is True or value.get("is_error") is True or value.get("status") in _FAILED
    flagged = flagged or value.get("ok") is False or value.get("success") is False
    return flagged or (isinstance(kind, str) and kind.endswith(("error-text", "error-json", "tool_result_error")))


def is_failure(result: str | None) -> bool:
    """For a call whose span ended well. Many tools catch their own error, and return "Error: ..." or {"error": ...}."""
    if not result or result[0] != "{":
        return bool(result and _LABELLED.match(result))
    has_error = '"error"' in result[:16] and isinstance(value := parse(result), dict) and bool(value.get("error"))
    return has_error or reports_failure(result)


def reads_as_failure(result: str | None) -> bool:
    """For a message, which has no status at all, so that weaker signs count too."""
    return bool(result and (_ERROR.match(result) or _PRINTED_FLAG.search(result[-80:]))) or is_failure(result)
