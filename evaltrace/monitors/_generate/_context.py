"""What an alert is, and what is at hand for building one."""

from collections.abc import Callable, Iterator, Sequence

from msgspec import Struct

from evaltrace.contract import BUNDLE_COMPONENTS, BUNDLE_RECORDS, Contract, conditions
from evaltrace.monitors._generate._examples import Example, Traffic
from evaltrace.monitors._generate._scope import LABEL, Scope
from evaltrace.monitors._labels import Labels, component_label
from evaltrace.monitors._queries import Match, Queries, Query, duration, quote, selector
from evaltrace.monitors._rates import RATE_NAMED, RATES
from evaltrace.monitors._rates._rate import Count
from evaltrace.monitors._rates._verdicts import PASS_RATE

PAGES = (
    "HardFailure", "StoreHardFailure", "SafetyConstraint", "RollbackCondition", "RedactionProbeFailed",
    "SecretWithheld", "UnguardedExporter",
)  # fmt: skip
_WINDOWS = (4, 12, 48, 144)  # As multiples of the long window: by default 2 and 6 hours, and 1 and 3 days.
_LONGEST_SECONDS, _MOST_STEPS = 3 * 86_400, 1000


class Record(Struct, frozen=True):
    name: str  # After "evaltrace:".
    expr: str
    labels: dict[str, str] = {}


class Check(Struct, frozen=True, kw_only=True):
    """A share of runs, or a mean, that must not pass a limit."""

    name: str
    ask: Callable[[Queries], Query]
    limit: float | str  # Or a query that gives one for each variant.
    is_floor: bool = False
    is_mean: bool = False
    conversations: Count | None = None  # Those with a bad run.

    @property
    def allows_none(self) -> bool:
        """Then one bad run breaks it, and there is nothing to weigh."""
        return not self.is_mean and self.limit == int(self.is_floor)


class Alert(Struct, frozen=True, kw_only=True):
    name: str
    expr: str
    summary: str  # A Prometheus template.
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    check: Check | None = None  # What `expr` needs to have recorded.
    step_records: list[Record] = []  # What it needs to have recorded once a short window.
    reads_drift: bool = False
    wait_seconds: float = 0
    firing: Example
    quiet: dict[str, Example]  # By what each shows.

    @property
    def severity(self) -> str:
        return "page" if self.name in PAGES else "ticket"


class NotBuilt(Struct, frozen=True):
    alert: str
    reason: str
    condition: str = ""
    line: int | None = None


def tagged(expr: str, label: str, value: str) -> str:
    return f'label_replace({expr}, "{label}", {quote(value.replace("$", "$$"))}, "", "")'


class Context:
    def __init__(self, contract: Contract, scope: Scope | None = None, trace_url: str = "") -> None:
        self.contract, self.labels, self.conditions = contract, Labels(contract), conditions(contract)
        self.settings, self.scope, self.trace_url = contract.monitoring.alerts, scope or Scope(), trace_url
        short, long = self.settings.short_window, self.settings.long_window
        self.short, self.long = self.queries(short), self.queries(long)
        longest = min(_LONGEST_SECONDS, _MOST_STEPS * short)
        self.windows = [short, long, *(n * long for n in _WINDOWS if n * long <= longest)]
        self.recent_seconds = self.windows[:4][-1]  # By default 6 hours, which hold 50 runs at 200 a day.
        # What is recorded has the scope's labels, and a sum of raw series has not.
        self.matching = f" ignoring ({', '.join(self.scope.labels)})" if self.scope.parts else ""
        named = [*BUNDLE_COMPONENTS, *BUNDLE_RECORDS, *contract.bundle_components()]
        self.components = sorted({component_label(self.labels.text(name)) for name in named})
        target = self.scope.example or {}
        self.baseline = Traffic(self.labels, contract.rollout.baseline, target)
        self.canary = Traffic(self.labels, contract.rollout.canary, target)
        self.trickle = Traffic(self.labels, contract.rollout.canary, target, trickle=True)
        self.records = [Record(name, expr) for name, expr in self._recordings()]
        self._recorded_as = {record.expr: self.read(record.name) for record in self.records}

    def queries(self, window: float | str, by: Sequence[str] = ()) -> Queries:
        return Queries(self.contract, window, extra=self.scope.matchers, by=by, labels=self.labels)

    def read(self, name: str, *extra: str, **labels: Match) -> str:
        """A series that this rule file records."""
        own = {"feature": self.contract.feature, LABEL: self.scope.text}
        return selector(f"evaltrace:{name}", *extra, **own, **labels)

    def stepped(self, name: str, *extra: str, **labels: Match) -> str:
        """A series that is recorded once a short window, which may be too seldom for Prometheus to find it unaided."""
        return f"last_over_time({self.read(name, *extra, **labels)}[{duration(2 * self.windows[0])}])"

    def firing(self, name: str) -> str:
        own = {"feature": self.contract.feature, LABEL: self.scope.text}
        return selector("ALERTS", alertname=f"Evaltrace{name}", alertstate="firing", **own)

    def recorded_as(self, expr: str) -> str:
        return self._recorded_as.get(expr, expr)

    def _recordings(self) -> Iterator[tuple[str, str]]:
        for window, queries in (("short", self.short), ("long", self.long)):
            yield f"runs:{window}", queries.increase("runs")
            yield f"feedback:{window}", queries.increase("feedback")
            yield from ((f"{rate.name}:{window}", queries.rate(rate).value) for rate in RATES)
            compared = {
                "pass_rate": queries.rate(PASS_RATE),
                "p95_seconds": queries.quantile("run_duration_seconds", 0.95),
                "mean_score": self.queries(queries.window, ["score"]).mean("run_score"),
            }
            for name, query in compared.items():
                if name not in RATE_NAMED:
                    yield f"{name}:{window}", query.value
        for name, query in compared.items():
            long = self.read(f"{name}:long")
            yield f"{name}:guarded", f"{long}\nand{self.matching} {self.guard(query.count)}"

    def guard(self, count: str) -> str:
        return f"{count} >= {self.settings.min_runs}"
