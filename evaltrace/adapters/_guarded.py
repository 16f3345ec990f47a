"""What the adapters share."""

from collections.abc import Mapping
from typing import Any

from evaltrace._errors import Denied
from evaltrace.sdk import GuardedCall, adapters, guard


def announce(adapter: str) -> None:
    """Which tools pass through an adapter is known only as they are called."""
    adapters.add(adapter)


def guarded(
    name: str, arguments: Mapping[str, Any], call_id: str | None = None, agent: str | None = None
) -> GuardedCall:
    return guard(name, arguments, call_id=call_id, agent=agent)


def refusal(denial: Denied) -> str:
    return f"Error: {denial}"
