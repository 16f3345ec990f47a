"""The label values and buckets that a contract allows. Whatever else a trace holds is counted as `other`."""

import functools
import re
from collections.abc import Iterable, Iterator, Mapping
from itertools import product
from typing import get_args

from prometheus_client.utils import floatToGoString

from evaltrace.contract import END, START, Contract, Measure, conditions, declared_measures, measures, plain
from evaltrace.monitors._families import Key
from evaltrace.redaction import Filter
from evaltrace.run import Answer, Decision, Edge, Result, Status

OTHER = "other"
NO_STAGE = "none"
RUN_VERDICTS = ("pass", "needs_review", "fail")  # Best first.
RUN_STATUSES = ("ok", "error", "pending")
RELIANCE = ("right_accepted", "wrong_caught", "overreliance", "underreliance")
CHECKS = ("error_rate", "no_evidence_rate", "override_rate")
DROP_REASONS = (
    "queue_full", "memory", "literal", "rejected", "too_large", "unreachable", "shutdown", "disk", "exporter_error",
    "internal_error", "other_feature", "late", "duplicate", "shadow_busy", "judge_busy",
)  # fmt: skip
# Names in `online_monitoring` that are worked out from other series.
DERIVED = ("overreliance", "overreliance_rate", "underreliance", "underreliance_rate", "guardrail_rate")
HISTOGRAMS = {"latency": "run_duration_seconds", "steps": "run_steps", "tokens": "run_tokens", "cost": "run_cost_usd"}
MAX_TEXT = 120
JUST_UNDER = 1e-10

Slices = tuple[tuple[str, str], ...]

DURATION_BOUNDS = [float(f"{2 ** (n / 2):.3g}") for n in range(-14, 21)]

_OWN_LABELS = ("feature", "variant", "contract", "version", "job", "instance", "le", "quantile")
_BUCKETS: dict[str, Iterable[float]] = {
    "run_duration_seconds": DURATION_BOUNDS,
    "step_duration_seconds": [0.005, 0.025, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 120],
    "run_steps": [0, 1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 128, 256],
    "run_tokens": [2**n for n in range(5, 21)],
    "run_cost_usd": [float(f"{digit}e{power}") for power in range(-4, 2) for digit in (1, 2, 5)],
    "run_score": [*(n / 10 for n in range(11)), 2, 3, 4, 5, 10, 100],
}


class Labels:
    def __init__(self, contract: Contract, variant: str = "baseline") -> None:
        self.contract = contract
        self._filter = Filter(contract.redaction)
        self.text = functools.lru_cache(4096)(self._text)
        rollout = contract.rollout
        self.variants = {name: name for name in (rollout.baseline, rollout.canary, rollout.shadow, *contract.variants)}
        self.own = self.variants.setdefault(variant, self.text(variant) or OTHER)
        self.stages = (*rollout.stage_labels, NO_STAGE)
        named = (name for rule in contract.rubric.values() for _, found in rule.selectors() for name in found.node)
        self.nodes = dict.fromkeys([*contract.graph.nodes, *(name for name in named if "*" not in name)])
        self._outcomes = {(edge.source, edge.when) for edge in contract.graph.edges}
        measured = [measure for measure in measures(contract) if measure.online]
        scores = [measure.source for measure in measured if measure.kind == "score"]
        self.scores = tuple(dict.fromkeys([*scores, *contract.criteria, *contract.monitoring.scores]))
        declared = declared_measures(contract)
        measured += [declared[plain(name)] for name in contract.online_monitoring]
        self.watched = {measure.source for measure in measured}
        signals = [plain(measure.source)[:MAX_TEXT] for measure in measured if measure.kind == "signal"]
        self.signals = tuple(dict.fromkeys(name for name in signals if name and name not in DERIVED))
        self.checks = (*CHECKS, *self.signals)
        self.signal = functools.lru_cache(1024)(self._signal)
        bounds = {family: set(map(float, usual)) for family, usual in _BUCKETS.items()}
        for condition in conditions(contract):
            # With a bound at the limit, the share of runs over it is exact and not interpolated.
            if (family := histogram_of(condition.measure)) and (limit := condition.threshold) and limit.value >= 0:
                bounds[family].add(float(limit.value))
                if limit.quantile is not None and limit.comparison in (">=", "<") and limit.value:
                    bounds[family].add(limit.value - JUST_UNDER)  # Tells a value at the limit from one below it.
        self.buckets = {family: sorted(found) for family, found in bounds.items()}

    def _text(self, text: str) -> str:
        """Text from outside the contract. It is cut after the filter, which could not recognise half a secret."""
        return re.sub(r"[\x00-\x1f\x7f\ud800-\udfff]", " ", self._filter.text(text))[:MAX_TEXT]

    def variant(self, name: str | None) -> str:
        return self.variants.get(name, OTHER) if name else self.own

    def stage(self, name: str | None) -> str:
        stage = name.removesuffix("%") if name else NO_STAGE
        return stage if stage in self.stages else OTHER

    def node(self, name: str) -> str:
        return name if name in self.nodes or name in (START, END) else OTHER

    def rule(self, name: str) -> str:
        return name if name in self.contract.rubric else OTHER

    def when(self, edge: Edge) -> str:
        if edge.outcome and edge.status == "ok" and (edge.source, edge.outcome) in self._outcomes:
            return edge.outcome
        return edge.status

    def score(self, name: str) -> str:
        return name if name in self.scores else OTHER

    def _signal(self, name: str) -> str:
        """The signal `escalation` also counts for `escalation_rate`."""
        name = plain(name)[:MAX_TEXT]
        return next((known for known in (name, f"{name}_rate") if known in self.signals), OTHER)

    def slices(self, found: Mapping[str, str]) -> Slices:
        declared = self.contract.slices.items()
        return tuple([(key, found[key] if found[key] in values else OTHER) for key, values in declared if key in found])

    def known_series(self) -> Iterator[Key]:
        """The counters that start at 0, so that `rate()` sees their first increase."""
        contract = self.contract
        for variant in self.variants.values():
            per_run: list[tuple[str, Iterable[tuple[str, ...]]]] = [
                ("runs", product(RUN_VERDICTS, RUN_STATUSES)),
                ("answers", product(get_args(Answer))),
                ("feedback", product(get_args(Decision))),
                ("reliance", product(RELIANCE)),
                ("guardrail_runs", [()]),
            ]
            for family, combinations in per_run:
                for values in combinations:
                    yield (family, variant, *values)
                    for key, declared in contract.slices.items():
                        yield from ((f"slice_{family}", variant, key, value, *values) for value in declared)
            others: list[tuple[str, Iterable[tuple[str, ...]]]] = [
                ("rule_verdicts", product(contract.rubric, get_args(Result))),
                ("steps", product(self.nodes, get_args(Status))),
                ("edges", [(edge.source, edge.target, edge.when) for edge in contract.graph.edges]),
                ("feedback_repeats", [()]),
                ("node_runs", product(self.nodes)),
                ("signals", product(self.signals)),
                ("signal_runs", product(self.signals)),
                ("judgments", product(contract.criteria if contract.judge else (), RUN_VERDICTS)),
                ("conversations", product(self.stages, RUN_VERDICTS)),
                ("conversation_checks", product(self.stages, self.checks)),
                ("conversation_failures", product(self.stages, self.checks)),
                ("stratum_runs", product(contract.rollout.strata, ("true", "false"))),
            ]
            yield from ((family, variant, *values) for family, combinations in others for values in combinations)
        yield from (("redactions", self.own, name) for name in contract.redaction.detector_names)
        yield from (("dropped", self.own, reason) for reason in DROP_REASONS)


def bound_label(bound: float) -> str:
    """The value of `le`."""
    return str(floatToGoString(bound))  # type: ignore[no-untyped-call]


def component_label(component: str) -> str:
    """Its label on evaltrace_build_info."""
    name = re.sub(r"[^a-z0-9_]", "_", component.lower())
    return name if name[:1].isalpha() and name not in _OWN_LABELS else f"bundle_{name}"


def histogram_of(measure: Measure | None) -> str | None:
    if measure and measure.kind == "builtin":
        return HISTOGRAMS.get(measure.source)
    return "run_score" if measure and measure.kind == "score" else None
