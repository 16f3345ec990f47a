"""What an alert is, and what is at hand for building one."""

from collections.abc import Callable, Iterator, Sequence

from msgspec import Struct

from evaltrace.contract import BUNDLE_COMPONENTS, BUNDLE_RECORDS, Contract, conditions
from evaltrace.monitors._generate._examples import Example, Traffic
from evaltrace.monitors._generate._scope import LABEL, Scope
from evaltrace.monitors._labels import Labels, component_label
from evaltrace.monitors._queries import Match, Queries, Query, quote, selector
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
    """A share of runs that must not pass a limit."""

    name: str
    ask: Callable[[Queries], Query]
    allowed: float  # The share of bad runs.
    is_floor: bool = False  # Whether `ask` gives the share of good ones.
    conversations: Count | None = None  # Those with a bad run.


class Alert(Struct, frozen=True, kw_only=True):
    name: str
    expr: str
    summary: str  # A Prometheus template.
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    check: Check | None = None  # What `expr` needs to have recorded.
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
            # Only these are compared with: the first few runs after a start, or a quiet night, are no yardstick.
            long = self.read(f"{name}:long")
            yield f"{name}:guarded", f"{long}\nand{self.matching} {self.guard(query.count)}"

    def both(self, ask: Callable[[Queries], Query]) -> tuple[str, str, str]:
        """The value in the short window and in the long one, and the count behind the long one."""
        (short, _), (long, count) = ask(self.short), ask(self.long)
        return self.recorded_as(short), self.recorded_as(long), self.recorded_as(count)

    def guard(self, count: str) -> str:
        return f"{count} >= {self.settings.min_runs}"
