"""Seeded traffic with the habits of a real service, as counts for each five minutes."""

from dataclasses import dataclass

import numpy as np

SLOT_SECONDS, DAY = 300, 288
TOOLS = {"search": 0.6, "lookup": 0.35, "refund": 0.1, "handoff": 0.05, "translate": 0.02}  # Shares of runs.
Counts = dict[tuple[str, ...], np.ndarray]  # By (metric, "label=value", ...).


@dataclass
class Runs:
    slot: np.ndarray
    conversation: np.ndarray
    batch: np.ndarray
    slots: int
    rng: np.random.Generator

    def count(self, chosen: np.ndarray | None = None) -> np.ndarray:
        return np.bincount(self.slot if chosen is None else self.slot[chosen], minlength=self.slots)

    def conversations(self, chosen: np.ndarray | None = None) -> np.ndarray:
        """Those with a chosen run, counted ten minutes after their last turn."""
        last = np.full(self.conversation.max() + 1, -3)
        np.maximum.at(last, self.conversation, self.slot)
        wanted = np.unique(self.conversation if chosen is None else self.conversation[chosen])
        return np.bincount(last[wanted] + 2, minlength=self.slots)[: self.slots]

    def draw(self, shared: float) -> np.ndarray:
        """A number from 0 to 1 for each run. With the chance `shared` it is its conversation's number."""
        common = self.rng.random(self.conversation.max() + 1)[self.conversation]
        return np.where(self.rng.random(len(self.slot)) < shared, common, self.rng.random(len(self.slot)))

    def normal(self) -> np.ndarray:
        """A quarter of its variance is the conversation's."""
        common = self.rng.normal(size=self.conversation.max() + 1)[self.conversation]
        return 0.5 * common + 0.75**0.5 * self.rng.normal(size=len(self.slot))


def daytime(slot: np.ndarray) -> np.ndarray:
    """1 at 14:00, and -1 at 02:00."""
    return np.cos(2 * np.pi * (slot / DAY - 14 / 24))


def weekend(slot: np.ndarray) -> np.ndarray:
    return slot // DAY % 7 >= 5


def arrivals(seed: list[int], per_day: int, days: int, *, sessions: bool, batch: bool = False) -> Runs:
    """The busiest hour has three times the runs of the quietest, and a weekend's day 60% of a weekday's."""
    rng, slots = np.random.default_rng(seed), np.arange(days * DAY)
    shape = (1 + 0.5 * daytime(slots)) * np.where(weekend(slots), 0.6, 1)
    rate = shape / shape.mean() * per_day * (0.95 if batch else 1) / DAY / (5 if sessions else 1)
    start = np.repeat(slots, rng.poisson(rate))
    turns = rng.integers(1, 10, len(start)) if sessions else np.ones(len(start), int)
    conversation = np.repeat(np.arange(len(start)), turns)
    turn = np.arange(len(conversation)) - np.repeat(turns.cumsum() - turns, turns)
    slot = start[conversation] + turn // 3
    # The batch job is a twentieth of a day's runs, in half an hour that starts between 03:00 and 03:15.
    size = per_day // 20 if batch else 0
    begins = np.arange(days) * DAY + 36 + rng.integers(0, 4, days)
    jobs = np.repeat(begins, size) + rng.integers(0, 6, days * size)
    slot, conversation = np.append(slot, jobs), np.append(conversation, len(start) + np.arange(len(jobs)))
    kept = slot < len(slots)
    return Runs(slot[kept], conversation[kept], (np.arange(len(slot)) >= len(slot) - len(jobs))[kept], len(slots), rng)


def behaviour(runs: Runs, buckets: dict[str, list[float]], change: str = "", at: int = 0) -> Counts:
    """What the runs did. From slot `at`, "tool" takes `refund` from 10% to 25% of runs, and "latency" adds half."""
    day, rest, changed = daytime(runs.slot), weekend(runs.slot), runs.slot >= at
    shares = {name: np.full(len(runs.slot), share) for name, share in TOOLS.items()}
    shares["search"] = np.where(runs.batch, 1, 0.6 + 0.08 * day)
    shares["lookup"] = np.where(runs.batch, 0, 0.35 - 0.08 * day + 0.1 * rest)
    shares["refund"] += 0.15 * changed * ("tool" in change)
    used = {name: runs.draw(0.5) < share for name, share in shares.items()}
    wander = runs.rng.normal(0, 0.02, runs.slots // DAY)[runs.slot // DAY]  # No two days are quite alike.
    seconds = 2 * np.exp(0.5 * runs.normal() + wander) * (1 + 0.2 * day) * np.where(rest, 0.85, 1)
    seconds *= np.where(runs.batch, 3, 1) * np.where(changed & ("latency" in change), 1.5, 1)
    tokens = 1500 * np.exp(0.6 * runs.normal()) * np.where(runs.batch, 4, 1)
    error, unsupported = runs.draw(0.5) < 0.005, runs.draw(0.5) < 0.08
    counts: Counts = {
        ("runs_total", "verdict=pass", "status=ok"): runs.count(~error),
        ("runs_total", "verdict=pass", "status=error"): runs.count(error),
        ("answers_total", "evidence=none"): runs.count(unsupported & ~error),
        ("answers_total", "evidence=supported"): runs.count(~unsupported & ~error),
    }
    counts |= {("node_runs_total", f"node={name}"): runs.count(chosen) for name, chosen in used.items()}
    for family, values in {
        "run_duration_seconds": seconds,
        "run_tokens": tokens,
        "run_steps": sum(used.values()),
    }.items():
        counts[f"{family}_count",] = runs.count()
        # A bound that no run crosses cannot move, and would only slow promtool down.
        for bound in (bound for bound in buckets[family] if values.min() <= bound < values.max()):
            counts[f"{family}_bucket", f"le={bound!r}"] = runs.count(values <= bound)
    return counts
