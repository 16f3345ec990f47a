"""AutoGen. Its runtime starts a trace for each message, so every turn of a team's member is in a trace of its own."""

import re

from evaltrace._dialects._dialect import Dialect, Team
from evaltrace._records import Span

_MEMBER = re.compile(r"_([0-9a-f-]{36})/\1$")
_DESTINATION = re.compile(r"\(([0-9a-f-]{36})\)")


def _team(span: Span) -> Team | None:
    get = span.attributes.get
    if get("messaging.message.type") == "GroupChatTermination":
        found = _DESTINATION.search(str(get("messaging.destination")))
        return Team(found[1], ends=True) if found else None
    found = _MEMBER.search(str(get("gen_ai.agent.id"))) if get("gen_ai.operation.name") == "invoke_agent" else None
    return Team(found[1]) if found else None


DIALECT = Dialect(scopes=("autogen*",), team=_team)
