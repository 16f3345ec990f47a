"""Decides each call of a wrapped tool."""

import functools
import threading
from collections.abc import Collection, Sequence
from typing import Any

from evaltrace import _diagnostics, _names
from evaltrace._conversations import Store, StoreAway
from evaltrace._errors import Denied
from evaltrace._records import Span
from evaltrace.contract import TIERS, Contract
from evaltrace.grading import Grader, Matcher
from evaltrace.run import Graded, Run, Step, Verdict
from evaltrace.sdk._call import Call
from evaltrace.sdk._collect._open_run import OpenRun
from evaltrace.sdk._enforce._approvals import Approvals
from evaltrace.sdk._enforce._call_log import CallLog
from evaltrace.sdk._enforce._so_far import RunSoFar
from evaltrace.sdk._snapshot import is_whole
from evaltrace.sdk._spec import adapters, wrapped_tools

_MAX_NAMES = 1000


def unwrapped_tools(contract: Contract) -> list[str]:
    """Tools with effects that we could not stop. A node with no tier may be a plain step, so it is not counted."""
    effects = (name for name, node in contract.graph.nodes.items() if node.tier not in (None, "read"))
    return [name for name in effects if name not in wrapped_tools]


def foreseeable(contract: Contract, *kinds: str) -> list[str]:
    rules = contract.rubric.items()
    return [name for name, rule in rules if rule.kind in kinds and rule.target and rule.target.is_foreseeable]


class Enforcer:
    def __init__(self, grader: Grader, store: Store, guarded: Collection[str] = ()) -> None:
        self._grader, self._guarded = grader, frozenset(guarded)
        self._contract = contract = grader.contract
        self.approvals, self._log = Approvals(contract, store), CallLog(grader, store)
        implied = foreseeable(contract, "never", "approval") if contract.enforce else ()
        self._rules = {name: rule for name, rule in contract.rubric.items() if rule.enforce or name in implied}
        self.is_on = contract.enforce or bool(self._rules)
        # These need nothing but the call itself, unless they ask which agent made it.
        alone = {name for name, rule in self._rules.items() if rule.never or rule.approval}
        self._wide = {name for name, rule in self._rules.items() if rule.scope == "session"} - alone
        self._logged = [Matcher(one, contract) for name in self._wide for _, one in self._rules[name].selectors()]
        self.follows_runs = any(
            name not in alone or (one.target and one.target.agent) for name, one in self._rules.items()
        )
        self._concerning = functools.lru_cache(_MAX_NAMES)(functools.partial(grader.concerning, self._rules))
        self.unenforced: set[str] = set()
        self._ready = False
        self.after_fork()

    def after_fork(self) -> None:
        self._lock = self.approvals.lock = threading.RLock()

    def _so_far(self, group: OpenRun) -> RunSoFar:
        if not self.follows_runs:
            return RunSoFar(self._contract)
        if group.so_far is None:
            with self._lock:
                group.so_far = group.so_far or RunSoFar(self._contract)
        return group.so_far  # type: ignore[no-any-return]

    def span_started(self, group: OpenRun, span: Any) -> None:
        self._so_far(group).started(span)

    def span_ended(self, group: OpenRun, span: Span) -> None:
        (so_far := self._so_far(group)).ended(span)
        if self._wide and not group.running:
            self._tell(group, so_far, session=span)

    def call_ended(self, call: Call) -> None:
        with (so_far := self._so_far(call.group)).lock:
            so_far.put(call)
            name = call.spec.name
            if self._wide and (
                call.outer is None or self._concerning(name) or any(one.names(name) for one in self._logged)
            ):
                self._tell(call.group, so_far)

    def _tell(self, group: OpenRun, so_far: RunSoFar, session: Span | None = None) -> None:
        group.note_session(session)
        if group.session:
            try:
                self._log.write(so_far.run(group), so_far.logged)
            except StoreAway:
                _diagnostics.warn("the store is away, so a conversation's later calls may be decided without this one")

    def check(self, call: Call) -> None:
        """Raises Denied."""
        spec, contract = call.spec, self._contract
        if spec.is_run and contract.enforce and not self._ready:
            # Not at `configure`, which usually comes before the tools are defined.
            if missing := self._unwrapped():
                fix = (
                    "Wrap each with @evaltrace.tool, or name it in configure(guarded=[...]) if it goes through guard()"
                )
                raise Denied(spec.name, f"`enforce` cannot stop {', '.join(missing)}. {fix}")
            self._ready = True
        if spec.kind == "tool" and contract.enforce and self._is_above_authority(spec.name):
            reason = f"its tier is {contract.tier(spec.name)}, above the contract's authority of {contract.authority}"
            raise Denied(spec.name, reason)
        rule_ids = self._concerning(spec.name) if spec.kind == "tool" else ()
        if not (rule_ids or self.follows_runs):
            return
        with (so_far := self._so_far(call.group)).lock:
            if (step := so_far.put(call)) and rule_ids:
                try:
                    self._decide(call.group, so_far, step, rule_ids)
                except StoreAway:
                    raise Denied(spec.name, "the store is away, so its conversation cannot be checked") from None
                except Denied:
                    # Before the lock is let go, or a parallel call would count this one.
                    call.attributes[_names.STATUS] = "denied"
                    so_far.put(call)
                    raise

    def _unwrapped(self) -> list[str]:
        return [] if adapters else [name for name in unwrapped_tools(self._contract) if name not in self._guarded]

    def _is_above_authority(self, tool: str) -> bool:
        return TIERS.index(self._contract.tier(tool)) > TIERS.index(self._contract.authority)

    def _decide(self, group: OpenRun, so_far: RunSoFar, step: Step, rule_ids: Sequence[str]) -> None:
        run = so_far.run(group, step)
        consents = [name for name in rule_ids if self._rules[name].approval]
        others = [name for name in rule_ids if name not in consents] if consents else rule_ids
        if self._wide.isdisjoint(others):
            self._refuse(step, self._grader.objection(others, run))
        else:
            self._decide_in_conversation(run, so_far, others)
        if any(self._grader.selects(name, run) for name in consents):
            if not (step.arguments and is_whole(step.arguments)):
                fix = "Leave a handle, such as a connection, out with @evaltrace.tool(ignore=[...])"
                raise Denied(step.name, f"an approval cannot be bound to arguments that cannot be read. {fix}")
            if reason := self.approvals.spend(group, step):
                raise Denied(step.name, reason)

    def _decide_in_conversation(self, run: Run, so_far: RunSoFar, rule_ids: Sequence[str]) -> None:
        facts = self._log.write(run, so_far.logged, read=True) if run.session else None
        while True:
            earlier = self._log.earlier(run, facts) if run.session else "the run has no session id"
            if isinstance(earlier, str):
                rule_id = next(name for name in rule_ids if name in self._wide)
                return self._refuse(run.steps[-1], (rule_id, Verdict("needs_review", earlier)))
            self._refuse(run.steps[-1], self._grader.objection(rule_ids, run, earlier))
            if isinstance(after := self._log.reserve(run, facts or {}), bool):
                return None
            facts = after

    def _refuse(self, step: Step, objection: tuple[str, Verdict] | None) -> None:
        if objection:
            rule_id, found = objection
            rule = self._rules[rule_id]
            said = f"the rule {rule_id} forbids it" + (f" ({rule.description.strip()})" if rule.description else "")
            detail = found.reason.partition(" is forbidden")[0] + " is forbidden" if rule.never else found.reason
            raise Denied(step.name, f"{said}: {detail if found.verdict == 'fail' else found.reason}")

    def note_unenforced(self, graded: Graded, spans: Sequence[Span]) -> None:
        """A tool that has no wrapper of ours runs whatever the contract says. That must not go unnoticed."""
        ours = {span.span_id for span in spans if span.scope.name == _names.SCOPE}
        ran = {step.name for step in graded.run.steps if step.kind == "tool" and step.ran and step.id not in ours}
        found = {
            name
            for name in ran
            if self._concerning(name) or (self._contract.enforce and self._is_above_authority(name))
        }
        if self._contract.enforce and graded.run.span_id not in ours:
            found.update(self._unwrapped())
        if found and len(self.unenforced) < _MAX_NAMES:
            self.unenforced |= found
            fix = "wrap each with @evaltrace.tool, evaltrace.guard() or an adapter"
            _diagnostics.warn(f"`enforce` CANNOT STOP these tools, which run unchecked; {fix}", tools=sorted(found))
