"""Whether traffic reaches the builds as a comparison needs: each conversation whole, and in the stage's share."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from evaltrace._text import plural
from evaltrace.contract import Contract
from evaltrace.monitors import duration, sample_seconds, selector
from evaltrace.release._canary import evidence_above
from evaltrace.release._outcomes import Outcomes
from evaltrace.release._prometheus import Prometheus
from evaltrace.release._state import StageFinding, State

ROUTING = "routing"  # While this check holds, the counts cannot be compared.
BALANCE = "balance"  # While this one does, they can still show that the canary is worse.
PERIODS = 36  # Of the sample. Older ones would keep a rollout waiting long after its routing was mended.

_BAR = 100  # For an e-value. A hold costs only time.
# What restarts and lost cookies may cause in a sticky fleet.
_MOST_MIXED, _MOST_SPLIT, _MOST_GAPS = 0.2, 0.1, 0.02
_TURNS_FACTOR, _TURNS_AFTER = 1.75, 50
_SPLIT_FIX = "Give the instances a store, or keep each conversation on one"

Sampled = set[tuple[str, str]]  # The variants and instances that served one conversation.


class Fleet(NamedTuple):
    instances: int
    with_store: int
    store_away: Sequence[str] = ()

    @property
    def can_split(self) -> bool:
        return self.instances > 1 and self.with_store < self.instances


def read_fleet(contract: Contract, prometheus: Prometheus) -> Fleet:
    runs, up = (selector(f"evaltrace_{name}", feature=contract.feature) for name in ("runs_total", "store_up"))
    found = prometheus.vectors({"runs": f"count by (instance) ({runs})", "up": f"min by (instance) ({up})"})
    away = [labels.get("instance", "") for labels, is_up in found["up"] if not is_up]
    return Fleet(len(found["runs"]), len(found["up"]), away)


def read_sample(contract: Contract, state: State, prometheus: Prometheus) -> list[Sampled]:
    period = sample_seconds(contract)
    # A period that spans a change of share has conversations that rightly changed sides.
    first = -(-state.stage_started // period) * period
    if prometheus.now <= first:
        return []
    arms = (state.baseline, state.canary)
    series = selector("evaltrace_conversation_sample", feature=contract.feature, variant=arms)
    lowest = f"({series} == on (lane) group_left () min by (lane) ({series}))"
    found = prometheus.vector(lowest)
    # A subquery's steps fall on multiples of the period, where each has just ended.
    window = f"{duration(min(prometheus.now - first, PERIODS * period))}:{duration(period)}"
    found += [
        (labels, value) for labels, past in prometheus.samples(lowest, window) for at, value in past if at > first
    ]
    sample: dict[tuple[str, float], Sampled] = {}
    for labels, value in found:
        sample.setdefault((labels["lane"], value), set()).add((labels["variant"], labels.get("instance", "")))
    return list(sample.values())


def routing_findings(
    contract: Contract, percent: int, fleet: Fleet, sample: Sequence[Sampled], outcomes: Outcomes
) -> Iterator[StageFinding]:
    """Only what is wrong."""
    rollout = contract.rollout
    unit, arms = rollout.unit, (rollout.baseline, rollout.canary)
    variants = [[variant for variant, _ in served] for served in sample]
    on_canary = [served for served in variants if rollout.canary in served]
    mixed = sum(rollout.baseline in served for served in on_canary)
    if mixed >= max(2, _MOST_MIXED * len(on_canary)):
        seen = f"{mixed} of the canary's {plural(len(on_canary), f'sampled {unit}')} also met the baseline"
        yield StageFinding(ROUTING, "hold", f"{seen}. Split traffic by {unit}, with session affinity or route()")
    if fleet.can_split:
        for arm in arms:
            hosts = [served.count(arm) for served in variants if arm in served]
            if (split := sum(count > 1 for count in hosts)) >= max(3, _MOST_SPLIT * len(hosts)):
                seen = f"{split} of {plural(len(hosts), f'sampled {unit}')} of {arm} reached several instances"
                yield StageFinding(ROUTING, "hold", f"{seen}. {_SPLIT_FIX}")
            gaps, ended = outcomes.count(arm, "missing_turn"), outcomes.count(arm, "ended")
            if evidence_above(min(gaps, ended), ended, _MOST_GAPS) >= _BAR:
                seen = f"{gaps:,} of {plural(ended, 'conversation')} of {arm} lack an earlier turn"
                yield StageFinding(ROUTING, "hold", f"{seen}. {_SPLIT_FIX}")
        yield from _turns(outcomes, *arms)
    yield from _share(contract, percent, outcomes)


def _turns(outcomes: Outcomes, *arms: str) -> Iterator[StageFinding]:
    if min(outcomes.count(arm, "ended") for arm in arms) < _TURNS_AFTER:
        return
    baseline, canary = (outcomes.count(arm, "turns") / outcomes.count(arm, "ended") for arm in arms)
    if max(baseline, canary) > _TURNS_FACTOR * min(baseline, canary):
        seen = f"a conversation has {canary:.1f} turns on the canary and {baseline:.1f} on the baseline"
        # Pieces fail less often than wholes, so a canary that is worse in fewer turns is worse indeed.
        yield StageFinding(BALANCE if canary < baseline else ROUTING, "hold", f"{seen}, as if split. {_SPLIT_FIX}")


def _share(contract: Contract, percent: int, outcomes: Outcomes) -> Iterator[StageFinding]:
    rollout = contract.rollout
    baseline, canary = (outcomes.count(arm, "ended") for arm in (rollout.baseline, rollout.canary))
    if not (canary and (factor := rollout.share_tolerance)):
        return
    for count, odds in ((canary, percent / (100 - percent)), (baseline, (100 - percent) / percent)):
        if evidence_above(count, baseline + canary, factor * odds / (1 + factor * odds)) >= _BAR:
            seen = f"the canary has {canary / (baseline + canary):.0%} of {plural(baseline + canary, rollout.unit)}"
            fix = "Check the weights, the replicas and each pod's variant, or widen `rollout.share_tolerance`"
            yield StageFinding(BALANCE, "hold", f"{seen}, and this stage is {percent}%. {fix}")
