"""What the plugin keeps across a pytest session: graph coverage, by contract."""

import contextlib
import json
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from evaltrace._text import plural
from evaltrace.contract import Contract, load
from evaltrace.grading import Coverage
from evaltrace.redaction import Filter
from evaltrace.report import graph_use, shortfalls
from evaltrace.run import Graded

if TYPE_CHECKING:
    from evaltrace._pipeline import Engine
    from evaltrace.testing._runs import AgentRuns


@dataclass(slots=True)
class _Feature:
    contract: Contract
    coverage: Coverage
    runs: int = 0


class SessionCoverage:
    def __init__(self) -> None:
        self._features: dict[str, _Feature] = {}

    def _feature(self, contract: Contract) -> _Feature:
        """Contracts with one name and one graph share their coverage. The key is all that another process needs."""
        parts = contract.model_dump(
            mode="json", by_alias=True, exclude_defaults=True, include={"feature", "graph", "redaction"}
        )
        return self._features.setdefault(json.dumps(parts), _Feature(contract, Coverage(contract)))

    @contextlib.contextmanager
    def recording(self, contract: Contract | None) -> Iterator["AgentRuns"]:
        """With a contract, the SDK is set up for the test alone and exports nothing. Otherwise the app's is used."""
        from evaltrace.sdk import configure, current_runtime, flush, on_configure, shutdown
        from evaltrace.testing._runs import AgentRuns

        runs, unsubscribes = AgentRuns(), list[Callable[[], None]]()

        def follow(engine: "Engine") -> None:
            feature = self._feature(engine.contract)

            def record(graded: Graded) -> None:
                feature.coverage.add(graded)
                feature.runs += 1
                runs._record(engine, graded)

            unsubscribes.append(engine.subscribe(record))

        if contract:
            configure(contract, exporters=[], judge=False, flush_on_sigterm=False)
        else:
            flush()  # Earlier tests' runs are not this one's.
        if runtime := current_runtime():
            follow(runtime.engine)
        on_configure.append(follow)
        try:
            yield runs
        finally:
            on_configure.remove(follow)
            (shutdown if contract else flush)()
            for unsubscribe in unsubscribes:
                unsubscribe()

    def dumps(self) -> str:
        return json.dumps({key: [feature.runs, feature.coverage.counts()] for key, feature in self._features.items()})

    def merge(self, dumped: str) -> None:
        found: dict[str, Any] = json.loads(dumped)
        for key, (runs, counts) in found.items():
            feature = self._feature(load(json.loads(key)))
            feature.coverage.merge(counts)
            feature.runs += runs

    def misses(self, floors: Mapping[str, float]) -> list[str]:
        if floors and not self._features:
            return ["no test recorded a run, so the coverage floor is not met."]
        return [
            f"{feature.contract.feature}: {text}"
            for feature in self._features.values()
            for text in shortfalls(feature.coverage.kinds(), floors).values()
        ]

    def lines(self) -> Iterator[str]:
        for _, feature in sorted(self._features.items()):
            clean = Filter(feature.contract.redaction).text
            yield clean(f"{feature.contract.feature}: {plural(feature.runs, 'run')}")
            kinds = feature.coverage.kinds()
            for name, kind in kinds.items():
                if kind.total:
                    yield f"  {name:<18} {f'{kind.covered} of {kind.total}':>10} {kind.percent:>6g}%"
            if none := [name for name, kind in kinds.items() if not kind.total]:
                yield f"  none declared: {', '.join(none) if len(none) < len(kinds) else 'the contract has no graph'}"
            if sentences := graph_use(feature.contract, feature.coverage, clean).never_tried:
                yield from ("  never tried:", *(f"    {sentence}" for sentence in sentences))
