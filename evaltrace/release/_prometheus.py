"""Reading Prometheus as it stood at one instant."""

import math
import os
import threading
import time
from collections.abc import Callable, Collection, Mapping
from itertools import pairwise
from typing import Any, Self
from urllib.parse import urlsplit

import requests

from evaltrace._errors import InputError
from evaltrace.monitors import duration, selector

TIMEOUT_SECONDS = 10
TOKEN_VARIABLE = "EVALTRACE_PROMETHEUS_TOKEN"
TENANT_VARIABLE = "EVALTRACE_PROMETHEUS_TENANT"
CONNECTIONS = 10  # What a session keeps open.
_LONGEST_GET = 2000  # Characters of a query. Proxies limit the length of an address.
_PART = "evaltrace_part"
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


def _narrowed(series: str, **labels: str | list[str]) -> str:
    return f"{series[:-1]}, {selector('', **labels)[1:]}"


def _header(variable: str) -> str:
    value = os.environ.get(variable, "").strip()
    if not (value.isascii() and value.isprintable()):
        raise InputError("this is sent as a header.", "Make it one line of printable ASCII.", variable)
    return value


class _TokenSession(requests.Session):
    """Left to itself, requests puts a password from ~/.netrc in the token's place, also after a redirect."""

    def __init__(self, token: str) -> None:
        super().__init__()
        self.headers["Authorization"], self.auth = f"Bearer {token}", lambda request: request

    def rebuild_auth(self, prepared_request: requests.PreparedRequest, response: requests.Response) -> None:
        if self.should_strip_auth(response.url, prepared_request.url or ""):  # type: ignore[no-untyped-call,unused-ignore]
            prepared_request.headers.pop("Authorization", None)


class Prometheus:
    """Several threads may ask at once. `deadline` is by `time.monotonic()`."""

    def __init__(self, url: str, now: float, feature: str, deadline: float = math.inf) -> None:
        self.now, self._deadline = now, deadline
        self._witness = selector("evaltrace_runs_total", feature=feature, verdict="pass", status="ok")
        self._restarts: dict[float, list[tuple[Labels, float]]] = {}
        self._locks: dict[float, threading.Lock] = {}
        self._url = f"{checked_url(url)}/api/v1/query"
        token, tenant = _header(TOKEN_VARIABLE), _header(TENANT_VARIABLE)
        self._session = _TokenSession(token) if token else requests.Session()
        if tenant:
            self._session.headers["X-Scope-OrgID"] = tenant

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._session.close()

    def _ask(self, query: str, at: float, field: str) -> list[tuple[Labels, Any]]:
        form = {"query": query, "time": f"{at:.3f}"}
        seconds = min(TIMEOUT_SECONDS, self._deadline - time.monotonic())
        try:
            if seconds <= 0:
                raise requests.ReadTimeout
            if len(query) > _LONGEST_GET:
                response = self._session.post(self._url, data=form, timeout=seconds)
            else:
                response = self._session.get(self._url, params=form, timeout=seconds)
        except requests.ReadTimeout:
            raise Unavailable("Prometheus did not answer in time") from None
        except (requests.RequestException, ValueError) as error:
            raise Unavailable(f"Prometheus cannot be reached ({type(error).__name__})") from None
        if response.status_code == 401:
            raise Unavailable(f"Prometheus answered 401; check {TOKEN_VARIABLE}, and for Mimir {TENANT_VARIABLE}")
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

    def vectors(self, queries: Mapping[str, str]) -> dict[str, Vector]:
        """Several queries in one round trip."""
        tagged = (f'label_replace({query}, "{_PART}", "{name}", "", "")' for name, query in queries.items())
        found: dict[str, Vector] = {name: [] for name in queries}
        for labels, value in self.vector(" or ".join(tagged)) if queries else ():
            found.get(labels.pop(_PART, ""), []).append((labels, value))
        return found

    def samples(self, series: str, window: str) -> list[tuple[Labels, _Samples]]:
        found = self._ask(f"{series}[{window}]", self.now, "values")
        return [(labels, [(at, float(value)) for at, value in values]) for labels, values in found]

    def latest(self, series: str, since: float, after: float) -> str:
        """PromQL for the values as they stood `after` seconds after `since`."""
        ago = self.now - since - after
        offset = f" offset {duration(ago)}" if ago > 0 else ""
        return f"last_over_time({series}[{duration(after + _LOOKBACK_SECONDS)}]{offset})"

    def _whole(self, since: float) -> str:
        return duration(self.now - since + _LOOKBACK_SECONDS)

    def _raw(self, series: str, since: float, targets: Collection[Labels]) -> list[tuple[Labels, _Samples]]:
        """Only of those instances: every sample of a large fleet would take longer than a look may."""
        instances = sorted({labels.get("instance", "") for labels in targets})
        return self.samples(_narrowed(series, instance=instances), self._whole(since)) if instances else []

    def _restarted(self, since: float) -> list[tuple[Labels, float]]:
        """Each restart, as its target's labels and the time of the first scrape after it.

        A small counter can be back at its old value by that scrape, and would hide a failure. The busiest one cannot.
        """
        with self._locks.setdefault(since, threading.Lock()):
            if since not in self._restarts:
                reset = self.vector(f"resets({self._witness}[{self._whole(since)}]) > 0")
                self._restarts[since] = [
                    ({key: value for key, value in labels.items() if key not in _RUN_LABELS}, at)
                    for labels, samples in self._raw(self._witness, since, [labels for labels, _ in reset])
                    for (_, old), (at, new) in pairwise(samples)
                    if new < old and at > since
                ]
            return self._restarts[since]

    def increase(self, series: str, since: float) -> Vector:
        """Exact, across restarts. PromQL's increase() extrapolates, and misses what a new process counted first."""
        return self.increase_between(series, since, lambda _: (0, math.inf), ("", ""))

    def increase_between(
        self, series: str, since: float, between: Callable[[Labels], tuple[float, float]], by: tuple[str, str]
    ) -> Vector:
        """`between` gives each series' two ends, in seconds after `since`. Each depends on one label of `by`."""
        restarts, elapsed = self._restarted(since), self.now - since
        first, last = self.latest(series, since, 0), self.latest(series, since, elapsed)
        found = self.vectors({"first": first, "last": last, "reset": f"resets({series}[{self._whole(since)}]) > 0"})
        ends = {_identity(labels): [min(end, elapsed) for end in between(labels)] for labels, _ in found["last"]}
        inner = {
            (end, label, dict(identity).get(label, ""))
            for identity, pair in ends.items()
            for end, label in zip(pair, by, strict=True)
            if 0 < end < elapsed and pair[0] < pair[1]
        }
        asked = {str(n): one for n, one in enumerate(inner)}
        more = self.vectors(
            {
                n: self.latest(_narrowed(series, **{label: value}), since, end)
                for n, (end, label, value) in asked.items()
            }
        )
        stood = [(0, found["first"]), (elapsed, found["last"]), *((asked[n][0], more[n]) for n in asked)]
        values = {(_identity(labels), end): value for end, vector in stood for labels, value in vector}
        rises = {
            identity: max(0, values.get((identity, high), 0) - values.get((identity, low), 0)) if low < high else 0
            for identity, (low, high) in ends.items()
        }
        for labels, samples in self._raw(series, since, [labels for labels, _ in (*restarts, *found["reset"])]):
            low, high = between(labels)
            own = {at for target, at in restarts if target.items() <= labels.items()}
            rises[_identity(labels)] = _rise([one for one in samples if one[0] <= since + high], since + low, own)
        return [(dict(identity), rise) for identity, rise in rises.items()]
