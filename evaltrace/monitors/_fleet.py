"""Counting with a store: what one pod cannot count alone, and what it must not take with it when it stops."""

import contextlib
import json
import secrets
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

from evaltrace._conversations import Change, StoreAway
from evaltrace.monitors._conversations import Turns
from evaltrace.monitors._families import FAMILIES, Key
from evaltrace.monitors._labels import Labels
from evaltrace.monitors._tally import Increments
from evaltrace.run import Graded

if TYPE_CHECKING:
    from evaltrace._conversations import ValkeyStore


class Fleet:
    """Nothing here raises while the store is away: the work waits for the next time."""

    def __init__(self, labels: Labels, store: "ValkeyStore") -> None:
        self._labels, self._store, self._feature = labels, store, labels.contract.feature
        self._hard = [name for name, rule in labels.contract.rubric.items() if rule.hard]
        self._unsent: Counter[str] = Counter()
        self._totals: dict[str, int] | None = None

    def observe(self, graded: Graded) -> None:
        for name in self._hard:
            if name in graded.rules and graded.rules[name].verdict == "fail":
                self._unsent[json.dumps([self._labels.variant(graded.run.variant), name])] += 1

    def send(self, turns: Turns, out: Increments, *, last: bool = False) -> bool:
        """True unless the last feedback is known not to be its run's first."""
        added, first = Increments(), True
        turns.trim()
        with contextlib.suppress(StoreAway):
            if self._unsent:
                self._add()
            first = turns.save(self._store, added, patient=not last)
            turns.clear()
            out.absorb(added)
        return first

    def _add(self) -> None:
        self._totals = self._store.add(self._feature, self._unsent)
        self._unsent.clear()

    def collect(self, turns: Turns, out: Increments) -> None:
        """Only at a scrape, so that what this pod takes from the store is out before the pod can die."""
        with contextlib.suppress(StoreAway):
            self._add()
            turns.close_idle(self._store, out)
            for left in self._store.take_idle("counts", self._feature, 0):
                out.add_all({tuple(key): count for key, count in left["counts"] if key[0] in FAMILIES})

    def hand_over(self, counts: Mapping[Key, float], scraped: Mapping[Key, float]) -> bool:
        """Leaves what no scrape has seen for another pod to export."""
        # Another contract may have other buckets.
        same = (key for key in counts if counts[key] > scraped.get(key, 0) and FAMILIES[key[0]].kind == "counter")
        left = [(key, counts[key] - scraped.get(key, 0)) for key in same]
        try:
            self._store.apply(
                [Change("counts", secrets.token_hex(8), {"counts": left}, read=False, group=self._feature)] * bool(left)
            )
        except StoreAway:
            return False
        return True

    def series(self) -> Iterator[tuple[Key, float]]:
        yield ("store_up", self._labels.own), self._store.is_up
        # Left out while it is unknown, since a total that fell to 0 and came back would look like new failures.
        if self._totals is not None:
            variants = dict.fromkeys(self._labels.variants.values())
            totals = {(variant, rule): 0 for variant in variants for rule in self._hard}
            totals |= {tuple(json.loads(field)): total for field, total in self._totals.items()}
            yield from ((("store_hard_failures", *labels), total) for labels, total in totals.items())
