"""Under `evaltrace verify`: what this process knows that the bytes cannot show. It writes no secret to a file."""

import json
import os
import secrets
import sys
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from opentelemetry.sdk.trace import TracerProvider
from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.metrics import MetricWrapperBase

from evaltrace import _diagnostics
from evaltrace._files import write_atomically
from evaltrace._pipeline import Engine
from evaltrace._records import Log, Record
from evaltrace.contract import Contract
from evaltrace.exporters import logs_module
from evaltrace.redaction import Filter, Memory
from evaltrace.sdk._collect._designated import designated
from evaltrace.sdk._otel import _private, _providers

FOLDER_VARIABLE, ENDPOINT_VARIABLE = "EVALTRACE_VERIFY_FOLDER", "EVALTRACE_VERIFY_ENDPOINT"


class VerifyReporter:
    def __init__(self, contract: Contract, folder: str) -> None:
        self._folder = Path(folder)
        # With content kept, so that a marker counts as having gone in even where content is dropped unread.
        self._filter = Filter(contract.redaction.keeping_content())
        self._seen: Counter[str] = Counter()
        self._watch = sys.modules.get("_evaltrace_watch")
        self._told: set[tuple[str, str]] = set()
        self._watch_metrics()

    def _tell(self, kind: str, text: str) -> None:
        if self._watch and (kind, text) not in self._told:
            self._told.add((kind, text))
            self._watch.tell(kind, text.encode(errors="replace").decode())

    def _watch_metrics(self) -> None:
        """As each is recorded, so that it does not matter where, or whether, it is exported."""
        from opentelemetry.sdk.metrics._internal.metric_reader_storage import MetricReaderStorage

        consume, labels = MetricReaderStorage.consume_measurement, MetricWrapperBase.labels

        def told(storage: Any, measurement: Any, *given: Any, **options: Any) -> None:
            self._tell("metric", f"{measurement.instrument.name} {dict(measurement.attributes or {})}")
            consume(storage, measurement, *given, **options)

        def labelled(metric: Any, *values: Any, **named: Any) -> Any:
            self._tell("metric", f"{metric._name} {dict(zip(metric._labelnames, values, strict=False)) | named}")
            return labels(metric, *values, **named)

        MetricReaderStorage.consume_measurement = told  # type: ignore[method-assign,assignment]
        MetricWrapperBase.labels = labelled  # type: ignore[method-assign,assignment]

    def see(self, records: Sequence[Record]) -> None:
        self._filter.records(records, memory := Memory(), self._seen)
        for value, _ in memory.values():
            self._tell("value", value.decode(errors="replace"))
        for record in records if (fields := self._filter.policy.fields) else ():
            more = [{"": record.body}] if isinstance(record, Log) else [event.attributes for event in record.events]
            for text in (text for one in (record.attributes, *more) for text in designated(one, fields)):
                self._tell("value", text)

    def report(self, engine: Engine, bypasses: list[str]) -> None:
        try:
            kinds = {TracerProvider: "traces", logs_module("sdk.logs").LoggerProvider: "logs"}
            others = [
                name
                for kind, signal in kinds.items()
                for provider in _private.every_provider((kind,))
                for name in _providers.unguarded_exporters(provider, signal)  # type: ignore[arg-type]
            ]
            for registry in _private.every_provider((CollectorRegistry,)):
                self._tell("metric", generate_latest(registry).decode())
            report = {
                "watched": bool(self._watch),
                "policy": engine.contract.redaction.hash,
                "destinations": engine.outbox.describe(),
                "unguarded": sorted({*bypasses, *others}),
                "seen": self._seen,
                "metrics": engine.monitor.render("application/openmetrics-text")[0].decode(),
            }
            write_atomically(self._folder / f"{os.getpid()}-{secrets.token_hex(4)}.json", json.dumps(report))
            self._seen.clear()
        except Exception as error:
            _diagnostics.fault("reporting to `evaltrace verify`", error)
