"""Recording rules that decide whether a share of bad runs is over its limit, and not just by chance.

Each window's evidence is the log-likelihood ratio of the share that was seen to the share that is allowed. A window
says "over", says "recovered", or says nothing, and the shortest that speaks decides.
"""

from collections.abc import Iterator, Sequence

from evaltrace.monitors._generate._context import Check, Context, Record, tagged
from evaltrace.monitors._queries import duration

OPENS, HOLDS = 7, 3  # Evidence to fire, and to keep firing.
RECOVERED = 5  # Evidence that a window is like the limit, and unlike the fault.
MIN_EVENTS = 2.6  # Three: increase() extrapolates.
MAX_BURST = 10
_EACH = "feature, variant, limit, rule"
_ON = f"on ({_EACH})"


def breached(plan: Context, check: Check) -> str:
    """Its value is the share of bad runs in the window that decided."""
    return f"max without (limit) ({plan.read('limit:breached', limit=check.name)})"


def _inputs(plan: Context, check: Check) -> Iterator[Record]:
    named = {"limit": check.name}
    yield Record("limit:allowed", f"vector({min(max(check.allowed, 1e-6), 1 - 1e-6):.12g})", named)
    for queries in (plan.short, plan.long):
        share, count = (plan.recorded_as(expr) for expr in check.ask(queries))
        bad = f"(1 - {share})" if check.is_floor else share
        parts = [tagged(f"{bad} *{plan.matching} {count}", "part", "bad")]
        parts += [tagged(f"{count} and{plan.matching} {share}", "part", "all")]
        if check.conversations and queries is plan.short:
            parts += [tagged(queries.count(check.conversations), "part", "conversations")]
        events = "\nor ".join(parts)
        yield Record(
            "limit:events", f"sum by (feature, variant, rule, part) (\n{events})", named | {"window": queries.window}
        )


def records(plan: Context, checks: Sequence[Check]) -> Iterator[Record]:
    if not checks:
        return
    for check in checks:
        yield from _inputs(plan, check)
    windows = [duration(seconds) for seconds in plan.windows]
    short, steps = windows[0], plan.read("limit:step", part=["bad", "all"])
    yield from (Record("limit:events", f"sum_over_time({steps}[{w}])", {"window": w}) for w in windows[2:])

    bad, runs = (f"sum without (part) ({plan.read('limit:events', part=part)})" for part in ("bad", "all"))
    burst = f"last_over_time({plan.read('limit:burst')}[{duration(2 * plan.windows[0])}])"
    yield Record("limit:share", f"clamp({bad} / ({runs} > 0), 1e-9, 1 - 1e-9)")
    yield Record("limit:weight", f"{runs} / {_ON} group_left () {burst}\nor {runs}")

    share, weight, evidence, allowed, over, fault, state = (
        plan.read(f"limit:{name}") for name in ("share", "weight", "evidence", "allowed", "over", "fault", "breached")
    )
    to = "on (limit) group_left ()"
    yield Record(
        "limit:evidence",
        f"{weight} * ({share} > bool {to} {allowed}) * (\n{share} * ln({share} / {to} {allowed})\n"
        f"+ (1 - {share}) * ln((1 - {share}) / {to} (1 - {allowed})))",
    )
    # The short window cannot fire by itself, so a blip is ignored.
    yield Record(
        "limit:over",
        f"{plan.read('limit:share', window=windows[1:])}\nand {share} * {weight} >= {MIN_EVENTS}\n"
        f"and ({evidence} >= {OPENS} or {evidence} >= {HOLDS} and {_ON} {state})",
    )
    # Drawn a little toward the limit, or one good run would disprove a fault that had spoilt them all.
    yield Record("limit:fault", f"0.9 * max by ({_EACH}) ({over}) + {to} 0.1 * {allowed}")
    by_fault = f"{_ON} group_left ()"
    unlike = (
        f"{weight} * (\n-(1 - {share}) * {by_fault} ln((1 - {fault}) / {to} (1 - {allowed}))\n"
        f"- {share} * {by_fault} ln({fault} / {to} {allowed}))"
    )
    yield Record("limit:verdict", f"{over}\nor 0 * ({unlike} >= {RECOVERED}\nand {evidence} < 1)")
    first = f"\nor {_ON} ".join(plan.read("limit:verdict", window=window) for window in windows)
    fresh = plan.read("limit:events", part="bad", window=short)
    seen = plan.read("limit:events", part="all", window=[windows[1], windows[-1]])
    # Old evidence keeps an alert open, but only a new bad run opens one.
    yield Record(
        "limit:breached",
        f"max by ({_EACH}) (\n{first}) > 0\nand {_ON} ({fresh} > 0 or {state})\nand {_ON} {plan.guard(seen)}",
    )


def step_records(plan: Context, checks: Sequence[Check]) -> Iterator[Record]:
    """Evaluated once a short window, so that a long window is a sum of few samples, however many pods there are."""
    if not checks:
        return
    yield Record("limit:step", f"sum without (window) ({plan.read('limit:events', window=plan.short.window)})")
    bad, conversations = (
        f"sum by ({_EACH}) (sum_over_time({plan.read('limit:step', part=part)}[7d] offset 6h))"
        for part in ("bad", "conversations")
    )
    # Where the turns of a conversation have been failing together, they count as one.
    yield Record("limit:burst", f"clamp(({bad} + 1) / (({conversations} > 0) + 1), 1, {MAX_BURST})")
