"""Taking a candidate through shadow and the canary's stages, one logged decision at a time."""

import math
import os
import secrets
import string
import time
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import msgspec

from evaltrace._errors import InputError
from evaltrace._files import StrPath, check_schema, read_text
from evaltrace._text import duration
from evaltrace.contract import ROLLBACK, Contract, load
from evaltrace.redaction import Filter
from evaltrace.release._canary import Decision
from evaltrace.release._prometheus import Prometheus, checked_url
from evaltrace.release._readiness import readiness
from evaltrace.release._routing import ROUTING
from evaltrace.release._stage import StageCheck, data_problem, is_in_doubt
from evaltrace.release._state import Entry, StageFinding, State, locked, read_state, write_state


def timestamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def record(
    path: StrPath,
    before: State,
    after: State,
    decision: Decision,
    *,
    action: str,
    reasons: Sequence[str],
    now: float,
    checks: Sequence[StageFinding] = (),
    limitations: Sequence[str] = (),
    contract: Contract | None = None,
) -> State:
    """Stores `after` with the decision that led to it. The caller holds the lock."""
    clean = (Filter(contract.redaction) if contract else Filter()).text
    entry = Entry(
        sequence=before.last.sequence + 1,
        time=timestamp(now),
        action=action,
        stage=before.stage,
        decision=decision,
        percent=after.percent,
        reasons=tuple(map(clean, reasons)),
        checks=tuple(StageFinding(clean(found.check), found.decision, clean(found.reason)) for found in checks),
        limitations=tuple(map(clean, limitations)),
    )
    write_state(path, after.but(last=entry))
    return after.but(last=entry)


def _offline(gate: StrPath, contract: Contract) -> tuple[dict[str, Any], ...]:
    fix = "Save it with `evaltrace gate ... --json > gate.json`."
    text = read_text(gate, max_bytes=64 << 20)
    try:
        document = msgspec.json.decode(text)
        decision, same = document["decision"], document["contract_hash"] == contract.hash
        figures = tuple(
            {"name": str(row["name"])}
            | {side: str((row[side] or {}).get("text", "unknown")) for side in ("baseline", "candidate")}
            for row in document["comparisons"]
            if row["baseline"] or row["candidate"]
        )
    except (msgspec.MsgspecError, RecursionError, KeyError, TypeError, AttributeError):
        raise InputError("this is not a gate's result.", fix, gate) from None
    cause = "this release reads gate results of schema 1 only."
    check_schema(document.get("schema"), 1, gate, cause=cause, fix="Upgrade evaltrace.")
    if decision != "accept_for_canary":
        raise InputError(f"the gate decided {str(decision)[:30]}.", "Only accept_for_canary starts a rollout.", gate)
    if not same:
        raise InputError("the gate ran under another contract.", "Run it again with this one.", gate)
    return figures


def start(
    path: StrPath,
    contract: Contract,
    *,
    prometheus: str | None = None,
    gate: StrPath | None = None,
    skip_shadow: bool = False,
    now: float | None = None,
) -> State:
    now = now or time.time()
    url = checked_url(prometheus) if prometheus else ""
    offline = _offline(gate, contract) if gate else ()
    stages, ready = contract.rollout.stage_labels, readiness(contract)
    limitations = [
        f'{ROLLBACK} "{c.text}" is not watched: {c.problem}.' for c in ready.undecidable if c.key == ROLLBACK
    ]
    limitations += [] if gate else ["No gate result was given, so nothing shows that the candidate passed offline."]
    with locked(path, create=True):
        previous = read_state(path) if Path(path).exists() else None
        # Flagger stops asking once it has promoted, so its rollout never leaves the last stage.
        if previous and previous.status == "running" and previous.granted < 100:
            fix = "Let it finish, end it with `evaltrace rollout abort`, or give another --state."
            raise InputError(f"a rollout is under way, at stage {previous.stage}.", fix, path)
        nothing = Entry(sequence=0, time="", action="", stage="", decision="hold", percent=0, reasons=())
        state = State(
            feature=contract.feature,
            contract=os.path.relpath(Path(contract.file).resolve(), Path(path).resolve().parent),
            contract_hash=contract.hash,
            prometheus="" if "@" in urlsplit(url).netloc else url,  # A password is never stored.
            baseline=contract.rollout.baseline,
            canary=contract.rollout.canary,
            salt="".join(secrets.choice(string.ascii_lowercase) for _ in range(12)),
            stages=stages,
            stage=stages[skip_shadow],
            started=now,
            stage_started=now,
            offline=offline,
            last=previous.last if previous else nothing,
        )
        reasons = ["started with shadow skipped" if skip_shadow else "started"]
        return record(
            path,
            state,
            state,
            "hold",
            action="start",
            reasons=reasons,
            limitations=limitations,
            now=now,
            contract=contract,
        )


def contract_of(path: StrPath, state: State) -> Contract:
    return load(Path(path).resolve().parent / state.contract)


def prometheus_of(state: State, given: str | None) -> str:
    if not (url := given or state.prometheus):
        raise InputError("the rollout does not know where Prometheus is.", "Give --prometheus URL.")
    return url


def _rerouted(look: StageCheck, state: State, now: float) -> tuple[State, list[StageFinding]]:
    """What was counted while conversations were split must not decide the stage once they are whole."""
    if any(found.check == ROUTING for found in look.findings):
        return state.but(misrouted=True), []
    if state.misrouted and not data_problem(look.findings):
        note = StageFinding(ROUTING, "hold", "conversations are whole now, so this stage starts again")
        return state.but(misrouted=False, stage_started=now, ready_since=None), [note]
    return state, []


def _wait(look: StageCheck, state: State, contract: Contract, now: float) -> tuple[State, list[StageFinding]]:
    """The findings that turn on the clock: late feedback, and the time limit."""
    rollout, decisions = contract.rollout, {found.decision for found in look.findings}
    if decisions == {"promote"} and look.waits_for_feedback and rollout.feedback_delay:
        ready_since = state.ready_since or now
        if (left := ready_since + rollout.feedback_delay - now) > 0:
            reason = f"all else passes; waiting {duration(max(left, 1))} more for late feedback on those conversations"
            return state.but(ready_since=ready_since), [StageFinding("feedback", "hold", reason)]
    limit = (rollout.time_limit or math.inf) + (0 if state.percent else rollout.shadow_hours * 3600)
    # While the data is in doubt, the fault may be the monitoring's.
    if now - state.stage_started > limit and "hold" in decisions and not is_in_doubt(look.findings):
        return state, [StageFinding("time limit", "rollback", f"still undecided after {duration(limit)}")]
    return state, []


def judge(
    path: StrPath,
    state: State,
    *,
    contract: Contract | None = None,
    prometheus: str | None = None,
    advance: bool = True,
    now: float | None = None,
    deadline: float = math.inf,
) -> State:
    """One look at a running rollout, by a caller that holds the lock. Without `advance` it can only stop it."""
    now = now or time.time()
    contract = contract or contract_of(path, state)
    url = prometheus_of(state, prometheus)
    if contract.feature != state.feature:
        raise InputError(f'this rollout is of "{state.feature}".', "Give its contract, or another --state.", path)
    notes = []
    if contract.hash != state.contract_hash:
        # Evidence gathered under other limits must not be judged under these.
        state = state.but(contract_hash=contract.hash, stage_started=now, ready_since=None)
        notes.append(StageFinding("contract", "hold", "it has changed, so this stage starts again"))
    with Prometheus(url, max(now, state.stage_started), state.feature, deadline) as source:
        look = StageCheck(contract, state, source)
        look.take()
    after, restart = _rerouted(look, state, now)
    after, waits = (after, restart) if restart else _wait(look, after, contract, now)
    findings = [*notes, *look.findings, *waits]
    decisions = {found.decision for found in findings}
    if decisions == {"promote"} and not advance:
        findings.append(StageFinding("controller", "hold", "waiting for it to ask for the next stage"))
    decision: Decision = "hold"
    if "rollback" in decisions:
        decision, after = "rollback", after.but(status="rolled_back")
    elif decisions == {"promote"} and advance:
        decision, following = "promote", state.stages[state.stages.index(state.stage) + 1 :]
        after = (
            after.but(stage=following[0], stage_started=now, ready_since=None)
            if following
            else after.but(status="complete")
        )
    reasons = [f"{found.check}: {found.reason}" for found in findings if found.decision == decision]
    return record(
        path, state, after, decision, action="step", reasons=reasons, checks=findings, limitations=look.limitations,
        now=now, contract=contract,
    )  # fmt: skip


def step(
    path: StrPath, *, contract: Contract | None = None, prometheus: str | None = None, now: float | None = None
) -> State:
    """A rollout that has ended stays as it is."""
    with locked(path):
        state = read_state(path)
        return (
            judge(path, state, contract=contract, prometheus=prometheus, now=now)
            if state.status == "running"
            else state
        )


def abort(path: StrPath, reason: str, *, contract: Contract | None = None) -> State:
    """It needs neither Prometheus nor the contract, and also takes back a rollout that is complete."""
    with locked(path):
        state = read_state(path)
        if state.status == "rolled_back":
            return state
        after = state.but(status="rolled_back")
        return record(
            path, state, after, "rollback", action="abort", reasons=[reason], now=time.time(), contract=contract
        )


def describe(state: State) -> dict[str, Any]:
    """The document that `--json` prints."""
    last = msgspec.to_builtins(state.last)
    return {
        "schema": 1,
        "feature": state.feature,
        "decision": last["decision"],
        "status": state.status,
        "stage": state.stage,
        "percent": state.percent,
        "stages": list(state.stages),
        "salt": state.salt,
        "stage_started": timestamp(state.stage_started),
        "decided": last["time"],
        "decided_stage": last["stage"],
        **{key: last[key] for key in ("reasons", "checks", "limitations")},
        "offline": list(state.offline),
    }
