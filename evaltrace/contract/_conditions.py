"""Every line under the threshold keys, tied to what measures it. One that nothing can decide says why."""

import difflib
import re
from collections.abc import Iterator
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from evaltrace.contract._contract import Contract
from evaltrace.contract._measures import UNIT_OF, Measure, declared_measures, plain
from evaltrace.contract._rates import BUILT_IN_RATES
from evaltrace.contract._release import Entry
from evaltrace.contract._thresholds import MAX_LENGTH, UNITS, Threshold, parse_threshold

Statistic = Literal["mean", "quantile", "count", "rate", "pass_rate", "total"]
ROLLBACK = "rollback_condition"
# Rollback conditions come last: they may name a score that an earlier key introduced.
KEYS = ("success_metric", "quality_threshold", "safety_constraint", "latency_budget", "cost_budget", ROLLBACK)

_BUDGETS = {"latency_budget": "latency", "cost_budget": "cost"}
_STARTS_WITH_NUMBER = re.compile(r"(?:(p[\d.]+|median)\s+)?(?=\$|usd\b|-?\.?\d)", re.IGNORECASE)
_NONE_OF = re.compile(r"(?:(?:zero|no|0|any)\s+)?(.+?)(\s+(?:on|in)\s.+\s(?:slice|suite))?\.?", re.IGNORECASE)
_PROSE = 'it is not of the form "name >= number". Rewrite it, or name it in a rule\'s `covers`'


class Condition(Struct, frozen=True, kw_only=True):
    key: str
    text: str
    line: int | None = None
    threshold: Threshold | None = None  # A success metric may have none: it is only compared with the baseline.
    measure: Measure | None = None
    statistic: Statistic = "mean"  # For rules, `count` and `rate` are of failures.
    problem: str = ""  # Why no metric can decide it.

    def breached(self, observed: float) -> bool:
        """A rollback condition names what must not happen; the other keys name what must."""
        return self.threshold is not None and self.threshold.holds(observed) == (self.key == ROLLBACK)

    @property
    def is_ceiling(self) -> bool:
        """Whether it is high values that breach it."""
        return self.breached(1e15) and not self.breached(0)

    @property
    def reading(self) -> str:
        """How it was understood, for a person to confirm."""
        if self.problem or not self.measure:
            return f"no metric can decide it: {self.problem}"
        measure, threshold = self.measure, self.threshold
        what = measure.source if measure.kind == "builtin" else f"{measure.kind} {measure.source}"
        only = "" if measure.offline and measure.online else " (offline only)" if measure.offline else " (online only)"
        if not threshold:
            return f"{what}, compared with the baseline{only}"
        failures = "failures of " if measure.kind == "rule" else ""
        subject = {
            "mean": f"mean {what}",
            "quantile": f"p{(threshold.quantile or 0) * 100:g} of {what}",
            "count": f"count of {failures}{what}",
            "rate": what if measure.kind == "builtin" else f"rate of {failures}{what}",
            "pass_rate": f"pass rate of {what}",
            "total": f"total {what}",
        }[self.statistic]
        per = "" if threshold.per == "run" else f" per {threshold.per}"
        where = f", on slice {threshold.slice}" if threshold.slice else ""
        ignored = f'; ignored "{threshold.ignored}"' if threshold.ignored else ""
        limit = f"{threshold.comparison} {threshold.value:g} {threshold.unit}".strip()
        seconds = threshold.for_seconds
        lasting = f", live for {seconds:g} s" if seconds % 60 else f", live for {seconds / 60:g} min" * bool(seconds)
        return f"{subject}{per} {limit}{where}{lasting}{only}{ignored}"


def _statistic(key: str, threshold: Threshold, measure: Measure) -> Statistic:
    if threshold.quantile is not None:
        return "quantile"
    if measure.kind == "builtin":
        return "rate" if measure.source in BUILT_IN_RATES else "total" if threshold.per == "day" else "mean"
    if measure.kind == "score":
        return "mean"
    floor = threshold.comparison[0] == ("<" if key == ROLLBACK else ">")
    all_pass = key != ROLLBACK and threshold.comparison == "==" and threshold.value == 1
    if measure.kind == "rule" and (floor or all_pass):
        return "pass_rate"
    return "rate" if threshold.percent or 0 < threshold.value < 1 else "count"


def _mismatch(threshold: Threshold, measure: Measure, statistic: Statistic) -> str:
    unit = UNIT_OF.get(measure.source) if measure.kind == "builtin" else None
    if measure.kind != "score" and threshold.unit not in ("", unit):
        return f"{measure.name} is not measured in {threshold.unit}"
    if unit and threshold.percent:
        return f"{measure.name} is measured in {unit}, not in percent"
    if statistic == "quantile" and not unit and measure.kind != "score":
        return f"{measure.name} has no quantiles"
    if statistic in ("rate", "pass_rate") and not 0 <= threshold.value <= 1:
        return f"a rate lies between 0 and 1. Write {threshold.value:g}% if that is meant"
    if threshold.per != "run" and not unit:
        return f"{measure.name} is not added up per {threshold.per}"
    return ""


def _budget_entry(entry: Entry) -> tuple[str | None, str]:
    """Keys such as `p95_ms` and `max_usd_per_run` hold a quantile and a unit, and name no metric."""
    words = plain(entry.name or "").split("_") if not re.fullmatch(r"p[\d.]+", entry.name or "") else [entry.name or ""]
    per = f" per {words.pop(words.index('per') + 1)}" if "per" in words[:-1] else " per day" * ("daily" in words)
    unit = next((f" {word}" for word in words if word in UNITS and entry.text[-1].isdigit()), "")
    kept = [word for word in words if word not in (*UNITS, "per", "daily", "budget", "limit")]
    if kept == ["max"] and per:
        kept = []
    return " ".join(kept) or None, entry.text + unit + per


def _parse(key: str, name: str | None, text: str, known: dict[str, Measure]) -> Threshold | None:
    if found := parse_threshold(text, name=name):
        return found
    if (name or key in _BUDGETS) and (start := _STARTS_WITH_NUMBER.match(text)):
        # A bare number is a limit on the bad side of the measure.
        measure = known.get(plain(name or ""))
        ceiling = key in (*_BUDGETS, "safety_constraint") or bool(measure and measure.lower_is_better)
        if measure and measure.kind == "rule":
            ceiling = key == ROLLBACK or key == "safety_constraint" or bool(re.match(r"0(?![.\d])", text))
        comparison = (">" if ceiling else "<") if key == ROLLBACK else ("<=" if ceiling else ">=")
        return parse_threshold(f"{start[1] or ''} {comparison} {text[start.end() :]}", name=name)
    if key in ("safety_constraint", ROLLBACK) and len(text) <= MAX_LENGTH and (none := _NONE_OF.fullmatch(text)):
        # "no_refund", "zero leaks in the adversarial suite", "any hard failure", or a line that a rule covers.
        says_none = name if plain(none[1]) in ("zero", "none", "never", "any") else None
        for subject, where in ((text, ""), (none[1], none[2]), (says_none, none[2])):
            measure = known.get(plain(subject or ""))
            if measure and (measure.kind == "rule" or measure.lower_is_better) and measure.source not in UNIT_OF:
                found = parse_threshold(f"{'>' if key == ROLLBACK else '=='} 0{where or ''}")
                return found and replace(found, name=subject)
    return None


def _find(key: str, name: str | None, unit: str, known: dict[str, Measure]) -> Measure | str:
    if key in _BUDGETS and not name:
        return known[unit if unit in ("tokens", "steps") and key == "cost_budget" else _BUDGETS[key]]
    if not name:
        by_unit = next((known[source] for source, its in UNIT_OF.items() if its == unit), None)
        return by_unit or "it does not say what is measured. Start it with a metric's name"
    if measure := known.get(plain(name)):
        return measure
    if key == ROLLBACK or key in _BUDGETS:
        near = difflib.get_close_matches(plain(name), known, n=1, cutoff=0.75)
        return f'nothing measures "{name}". ' + (f'Did you mean "{near[0]}"?' if near else "Bind it under `metrics`")
    return Measure(name=name, kind="score", source=name, declared=False)


def _read(key: str, name: str | None, text: str, known: dict[str, Measure]) -> Condition:
    condition = Condition(key=key, text=f"{name}: {text}" if name else text)
    threshold = _parse(key, name, text, known)
    if threshold is None:
        subject = name or text
        is_name = plain(subject) in known or re.fullmatch(r"[\w.@-]+", subject)
        if key != "success_metric" or not is_name or (name and re.search(r"[<>≤≥]", text)):
            return replace(condition, problem=_PROSE)
        measure = _find(key, subject, "", known)
    else:
        measure = _find(key, threshold.name, threshold.unit, known)
    if isinstance(measure, str):
        return replace(condition, threshold=threshold, problem=measure)
    if threshold is None:
        return replace(condition, measure=measure)
    statistic = _statistic(key, threshold, measure)
    if threshold.per == "day":
        measure = replace(measure, offline=False)
    problem = _mismatch(threshold, measure, statistic)
    if key == ROLLBACK and not measure.online:
        problem = f"{measure.name} is measured offline only, so it cannot be watched"
    return replace(condition, threshold=threshold, measure=measure, statistic=statistic, problem=problem)


def _split(key: str, name: str | None, text: str, known: dict[str, Measure]) -> Iterator[Condition]:
    """Each part of "a or b" rolls back alone, and each part of "a and b" is required alone."""
    joiner = r"\s*;\s*|,?\s+or\s+|,\s+" if key == ROLLBACK else r"\s*;\s*|,?\s+and\s+|,\s+"
    texts = re.split(joiner, text, flags=re.IGNORECASE) if len(text) <= MAX_LENGTH else [text]
    parts = [_read(key, name, part, known) for part in texts if part]
    whole = _read(key, name, text, known)
    decidable = sum(not part.problem for part in parts)
    # Prose after "or" or "and" is a condition of its own; prose after a comma is a remark.
    joined = re.search(r"\sor\s" if key == ROLLBACK else r"\sand\s", text, re.IGNORECASE)
    cuts_a_list = any(part.problem and re.search(r"\b(slices?|suites?)\b", part.text) for part in parts[1:])
    if len(parts) > 1 and not cuts_a_list and (decidable > 1 or (decidable and (whole.problem or joined))):
        yield from parts
    else:
        yield whole


def conditions(contract: Contract) -> tuple[Condition, ...]:
    known = declared_measures(contract)
    found: list[Condition] = []
    for key in KEYS:
        for entry in getattr(contract, key):
            name, text = _budget_entry(entry) if key in _BUDGETS else entry[:2]
            for condition in _split(key, name, text, known):
                found.append(replace(condition, line=contract.line(key, *entry.at)))
                if condition.measure:
                    known.setdefault(plain(condition.measure.name), condition.measure)
    return tuple(found)


def measures(contract: Contract) -> tuple[Measure, ...]:
    """Every measure that `metrics` binds or a condition names. A score that only has a ceiling is better lower."""
    known = declared_measures(contract)
    found = {name: known[plain(name)] for name in contract.metrics}
    bounded = [(c.measure, c.is_ceiling) for c in conditions(contract) if c.measure and c.threshold]
    found |= {c.measure.name: c.measure for c in conditions(contract) if c.measure and c.measure.name not in found}
    for name, measure in found.items():
        sides = {ceiling for bound, ceiling in bounded if bound.name == name}
        stated = name in contract.metrics and contract.metrics[name].better
        if measure.kind in ("score", "signal") and len(sides) == 1 and not stated:
            found[name] = replace(measure, lower_is_better=sides.pop())
    return tuple(found.values())
