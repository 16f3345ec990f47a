"""Under `evaltrace verify`: what this process knows that the bytes cannot show. It never writes a secret."""

import json
import os
import secrets
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from opentelemetry.sdk.trace import TracerProvider

from evaltrace import _diagnostics
from evaltrace._files import write_atomically
from evaltrace._pipeline import Engine
from evaltrace._records import Record
from evaltrace.contract import Contract
from evaltrace.exporters import logs_module
from evaltrace.redaction import Filter
from evaltrace.sdk._otel import _private, _providers

FOLDER_VARIABLE, ENDPOINT_VARIABLE = "EVALTRACE_VERIFY_FOLDER", "EVALTRACE_VERIFY_ENDPOINT"


class VerifyReporter:
    def __init__(self, contract: Contract, folder: str) -> None:
        self._folder = Path(folder)
        # With content kept, so that a marker counts as having gone in even where content is dropped unread.
        self._filter = Filter(contract.redaction.keeping_content())
        self._seen: Counter[str] = Counter()

    def see(self, records: Sequence[Record]) -> None:
        self._filter.records(records, counts=self._seen)

    def report(self, engine: Engine, bypasses: list[str]) -> None:
        try:
            kinds = {TracerProvider: "traces", logs_module("sdk.logs").LoggerProvider: "logs"}
            others = [
                name
                for kind, signal in kinds.items()
                for provider in _private.every_provider((kind,))
                for name in _providers.unguarded_exporters(provider, signal)  # type: ignore[arg-type]
            ]
            report = {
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
