"""Haystack, with its own tracer or with OpenInference's."""

import re

from evaltrace import _names
from evaltrace._dialects._dialect import Dialect, Role
from evaltrace._records import Span

_TOOL_NAME = "haystack.tool.name"
_PRINTED = re.compile(r"""USER: 'user'>, _content=\[TextContent\(text=('(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+")\)""")


def _words(text: str) -> str | None:
    """An input that JSON cannot hold, as with a streaming callback, is written as Python prints it."""
    if not (text.startswith("{'") and (said := _PRINTED.findall(text))):
        return None
    return str(said[-1][1:-1].encode("latin-1", "backslashreplace").decode("unicode_escape", "replace"))


def _role(span: Span) -> Role | None:
    if _TOOL_NAME in span.attributes:
        return "tool"
    # OpenInference gives an agent's calls no spans. They show only in Python's printing of its messages.
    output = str(span.attributes.get("output.value")) if span.name.startswith("Agent.run") else ""
    hides_calls = "ToolCall(" in output or output == "__REDACTED__" or _names.UNREAD in span.attributes
    return "unread" if hides_calls else None


DIALECT = Dialect(
    agent_names=("haystack.agent.run",),
    tool_name=(_TOOL_NAME,),
    arguments=("haystack.agent.step.tool.input",),
    result=("haystack.agent.step.tool.output",),
    input=("haystack.agent.input",),
    output=("haystack.agent.output",),
    namespaces=("haystack.",),
    marks=(_TOOL_NAME, "haystack.agent.input"),
    scopes=("openinference.*.haystack",),
    role=_role,
    unwrap_words=_words,
    status=lambda span: "error" if span.attributes.get("haystack.tool.error") else None,
)
