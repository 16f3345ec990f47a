"""A sample of conversations that every instance agrees on, although they share nothing.

In each period, each instance exports the lowest hash that it has seen in each lane. The lowest of those over the fleet
stands for one conversation drawn at random, and is exported by every instance and variant that served a turn of it.
"""

import hashlib
import os
import time
from collections.abc import Iterator

from evaltrace.contract import Contract
from evaltrace.monitors._families import Key

LANES = 32
_BITS = 12  # Of a hash that are exported: enough to tell the lowest from the next, and far too few to name anybody.

Lowest = dict[tuple[str, int], tuple[int, int]]  # By variant and lane: the period and the hash.


def sample_seconds(contract: Contract) -> int:
    """A whole period has passed before a stage's first conversation can end."""
    return max(1, round(contract.monitoring.conversation_idle / 2))


class Sampler:
    def __init__(self, contract: Contract) -> None:
        self._seconds = sample_seconds(contract)
        self._key = hashlib.sha256(os.fsencode(os.environ.get("EVALTRACE_DIGEST_KEY", ""))).digest()
        self._lowest: Lowest = {}

    def add(self, variant: str, name: str) -> None:
        period = int(time.time() // self._seconds)
        digest = hashlib.blake2b(f"{period} {name}".encode(errors="replace"), digest_size=6, key=self._key).digest()
        rank, lane = divmod(int.from_bytes(digest), LANES)
        _keep(self._lowest, (variant, lane), period, rank)

    def merge_into(self, shared: Lowest) -> None:
        for key, (period, rank) in self._lowest.items():
            _keep(shared, key, period, rank)

    def series(self, lowest: Lowest) -> Iterator[tuple[Key, float]]:
        now = time.time() // self._seconds
        for (variant, lane), (period, rank) in lowest.items():
            if period == now:
                cut = max(0, rank.bit_length() - _BITS)
                yield ("conversation_sample", variant, str(lane)), rank >> cut << cut


def _keep(lowest: Lowest, key: tuple[str, int], period: int, rank: int) -> None:
    held = lowest.get(key)
    if held is None or period > held[0] or (period == held[0] and rank < held[1]):
        lowest[key] = period, rank
