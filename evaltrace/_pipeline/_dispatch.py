"""Taking a trace to its feature's engine, where it waits for its conversation's other turns and is graded."""

import functools
from collections.abc import Iterator, Mapping, Sequence

from msgspec.structs import replace

from evaltrace import _diagnostics, _dialects
from evaltrace._conversations import Change
from evaltrace._pipeline._engine import Engine, Prepared
from evaltrace._pipeline._features import by_feature
from evaltrace._pipeline._stages import Evaluation
from evaltrace._pipeline._waiting import MAX_WAITS, Job, Release, Waiting
from evaltrace._records import Record, Span
from evaltrace.monitors import Monitor


class Dispatch:
    def __init__(self, engines: Mapping[str, Engine], common: Engine, monitor: Monitor, waiting: Waiting) -> None:
        """The first engine takes the runs that name no feature, and they leave under the filter of `common`."""
        self.engines, self.default, self.common = engines, next(iter(engines.values())), common
        self._monitor, self.waiting = monitor, waiting

    def engine_for(self, feature: object) -> Engine:
        return self.engines.get(str(feature), self.default)

    def annotated(self, records: Sequence[Record]) -> list[Record]:
        """For spans whose feature is not known yet."""
        return functools.reduce(lambda some, engine: engine.annotated(some), self.engines.values(), list(records))

    def submit(self, job: Job) -> None:
        for feature, own in self.by_feature(job):
            self.grade(own, feature)

    def by_feature(self, job: Job) -> Iterator[tuple[str | None, Job]]:
        """What is of a feature with no contract here is passed on."""
        for feature, (records, sent) in by_feature(job.records, job.sent).items() if job.records or job.sent else ():
            if feature is not None and feature not in self.engines:
                _diagnostics.warn("runs of a feature that has no contract here are passed on ungraded", feature=feature)
                self._monitor.dropped("other_feature", 1)
                for span in records:
                    if type(span) is Span and _dialects.role(span) in ("agent", "chain"):
                        self._monitor.disown(span.trace_id, span.span_id)
                self.pass_on(replace(job, records=records))
            else:
                yield feature, replace(job, records=records, sent=sent)

    def pass_on(self, job: Job) -> None:
        """Its run is graded elsewhere."""
        if job.records:
            job.done(Evaluation(job.records, []), functools.partial(self.default.release, by=self.common))

    def grade(self, job: Job, feature: str | None) -> None:
        engine = self.engine_for(feature)
        prepared = engine.prepare(job.records, job.sent, job.sight, is_annotated=job.is_annotated)
        release = functools.partial(engine.release, by=engine if feature else self.common)
        finish = functools.partial(self._finish, job, engine, prepared, release)
        if self.waiting.seconds and (reads := engine.announce(prepared, job.memory)):
            self.waiting.add(job, reads, functools.partial(finish, reads, MAX_WAITS))
        else:
            finish([], 0)

    def _finish(
        self, job: Job, engine: Engine, prepared: Prepared, release: Release, reads: list[Change], waits: int
    ) -> None:
        if waits and not self.waiting.hurried and engine.awaits_a_turn(prepared):
            self.waiting.add(
                job, reads, functools.partial(self._finish, job, engine, prepared, release, reads, waits - 1)
            )
        else:
            job.done(engine.finish(prepared), release)
