"""`evaltrace run`: every trial of every case, a few at a time, into an output folder."""

import os
import queue
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from importlib.metadata import version

from evaltrace._errors import InputError, suggest
from evaltrace._evidence import current_bundle
from evaltrace._files import StrPath
from evaltrace._harness import _totals
from evaltrace._harness._agent import Agent, code_hash, import_callable
from evaltrace._harness._folder import Header, OutputFolder
from evaltrace._harness._stubs import stubbed_tools
from evaltrace._harness._trials import PlayedTurn, Settings, TrialRunner, groups_of, open_runner
from evaltrace._text import utc_now
from evaltrace.contract import BUNDLE_COMPONENTS, BUNDLE_RECORDS, Contract
from evaltrace.datasets import (
    Case,
    Dataset,
    Exposure,
    Manifest,
    Trial,
    dataset_hash,
    entry_for,
    observed_entries,
    sightings,
    worst,
)


@dataclass(frozen=True, slots=True, kw_only=True)
class Plan:
    contract: Contract
    agent: str
    dataset: Dataset
    out: StrPath
    settings: Settings = field(default_factory=Settings)
    only: Sequence[str] = ()
    variant: str = "baseline"
    bundle: Mapping[str, str] = field(default_factory=dict)
    resume: bool = False
    overwrite: bool = False


def _selected(cases: list[Case], only: Sequence[str]) -> list[Case]:
    def names(case: Case) -> set[str]:
        own = {case.id, case.stratum, case.split, case.family, case.node_set}
        return {name for name in own if name} | {f"{key}={value}" for key, value in case.slices.items()}

    known = {name for case in cases for name in names(case)}
    for name in only:
        if name not in known:
            raise InputError(f'no case has the id, stratum, split, family or slice "{name}".', suggest(name, known))
    chosen = {case.id for case in cases if not only or names(case) & set(only)}
    pending = [case for case in cases if case.id in chosen]
    by_id = {case.id: case for case in cases}
    for case in pending:  # A pair cannot be checked without its other half.
        if case.pair and case.pair not in chosen:
            chosen.add(case.pair)
            pending.append(by_id[case.pair])
    return [case for case in cases if case.id in chosen]


def _bundle(plan: Plan) -> dict[str, str]:
    known = (*BUNDLE_COMPONENTS, *BUNDLE_RECORDS)
    for name in plan.bundle:
        if name not in known:
            raise InputError(f'unknown bundle component "{name}".', suggest(name, known))
    found = {"evaluator_version": version("evaltrace")}
    if plan.dataset.version:
        found["dataset_version"] = plan.dataset.version
    found |= current_bundle(plan.contract) | dict(plan.bundle)
    return {name: value for name, value in found.items() if value and value.lower() != "unknown"}


def _exposure(dataset: Dataset) -> Exposure:
    """A dataset with nothing reserved needs no ledger, and a run starts none for it."""
    if dataset.ledger.entries or any(case.split == "reserved" for case in dataset.cases):
        dataset.ledger.append(observed_entries(dataset, sightings(dataset)))
    return dataset.exposure()


def _play_all(runner: TrialRunner, jobs: list[tuple[Case, int]]) -> Iterator[tuple[Case, Trial, list[PlayedTurn]]]:
    """As they finish. The workers are daemons, so that Ctrl-C need not wait for a slow call."""
    waiting: queue.SimpleQueue[tuple[Case, int]] = queue.SimpleQueue()
    finished: queue.SimpleQueue[tuple[Case, Trial, list[PlayedTurn]] | BaseException] = queue.SimpleQueue()
    stop = threading.Event()

    def work() -> None:
        try:
            while not stop.is_set():
                case, number = waiting.get_nowait()
                finished.put((case, *runner.play(case, number)))
        except queue.Empty:
            pass
        except BaseException as error:
            finished.put(error)

    for job in jobs:
        waiting.put(job)
    try:
        for _ in range(min(runner.settings.concurrency, len(jobs))):
            threading.Thread(target=work, name="evaltrace-cases", daemon=True).start()
        for _ in jobs:
            if isinstance(result := finished.get(), BaseException):
                raise result
            yield result
    finally:
        stop.set()


def run_cases(
    plan: Plan, on_trial: Callable[[Case, Trial, list[PlayedTurn]], None], on_progress: Callable[[int, int], None]
) -> Manifest:
    """Writes the manifest before the first trial and after the last. Ctrl-C ends the run early, and tidily."""
    # Every run is evidence here, whatever share of them production keeps.
    os.environ.pop("OTEL_TRACES_SAMPLER", None)
    function = import_callable(plan.agent, plan.contract.folder)
    Agent(function)
    exposure, settings, bundle = _exposure(plan.dataset), plan.settings, _bundle(plan)
    cases = _selected([exposure.effective(case) for case in plan.dataset.cases], plan.only)
    basis = {
        "agent": plan.agent, "contract": plan.contract.hash, "dataset": dataset_hash(cases), "variant": plan.variant,
        "bundle": bundle, "list of scores": [score.name for score in settings.scores], "k": settings.k,
        "--deny-effects": settings.deny_effects, "version of the agent's file": code_hash(function),
    }  # fmt: skip
    header = Header(started=utc_now(), basis=plan.dataset.filter.document(basis))
    with OutputFolder(plan.out, header, plan.dataset.filter, resume=plan.resume, overwrite=plan.overwrite) as folder:
        if any(number > settings.trials for _, number in folder.trials):
            raise InputError("this run began with more trials.", "Pass the same --trials, or more.", plan.out)
        bundle = {"evaluation_date": folder.header.started[:10]} | bundle
        every = [(case, number) for number in range(1, settings.trials + 1) for case in cases]
        jobs = [(case, number) for case, number in every if (case.id, number) not in folder.trials]
        folder.save(_manifest(plan, cases, folder, bundle, None))
        finished = None
        on_progress(len(every) - len(jobs), len(every))
        try:
            with open_runner(plan.contract, function, settings, variant=plan.variant, bundle=bundle) as made:
                for done, (case, trial, turns) in enumerate(_play_all(made, jobs), len(every) - len(jobs) + 1):
                    if case.split == "reserved" and trial.verdict == "fail":
                        detail = plan.dataset.filter.text(f"{plan.agent}: {'; '.join(trial.reasons)}")
                        plan.dataset.ledger.append([entry_for(case, "failed", detail)])
                    folder.add(trial, [record for played in turns for record in played.records])
                    on_trial(case, trial, turns)
                    on_progress(done, len(every))
            stray_runs, records = made.collector.leftovers()
            folder.add(None, records, stray_runs)
            finished = utc_now()
        except KeyboardInterrupt:
            pass
        finally:
            folder.save(manifest := _manifest(plan, cases, folder, bundle, finished))
    return manifest


def _manifest(
    plan: Plan, cases: list[Case], folder: OutputFolder, bundle: dict[str, str], finished: str | None
) -> Manifest:
    def trial(case: Case, number: int) -> Trial:
        never = Trial(case=case.id, number=number, verdict="not_run", reasons=("the run ended before it",))
        return folder.trials.get((case.id, number), never)

    settings, groups = plan.settings, groups_of(plan.contract)
    numbers = range(1, settings.trials + 1)
    results = {case.id: _totals.case_result(case, [trial(case, n) for n in numbers], groups) for case in cases}
    pairs, listed = tuple(_totals.pairs(cases, results)), tuple(results.values())
    verdicts = [result.verdict for result in listed] + [pair.verdict for pair in pairs]
    verdicts += ["needs_review"] if folder.stray_runs else []
    stubbed = {name for case in cases for turn in case.conversation for name in stubbed_tools(turn)}
    return Manifest(
        feature=plan.contract.feature,
        verdict=worst(verdicts),
        agent=plan.agent,
        evaluator_version=version("evaltrace"),
        contract_hash=plan.contract.hash,
        dataset_hash=dataset_hash(cases),
        dataset_version=plan.dataset.version,
        bundle=bundle,
        unknown_components=tuple(name for name in BUNDLE_COMPONENTS if name not in bundle),
        live_model=any(done.tokens for done in folder.trials.values()),
        started=folder.header.started,
        finished=finished,
        settings={
            "trials": settings.trials,
            "concurrency": settings.concurrency,
            "timeout_seconds": settings.timeout_seconds,
            "k": settings.k,
            "deny_effects": settings.deny_effects,
            "scores": [score.name for score in settings.scores],
            "stubbed_tools": sorted(stubbed),
        },
        stray_runs=folder.stray_runs,
        cases=listed,
        pairs=pairs,
        node_sets=_totals.node_sets(cases, results),
        strata=_totals.strata(listed),
        scores=_totals.scores(listed),
        exposure=plan.dataset.exposure().summary(cases),
    )
