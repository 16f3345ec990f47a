"""Recording rules for drift over a whole fleet. docs/drift.md gives the method, and benchmarks/alerts measures it."""

from collections.abc import Iterator

from evaltrace.monitors._generate._context import Context, Record, tagged
from evaltrace.monitors._queries import Queries, any_of, drift_step_seconds, drift_windows, duration, quote

MIN_RUNS = 20
MIN_GAP, MIN_RARE_GAP = 0.075, 0.03  # Or, for a rare share, twice as much and the smaller gap.
MIN_SPREAD, UNKNOWN_SPREAD, MAX_NOISE = 1.5, 3, 4
HOLDS = 0.7  # The score that keeps an alert open.
FULL_HISTORY_DAYS = 8
UNSEEN_DAY = 1.5  # How far a day of the week that has not been seen may differ, as a multiple of the gaps above.
_BARS = (3.5, 4, 3.75, 3.1)  # The z-score that each window needs. A longer one has fewer tries at passing it by luck.
_HISTOGRAMS = {
    "duration": ("run_duration_seconds", " s"), "steps": ("run_steps", " steps"), "tokens": ("run_tokens", " tokens"),
    "cost": ("run_cost_usd", " USD"),
}  # fmt: skip
_SIGNAL = "feature, variant, signal"
_WINDOW = f"on ({_SIGNAL}, window)"
_ITEMS, _TOTAL = 'item!=""', 'item=""'  # A signal's runs are counted in a series with no item.


def latest(plan: Context, name: str, *extra: str) -> str:
    """A drift series is written too seldom for Prometheus to find it unaided."""
    return f"last_over_time({plan.read(f'drift:{name}', *extra)}[{duration(1.5 * drift_step_seconds(plan.contract))}])"


def candidates(plan: Context) -> list[str]:
    """The variants that are compared with the baseline, and not with their own past."""
    rollout = plan.contract.rollout
    return [name for name in dict.fromkeys([rollout.canary, rollout.shadow]) if name != rollout.baseline]


def _items(expr: str, source: str, words: str) -> str:
    return f'sum by (feature, variant, item) (label_replace({expr}, "item", "{words}", "{source}", "(.*)"))'


def _signals(plan: Context, step: Queries) -> Iterator[tuple[str, list[str]]]:
    """For each signal, its items' counts and then its total."""
    histograms = [(signal, family, unit, None) for signal, (family, unit) in _HISTOGRAMS.items()]
    scored = [(f"score:{plan.labels.text(name)}", "run_score", "", name) for name in plan.labels.scores]
    for signal, family, unit, score in [*histograms, *scored]:
        total = step.increase(f"{family}_count", score=score)
        within = step.increase(f"{family}_bucket", 'le!="+Inf"', by=["le"], score=score)
        yield signal, [_items(f"{total} - ignoring (le) group_right () {within}", "le", f"over ${{1}}{unit}"), total]
    runs = step.increase("runs")
    # An earlier release counts only calls, which is the same for a tool that a run calls once.
    used = f"{step.increase('node_runs', by=['node'])} or {step.increase('steps', by=['node'])}"
    yield "tool_mix", [_items(used, "node", "$1"), runs]
    edges = step.increase("edges", by=["from", "to", "when"])
    edges = f'label_join(label_join({edges}, "item", " -> ", "from", "to"), "item", " when ", "item", "when")'
    yield "edges", [_items(edges, "item", "$1"), runs]
    kinds = (("runs", "verdict"), ("runs", "status"), ("answers", "evidence"))
    verdicts = [_items(step.increase(family, by=[label]), label, f"{label} $1") for family, label in kinds]
    failed = _items(step.increase("rule_verdicts", by=["rule"], verdict="fail"), "rule", "rule $1 fail")
    yield "verdicts", [*verdicts, failed, runs]


def _lent(plan: Context, expr: str) -> str:
    """The baseline's series, under each candidate's name."""
    return " or ".join(tagged(expr, "variant", name) for name in candidates(plan)) or f"{expr} unless {expr}"


def _counts(plan: Context, windows: dict[float, float]) -> Iterator[Record]:
    step, baseline = drift_step_seconds(plan.contract), plan.contract.rollout.baseline
    queries = plan.queries(step)
    for signal, parts in _signals(plan, queries):
        counted = "\nor ".join(parts)
        yield Record("drift:step", f"({counted})\nand on (feature, variant) {parts[-1]} > 0", {"signal": signal})
    for seconds in windows:
        # Half a step short: Prometheus 2 takes in a sample on a range's far edge, and Prometheus 3 does not.
        expr = f"sum_over_time({plan.read('drift:step')}[{duration(seconds - step / 2)}])"
        yield Record("drift:count", expr, {"window": duration(seconds)})

    def ago(days: int, *extra: str) -> str:
        return f"last_over_time({plan.read('drift:count', *extra)}[{duration(step)}] offset {days}d)"

    earlier = [tagged(ago(day, *['window!="2d"'] * (day == 1)), "day", str(day)) for day in range(1, 8)]
    yield Record("drift:past_count", "sum without (day) (\n" + "\nor ".join(earlier) + ")")
    ages = (f"0 * {ago(day, _TOTAL, 'window=' + quote('2d'))} + {day}" for day in range(FULL_HISTORY_DAYS, 0, -1))
    yield Record("drift:history_days", "max by (feature, variant) (\n" + "\nor ".join(ages) + ")")

    runs, enough = (
        plan.read("drift:count", _TOTAL),
        f"{plan.read('drift:count', _TOTAL, variant=baseline)} >= {MIN_RUNS}",
    )
    beside = _lent(plan, f"{plan.read('drift:count', variant=baseline)} and {_WINDOW} {enough}")
    # A past with far fewer runs covers only part of the window, and so only part of the day.
    past = f"{plan.read('drift:past_count')} and {_WINDOW} {plan.read('drift:past_count', _TOTAL)} >= {runs} / 2"
    yield Record("drift:reference_count", f"(({beside})\nand {_WINDOW} {runs})\nor {_WINDOW} ({past})")
    compared = f"{plan.read('drift:count', _TOTAL, variant=candidates(plan))} and on (signal, window) {enough}"
    yield Record("drift:week_count", f"{ago(7)}\nunless {_WINDOW} ({compared})")


def _shares(plan: Context) -> Iterator[Record]:
    def share(name: str) -> str:
        items, total = (plan.read(f"drift:{name}", matcher) for matcher in (_ITEMS, _TOTAL))
        return f"clamp({items} / ignoring (item) group_left () ({total} >= {MIN_RUNS}), 0, 1)"

    now, reference = plan.read("drift:share"), plan.read("drift:reference_share")
    yield Record("drift:share", share("count"))
    known = f"{plan.read('drift:reference_count', _TOTAL)} >= {MIN_RUNS}"
    yield Record("drift:reference_share", f"{share('reference_count')}\nor 0 * {now} and {_WINDOW} {known}")
    periods = {"now": now, "days": reference, "week": f"{share('week_count')} or {reference}"}
    three = "\nor ".join(tagged(expr, "period", period) for period, expr in periods.items())
    # The median is the share itself while it lies between the two references, and else the nearer of them.
    yield Record("drift:usual_share", f"quantile without (period) (0.5,\n{three})\nand {now} and {reference}")


def _scores(plan: Context, windows: dict[float, float]) -> Iterator[Record]:
    now, usual, z, spread = (plan.read(f"drift:{name}") for name in ("share", "usual_share", "z", "spread"))
    runs, before = (plan.read(f"drift:{name}", _TOTAL) for name in ("count", "reference_count"))
    yield Record(
        "drift:z",
        f"2 * abs(asin(sqrt({now})) - asin(sqrt({usual})))\n/ {_WINDOW} group_left () sqrt(1 / {runs} + 1 / {before})",
    )
    own = f"variant!~{quote(any_of(candidates(plan)))}"
    common = f"{plan.read('drift:reference_share')} > 0.05 < 0.95"
    squares = f"clamp_max({plan.read('drift:z', own, window='6h')}, {MAX_NOISE}) ^ 2"
    yield Record("drift:noise", f"avg by ({_SIGNAL}) ({squares} and {common})")

    def measured(*extra: str, variant: str | None = None) -> str:
        noise = f"{plan.read('drift:noise', *extra, variant=variant)}[6d] offset 6h"
        return f"clamp_min(sqrt(avg_over_time({noise})), {MIN_SPREAD}) and count_over_time({noise}) >= 24"

    lent = _lent(plan, measured(variant=plan.contract.rollout.baseline))
    yield Record("drift:spread", f"{measured()}\nor {lent}\nor 0 * max without (item, window) ({z}) + {UNKNOWN_SPREAD}")

    gap = f"abs({now} - {usual})"
    rarer = f"(0.5 - (abs({now} + {usual} - 1) + {gap}) / 2)"  # The nearer of the two to 0 or to 1, and how near.
    yield Record("drift:size", f"{gap} / clamp({rarer}, {MIN_RARE_GAP}, {MIN_GAP})")
    size = plan.read("drift:size")
    sure = "\nor ".join(f"{plan.read('drift:z', window=duration(seconds))} / {bar}" for seconds, bar in windows.items())
    # Until a whole week has been seen, a weekend is not told from a change. Only the rest of a move is evidence.
    young = f"{plan.read('drift:history_days', own)} < {FULL_HISTORY_DAYS}"
    rest = f"(clamp_min(1 - {UNSEEN_DAY} / {size}, 0) and on (variant) {young} or 0 * {size} + 1)"
    both = [
        tagged(f"({sure})\n* {rest}\n/ on ({_SIGNAL}) group_left () {spread}", "part", "sure"),
        tagged(size, "part", "size"),
    ]
    yield Record("drift:item_score", "min without (part) (\n" + "\nor ".join(both) + ")")
    yield Record("drift:score", f"max by ({_SIGNAL}) ({plan.read('drift:item_score')})")
    three = f"{plan.read('drift:score')}[{duration(2.5 * drift_step_seconds(plan.contract))}]"
    held = f"max_over_time({three}) >= bool {HOLDS} and {latest(plan, 'detected')} == 1"
    yield Record("drift:detected", f"{held}\nor min_over_time({three}) >= bool 1")


def records(plan: Context) -> Iterator[Record]:
    windows = dict(zip(drift_windows(plan.contract), _BARS, strict=True))
    yield from _counts(plan, windows)
    yield from _shares(plan)
    yield from _scores(plan, windows)
    builds = plan.short.series("evaltrace_build_info")
    yield Record("drift:build", f"group by (feature, variant, {', '.join(plan.components)}) ({builds})")
