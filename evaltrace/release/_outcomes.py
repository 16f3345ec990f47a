"""What each build's conversations, or users, came to in one stage."""

from collections import Counter
from concurrent.futures import Executor

from evaltrace.contract import Contract
from evaltrace.monitors import NO_STAGE, NO_USER, UNKNOWN, counted_between, selector
from evaltrace.release._canary import Counts
from evaltrace.release._prometheus import Labels, Prometheus, Vector, total
from evaltrace.release._state import State

FAILURES = "failure_rate"
_PLAIN = ("conversations", "conversation_checks", "conversation_failures")


class Outcomes:
    def __init__(self) -> None:
        self.counts: Counter[tuple[str, str, str]] = Counter()  # By variant, event and check.
        self.reported: set[str] = set()  # The checks that were counted during the stage, whichever they belong to.
        self.users = 0.0  # Of those that ended. The rest are conversations.
        self.limitations: list[str] = []

    def add(self, count: float, variant: str, event: str, check: str = "none") -> None:
        self.counts[variant, event, check] += round(count)

    def count(self, variant: str, event: str) -> int:
        return self.counts[variant, event, "none"]

    def rate(self, check: str, variant: str) -> Counts:
        if check == FAILURES:  # A conversation that needs review is no success.
            failed, checked = self.count(variant, "not_passed"), self.count(variant, "ended")
        else:
            failed, checked = self.counts[variant, "failed", check], self.counts[variant, "checked", check]
        return min(failed, checked), checked


def read_outcomes(contract: Contract, state: State, prometheus: Prometheus, variant: str, pool: Executor) -> Outcomes:
    rollout, arms = contract.rollout, (variant, state.baseline)
    by_user = rollout.unit == "user"

    def series(family: str) -> str:
        # An app behind Argo or Flagger does not know the stage, and labels none.
        stage = (state.stage, NO_STAGE)
        return selector(f"evaltrace_{family}_total", feature=contract.feature, variant=arms, stage=stage)

    def between(labels: Labels) -> tuple[float, float]:
        age, previous = labels.get("age", "0"), labels.get("previous", NO_USER)
        return counted_between(age, previous, by_user=by_user, feedback_delay=rollout.feedback_delay)

    asked = [pool.submit(prometheus.increase, series(family), state.stage_started) for family in _PLAIN]
    aged = prometheus.increase_between(series("outcomes"), state.stage_started, between, ("age", "previous"))
    ended, checked, failed = (one.result() for one in asked)
    found = Outcomes()
    found.reported = {labels["check"] for labels, count in checked if count}
    seen = {labels["variant"] for labels, _ in aged}
    if any(arm not in seen and total(ended, variant=arm) for arm in arms):
        _add_plain(found, ended, checked, failed)
        return found
    for labels, count in aged:
        found.add(count, labels["variant"], labels["event"], labels["check"])
    found.users = total(aged, event="ended") - total(aged, event="ended", previous=NO_USER)
    if any(labels["age"] == UNKNOWN for labels, _ in aged):
        found.limitations.append(
            "Some feedback reaches an instance that does not know its run, and is taken to be `feedback_delay` old. "
            "Use a store, or label the stage."
        )
    return found


def _add_plain(found: Outcomes, ended: Vector, checked: Vector, failed: Vector) -> None:
    """The first build with this release is compared with one that has an earlier release."""
    for labels, count in ended:
        found.add(count, labels["variant"], "ended")
        found.add(count * (labels["verdict"] != "pass"), labels["variant"], "not_passed")
    for event, vector in (("checked", checked), ("failed", failed)):
        for labels, count in vector:
            found.add(count, labels["variant"], event, labels["check"])
    found.limitations.append(
        "A build does not report evaltrace_outcomes_total, so what has no stage label counts for the stage in which it "
        "arrives, and split conversations may go unseen. Upgrade its evaltrace."
    )
