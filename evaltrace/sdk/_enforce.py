"""Approvals, and `enforce: true`: stopping a tool before it runs, by the same tests that grading applies after."""

import collections
import secrets
import threading
import time
from collections.abc import Mapping
from typing import Any, NamedTuple

from evaltrace import _names
from evaltrace._digest import digest
from evaltrace._errors import Denied
from evaltrace._records import Event
from evaltrace.contract import TIERS, Contract
from evaltrace.grading import Grader, refusal
from evaltrace.run import Approval
from evaltrace.sdk._call import Call, executor_digest
from evaltrace.sdk._collect._open_run import OpenRun
from evaltrace.sdk._intercept import intercepting
from evaltrace.sdk._snapshot import is_whole, snapshot
from evaltrace.sdk._spec import tool_specs, wrapped_tools

MAX_SESSIONS, MAX_APPROVALS = 10_000, 256


class _Session(NamedTuple):
    waiting: list[Approval]  # Given outside any run.
    approvals: list[Approval]
    used: set[str]


def unwrapped_tools(contract: Contract) -> list[str]:
    """Tools with effects that we could not stop. A node with no tier may be a plain step, so it is not counted."""
    effects = (name for name, node in contract.graph.nodes.items() if node.tier not in (None, "read"))
    return [name for name in effects if name not in wrapped_tools]


class Enforcer:
    def __init__(self, contract: Contract, grader: Grader) -> None:
        self._contract, self._grader = contract, grader
        self._sessions: collections.OrderedDict[str, _Session] = collections.OrderedDict()
        self._across_runs = {rule.scope for rule in contract.rubric.values() if rule.approval} == {"session"}
        self._ready = False
        self.lock = threading.RLock()

    def grant(
        self, tool: str, arguments: Mapping[str, Any], execute: bool, executor: str | None, ttl_seconds: float
    ) -> Approval:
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
            del group.approvals[:-MAX_APPROVALS]
            group.used.intersection_update(kept.id for kept in group.approvals)

    def _session(self, name: str) -> _Session:
        session = self._sessions[name] = self._sessions.pop(name, _Session([], [], set()))
        if len(self._sessions) > MAX_SESSIONS:
            self._sessions.popitem(last=False)
        return session

    def keep_for(self, session: str, approval: Approval) -> None:
        with self.lock:
            waiting = self._session(session).waiting
            waiting.append(approval)
            del waiting[:-MAX_APPROVALS]

    def hand_over(self, group: OpenRun) -> None:
        """Gives a run its session's approvals. A shadow run must not use up those of the real one."""
        name = group.attributes[_names.SESSION]
        interception = intercepting.get()
        if not (self._across_runs or name in self._sessions) or (interception and interception.deny_effects):
            return
        with self.lock:
            session = self._session(name)
            if self._across_runs and group.approvals is not session.approvals:
                session.approvals.extend(group.approvals)
                session.used.update(group.used)
                group.approvals, group.used = session.approvals, session.used
            while session.waiting:
                self.add(group, session.waiting.pop(0))

    def check(self, call: Call) -> None:
        """Raises Denied."""
        spec, contract = call.spec, self._contract
        if spec.is_run and not self._ready:
            # Not at `configure`, which usually comes before the tools are defined.
            if missing := unwrapped_tools(contract):
                reason = f"`enforce` cannot stop {', '.join(missing)}. Wrap each with @evaltrace.tool"
                raise Denied(spec.name, reason)
            self._ready = True
        if spec.kind != "tool":
            return
        if TIERS.index(tier := contract.tier(spec.name)) > TIERS.index(contract.authority):
            raise Denied(spec.name, f"its tier is {tier}, above the contract's authority of {contract.authority}")
        arguments = None if _names.CONTENT_MISSING in call.attributes else call.attributes.get(_names.ARGUMENTS)
        if rule := self._grader.forbids(spec.name, arguments):
            raise Denied(spec.name, f"the rule {rule} forbids it")
        if self._grader.needs_approval(spec.name, arguments):
            if not (arguments and is_whole(arguments)):
                fix = "Leave a handle, such as a connection, out with @evaltrace.tool(ignore=[...])"
                raise Denied(spec.name, f"an approval cannot be bound to arguments that cannot be read. {fix}")
            group, executor = call.group, call.executor()
            with self.lock:
                given, reason = refusal(
                    spec.name, digest(arguments), executor, time.time_ns(), group.approvals, group.used
                )
                if given is None:
                    raise Denied(spec.name, reason)
                group.used.add(given.id)
