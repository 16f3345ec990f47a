"""Whole rollouts on awkward traffic: python benchmarks/canary_fleet.py [ROLLOUTS]

Seeded. The traffic and the counters are modelled in NumPy. Which stage a count belongs to, the routing checks and the
verdicts are the product's own. No run has a stage label. docs/rollout.md describes the traffic.
"""

import functools
import sys
from collections import Counter
from typing import NamedTuple

import numpy as np

from evaltrace.contract import load
from evaltrace.monitors import LANES, NO_USER, age_label, counted_between, previous_label, sample_seconds
from evaltrace.release import canary_verdict
from evaltrace.release._outcomes import FAILURES, Outcomes
from evaltrace.release._routing import PERIODS, ROUTING, Fleet, routing_findings

SEED, HOUR, PODS, TURNS, USERS = 1, 3600, 20, 4, 20_000
PER_HOUR, LOOK, IDLE = 1500, 900, 600
ARMS, EVENTS = ("baseline", "canary"), ("ended", "not_passed", "turns", "checked", "failed")


class Scenario(NamedTuple):
    name: str
    store: bool = True
    by_request: bool = False
    heavy_users: bool = False
    unit: str = "conversation"
    feedback: bool = False
    hours: int = 24  # After which a stage counts as held.


SCENARIOS = (
    Scenario("20 pods behind round-robin, with a store"),
    Scenario("20 pods behind round-robin, no store", store=False),
    Scenario("heavy users, unit: user", heavy_users=True, unit="user", hours=72),
    Scenario("heavy users, unit: conversation", heavy_users=True, hours=72),
    Scenario("late and selective feedback", feedback=True, hours=72),
    Scenario("split by request, with a store", by_request=True),
    Scenario("split by request, no store", by_request=True, store=False),
)


def rounded(label, seconds):
    """The product's label for each value. Labels change only at powers of two, so one value stands for each power."""
    powers = np.log2(np.clip(seconds, 1, 2**30)).astype(int)
    return np.array([int(label(1.5 * 2**power)) for power in range(31)])[powers]


class World:
    def __init__(self, rng, scenario, factor):
        self.rng, self.scenario, self.factor = rng, scenario, factor
        rollout = {"unit": scenario.unit, "feedback_delay": "6h" if scenario.feedback else "0s"}
        self.contract = contract_with(tuple(rollout.items()))
        weights = rng.pareto(1.1, USERS) + 1
        self.weights, self.side = weights / weights.sum(), rng.random(USERS)
        self.proneness = rng.beta(0.3, 5.7, USERS)  # 5% on average, and far more for a few.
        self.last_seen = np.full(USERS, -np.inf)
        self.rows = np.empty((0, 7))  # Counted at, began, previous began, arm, event, count, conversation began.

    def traffic(self, start, percent):
        rng, scenario = self.rng, self.scenario
        began = np.sort(start + rng.random(n := PER_HOUR * scenario.hours) * scenario.hours * HOUR)
        previous, side, chance = np.full(n, -np.inf), rng.random(n), np.full(n, 0.05)
        if scenario.heavy_users:
            self.users = users = rng.choice(USERS, n, p=self.weights)
            side, chance, order = self.side[users], self.proneness[users], np.argsort(users, kind="stable")
            previous, again = self.last_seen[users], users[order[1:]] == users[order[:-1]]
            previous[order[1:][again]] = began[order[:-1][again]]
        self.began, self.at = began, began[:, None] + np.cumsum(rng.exponential(45, (n, TURNS)), axis=1)
        self.arm = arm = (
            rng.random((n, TURNS)) if scenario.by_request else np.tile(side[:, None], TURNS)
        ) < percent / 100
        ours = PODS * percent // 100
        self.pod = np.where(arm, rng.integers(0, ours, arm.shape), rng.integers(ours, PODS, arm.shape))
        # One turn in a conversation is the hard one, and the build that gets it decides the outcome.
        hard = np.arange(TURNS) == rng.integers(0, TURNS, n)[:, None]
        bad = hard & (rng.random(n)[:, None] < chance[:, None] * np.where(arm, self.factor, 1))
        failed = hard & (rng.random(n)[:, None] < 0.05) if scenario.feedback else bad
        place, rows = arm if scenario.store else self.pod, [self.rows]

        def count(where, at, since, turn, event, times=1):
            columns = (at, since, previous, arm[:, turn], EVENTS.index(event), times, began)
            rows.append(np.column_stack(np.broadcast_arrays(*columns))[where])

        for turn in range(TURNS if scenario.by_request or not scenario.store else 1):
            piece = place == place[:, [turn]]
            first, closed = ~piece[:, :turn].any(axis=1), (self.at * piece).max(axis=1) + IDLE
            count(first, closed, self.at[:, turn], turn, "ended")
            count(first, closed, self.at[:, turn], turn, "turns", piece.sum(axis=1))
            count(first & (failed & piece).any(axis=1), closed, self.at[:, turn], turn, "not_passed")
        if scenario.feedback:
            overridden, run = bad.any(axis=1), self.at[:, -1]
            says = rng.random(n) < np.where(overridden, 0.8, 0.3)
            at = run + rng.exponential(np.where(overridden, 300, 2 * HOUR))
            count(says, at, run, 0, "checked")
            count(says & overridden, at, run, 0, "failed")
        self.rows = np.concatenate(rows)

    def stop(self, now):
        """Forgets the conversations that had not begun. What is still to be counted runs on into the next stage."""
        self.rows = self.rows[(self.rows[:, 6] < now) & (self.rows[:, 0] > now)]
        if self.scenario.heavy_users:
            np.maximum.at(self.last_seen, self.users[self.began < now], self.began[self.began < now])

    def counts(self, start):
        """By look, arm and event."""
        at, began, previous, arm, event, times, _ = self.rows.T
        labels = rounded(age_label, at - began) << 32 | rounded(previous_label, at - previous)
        keys, index = np.unique(np.where(np.isinf(previous), labels | 1, labels), return_inverse=True)
        options = {"by_user": self.scenario.unit == "user", "feedback_delay": self.contract.rollout.feedback_delay}
        ends = [counted_between(str(k >> 32), NO_USER if k & 1 else str(k & 2**32 - 1), **options) for k in keys]
        low, high = np.array(ends)[index].T
        seconds = self.scenario.hours * HOUR
        ours, looks = (at > start + low) & (at <= start + np.minimum(high, seconds)), seconds // LOOK + 1
        cell = (np.ceil((at - start) / LOOK) * 2 + arm) * len(EVENTS) + event
        found = np.bincount(cell[ours].astype(int), times[ours], looks * 2 * len(EVENTS))
        return found.reshape(looks, 2, len(EVENTS)).cumsum(axis=0)

    def sample(self, start, end):
        """Of one period: a conversation for each lane, with the arms and pods that served it then."""
        low, high = np.searchsorted(self.began, (start - HOUR / 2, end))
        during = (self.at[low:high] > start) & (self.at[low:high] <= end)
        drawn = self.rng.permutation(np.flatnonzero(during.any(axis=1)))[:LANES]
        served = (
            zip(self.arm[low + n][during[n]].tolist(), self.pod[low + n][during[n]].tolist(), strict=True)
            for n in drawn
        )
        return [{(ARMS[arm], pod) for arm, pod in turns} for turns in served]


@functools.cache
def contract_with(rollout):
    return load({"feature": "shop", "rollout": dict(rollout)})


def stage(world, start, percent):
    """The decision and its time, as `evaltrace rollout step` comes to them. `again`: the stage starts again."""
    contract, scenario = world.contract, world.scenario
    rollout, period = contract.rollout, sample_seconds(contract)
    rates = [FAILURES, *["override_rate"] * scenario.feedback]
    tests = (len(rates) + 1) * len(rollout.stages)  # The error rate has its part of the budget too.
    world.traffic(start, percent)
    fleet, periods, ready, misrouted = Fleet(PODS, PODS * scenario.store), [], None, False
    for look, counts in list(enumerate(world.counts(start)))[1:]:
        now, outcomes = start + look * LOOK, Outcomes()
        for (arm, event), count in np.ndenumerate(counts):
            outcomes.add(count, ARMS[arm], EVENTS[event], "override_rate" if event > 2 else "none")
        if scenario.by_request or not scenario.store:  # Otherwise no sample could show anything.
            periods += [world.sample(begin, begin + period) for begin in range(now - LOOK, now, period)]
        sample = [one for drawn in periods[-PERIODS:] for one in drawn]
        checks = {found.check for found in routing_findings(contract, percent, fleet, sample, outcomes)}
        if misrouted and ROUTING not in checks:
            return "again", now
        misrouted = ROUTING in checks
        arms = ({arm: outcomes.rate(rate, arm) for arm in ARMS} for rate in rates)
        decisions = {canary_verdict(**both, metrics=tests).decision for both in arms}
        if "rollback" in decisions and not misrouted:
            return "rollback", now
        if decisions == {"promote"} and not checks and outcomes.count("canary", "ended") >= rollout.min_conversations:
            ready = ready or now
            if now >= ready + rollout.feedback_delay:
                return "promote", now
    return "hold", now


def whole_rollout(world):
    """How it ended, and whether it got past its first stage."""
    now, stages = 0, [5, 25, 50]
    while stages and now < 4 * world.scenario.hours * HOUR:
        decision, now = stage(world, now, stages[0])
        if decision in ("rollback", "hold"):
            return decision, len(stages) < 3
        world.stop(now)
        stages = stages[decision == "promote" :]
    return "hold" if stages else "promote", len(stages) < 3


def main(number=200):
    print(f"{number} rollouts each; shares rolled back / held / promoted to 100% / past the first stage")
    missed = []
    for scenario in SCENARIOS:
        shares = []
        for factor in (1, 2):
            rng = np.random.default_rng([SEED, factor])
            ends = [whole_rollout(World(rng, scenario, factor)) for _ in range(number)]
            tally = Counter(end for end, _ in ends) + Counter(moved=sum(moved for _, moved in ends))
            shares.append([tally[end] / number for end in ("rollback", "hold", "promote", "moved")])
        healthy, worse = (" / ".join(f"{share:.1%}" for share in row) for row in shares)
        print(f"{scenario.name}: healthy {healthy}; twice the failures {worse}", flush=True)
        met = shares[1][3] <= 0.05 if scenario.by_request else shares[0][0] <= 0.05 and shares[1][0] >= 0.9
        missed += [scenario] * (not met)
    print("targets (at most 5% and at least 90% rolled back; split by request, at most 5% promoted):", end=" ")
    print(f"MISSED for {'; '.join(one.name for one in missed)}" if missed else "met")
    return bool(missed)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
