"""Judging recorded runs: a few at a time, each result saved as it comes, none asked for twice."""

import statistics
from collections import Counter
from collections.abc import Callable, Iterable
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from typing import Any, Literal

import msgspec
from msgspec import Struct

from evaltrace._evidence import GroundTruth, sampled
from evaltrace._files import append_lines
from evaltrace._judge._conversation_index import ConversationIndex
from evaltrace._judge._panel import Panel
from evaltrace._judge._results import Judgment, judgments_file, prepare_to_append, read_judgments, was_given_on
from evaltrace.contract import Contract
from evaltrace.redaction import Filter
from evaltrace.run import Graded

# These say nothing about the run, or depend on settings outside the judge's set-up, so they are tried again.
_PASSING_CAUSES = ("outage", "own_model", "too_long", "no_content", "instructions")


class Batch(Struct, frozen=True):
    judgments: list[Judgment]
    reused: int

    @property
    def verdict(self) -> Literal["pass", "fail", "needs_review"]:
        found = {judgment.verdict for judgment in self.judgments}
        return "fail" if "fail" in found else "pass" if found == {"pass"} else "needs_review"

    def figures(self, criterion: str) -> dict[str, Any]:
        own = [judgment for judgment in self.judgments if judgment.criterion == criterion]
        scores = [judgment.score for judgment in own if judgment.score is not None]
        seconds = [ballot.seconds for judgment in own for ballot in judgment.ballots]
        return {
            **{verdict: sum(j.verdict == verdict for j in own) for verdict in ("pass", "fail", "needs_review")},
            "mean_score": round(statistics.fmean(scores), 6) if scores else None,
            "median_seconds": round(statistics.median(seconds), 3) if seconds else None,
            "causes": dict(Counter(judgment.cause for judgment in own if judgment.cause).most_common()),
        }

    def to_json(self, contract: Contract) -> dict[str, Any]:
        return {
            "verdict": self.verdict,
            "reused": self.reused,
            "criteria": {name: {"aspect": c.aspect, **self.figures(name)} for name, c in contract.criteria.items()},
            "judgments": msgspec.to_builtins(self.judgments),
        }


def judge_runs(
    runs: Iterable[Graded],
    conversations: ConversationIndex,
    contract: Contract,
    clean: Filter,
    *,
    url: str | None = None,
    sample: float = 1,
    concurrency: int = 4,
    again: bool = False,
    on_progress: Callable[[int], object] = lambda _done: None,
) -> Batch:
    panel, truth, path = Panel(contract, clean, url=url), GroundTruth(contract), judgments_file(contract)
    stored, prepared = read_judgments(contract), False
    results: dict[tuple[str, str], Judgment | None] = {}
    running: set[Future[Judgment]] = set()
    reused = finished = 0

    def collect(leave: int) -> None:
        nonlocal prepared, finished
        while len(running) > leave:
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                running.remove(future)
                judgment = future.result()
                key = judgment.run, judgment.criterion
                results[key] = judgment
                if judgment != stored.get(key):
                    if not prepared:
                        prepare_to_append(path)
                        prepared = True
                    append_lines(path, [msgspec.json.encode(judgment)])
                finished += 1
                on_progress(finished)

    pool = ThreadPoolExecutor(concurrency, "evaltrace-judge")
    try:
        # A paused run has no answer yet; the run that resumes it has.
        for run in (g.run for g in runs if g.run.status != "pending" and sampled(g.run, sample)):
            seen = conversations.view(run, truth.of(run))
            for key in ((run.id, name) for name in contract.criteria if (run.id, name) not in results):
                old = stored.get(key)
                if old and not again and old.cause not in _PASSING_CAUSES and was_given_on(old, seen):
                    results[key] = old
                    reused += 1
                else:
                    results[key] = None  # Keeps the file's order, whichever answer comes first.
                    running.add(pool.submit(panel.judge, seen, key[1]))
                    collect(leave=concurrency - 1)
        collect(leave=0)
    finally:
        panel.close()
        pool.shutdown(wait=False, cancel_futures=True)
    return Batch([judgment for judgment in results.values() if judgment], reused)
