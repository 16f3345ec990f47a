"""Reading Prometheus as it stood at one instant."""

import math
import os
from collections.abc import Collection
from itertools import pairwise
from typing import Any
from urllib.parse import urlsplit

import requests

from evaltrace._errors import InputError
from evaltrace.monitors import duration, selector

TIMEOUT_SECONDS = 10
TOKEN_VARIABLE = "EVALTRACE_PROMETHEUS_TOKEN"
# A series with no sample this long before a stage began is a new process's, and started from 0.
_LOOKBACK_SECONDS = 6 * 3600
_RUN_LABELS = ("__name__", "variant", "verdict", "status")

Labels = dict[str, str]
Vector = list[tuple[Labels, float]]
_Samples = list[tuple[float, float]]


class Unavailable(Exception):
    """Prometheus gave no usable answer. The message never holds its address, which may hold a password."""


def checked_url(url: str) -> str:
    try:
        parts = urlsplit(url.strip())
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and not parts.query:
            return parts.geturl().rstrip("/")
    except ValueError:
        pass
    raise InputError("--prometheus is not an http or https address.", "Write it as http://localhost:9090.")


def total(vector: Vector, **wanted: str) -> float:
    return sum(value for labels, value in vector if wanted.items() <= labels.items())


def _identity(labels: Labels) -> frozenset[tuple[str, str]]:
    return frozenset(item for item in labels.items() if item[0] != "__name__")


def _rise(samples: _Samples, since: float, restarts: Collection[float]) -> float:
    before = [(at, value) for at, value in samples if at <= since][-1:] or [(since, 0)]
    return sum(
        new if new < old or any(then < restart <= now for restart in restarts) else new - old
        for (then, old), (now, new) in pairwise([*before, *(sample for sample in samples if sample[0] > since)])
    )


class Prometheus:
    def __init__(self, url: str, session: requests.Session, now: float, feature: str) -> None:
        self.now = now
        self._witness = selector("evaltrace_runs_total", feature=feature, verdict="pass", status="ok")
        self._restarts: dict[str, list[tuple[Labels, float]]] = {}
        self._url, self._session = f"{checked_url(url)}/api/v1/query", session
        if token := os.environ.get(TOKEN_VARIABLE, "").strip():
            session.headers["Authorization"] = f"Bearer {token}"

    def _ask(self, query: str, at: float, field: str) -> list[tuple[Labels, Any]]:
        try:
            response = self._session.get(
                self._url, params={"query": query, "time": f"{at:.3f}"}, timeout=TIMEOUT_SECONDS
            )
        except (requests.RequestException, ValueError) as error:
            raise Unavailable(f"Prometheus cannot be reached ({type(error).__name__})") from None
        if response.status_code != 200:
            raise Unavailable(f"Prometheus answered {response.status_code}")
        try:
            body = response.json()
            found = [(dict(series["metric"]), series[field]) for series in body["data"]["result"]]
        except (ValueError, KeyError, TypeError):
            raise Unavailable("the answer is not from Prometheus; check --prometheus") from None
        if body.get("warnings"):
            raise Unavailable(f"Prometheus warns that its answer may be partial: {body['warnings']}")
        return found

    def vector(self, query: str, at: float | None = None) -> Vector:
        found = ((labels, float(sample[1])) for labels, sample in self._ask(query, at or self.now, "value"))
        return [(labels, value) for labels, value in found if not math.isnan(value)]

    def number(self, query: str) -> float | None:
        found = self.vector(query)
        return total(found) if found else None

    def _samples(self, series: str, window: str) -> list[tuple[Labels, _Samples]]:
        found = self._ask(f"{series}[{window}]", self.now, "values")
        return [(labels, [(at, float(value)) for at, value in values]) for labels, values in found]

    def _restarted(self, window: str) -> list[tuple[Labels, float]]:
        """Each restart, as its target's labels and the time of the first scrape after it.

        A small counter can be back at its old value by that scrape, and would hide a failure. The busiest one cannot.
        """
        if window not in self._restarts:
            reset = self.vector(f"resets({self._witness}[{window}]) > 0")
            self._restarts[window] = [
                ({key: value for key, value in labels.items() if key not in _RUN_LABELS}, at)
                for labels, samples in (self._samples(self._witness, window) if reset else ())
                for (_, old), (at, new) in pairwise(samples)
                if new < old
            ]
        return self._restarts[window]

    def increase(self, series: str, since: float) -> Vector:
        """Exact, across restarts. PromQL's increase() extrapolates, and misses what a new process counted first."""
        whole = duration(self.now - since + _LOOKBACK_SECONDS)
        restarts = [(target, at) for target, at in self._restarted(whole) if at > since]
        if restarts or self.vector(f"resets({series}[{whole}]) > 0"):
            return [
                (labels, _rise(samples, since, {at for target, at in restarts if target.items() <= labels.items()}))
                for labels, samples in self._samples(series, whole)
            ]
        first = self.vector(f"last_over_time({series}[{duration(_LOOKBACK_SECONDS)}])", since)
        before = {_identity(labels): value for labels, value in first}
        last = self.vector(f"last_over_time({series}[{whole}])")
        return [(labels, max(0, value - before.get(_identity(labels), 0))) for labels, value in last]
