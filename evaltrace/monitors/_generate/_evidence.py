"""Recording rules that decide whether a share of bad runs, or a mean, is over its limit, and not just by chance.

Each window's evidence is the log-likelihood ratio of the level that was seen to the level that is allowed. A window
says "over", says "recovered", or says nothing, and the shortest that speaks decides. High is always bad: a floor is
turned into a ceiling on one minus the share, or on minus the mean.
"""

from collections.abc import Iterator, Sequence

from evaltrace.monitors._generate._context import Check, Context, Record, tagged
from evaltrace.monitors._queries import duration

OPENS, HOLDS = 7, 3  # Evidence to fire, and to keep firing.
RECOVERED = 5  # Evidence that a window is like the limit, and unlike the fault.
MIN_EVENTS = 1.7  # Two: increase() extrapolates.
TOGETHER, MAX_TURNS = 1.25, 10  # Bad runs in each conversation that has any.
CONTRARY = 2.5  # Three conversations.
_EACH = "feature, variant, limit, rule"
_ON = f"on ({_EACH})"


def breached(plan: Context, check: Check) -> str:
    """Its value is what `check.ask` gives, in the window that decided."""
    if check.allows_none:
        short, long = (plan.recorded_as(check.ask(queries).value) for queries in (plan.short, plan.long))
        # At a few runs an hour most short windows are empty. The last that had a run says whether it goes on.
        last = f"{short} or last_over_time(({short})[{plan.long.window}:{plan.short.window}])"
        breach = "< 1" if check.is_floor else "> 0"
        return f"round({long}, 1e-9) {breach}\nand on (feature, variant, rule) round({last}, 1e-9) {breach}"
    return _turned(check, f"max without (limit, kind, window) ({plan.read('limit:breached', limit=check.name)})")


def _turned(check: Check, level: str) -> str:
    return f"({0 if check.is_mean else 1} - {level})" if check.is_floor else level


def _inputs(plan: Context, check: Check) -> Iterator[Record]:
    named = {"limit": check.name, "kind": "mean" if check.is_mean else "share"}
    allowed = _turned(check, check.limit if isinstance(check.limit, str) else f"vector({check.limit:.12g})")
    yield Record("limit:allowed", allowed if check.is_mean else f"clamp({allowed}, 1e-6, 1 - 1e-6)", named)
    for queries in (plan.short, plan.long):
        level, count, total = map(plan.recorded_as, check.ask(queries))
        if check.is_mean:
            parts = {"bad": _turned(check, total), "all": count}
        else:
            parts = {
                "bad": f"{_turned(check, level)} *{plan.matching} {count}",
                "all": f"{count} and{plan.matching} {level}",
            }
        if check.conversations:
            parts["conversations"] = queries.count(check.conversations)
        events = "\nor ".join(tagged(expr, "part", part) for part, expr in parts.items())
        yield Record(
            "limit:events", f"sum by (feature, variant, rule, part) (\n{events})", named | {"window": queries.window}
        )


def _part(plan: Context, part: str, **labels: str) -> str:
    return f"sum without (part) ({plan.read('limit:events', part=part, **labels)})"


def _weighed(plan: Context) -> Iterator[Record]:
    """Each window's level, what it is compared with, and how many independent runs it is worth."""
    bad, runs = (_part(plan, part, kind="share") for part in ("bad", "all"))
    total, counted = (_part(plan, part, kind="mean") for part in ("bad", "all"))
    # Rounded, so that the mean of many scores of 0.9 is not under 0.9.
    yield Record(
        "limit:level", f"clamp({bad} / ({runs} > 0), 1e-9, 1 - 1e-9)\nor round({total} / ({counted} > 0), 1e-9)"
    )
    level, fixed, own = (
        plan.read("limit:level"), plan.read("limit:allowed", variant=""), plan.read("limit:allowed", 'variant!=""')
    )  # fmt: skip
    yield Record(
        "limit:ceiling",
        f"0 * {level} + on (limit) group_left () {fixed}\nor 0 * {level} + on (variant, limit) group_left () {own}",
    )
    turns = f"clamp({bad} / clamp_min({_part(plan, 'conversations')}, 1), 1, {MAX_TURNS})"
    # A mean's runs are weighed by their variance. Until that is known, any excess counts.
    yield Record(
        "limit:weight",
        f"{runs} / {turns} and {_ON} {plan.stepped('limit:by_conversation')}\nor {runs}\n"
        f"or {counted} / {_ON} group_left () ({plan.stepped('limit:variance')} > 1e-18)\nor {counted} * 1e18",
    )


def _distance(plan: Context, other: str) -> str:
    """One run's worth of evidence for the level that was seen, against another."""
    share, mean = (plan.read("limit:level", kind=kind) for kind in ("share", "mean"))
    return (
        f"({share} * ln({share} / {other})\n+ (1 - {share}) * ln((1 - {share}) / (1 - {other}))\n"
        f"or ({mean} - {other}) ^ 2 / 2)"
    )


def records(plan: Context, checks: Sequence[Check]) -> Iterator[Record]:
    if not checks:
        return
    for check in checks:
        yield from _inputs(plan, check)
    windows = [duration(seconds) for seconds in plan.windows]
    yield from (
        Record("limit:events", f"sum_over_time({plan.read('limit:step')}[{w}])", {"window": w}) for w in windows[2:]
    )
    yield from _weighed(plan)

    level, ceiling, weight, distance, evidence, over, fault, state = (
        plan.read(f"limit:{name}")
        for name in ("level", "ceiling", "weight", "distance", "evidence", "over", "fault", "breached")
    )
    yield Record("limit:distance", _distance(plan, ceiling))
    yield Record("limit:evidence", f"{weight} * ({level} > bool {ceiling}) * {distance}")
    enough = (
        f"{plan.read('limit:level', kind='share')} * {weight} >= {MIN_EVENTS}\n"
        f"or {plan.guard(_part(plan, 'all', kind='mean'))}"
    )
    # The short window cannot fire by itself, so a blip is ignored.
    yield Record(
        "limit:over",
        f"{plan.read('limit:level', window=windows[1:])}\nand ({enough})\n"
        f"and ({evidence} >= {OPENS} or {evidence} >= {HOLDS} and {_ON} {state})",
    )
    # Drawn a little toward the limit, or one good run would disprove a fault that had spoilt them all.
    yield Record("limit:fault", f"0.1 * {ceiling} + {_ON} group_left () 0.9 * max by ({_EACH}) ({over})")
    recovered = f"{weight} * ({_distance(plan, fault)} - {distance}) >= {RECOVERED}\nand {evidence} < 1"
    yield Record("limit:verdict", f"{over}\nor ({recovered})")
    first = f"\nor {_ON} ".join(plan.read("limit:verdict", window=window) for window in windows)
    fresh = (
        f"{plan.read('limit:events', part='bad', kind='share', window=windows[0])} > 0\n"
        f"or {plan.read('limit:level', kind='mean', window=windows[1])} > {ceiling}"
    )
    seen = plan.read("limit:events", part="all", window=[windows[1], windows[-1]])
    # Old evidence keeps an alert open, but only a new bad run opens one.
    yield Record(
        "limit:breached", f"({first})\nand {over}\nand {_ON} ({fresh} or {state})\nand {_ON} {plan.guard(seen)}"
    )


def _together(plan: Context) -> Iterator[Record]:
    """Whether the turns of a conversation fail together, so that a failed conversation must count as one event."""
    # A conversation is counted when it has ended. Its runs are read an hour later, or they would seem to lack one.
    spans = {"bad": "[166h] offset 7h", "all": "[166h] offset 7h", "conversations": "[7d] offset 6h"}
    bad, runs, conversations = (
        f"sum by ({_EACH}) (sum_over_time({plan.read('limit:step', part=part, kind='share')}{span}))"
        for part, span in spans.items()
    )
    # Where bad runs are common, some meet in one conversation by chance.
    found = f"({bad} / ({conversations} > 0) > bool {TOGETHER} + 3 * {bad} / {runs})"
    together, step = plan.read("limit:together"), plan.read("limit:step", part="conversations")
    # One conversation can show that they do. It takes several to show that they no longer do.
    before = f"last_over_time({together}[1d])"
    yield Record(
        "limit:together",
        f"{found} == 1\nor {found} and {conversations} > {CONTRARY}\nor {_ON} {before}\nor {_ON} {found}",
    )
    # In the first week they are taken to, until a failure tells.
    unknown = f"group by ({_EACH}) ({step} unless last_over_time({step}[1d] offset 7d)) unless {_ON} {together}"
    yield Record("limit:by_conversation", f"{together} == 1\nor {unknown}")


def _variance(plan: Context) -> Iterator[Record]:
    """Of one run, from how far each long window's mean is from the one before."""
    window, longest = plan.long.window, duration(plan.windows[-1])
    mean, runs = plan.read("limit:level", kind="mean", window=window), _part(plan, "all", kind="mean", window=window)
    yield Record("limit:batch_mean", f"{mean} and {runs} > 0")
    yield Record("limit:batch_runs", f"{runs} > 0 and {mean}")
    means, counts = (plan.read(f"limit:batch_{name}") for name in ("mean", "runs"))
    mean_before, runs_before = (
        f"last_over_time({series}[{duration(plan.recent_seconds)}] offset {window})" for series in (means, counts)
    )
    yield Record("limit:scatter", f"({means} - {mean_before}) ^ 2 / (1 / {counts} + 1 / {runs_before})")
    # The start and the end of a fault are left out, or it would hide the next one for days.
    breached = f"last_over_time({plan.read('limit:breached')}[{duration(3 * plan.windows[1])}])"
    scatter = f"last_over_time({plan.read('limit:scatter')}[{duration(2 * plan.windows[0])}] offset {window})"
    yield Record("limit:calm_scatter", f"{scatter}\nunless {_ON} {breached}")
    yield Record("limit:variance", f"avg_over_time({plan.read('limit:calm_scatter')}[{longest}])")


def step_records(plan: Context, checks: Sequence[Check]) -> Iterator[Record]:
    """Evaluated once a short window, so that a long window is a sum of few samples, however many pods there are."""
    if checks:
        yield Record("limit:step", f"sum without (window) ({plan.read('limit:events', window=plan.short.window)})")
        yield from _together(plan)
    if any(check.is_mean for check in checks):
        yield from _variance(plan)
