"""A policy, compiled."""

from collections.abc import Callable, Iterable
from typing import Any

from evaltrace.redaction._hits import Hit
from evaltrace.redaction._policy import Policy
from evaltrace.redaction._scanner import Scanner

CACHED_LENGTH, _CACHED_ITEMS = 200, 8192
_MIN_TAIL = 40  # Longer than a card, an IBAN or the unrecognisable start of a key.


class Rules:
    """A policy, compiled, with what has been worked out under it so far. Safe to share between threads."""

    def __init__(self, policy: Policy) -> None:
        self.policy = policy
        self.scanner = Scanner(policy)
        self.clean: set[str] = set()  # Short strings with nothing to remove: most names and keys recur.
        self.keys: dict[str, str | None] = {}
        self.tail = max([_MIN_TAIL, *map(len, policy.literals)])
        self.spanning = {"literal", *policy.patterns, *policy.detectors}
        self.pseudonyms = policy.markers == "pseudonym"
        self.entities: Callable[[str], Iterable[Hit]] | None = None
        if policy.presidio:
            from evaltrace.redaction._presidio import entity_finder

            self.entities = entity_finder(policy, self.scanner.allows)


def remember(cache: Any, key: str) -> bool:
    """Whether `key` may go into a bounded cache, which is emptied when full."""
    if len(cache) >= _CACHED_ITEMS:
        cache.clear()
    return len(key) <= CACHED_LENGTH
