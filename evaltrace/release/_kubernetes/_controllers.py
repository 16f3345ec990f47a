"""What Argo Rollouts and Flagger are told. They ask again and again, so one decision must move traffic only once."""

import contextlib
import time
from collections.abc import Iterator
from typing import Literal, NamedTuple

from evaltrace._errors import InputError, suggest
from evaltrace._files import StrPath
from evaltrace.release._canary import Decision
from evaltrace.release._kubernetes._flagger import Workload, gauged_weight, traffic_has_moved, weight_in
from evaltrace.release._prometheus import Prometheus, Unavailable
from evaltrace.release._rollout import judge, prometheus_of, record
from evaltrace.release._stage import data_problem, has_no_runs
from evaltrace.release._state import SHADOW, State, locked, read_state, write_state

Hook = Literal["confirm-traffic-increase", "confirm-promotion", "rollback"]
START = "start"  # What Argo asks about before its first weight.
LOOK_SECONDS = 10  # A slower Prometheus gets a hold, well before the controller gives up.

_UNHEARD = (
    "Flagger was allowed to go on, and has not reported its weight since. "
    "Give the Canary the generated event hook, and have Prometheus scrape Flagger"
)


class Answer(NamedTuple):
    decision: Decision
    reasons: tuple[str, ...]


def _weights(state: State) -> list[int]:
    return [0 if stage == SHADOW else int(stage) for stage in state.stages]


class Controller:
    def __init__(self, path: StrPath, prometheus: str | None) -> None:
        self._path, self._prometheus, self._deadline = path, prometheus, 0.0

    @contextlib.contextmanager
    def _turn(self) -> Iterator[None]:
        deadline = time.monotonic() + LOOK_SECONDS  # The wait for the lock counts.
        with locked(self._path):
            self._deadline = deadline
            yield

    def argo(self, stage: str, revision: str) -> Answer:
        """Has `stage` been passed? Argo names the stage, so asking twice is harmless."""
        with self._turn():
            state = self._for(revision)
            if isinstance(state, Answer):
                return state
            if stage == START:
                return self._passed(state, SHADOW, needs_shadow=False)[1]
            if stage not in state.stages:
                raise InputError("the rollout has no such stage.", suggest(stage, state.stages))
            if stage == state.stage and state.status == "running" and state.granted < state.percent:
                state = self._moved(state, state.percent)
            return self._passed(state, stage)[1]

    def flagger(self, hook: Hook, revision: str, workload: Workload, *, needs_shadow: bool = True) -> Answer:
        """Flagger may go on once the stage of the weight that it has reported is passed."""
        with self._turn():
            state = self._for(revision)
            if isinstance(state, Answer):
                return state
            if state.status == "running" and state.granted < 100:
                state = self._follow(state, workload)
            if hook == "rollback":
                state = self._look(state, advance=False)
                return Answer("rollback" if state.status == "rolled_back" else "hold", state.last.reasons)
            weights = _weights(state)
            if state.status == "running" and (problem := self._in_the_way(hook, state)):
                return Answer("hold", (problem,))
            last = len(weights) - 2  # After it Flagger asks both hooks, and promotes in place of going to 100%.
            index = min(weights.index(state.granted), last) if state.granted in weights else last
            state, answer = self._passed(state, state.stages[index], needs_shadow=needs_shadow)
            if answer.decision == "promote" and state.status == "running":
                if index < last:
                    write_state(self._path, state.but(offered_at=time.time()))
                elif hook == "confirm-promotion" and state.granted < 100:
                    self._moved(state, 100)
            return answer

    def flagger_event(self, revision: str, phase: str, message: str) -> None:
        with self._turn():
            state = read_state(self._path)
            # Events also come between rollouts, so one cannot claim a rollout for its revision.
            if state.revision != revision or state.status != "running":
                return
            if phase == "Failed":
                after, reasons = state.but(status="rolled_back"), ["Flagger has rolled back by its own checks"]
                record(self._path, state, after, "rollback", action="abort", reasons=reasons, now=time.time())
            elif state.granted < 100 and (weight := weight_in(message, state)) is not None:
                self._moved(state, weight)

    def _in_the_way(self, hook: Hook, state: State) -> str | None:
        weights = _weights(state)
        if state.offered_at:
            return _UNHEARD
        if state.granted not in weights:
            return f"Flagger is at {state.granted}%, which is no stage. Give it the generated `stepWeights`"
        if hook == "confirm-promotion" and state.granted < weights[-2]:
            return (
                f"Flagger has not reported {weights[-2]}%. It needs `stepWeights`, no `iterations`, and a provider "
                "that splits traffic, which `kubernetes` does not"
            )
        return None

    def _follow(self, state: State, workload: Workload) -> State:
        now = time.time()
        if state.offered_at and not state.asked_again_at:
            write_state(self._path, state := state.but(asked_again_at=now))
        url = prometheus_of(state, self._prometheus)
        # The look that follows says what is wrong with Prometheus.
        with contextlib.suppress(Unavailable), Prometheus(url, now, state.feature, self._deadline) as prometheus:
            if (weight := gauged_weight(workload, state, prometheus)) is not None:
                return self._moved(state, weight)
            following = next(one for one in _weights(state) if one > state.granted)
            if state.offered_at and traffic_has_moved(state, following, prometheus):
                return self._moved(state, following)
        return state

    def _for(self, revision: str) -> State | Answer:
        """The first build that is asked about owns the rollout. Its verdict must not promote the next one."""
        state = read_state(self._path)
        if state.status == "running" and not state.revision:
            return state.but(revision=revision)
        if state.revision == revision or (state.status == "rolled_back" and not state.revision):
            return state
        return Answer("hold", ("this rollout is of another revision; run `evaltrace rollout start` for this one",))

    def _look(self, state: State, *, advance: bool) -> State:
        if state.status != "running":
            return state
        return judge(self._path, state, prometheus=self._prometheus, advance=advance, deadline=self._deadline)

    def _passed(self, state: State, stage: str, *, needs_shadow: bool = True) -> tuple[State, Answer]:
        earlier = state.has_passed(stage)
        state = self._look(state, advance=stage == state.stage)
        if state.status == "rolled_back":
            return state, Answer("rollback", state.last.reasons)
        if state.stage == SHADOW and not needs_shadow and has_no_runs(state.last.checks):
            now = time.time()
            reasons = ["shadow is skipped: it has had no run, and the controller sends it none"]
            after = state.but(stage=state.stages[1], stage_started=now)
            state = record(self._path, state, after, "promote", action="shift", reasons=reasons, now=now)
        if not state.has_passed(stage):
            behind = () if stage == state.stage else (f"the rollout is still at stage {state.stage}",)
            return state, Answer("hold", (*behind, *state.last.reasons))
        if problem := data_problem(state.last.checks):  # Traffic is not raised while nobody could see it fail.
            return state, Answer("hold", (problem,))
        return state, Answer("promote", (f"stage {stage} was passed earlier",) if earlier else state.last.reasons)

    def _moved(self, state: State, weight: int) -> State:
        """The controller is known to be at `weight`."""
        now = time.time()
        after = state.but(granted=weight, granted_at=now, offered_at=None, asked_again_at=None)
        if weight == state.granted:
            if not state.offered_at:
                return state
            reason = f"the controller did not act on the last yes, and is still at {weight}%"
        else:
            reason = f"the controller is at {weight}%"
            # Only now does traffic have this split. If the controller is ahead, its stage is the one to judge.
            if weight == state.percent > 0 or (weight > state.percent and str(weight) in state.stages[:-1]):
                after = after.but(stage=str(weight), stage_started=now, ready_since=None)
        return record(self._path, state, after, "hold", action="shift", reasons=[reason], now=now)
