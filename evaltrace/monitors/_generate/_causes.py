"""What a page says of its cause: the slice, node and instance with most of the bad runs, and a trace of one."""

import json
from collections.abc import Mapping

from evaltrace.monitors._families import FAMILIES, metric
from evaltrace.monitors._faults import SLICE_SCORE, Fault
from evaltrace.monitors._generate._context import Check, Context
from evaltrace.monitors._generate._template import SHARE, ask, each, literal, same, variable
from evaltrace.monitors._labels import bound_label
from evaltrace.monitors._queries import Match, duration

_SLICE = "Slice {{ .Labels.slice }}={{ .Labels.value }}"
# A template cannot make an integer. In hexadecimal, 2^32 + n prints as "0x1.", the eight digits of n, and "p+32".
_DIGITS = r'{{ printf "%.8x" .Value | reReplaceAll "^0x1.(.{8})p.*" "$1" }}'


class _Counts:
    """Over the template's `$window`. `own` holds the matcher for the alert's variant, if it has one."""

    def __init__(self, plan: Context, own_rule: bool, own: list[str]) -> None:
        self._plan, self._own_rule, self._own = plan, own_rule, own

    def __call__(self, name: str, by: str = "", labels: Mapping[str, Match] = {}) -> str:
        own = [same("rule")] if self._own_rule and "rule" in labels else []
        wanted = {label: value for label, value in labels.items() if not (own and label == "rule")}
        full = metric(name) if name in FAMILIES else f"evaltrace_{name}"
        series, window = self._plan.long.series(full, *self._own, *own, **wanted), variable("window")
        # increase() misses what a series was born with, which may be the only failure.
        born = f"{series} unless last_over_time({series}[{window}] offset {window})"
        return f"sum by ({by}) (({born}) or increase({series}[{window}]))"

    def bad(self, fault: Fault, by: str = "") -> str:
        if fault.bound is None:
            return self(fault.family + "_sum" * fault.is_total, by, fault.labels)
        if fault.family == SLICE_SCORE:
            # The points by which each instance misses the limit.
            points, scored = (self(name, "instance", fault.labels) for name in (SLICE_SCORE, "slice_scored"))
            return f"sum by ({by}) ({'' if fault.above else '-'}({points} - {fault.bound!r} * {scored}) > 0)"
        within = self(f"{fault.family}_bucket", by, {**fault.labels, "le": bound_label(fault.bound)})
        return f"({self(f'{fault.family}_count', by, fault.labels)} - {within})" if fault.above else within


def _largest(part: str, whole: str) -> str:
    return f"topk(1, clamp_max(({part} > 0) / scalar({whole}), 1))"


def _slice_by_mean(fault: Fault, count: _Counts) -> str:
    """Slices have no histograms, so the one whose mean is furthest on the bad side is named."""
    by = "slice, value"
    if fault.family in ("run_score", SLICE_SCORE):
        total, runs = (count(name, by, fault.labels) for name in (SLICE_SCORE, "slice_scored"))
    else:
        total, runs = count("slice_measured", by, {"measure": fault.family}), count("slice_runs", by)
    pick, word = ("topk", "highest") if fault.above else ("bottomk", "lowest")
    return each(f"{pick}(1, {total} / ({runs} > 0))", f" {_SLICE} has the {word} mean, {{{{ .Value | humanize }}}}.")


def _slice(fault: Fault, count: _Counts) -> str:
    family, labels = f"slice_{fault.family.removeprefix('slice_')}", fault.labels
    if fault.is_total:
        family, labels = "slice_measured", {"measure": fault.family}
    elif fault.bound is not None:
        return _slice_by_mean(fault, count)
    elif fault.family == "rule_verdicts":
        family, labels = "slice_rule_failures", {"rule": labels["rule"]}
    by = "slice, value"
    share = f"clamp_max(({count(family, by, labels)} > 0) / scalar({count.bad(fault)}), 1)"
    # A slice that has most of the traffic has most of any fault. The one to name has more than its part.
    excess = f"{share} - {count('slice_runs', by)} / scalar({count('runs')})"
    return each(f"{share} and topk(1, {excess})", f" {_SLICE} has {SHARE}.")


def _node(fault: Fault, count: _Counts) -> str:
    labels: dict[str, Match]
    if fault.family == "rule_verdicts":
        name, labels, what = "rule_failures", {"rule": fault.labels["rule"]}, "the failures that name a step"
    elif fault.family == "run_duration_seconds":
        name, labels, what = "step_duration_seconds_sum", {}, "the time in steps"
    elif fault.family in ("run_steps", "run_tokens", "run_cost_usd"):
        name, labels, what = "steps", {}, "the steps"
    else:
        name, labels, what = "steps", {"status": ["error", "denied"]}, "the steps that failed or were denied"
    largest = _largest(count(name, "node", labels), count(name, "", labels))
    return each(largest, f" Node {{{{ .Labels.node }}}} has {SHARE} of {what}.")


def _trace_id(plan: Context, fault: Fault, own_rule: bool, own: list[str]) -> str:
    """The pipeline for the parts of the latest trace's id."""

    def part(matcher: str) -> str:
        series = plan.long.series(metric("last_trace"), *own, same("fault"), matcher)
        return f"last_over_time({series}[{plan.long.window}])"

    name = '(print "rule " $labels.rule)' if own_rule else json.dumps(fault.name, ensure_ascii=False)
    times, digits = part('part="time"'), part('part!="time"')
    latest = f"topk(1, {times} > time() - {plan.windows[-1]:.0f})"
    return ask(f"{digits} and ignoring (part) {latest}", fault=name) + ' | sortByLabel "part"'


def _window(plan: Context, check: Check | None, is_daily: bool) -> str:
    """Sets `$window` to the one that had the evidence: at a few runs an hour, a shorter one shows no cause."""
    text = f'{{{{ $window := "{"1d" if is_daily else plan.long.window}" }}}}'
    if check and not check.allows_none:
        windows = [duration(seconds) for seconds in plan.windows]
        # It stops at 6 hours, since the queries read every pod's samples.
        for n, window in enumerate(windows[2:4], 2):
            breached = plan.read("limit:breached", same("variant"), limit=check.name, window=windows[n:])
            text += each(breached, f'{{{{ $window = "{window}" }}}}')
    return text


def explain(
    plan: Context, fault: Fault, *, check: Check | None = None, own_rule: bool = False, is_daily: bool = False
) -> dict[str, str]:
    """The annotations. With `own_rule`, the fault is that of the rule in the alert's labels.

    A daily total is the whole feature's, so its alert names no variant.
    """
    own = [] if is_daily else [same("variant")]
    count = _Counts(plan, own_rule, own)
    instance = _largest(count.bad(fault, "instance"), count.bad(fault))
    parts = [
        _window(plan, check, is_daily),
        "Of the last {{ $window }}:",
        _slice(fault, count) if plan.contract.slices else "",
        each(instance, f" Instance {{{{ .Labels.instance }}}} has {SHARE}."),
        _node(fault, count),
    ]
    link = f"{literal(plan.trace_url)}{{{{ range . }}}}{_DIGITS}{{{{ end }}}}"
    return {
        "cause": "".join(parts),
        "trace_url": f"{{{{ with {_trace_id(plan, fault, own_rule, own)} }}}}{link}{{{{ end }}}}",
    }


def instances(expr: str) -> dict[str, str]:
    """For a fault of a process, and not of its runs. `expr` has a series for each such process."""
    return {"cause": "Seen on:" + each(f"topk(5, count by (instance) ({expr}))", " {{ .Labels.instance }}")}
