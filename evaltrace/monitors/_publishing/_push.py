"""Metrics sent by OTLP, for a process that cannot be scraped. The stock exporter reads the `OTEL_*` variables."""

import importlib
import itertools
import os
import secrets
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from opentelemetry.sdk.metrics import export
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.util.instrumentation import InstrumentationScope
from prometheus_client.metrics_core import Metric

from evaltrace import _diagnostics

_CUMULATIVE = export.AggregationTemporality.CUMULATIVE


def _histograms(family: Metric, since: int, now: int) -> Iterator[export.HistogramDataPoint]:
    buckets: list[Any] = []
    for sample in family.samples:
        if sample.name.endswith("_bucket"):
            buckets.append(sample)
        elif sample.name.endswith("_sum"):
            totals, bounds = [int(one.value) for one in buckets], [float(one.labels["le"]) for one in buckets[:-1]]
            counts = [b - a for a, b in itertools.pairwise((0, *totals))]
            unknown: Any = None
            yield export.HistogramDataPoint(
                sample.labels, since, now, totals[-1], sample.value, counts, bounds, unknown, unknown
            )
            buckets = []


def _metric(family: Metric, since: int, now: int) -> export.Metric:
    data: Any
    if family.type == "histogram":
        data = export.Histogram(list(_histograms(family, since, now)), _CUMULATIVE)
    else:
        points = [export.NumberDataPoint(one.labels, since, now, float(one.value)) for one in family.samples]
        data = export.Sum(points, _CUMULATIVE, is_monotonic=True) if family.type == "counter" else export.Gauge(points)
    return export.Metric(family.name, family.documentation, "", data)


class Push:
    """`instance` is the same for workers that count together, so that their totals are not added up."""

    def __init__(self, collect: Callable[[], Iterable[Metric]], instance: Callable[[], str | None]) -> None:
        self.collect, self._instance = collect, instance
        interval = os.environ.get("OTEL_METRIC_EXPORT_INTERVAL", "")
        self._seconds = int(interval) / 1000 if interval.isdecimal() else 60
        self.after_fork()

    def after_fork(self) -> None:
        self._exporter: Any = None
        self._lock, self._id, self._since, self._due = threading.Lock(), secrets.token_hex(8), time.time_ns(), 0.0

    def _send(self, sent: list[bool]) -> None:
        try:
            with self._lock:
                if self._exporter is None:
                    names = ("OTEL_EXPORTER_OTLP_METRICS_PROTOCOL", "OTEL_EXPORTER_OTLP_PROTOCOL")
                    kind = "grpc" if next(filter(None, map(os.environ.get, names)), "") == "grpc" else "http"
                    module = importlib.import_module(f"opentelemetry.exporter.otlp.proto.{kind}.metric_exporter")
                    self._exporter = module.OTLPMetricExporter()
                now = time.time_ns()
                metrics = [_metric(family, self._since, now) for family in self.collect() if family.samples]
                resource = Resource.create({"service.instance.id": self._instance() or self._id})
                scopes = [export.ScopeMetrics(InstrumentationScope("evaltrace"), metrics, "")]
                result = self._exporter.export(export.MetricsData([export.ResourceMetrics(resource, scopes, "")]))
            sent.append(result is export.MetricExportResult.SUCCESS)
        except Exception as error:
            _diagnostics.fault("sending metrics", error)

    def send(self, timeout_seconds: float) -> bool:
        sent: list[bool] = []
        self._due = time.monotonic() + self._seconds
        thread = threading.Thread(target=self._send, args=(sent,), name="evaltrace-metrics", daemon=True)
        try:
            thread.start()
            thread.join(timeout_seconds)
        except RuntimeError:  # No thread can start at exit.
            self._send(sent)
        return sent == [True]

    def tick(self) -> None:
        if time.monotonic() >= self._due and not self._lock.locked():
            self.send(0)
