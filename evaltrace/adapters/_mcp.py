"""An MCP client."""

import functools
from typing import Any, TypeVar

from mcp import types

from evaltrace._errors import Denied
from evaltrace.adapters._guarded import announce, refusal
from evaltrace.sdk import guard

_Session = TypeVar("_Session")


def _record(call: Any, result: Any) -> None:
    fields = result.model_dump(mode="json", by_alias=True)
    texts = [block["text"] for block in fields.get("content") or () if block.get("type") == "text"]
    value = texts[0] if len(texts) == 1 else fields.get("structuredContent") or texts
    call.result(value, failed=bool(fields.get("isError")))


def guard_mcp(session: _Session, *, agent: str | None = None) -> _Session:
    """Guards the `call_tool` of a `ClientSession` or `Client`, and returns it. A denial is a result with `isError`."""
    call_tool = session.call_tool  # type: ignore[attr-defined]

    @functools.wraps(call_tool)
    async def guarded_call(name: str, arguments: dict[str, Any] | None = None, *more: Any, **options: Any) -> Any:
        try:
            with guard(name, arguments or {}, agent=agent) as call:
                result = await call_tool(name, arguments, *more, **options)
                _record(call, result)
                return result
        except Denied as denial:
            return types.CallToolResult.model_validate(
                {"content": [{"type": "text", "text": refusal(denial)}], "isError": True}
            )

    session.call_tool = guarded_call  # type: ignore[attr-defined]
    announce("mcp")
    return session
