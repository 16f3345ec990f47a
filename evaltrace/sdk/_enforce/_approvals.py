"""A person's consent: recording it, handing it to the run that may use it, and spending it once."""

import secrets
import threading
import time
from collections.abc import Mapping
from typing import Any

import msgspec

from evaltrace import _names
from evaltrace._conversations import Change, EmbeddedStore, Facts, Store, StoreAway, name_of
from evaltrace._digest import digest
from evaltrace._records import Event
from evaltrace.contract import Contract
from evaltrace.grading import refusal
from evaltrace.run import Approval, Step
from evaltrace.sdk._call import executor_digest
from evaltrace.sdk._collect._open_run import OpenRun
from evaltrace.sdk._intercept import intercepting
from evaltrace.sdk._snapshot import is_whole, snapshot
from evaltrace.sdk._spec import tool_specs

MAX_APPROVALS = 256
_KEEP_SECONDS = 7 * 86_400
# An approval's fields in the store: for the session's next run, or for any; and who took it, and who spent it.
_FIELDS = _WAITING, _GIVEN, _TAKEN, _SPENT = "waiting:", "given:", "taken:", "spent:"


def grant(tool: str, arguments: Mapping[str, Any], execute: bool, executor: str | None, ttl_seconds: float) -> Approval:
    spec = tool_specs.get(tool)
    text = snapshot(spec.arguments((), dict(arguments)) if spec else dict(arguments))
    now = time.time_ns()
    return Approval(
        id=secrets.token_hex(8).translate(str.maketrans("0123456789", "ghijklmnop")),
        tool=tool,
        granted_ns=now,
        consent="execute" if execute else "plan",
        expires_ns=now + int(min(max(ttl_seconds, 0), 1e8) * 1e9),
        digest=digest(text) if text and is_whole(text) else None,
        executor=None if executor is None else executor_digest(str(executor)),
    )


def _listed(facts: Facts, prefix: str) -> list[Approval]:
    found = (msgspec.convert(value, Approval) for field, value in facts.items() if field.startswith(prefix))
    return sorted(found, key=lambda approval: approval.granted_ns)


class Approvals:
    def __init__(self, contract: Contract, store: Store) -> None:
        self._feature, self._store = contract.feature, store
        scopes = {rule.scope for rule in contract.rubric.values() if rule.approval}
        self._across_runs = scopes == {"session"}
        # Without a rule about them, no run waits for a remote store to ask for its approvals.
        self._hands_over = bool(scopes) or isinstance(store, EmbeddedStore)
        self.lock = threading.RLock()

    def _apply(self, session: str, put: Facts | None = None, drop: tuple[str, ...] = ()) -> Facts:
        expiries = [value.expires_ns or 0 for value in (put or {}).values() if isinstance(value, Approval)]
        keep = max([0, *((expiry - time.time_ns()) / 1e9 for expiry in expiries)]) + _KEEP_SECONDS
        change = Change("approvals", name_of(self._feature, session), put or {}, drop, keep_seconds=keep)
        return self._store.apply([change])[0] or {}

    def _keep(self, session: str, put: Facts) -> None:
        facts = self._apply(session, put)
        known = sorted(_listed(facts, _WAITING) + _listed(facts, _GIVEN), key=lambda approval: approval.granted_ns)
        if oldest := known[: -2 * MAX_APPROVALS]:
            self._apply(session, drop=tuple(field + approval.id for approval in oldest for field in _FIELDS))

    @staticmethod
    def _session(group: OpenRun) -> str | None:
        """A shadow run must not use up the approvals of the real one."""
        interception = intercepting.get()
        return None if interception and interception.deny_effects else group.session

    def add(self, group: OpenRun, approval: Approval) -> None:
        attributes = {
            _names.APPROVAL_ID: approval.id,
            _names.APPROVAL_TOOL: approval.tool,
            _names.APPROVAL_CONSENT: approval.consent,
            _names.APPROVAL_EXPIRES: approval.expires_ns,
            _names.DIGEST: approval.digest,
            _names.EXECUTOR: approval.executor,
        }
        with self.lock:
            if len(group.events) >= MAX_APPROVALS:
                raise OverflowError("too many approvals")
            group.events.append(Event(_names.APPROVAL, approval.granted_ns, {k: v for k, v in attributes.items() if v}))
            group.approvals.append(approval)
        if self._across_runs and (session := self._session(group)):
            self._keep(session, {_GIVEN + approval.id: approval})

    def keep_for(self, session: str, approval: Approval) -> None:
        self._keep(session, {_WAITING + approval.id: approval})

    def hand_over(self, group: OpenRun) -> None:
        """Gives a run the approvals that wait for its session."""
        if not (self._hands_over and (session := self._session(group))):
            return
        put: dict[str, Any] = {_GIVEN + one.id: one for one in group.approvals if self._across_runs}
        put |= {_SPENT + one: "" for one in group.used if self._across_runs}
        try:
            facts, own = self._apply(session, put), secrets.token_hex(8)
            if waiting := [one for one in _listed(facts, _WAITING) if _TAKEN + one.id not in facts]:
                facts = self._apply(session, {_TAKEN + one.id: own for one in waiting})
            for approval in waiting:
                if facts.get(_TAKEN + approval.id) == own:
                    self.add(group, approval)
        except StoreAway:
            group.lost = group.lost or "the store was away, so its approvals are not known"

    def spend(self, group: OpenRun, call: Step) -> str | None:
        """Why the call has no approval, if it has none. Raises StoreAway."""
        if _names.SESSION not in group.attributes:  # `label` has not done it.
            self.hand_over(group)
        session, own = self._session(group) if self._across_runs else None, secrets.token_hex(8)
        facts = self._apply(session) if session else {}
        while True:
            with self.lock:
                known = {one.id: one for one in (*_listed(facts, _GIVEN), *group.approvals)}
                used = group.used.union(one for one in known if _SPENT + one in facts)
                given, reason = refusal(call.name, call.digest, call.executor, call.start_ns, known.values(), used)
                if given is None:
                    return reason
                group.used.add(given.id)
            if not session or (facts := self._apply(session, {_SPENT + given.id: own})).get(_SPENT + given.id) == own:
                return None
