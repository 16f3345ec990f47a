"""Alerts on the monitoring itself: whatever would leave the other alerts silent while things go wrong."""

from collections.abc import Iterator

from evaltrace.monitors._families import metric
from evaltrace.monitors._generate import _evidence
from evaltrace.monitors._generate._context import Alert, Check, Context, NotBuilt, Record
from evaltrace.monitors._generate._examples import Example
from evaltrace.monitors._generate._template import NUMBER, PERCENT
from evaltrace.monitors._labels import DROP_REASONS
from evaltrace.monitors._queries import Queries, Query, duration

MISSED_ARRIVALS = 12  # A silence is no accident once it should have held this many conversations.
DRIFT_UNKNOWN_SECONDS = 3 * 86_400
_LONGEST_CONVERSATION = 20
_LOST = [reason for reason in DROP_REASONS if reason not in ("literal", "duplicate", "shadow_busy", "judge_busy")]


def step_records(plan: Context) -> Iterator[Record]:
    """The usual rate, for NoData. It counts conversations, since runs come in bursts."""
    runs, ended = (f"sum by (feature) ({plan.short.increase(family)})" for family in ("runs", "conversations"))
    least, step = f"{runs} / {_LONGEST_CONVERSATION}", plan.read("arrivals:step")
    yield Record("arrivals:step", f"{ended} > {least}\nor {least} and {ended}\nor {runs}")
    short, arrivals = plan.windows[0], plan.read("arrivals")
    for seconds in plan.windows:
        window = duration(seconds)
        yield Record("arrivals", f"sum_over_time({step}[{duration(seconds - short / 2)}])", {"window": window})
        series = plan.read("arrivals", window=window)
        earlier = [f"last_over_time({series}[{duration(2 * short)}] offset {ago})" for ago in ("7d", "1d")]
        # On the first day there is only the average, and a night may have half of that.
        guess = f"avg_over_time({step}[1d]) * {seconds / short / 2:g}"
        yield Record("arrivals:usual", "\nor on () ".join([*earlier, guess]), {"window": window})
    overdue = f"count(({arrivals} == 0) and {plan.read('arrivals:usual')} >= {MISSED_ARRIVALS}) or vector(0)"
    yield Record("arrivals:overdue", f"count(max_over_time({step}[7d]) == 0) or {overdue}")


def _no_data(plan: Context) -> Alert:
    runs = plan.short.series(metric("runs"))
    overdue = f"{plan.stepped('arrivals:overdue')} > 0"
    firing = plan.firing("NoData")
    return Alert(
        name="NoData",
        expr=f"sum by (feature) (increase({runs}[{plan.short.window}])) == 0\nand on () ({overdue} or {firing})\n"
        f"or sum by (feature) (absent({runs}))",
        wait_seconds=plan.settings.no_data_after,
        summary="No run is being counted, at a time that usually has some: the app is down, or is not scraped.",
        firing=plan.canary.gauge(5, "runs", "pass", "ok"),
        quiet={"traffic": plan.canary.healthy()},
    )


def _undecided(plan: Context) -> Alert | NotBuilt:
    limit, rules = plan.settings.undecided_rate, list(plan.contract.rubric)
    if not rules or limit == 1:
        return NotBuilt("UndecidedRule", "`monitoring.alerts.undecided_rate` is 1" if rules else "there are no rules")

    def ask(queries: Queries) -> Query:
        judged = queries.increase("rule_verdicts", by=["rule"])
        open_ = queries.increase("rule_verdicts", by=["rule"], verdict=["not_run", "needs_review"])
        # A paused run is judged when it resumes.
        paused = f"{open_} - on (feature, variant) group_left () {queries.increase('runs', status='pending')}"
        return Query(f"(clamp_min({paused} or {open_}, 0) / ({judged} > 0))", judged)

    def at(share: float) -> Example:
        steps = {"not_run": share * plan.canary.runs, "pass": (1 - share) * plan.canary.runs}
        return [s for verdict, n in steps.items() for s in plan.canary.counter(n, "rule_verdicts", rules[0], verdict)]

    check = Check(name="undecided_rate", ask=ask, limit=limit)
    return Alert(
        name="UndecidedRule",
        expr=_evidence.breached(plan, check),
        check=check,
        summary=f"The rule {{{{ $labels.rule }}}} is not run, or needs review, on {PERCENT} of runs.",
        firing=at((1 + limit) / 2),
        quiet={"a rule that is mostly decided": at(limit / 2)},
    )


def _no_steps(plan: Context) -> Alert | NotBuilt:
    limit = plan.settings.no_steps_rate
    if not plan.labels.nodes or limit == 1:
        reason = "`monitoring.alerts.no_steps_rate` is 1" if plan.labels.nodes else "the contract names no step"
        return NotBuilt("NoSteps", reason)

    def ask(queries: Queries) -> Query:
        runs = queries.increase("run_steps_count")
        return Query(f"({queries.increase('run_steps_bucket', le='0.0')} / ({runs} > 0))", runs)

    check = Check(name="no_steps_rate", ask=ask, limit=limit)
    return Alert(
        name="NoSteps",
        expr=_evidence.breached(plan, check),
        check=check,
        summary=f"{PERCENT} of runs have no visible step, so rules about steps have nothing to judge.",
        firing=plan.canary.histogram("run_steps", 0),
        quiet={"runs with a step": plan.canary.histogram("run_steps", 1)},
    )


def _drift_unknown(plan: Context) -> Alert:
    known = f"last_over_time({plan.read('drift:score')}[1d])"
    expr = f"sum by (feature) (sum_over_time({plan.read('arrivals:step')}[3d])) > 0\nunless on () {known}"
    quiet = plan.baseline.healthy() + plan.canary.healthy()
    if plan.contract.monitoring.drift.reference:
        read = plan.short.series(metric("drift_known"), signal="steps")
        expr += f"\nor max by (feature) ({read}) == 0"
    return Alert(
        name="DriftUnknown",
        expr=expr,
        reads_drift=True,
        wait_seconds=DRIFT_UNKNOWN_SECONDS,
        summary="For three days there have been runs, but nothing to compare them with, so drift would go unseen.",
        firing=plan.baseline.healthy(),
        quiet={"a canary that has a baseline": quiet},
    )


def _split_conversations(plan: Context) -> Alert:
    several = plan.long.increase("outcomes", by=["instance"], event="several_turns")
    up = metric("store_up")

    def on(*instances: str) -> Example:
        named = {"variant": plan.contract.rollout.baseline, "event": "several_turns"}
        return [s for one in instances for s in plan.canary.fleet(metric("outcomes"), 0, 1, instance=one, **named)]

    return Alert(
        name="SplitConversations",
        expr=f"count by (feature) (sum by (feature, instance) ({several}) > 0) > 1\n"
        f"unless on (feature) {plan.short.series(up)}",
        wait_seconds=plan.settings.long_window,
        summary=f"{NUMBER} instances report conversations of several turns and share no store. Unless each "
        "conversation stays on one, it is counted more than once and session rules miss its earlier turns.",
        firing=on("a", "b"),
        quiet={"one instance": on("a"), "a fleet with a store": on("a", "b") + plan.canary.fleet(up, 1)},
    )


def alerts(plan: Context) -> Iterator[Alert | NotBuilt]:
    traffic = plan.canary
    lost = (queries.increase("dropped", by=["reason"], reason=_LOST) for queries in (plan.long, plan.short))
    yield Alert(
        name="DroppedSpans",
        expr="round({}) > 0\nand {} > 0".format(*lost),
        summary=f"{NUMBER} spans were dropped ({{{{ $labels.reason }}}}), so traces or verdicts are missing.",
        firing=traffic.counter(1, "dropped", "queue_full"),
        quiet={"a repeated span": traffic.counter(1, "dropped", "duplicate")},
    )
    yield from (_no_data(plan), _undecided(plan), _no_steps(plan))
    if "Drift" not in plan.settings.disable:
        yield _drift_unknown(plan)
    up, unenforced = "evaltrace_store_up", "evaltrace_unenforced_tools"
    yield Alert(
        name="StoreAway",
        expr=f"count by (feature) ({plan.short.series(up)} == 0)",
        wait_seconds=plan.settings.short_window,
        summary=f"The store is away for {NUMBER} of the instances: enforced calls are denied, and rules need review.",
        firing=traffic.fleet(up, 0),
        quiet={"a store that answers": traffic.fleet(up, 1)},
    )
    yield _split_conversations(plan)
    yield Alert(
        name="UnenforcedTools",
        expr=f"max by (feature) ({plan.short.series(unenforced)}) > 0",
        summary=f"{NUMBER} of the tools can be called without the contract being enforced.",
        firing=traffic.fleet(unenforced, 1),
        quiet={"every tool enforced": traffic.fleet(unenforced, 0)},
    )
