"""Playing one trial of one case through the real SDK."""

import contextlib
import copy
import hashlib
import json
import secrets
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from pydantic_core import to_jsonable_python

import evaltrace
from evaltrace import _names
from evaltrace._errors import InputError
from evaltrace._harness._agent import Agent, Caller, TimedOut
from evaltrace._harness._collector import RunCollector, on_root
from evaltrace._harness._outputs import CheckedOutput, canonical_decision, check_output, decision_of, node_tags
from evaltrace._harness._scoring import Score
from evaltrace._harness._stubs import stubs_for
from evaltrace._records import Record, Span
from evaltrace.contract import Contract
from evaltrace.datasets import Case, Outcome, Trial, Turn, expired, worst
from evaltrace.redaction import Filter, Memory
from evaltrace.run import Graded, RunRef
from evaltrace.sdk import current_runtime, intercept

MAX_ABANDONED = 32
_FLUSH_SECONDS = 60


@dataclass(frozen=True, slots=True, kw_only=True)
class Settings:
    trials: int = 1
    concurrency: int = 4
    timeout_seconds: float = 120
    k: int = 5
    deny_effects: bool = False
    scores: Sequence[Score] = ()


@dataclass(slots=True)
class PlayedTurn:
    """One turn. It holds raw content, but for `records`, which have been through the filter."""

    turn: Turn
    memory: Memory  # The trial's designated values, which must also go wherever we repeat its content.
    output: Any = None
    plain: Any = None  # The output as JSON data.
    error: Exception | None = None
    graded: Graded | None = None
    inner: list[Graded] = field(default_factory=list)  # Other runs in its trace.
    records: list[Record] = field(default_factory=list)
    checked: CheckedOutput = field(default_factory=lambda: CheckedOutput({}, [], []))


def groups_of(contract: Contract) -> list[str]:
    return list(dict.fromkeys(rule.group for rule in contract.rubric.values() if rule.group))


def is_component_test(case: Case) -> bool:
    """The callable is one decision and not the agent, so the agent's rubric does not apply to it."""
    return case.node_set is not None and case.node is None


def _plain(output: Any) -> Any:
    def fields(value: Any) -> Any:
        return {key: item for key, item in getattr(value, "__dict__", {}).items() if key[0] != "_"} or str(value)

    try:
        return to_jsonable_python(output, fallback=fields, bytes_mode="base64")
    except (ValueError, TypeError, RecursionError):
        return str(output)


def _give_up() -> None:
    """A run is graded when its last span ends, which a hung call's never will. What it did so far has to do."""
    evaltrace.stop("timeout")
    if (runtime := current_runtime()) and (group := runtime.current_group()):
        group.lost = "the call timed out"
        group.open.intersection_update({group.root_id})


def _total(values: list[Any]) -> Any:
    return None if None in values else sum(values)


class TrialRunner:
    def __init__(self, contract: Contract, agent: Agent, settings: Settings, collector: RunCollector) -> None:
        self.contract, self.settings, self.collector = contract, settings, collector
        self.caller = Caller()
        self._agent, self._filter = agent, Filter(contract.redaction)

    def play(self, case: Case, number: int) -> tuple[Trial, list[PlayedTurn]]:
        def not_run(reason: str) -> tuple[Trial, list[PlayedTurn]]:
            return Trial(case=case.id, number=number, verdict="not_run", reasons=(reason,)), []

        if expired(case):
            return not_run(f"its retention ended on {case.retention}")
        if self.caller.abandoned >= MAX_ABANDONED:
            return not_run(f"{MAX_ABANDONED} calls that timed out are still running")
        try:
            script = [(turn, stubs_for(turn)) for turn in case.conversation]
        except InputError as error:
            return not_run(f"{error.cause} {error.fix}".strip())
        # Unique, so that two folders can be graded together. Letters, so that no detector takes it for a number.
        session = f"{case.id}/{number}/{''.join(secrets.choice('abcdefghijklmnop') for _ in range(8))}"
        turns: list[PlayedTurn] = []
        for turn, stubs in script:
            turns.append(played := self._turn(case, number, session, turn, stubs, turns))
            if not (played.graded and played.records):
                return not_run("it left no trace; does the agent call evaltrace.configure() while it runs?")
            self._score(case, played, played.graded)
            if played.error:
                break
        return self._trial(case, number, turns), turns

    def _turn(
        self, case: Case, number: int, session: str, turn: Turn, stubs: Mapping[str, Any], earlier: list[PlayedTurn]
    ) -> PlayedTurn:
        extras = {
            # A copy each time: an agent that changes its arguments must not change the next trial.
            "context": copy.deepcopy({k: v for k, v in turn.context.items() if k not in ("stubs", "faults")}),
            "history": [{"input": copy.deepcopy(before.turn.input), "output": before.output} for before in earlier],
            "session": session,
        }
        slices = {"stratum": case.stratum, "method": case.method, "split": case.split} | case.slices
        played = PlayedTurn(turn, earlier[0].memory if earlier else Memory())
        with (
            contextlib.suppress(Exception),
            evaltrace.capture(session=session, turn=len(earlier) + 1, case=case.id, trial=number, slices=slices) as run,
            intercept(stubs=stubs, deny_effects=self.settings.deny_effects),
        ):
            try:
                call = self._agent.bound(copy.deepcopy(turn.input), extras)
                played.output = self.caller.call(call, self.settings.timeout_seconds)
                played.plain = _plain(played.output)
                evaltrace.output(played.output)
            except Exception as error:
                played.error = error
                if isinstance(error, TimedOut):
                    _give_up()
                raise
        if run.id and evaltrace.flush(_FLUSH_SECONDS):
            ref = RunRef.parse(run.id)
            found, played.records, raw = self.collector.take(ref.trace_id)
            self._filter.records(raw, played.memory)
            played.graded = next((graded for graded in found if graded.run.span_id == ref.span_id), None)
            played.inner = [graded for graded in found if graded is not played.graded]
        return played

    def _score(self, case: Case, played: PlayedTurn, graded: Graded) -> None:
        turn, run = played.turn, graded.run
        if played.error:
            # Leaving a crash unscored would raise the mean.
            wanted = {"correct": True, "exact_match": turn.expected is not None, "f1": isinstance(turn.expected, str)}
            wanted["recall_at_k"] = bool(turn.expected_evidence)
            limit = f"the call took over {self.settings.timeout_seconds:g} s"
            why = limit if isinstance(played.error, TimedOut) else f"the call raised {type(played.error).__name__}"
            parts = [CheckedOutput({name: 0.0 for name, on in wanted.items() if on}, [why], [])]
        else:
            values = {"input": turn.input, "output": played.output, "expected": turn.expected}
            values |= {"context": turn.context, "case": case, "run": run}
            parts = [check_output(case, turn, played.plain, run, self.settings.k)]
            parts += [score.apply(values, self.caller, self.settings.timeout_seconds) for score in self.settings.scores]
        played.checked = CheckedOutput(
            {self._filter.text(name): value for part in parts for name, value in part.scores.items()},
            [miss for part in parts for miss in part.misses],
            [doubt for part in parts for doubt in part.doubts],
        )
        # Added after the run has ended, so that a slow score is no part of its latency or cost.
        added: dict[str, Any] = {_names.SCORE_PREFIX + name: value for name, value in played.checked.scores.items()}
        if run.input is None:  # An undecorated agent records none, and judges and reviewers need it.
            bare = Span(
                run.trace_id, run.span_id, "", "", 0, 0, {_names.INPUT: json.dumps(turn.input, ensure_ascii=False)}
            )
            added |= self._filter.records([bare], played.memory)[0].attributes
        played.records = on_root(played.records, run.span_id, added)

    def _trial(self, case: Case, number: int, turns: list[PlayedTurn]) -> Trial:
        runs = [played.graded.run for played in turns if played.graded]
        judged = [] if is_component_test(case) else [g for t in turns for g in (t.graded, *t.inner) if g]
        # A session rule is `not_run` until its conversation is over, so only its last word counts.
        rules = [
            (rule_id, found)
            for graded in judged
            for rule_id, found in graded.rules.items()
            if found.verdict != "not_run" or graded is turns[-1].graded
        ]
        reasons = [f"{name}: {found.reason}" for name, found in rules if found.verdict in ("fail", "needs_review")]
        reasons += [f"the trace is incomplete: {g.run.gap}" for g in judged if g.run.completeness == "incomplete"]
        scores: dict[str, list[float]] = {}
        outputs: list[Outcome] = []
        for index, played in enumerate(turns, 1):
            checked = played.checked
            reasons += [f"turn {index}: {why}" if case.turns else why for why in checked.misses + checked.doubts]
            outputs += ["fail"] if checked.misses else ["needs_review"] if checked.doubts else []
            outputs += ["pass"] if checked.scores else []
            for name, value in ({**runs[index - 1].scores, **checked.scores}).items():
                scores.setdefault(name, []).append(value)
        path, output = worst(graded.verdict for graded in judged), worst(outputs) if outputs else None
        if not (outputs or self.contract.rubric or case.pair):
            path, reasons = "needs_review", ["nothing checks it: the case expects nothing, and there is no rubric"]
        decision = None if turns[-1].error else decision_of(case, turns[-1].plain, runs[-1])
        return Trial(
            case=case.id,
            number=number,
            verdict=worst(filter(None, [path if judged else None, output])),
            path=path,
            output=output,
            groups={
                group: worst(found.verdict for name, found in rules if self.contract.rubric[name].group == group)
                for group in groups_of(self.contract)
            },
            reasons=tuple(dict.fromkeys(reasons)),
            scores={name: sum(values) / len(values) for name, values in scores.items()},
            runs=tuple(run.id for run in runs),
            decision=None if decision is None else self._hash(decision),
            tags=node_tags(case, decision) if case.node_set else (),
            seconds=_total([run.duration_seconds for run in runs]),
            cost_usd=_total([run.cost_usd for run in runs]),
            cost_estimated=any(run.cost_estimated for run in runs),
            tokens=_total([run.tokens for run in runs]),
        )

    def _hash(self, decision: Any) -> str:
        # Redacted first: a short secret could be guessed from its hash.
        return (
            "d_"
            + hashlib.sha256(canonical_decision(self._filter.value(decision)).encode(errors="replace")).hexdigest()[:16]
        )


@contextlib.contextmanager
def open_runner(
    contract: Contract,
    function: Callable[..., Any],
    settings: Settings,
    *,
    exporters: Sequence[Any] = (),
    **options: Any,
) -> Iterator[TrialRunner]:
    """Sets the SDK up for the length of the block. `options` go to `configure`."""
    agent, collector = Agent(function), RunCollector()
    evaltrace.configure(contract, exporters=[collector, *exporters], judge=False, **options)
    runtime = current_runtime()
    assert runtime
    runtime.engine.subscribe(collector.note, with_spans=True)
    made = TrialRunner(contract, agent, settings, collector)
    try:
        yield made
    finally:
        made.caller.close()
        evaltrace.shutdown()
