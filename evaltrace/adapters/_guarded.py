"""What the adapters share."""

from evaltrace._errors import Denied
from evaltrace.sdk import adapters


def announce(adapter: str) -> None:
    """Which tools pass through an adapter is known only as they are called."""
    adapters.add(adapter)


def refusal(denial: Denied) -> str:
    return f"Error: {denial}"
