"""How the metrics of all features leave a process: by the app's registry, by a port, or by OTLP."""

import os
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from prometheus_client import CollectorRegistry
from prometheus_client.metrics_core import Metric

from evaltrace.monitors._exposition import Exposition, empty_families
from evaltrace.monitors._publishing import _forks
from evaltrace.monitors._publishing._publisher import Publisher
from evaltrace.monitors._workers._discovery import master
from evaltrace.monitors._workers._endpoint import Endpoint

if TYPE_CHECKING:
    from evaltrace.monitors._publishing._push import Push

_LAST_PUSH_SECONDS = 3


class Outlet:
    """A prometheus-client collector."""

    def __init__(self, publishers: Sequence[Publisher], registry: CollectorRegistry | None) -> None:
        self.publishers, self._first = publishers, publishers[0]
        self.is_scraped = registry is not None  # Otherwise it may be counted elsewhere, such as by `serve`.
        self.push: Push | None = None
        self._expositions = [Exposition(one.labels) for one in publishers]
        self._registry, self._pid = registry, os.getpid()
        self._endpoint: Endpoint | None = None
        if "otlp" in os.environ.get("OTEL_METRICS_EXPORTER", "").lower().replace(" ", "").split(","):
            from evaltrace.monitors._publishing import _push

            self.push = _push.Push(self.collect, self._first.instance)
        if registry is not None:
            registry.register(self)
            with _forks.lock:
                for one in publishers:
                    one.join("registry", master() or self._first.id)
        _forks.watch(self)

    def describe(self) -> Iterable[Metric]:
        return empty_families().values()

    def collect(self) -> Iterable[Metric]:
        families = empty_families()
        for one, exposition in zip(self.publishers, self._expositions, strict=True):
            with _forks.lock:
                state, more = one.scrape()
            exposition.add(families, state, more)
        return list(families.values())

    def serve(self, port: int, host: str) -> int:
        if self._endpoint:
            self._endpoint.close()
        self.is_scraped = True
        with _forks.lock:
            for one in self.publishers:
                one.join("port", host, port or self._first.id)
                one.publish()
            self._endpoint = self._open(host, port)
            return self._endpoint.port

    def _open(self, host: str, port: int) -> Endpoint:
        registry = CollectorRegistry()
        registry.register(self)
        return Endpoint(host, port, registry, self._first.group.folder if self._first.group else None)

    def take_over(self, old: "Outlet") -> None:
        """The backend goes on seeing one instance."""
        if old.push:
            self.push, old.push.collect, old.push = old.push, self.collect, None

    def before_fork(self) -> None:
        for one in self.publishers:
            if one.group:
                one.store.disconnect()

    def after_fork(self) -> None:
        if self._pid == os.getpid():
            return
        self._pid = os.getpid()
        for one in self.publishers:
            one.after_fork()
        if self.push:
            self.push.after_fork()
        if endpoint := self._endpoint:
            endpoint.abandon()
            self._endpoint = None
            self._endpoint = self._open(endpoint.host, endpoint.port) if self._first.group else None

    def close(self) -> None:
        push, self.push = self.push, None
        if push:
            push.send(_LAST_PUSH_SECONDS)
        with _forks.lock:
            for one in self.publishers:
                one.tick()
        endpoint, self._endpoint = self._endpoint, None
        if endpoint:
            endpoint.close()
        with _forks.lock:
            if self._registry is not None:
                self._registry.unregister(self)
                self._registry = None
            for one in self.publishers:
                one.close(hand_over=self.is_scraped)
