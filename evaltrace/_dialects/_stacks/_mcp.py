"""The Model Context Protocol's clients and servers."""

from evaltrace._dialects._dialect import Dialect, Role
from evaltrace._records import Span

_METHOD, _CALL = "mcp.method.name", "tools/call"


def _role(span: Span) -> Role | None:
    method = span.attributes.get(_METHOD)
    if method == _CALL:
        # A span of the transport may not name its tool. The layers around it do.
        return "tool" if "gen_ai.tool.name" in span.attributes or _name(span) else "unread"
    return None if method is None else "other"


def _name(span: Span) -> str:
    return span.name.partition(f"{_CALL} ")[2]


DIALECT = Dialect(
    kind_key=_METHOD,
    result=("mcp.response.value",),
    namespaces=("mcp.",),
    relays_calls=True,
    role=_role,
    find_tool_name=_name,
)
