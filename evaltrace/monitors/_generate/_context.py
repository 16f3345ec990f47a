"""What an alert is, and what is at hand for building one."""

from collections.abc import Callable, Iterator

from msgspec import Struct

from evaltrace.contract import Contract, conditions
from evaltrace.monitors._generate._examples import Example, Traffic
from evaltrace.monitors._labels import Labels
from evaltrace.monitors._queries import Queries, Query, selector
from evaltrace.monitors._rates import RATE_NAMED, RATES
from evaltrace.monitors._rates._verdicts import PASS_RATE

PAGES = (
    "HardFailure", "SafetyConstraint", "RollbackCondition", "RedactionProbeFailed", "SecretWithheld",
    "UnguardedExporter",
)  # fmt: skip
NUMBER, PERCENT = "{{ $value | humanize }}", "{{ $value | humanizePercentage }}"


class Alert(Struct, frozen=True, kw_only=True):
    name: str
    expr: str
    summary: str  # A Prometheus template.
    labels: dict[str, str] = {}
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


def literal(text: str) -> str:
    """Text that Prometheus will not read as a template."""
    return text.replace("{{", '{{ "{{" }}')


class Context:
    def __init__(self, contract: Contract) -> None:
        self.contract, self.labels, self.conditions = contract, Labels(contract), conditions(contract)
        self.settings = contract.monitoring.alerts
        self.short = Queries(contract, self.settings.short_window, labels=self.labels)
        self.long = Queries(contract, self.settings.long_window, labels=self.labels)
        self.baseline = Traffic(self.labels, contract.rollout.baseline)
        self.canary = Traffic(self.labels, contract.rollout.canary)
        self.trickle = Traffic(self.labels, contract.rollout.canary, trickle=True)
        self.recorded = dict(self._recordings())
        self._recorded_as = {expr: selector(name, feature=contract.feature) for name, expr in self.recorded.items()}

    def _recordings(self) -> Iterator[tuple[str, str]]:
        for window, queries in (("short", self.short), ("long", self.long)):
            yield f"evaltrace:runs:{window}", queries.increase("runs")
            yield f"evaltrace:feedback:{window}", queries.increase("feedback")
            yield from ((f"evaltrace:{rate.name}:{window}", queries.rate(rate).value) for rate in RATES)
            compared = {
                "pass_rate": queries.rate(PASS_RATE),
                "p95_seconds": queries.quantile("run_duration_seconds", 0.95),
                "mean_score": Queries(self.contract, queries.window, by=["score"], labels=self.labels).mean(
                    "run_score"
                ),
            }
            for name, query in compared.items():
                if name not in RATE_NAMED:
                    yield f"evaltrace:{name}:{window}", query.value
        for name, query in compared.items():
            # Only these are compared with: the first few runs after a start, or a quiet night, are no yardstick.
            long = selector(f"evaltrace:{name}:long", feature=self.contract.feature)
            yield f"evaltrace:{name}:guarded", f"{long}\nand {self.guard(query.count)}"

    def both(self, ask: Callable[[Queries], Query]) -> tuple[str, str, str]:
        """The value in the short window and in the long one, and the count behind the long one."""
        (short, _), (long, count) = ask(self.short), ask(self.long)
        recorded = self._recorded_as.get
        return recorded(short, short), recorded(long, long), recorded(count, count)

    def guard(self, count: str) -> str:
        return f"{count} >= {self.settings.min_runs}"
