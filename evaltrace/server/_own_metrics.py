"""The server's metrics of itself, beside those of the runs."""

from collections.abc import Callable, Iterable, Mapping

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from prometheus_client.exposition import choose_encoder
from prometheus_client.metrics_core import Metric

_PREFIX = "evaltrace_serve_"


class OwnMetrics:
    """`levels` maps a gauge's name to its help and to what reads it, from any thread."""

    def __init__(
        self, runs: Callable[[], Iterable[Metric]], levels: Mapping[str, tuple[str, Callable[[], float]]]
    ) -> None:
        self._runs, self._registry = runs, (registry := CollectorRegistry())
        ProcessCollector(registry=registry)
        self.requests = Counter(f"{_PREFIX}requests", "Requests to take data.", ["protocol", "code"], registry=registry)
        self.seconds = Histogram(
            f"{_PREFIX}request_seconds", "How long an export took to be accepted.", registry=registry
        )
        self.spans = Counter(f"{_PREFIX}spans", "Spans that were gathered into traces.", registry=registry)
        self.reload_ok = Gauge(f"{_PREFIX}reload_ok", "0 if the last reload was refused.", registry=registry)
        self.reload_ok.set(1)
        for name, (description, read) in levels.items():
            Gauge(_PREFIX + name, description, registry=registry).set_function(read)

    def collect(self) -> Iterable[Metric]:
        return [*self._runs(), *self._registry.collect()]

    def render(self, accept_header: str) -> tuple[bytes, str]:
        encode, content_type = choose_encoder(accept_header)
        return encode(self), content_type  # type: ignore[arg-type,unused-ignore]
