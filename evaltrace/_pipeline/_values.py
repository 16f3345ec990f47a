"""Designated values, remembered for a conversation: a tool shows an address in one turn, and the next repeats it."""

import contextlib

import msgspec

from evaltrace._conversations import Change, Store, StoreAway
from evaltrace._digest import digest
from evaltrace.redaction import Memory

_FULL = "full"


def reading(session: str) -> Change:
    return Change("values", session)


def recall(store: Store, session: str, memory: Memory) -> set[bytes]:
    """Adds the conversation's values to `memory`, and returns them. If they cannot be known, it withholds all text."""
    try:
        (facts,) = store.apply([reading(session)])
    except StoreAway:
        facts = None
    if facts is None or _FULL in facts:
        memory.overflow()
        return set()
    known = dict(msgspec.convert(list(facts.values()), list[tuple[bytes, str]]))
    for value, detector in known.items():
        memory.add(value, detector)
    return set(known)


def keep(store: Store, session: str, memory: Memory, known: set[bytes], seconds: float) -> None:
    new = {digest(value.hex() + "."): (value, detector) for value, detector in memory.values() if value not in known}
    if new:
        with contextlib.suppress(StoreAway):
            store.apply(
                [
                    Change(
                        "values",
                        session,
                        new | ({_FULL: True} if memory.over_limit else {}),
                        read=False,
                        keep_seconds=seconds,
                    )
                ]
            )
