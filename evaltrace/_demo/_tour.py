"""The demo's measurements. Verdicts and coverage come from the bytes that the receiver got."""

import os
import random
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

import evaltrace
from evaltrace._demo._shopflow import Shop, load
from evaltrace._demo._traffic import converse
from evaltrace._harness import Settings, groups_of, open_runner
from evaltrace._records import Record, Span
from evaltrace._verify import Receiver
from evaltrace.contract import Contract
from evaltrace.contract import load as load_contract
from evaltrace.datasets import Case, Outcome, read_cases, worst
from evaltrace.grading import Coverage, Grader, Kind
from evaltrace.ingest import assemble
from evaltrace.monitors import Comparison, Labels, compare, profile_of
from evaltrace.redaction import BUILT_IN, Policy
from evaltrace.run import Graded
from evaltrace.sdk import current_runtime

SENTINEL = "SYNTHETIC_CARD_SENTINEL"
CONVERSATIONS = 200
# Durations are left out: on a busy machine they move by themselves.
PATH_SIGNALS = ("steps", "tool_mix", "edges", "verdicts")


@dataclass(frozen=True, slots=True)
class Rates:
    override: float
    no_evidence: float
    drift: Comparison


@dataclass(slots=True)
class Tour:
    """Each step adds to `checks`: what should have come out, and whether it did."""

    receiver: Receiver
    shop: Shop = field(default_factory=load)
    contract: Contract = field(default_factory=lambda: load_contract(load().contract))
    checks: dict[str, bool] = field(default_factory=dict)

    def _expect(self, claim: str, holds: object) -> None:
        self.checks[claim] = self.checks.get(claim, True) and bool(holds)

    def _received(self, since: int) -> list[Graded]:
        traces: dict[str, list[Span]] = defaultdict(list)
        records: Iterable[Record] = (r for payload in self.receiver.payloads[since:] for r in payload.records())
        for record in records:
            if isinstance(record, Span):
                traces[record.trace_id].append(record)
        runs = (run for spans in traces.values() for run in assemble(spans, self.contract))
        return sorted(Grader(self.contract).grade_all(runs), key=lambda graded: graded.run.start_ns)

    def _play(self, build: str, cases: Iterable[Case]) -> list[Graded]:
        since = len(self.receiver.payloads)
        with open_runner(self.contract, self.shop.builds[build], Settings(), exporters=[self.receiver.url]) as made:
            played = [made.play(case, 1) for case in cases]
        if build == "good":
            self._expect("the good build passes every case", all(trial.verdict == "pass" for trial, _ in played))
        live = [turn.graded for _, turns in played for turn in turns if turn.graded]
        received = self._received(since)

        def verdicts(runs: list[Graded]) -> list[dict[str, str]]:
            return [{rule: found.verdict for rule, found in graded.rules.items()} for graded in runs]

        self._expect("the received traces grade as the live runs did", live and verdicts(live) == verdicts(received))
        # Only the live run has the words of a `python` rule's reason, so that is the one shown.
        return live

    def group_verdict(self, graded: Graded | None, group: str) -> Outcome:
        rules = graded.rules.items() if graded else ()
        return worst(found.verdict for rule, found in rules if self.contract.rubric[rule].group == group)

    def verdicts(self) -> tuple[list[Graded], list[Graded]]:
        good, faulty = (self._play(build, self.shop.core.values()) for build in ("good", "faulty"))
        for group in groups_of(self.contract):
            self._expect(f"the faulty build fails {group}", any(self.group_verdict(g, group) == "fail" for g in faulty))
        return good, faulty

    def coverage(self, core: list[Graded]) -> tuple[dict[str, Kind], dict[str, Kind], int]:
        """Of the core cases, and of all; and how many cases there are in all."""
        cases, coverage = read_cases(self.shop.cases), Coverage(self.contract)
        found = []
        for runs in (core, self._play("good", (case for case in cases if case.id not in self.shop.core))):
            for graded in runs:
                coverage.add(graded)
            found.append(coverage.kinds())
        self._expect("the core cases leave edges uncovered", found[0]["edge"].missing)
        self._expect("all the cases cover the whole graph", all(kind.percent == 100 for kind in found[1].values()))
        return found[0], found[1], len(cases)

    def _traffic(self, build: str, seed: int) -> tuple[list[Graded], Callable[..., float]]:
        since, rng = len(self.receiver.payloads), random.Random(seed)
        evaltrace.configure(self.contract, exporters=[self.receiver.url], judge=False)
        runtime = current_runtime()
        assert runtime
        try:
            for _ in range(CONVERSATIONS):
                converse(self.shop.builds[build], rng)
            delivered = evaltrace.flush(60)
            samples = [sample for family in runtime.engine.monitor.collect() for sample in family.samples]
        finally:
            evaltrace.shutdown()

        def total(name: str, **labels: str) -> float:
            return sum(s.value for s in samples if s.name == name and labels.items() <= s.labels.items())

        received = self._received(since)
        counted = len(received) == total("evaltrace_runs_total") == CONVERSATIONS
        self._expect("every conversation is delivered and counted", delivered and counted)
        return received, total

    def rates(self) -> tuple[Rates, Rates]:
        labels = Labels(self.contract)
        reference = profile_of(self._traffic("good", seed=1)[0], labels)
        found = []
        for build in ("good", "faulty"):
            runs, total = self._traffic(build, seed=2)
            signals = compare(reference, profile_of(runs, labels)).signals
            feedback, answers = "evaltrace_feedback_total", "evaltrace_answers_total"
            found.append(
                Rates(
                    override=1 - total(feedback, decision="accepted") / (total(feedback) or 1),
                    no_evidence=1 - total(answers, evidence="supported") / (total(answers) or 1),
                    drift=Comparison({name: signals[name] for name in PATH_SIGNALS}, {}),
                )
            )
        good, faulty = found
        self._expect("the faulty build is overridden more", faulty.override > good.override)
        self._expect("the faulty build lacks evidence more", faulty.no_evidence > good.no_evidence)
        self._expect("only the faulty build drifts", faulty.drift.drifted and good.drift.drifted is False)
        return good, faulty

    def redaction(self) -> dict[str, Any]:
        """The control has no detector and no literal, and exports to memory only."""
        memory = InMemorySpanExporter()
        unguarded = self.contract.model_copy(update={"redaction": Policy(content="redacted", disable=BUILT_IN)})
        with open_runner(unguarded, self.shop.builds["good"], Settings(), exporters=[memory]) as made:
            made.play(self.shop.core["card_marker"], 1)
        control, sent = encode_spans(memory.get_finished_spans()).SerializeToString(), self.receiver.raw()
        found = {
            "received_bytes": len(sent),
            "received": sent.count(SENTINEL.encode()),
            "markers": sent.count(b"[REDACTED:literal]"),
            "control_bytes": len(control),
            "control": control.count(SENTINEL.encode()),
        }
        self._expect("the filter replaces the card marker", found["markers"] and not found["received"])
        self._expect("without the filter the card marker gets out", found["control"])
        return found


def isolate() -> None:
    """The machine's telemetry settings must neither change the demo nor receive it, and nor may its proxy."""
    for name in list(os.environ):
        if (
            name.startswith(("OTEL_", "EVALTRACE_"))
            or name.lower().endswith("_proxy")
            or name == "PROMETHEUS_MULTIPROC_DIR"
        ):
            del os.environ[name]
