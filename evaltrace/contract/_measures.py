"""What a name in a threshold stands for: a score, rules, a signal, or something that every run has."""

import re
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from evaltrace.contract._contract import Contract
from evaltrace.contract._rates import BUILT_IN_RATES
from evaltrace.contract._release import Metric


class Measure(Struct, frozen=True, kw_only=True):
    name: str
    kind: Literal["score", "rule", "signal", "builtin"]
    source: str  # The name of the score, rule, group, signal or built-in.
    rules: tuple[str, ...] = ()  # A run fails the measure if it fails any of these.
    offline: bool = True
    online: bool = True
    level: str = "outcome"
    lower_is_better: bool = False
    declared: bool = True  # False: nothing binds the name, so it is taken to be a score.


UNIT_OF = {"latency": "seconds", "cost": "usd", "tokens": "tokens", "steps": "steps"}
_BUILT_IN = {
    **{
        name: Measure(name=name, kind="builtin", source=name, level="component", lower_is_better=True)
        for name in UNIT_OF
    },
    **{
        name: Measure(name=name, kind="builtin", source=name, offline=it.offline, lower_is_better=it.lower_is_better)
        for name, it in BUILT_IN_RATES.items()
    },
    "drift": Measure(name="drift", kind="builtin", source="drift", offline=False, lower_is_better=True),
}
_SYNONYMS = {
    "duration": "latency", "response_time": "latency", "seconds": "latency", "spend": "cost", "cost_usd": "cost",
    "usd": "cost", "errors": "error_rate", "fail_rate": "failure_rate", "acceptance_rate": "satisfaction",
    "overrides": "override_rate", "drift_detected": "drift",
}  # fmt: skip


def plain(text: str) -> str:
    """One spelling for "Cross-tenant leaks" and "cross_tenant_leaks"."""
    return "_".join(re.findall(r"[^\W_]+", text.casefold()))


def _built_in(name: str) -> Measure | None:
    return _BUILT_IN.get(_SYNONYMS.get(plain(name), plain(name)))


def _signal(name: str) -> Measure:
    return Measure(name=name, kind="signal", source=name, lower_is_better=True)


def rule_measure(name: str, rules: tuple[str, ...]) -> Measure:
    return Measure(name=name, kind="rule", source=name, rules=rules, level="behaviour")


def _bound(name: str, metric: Metric, contract: Contract) -> Measure:
    if metric.rule:
        ids = tuple(key for key, rule in contract.rubric.items() if key in metric.rule or rule.group in metric.rule)
        base = rule_measure(", ".join(metric.rule), ids)
    elif metric.counter:
        base = _built_in(metric.counter) or _signal(metric.counter)
    else:
        base = Measure(name=name, kind="score", source=metric.score or name)
    return replace(
        base,
        name=name,
        offline=base.offline and "offline" in metric.measured,
        online="online" in metric.measured,
        level=(metric.level or base.level).replace("behavior", "behaviour"),
        lower_is_better=metric.better == "lower" if metric.better and not metric.rule else base.lower_is_better,
    )


def declared_measures(contract: Contract) -> dict[str, Measure]:
    """By `plain` name. A binding under `metrics` wins over a rule, and a rule over a group or a built-in."""
    found = {plain(name): _signal(name) for name in contract.online_monitoring}
    found |= {f"{name}_rate": measure for name, measure in found.items() if f"{name}_rate" not in found}
    # Monitoring a name does not make it a counter, if other keys treat it as a score.
    graded = (*contract.success_metric, *contract.quality_threshold)
    floors = [e.name or re.split(r"[<>=≥]", e.text)[0] for e in graded if not re.search(r"[<≤]|at most|under", e.text)]
    scores = (
        *(name.strip() for name in floors if plain(name) in found and not plain(name).endswith("_rate")),
        *contract.criteria,
        *contract.monitoring.scores,
    )
    found |= {plain(name): Measure(name=name, kind="score", source=name) for name in scores}
    found |= _BUILT_IN | {word: _BUILT_IN[name] for word, name in _SYNONYMS.items()}
    groups = {"hard_failures": [key for key, rule in contract.rubric.items() if rule.hard]}
    for key, rule in contract.rubric.items():
        for group in filter(None, (rule.group, *rule.covers)):
            groups.setdefault(group, []).append(key)
    groups["hard_failure"] = groups["hard_failures"]
    found |= {plain(name): rule_measure(name, tuple(dict.fromkeys(ids))) for name, ids in groups.items() if ids}
    found |= {plain(key): rule_measure(key, (key,)) for key in contract.rubric}
    return found | {plain(name): _bound(name, metric, contract) for name, metric in contract.metrics.items()}
