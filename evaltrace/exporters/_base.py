"""What encoders, destinations and the outbox agree on."""

import abc
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

from msgspec import Struct

from evaltrace._errors import InputError
from evaltrace._records import Record, Resource, Scope, Span

Signal = Literal["traces", "logs"]
SIGNALS: tuple[Signal, ...] = ("traces", "logs")
GRPC_SERVICES = {
    "traces": "opentelemetry.proto.collector.trace.v1.TraceService",
    "logs": "opentelemetry.proto.collector.logs.v1.LogsService",
    "metrics": "opentelemetry.proto.collector.metrics.v1.MetricsService",
}

# Protobuf parsers refuse 100 nested messages, and each level of a map takes three.
MAX_DEPTH = 30


class Codec(Struct, frozen=True):
    """One wire format. A request holds records of one signal."""

    name: str
    item: Callable[[Record], bytes]
    request: Callable[[Sequence[Record], Sequence[bytes]], bytes]  # From records and their items.
    join: Callable[[Sequence[bytes]], bytes]
    cut: Callable[[Signal, bytes, int, int], bytes]  # The request, with only the records from start to stop.


class Batch(Struct, frozen=True):
    """One request's worth of records, as the bytes that will leave."""

    signal: Signal
    data: bytes
    count: int
    serial: int = 0  # Of the earliest `submit` that it holds records from.
    made: float = 0  # On the monotonic clock.
    records: Sequence[Record] = ()  # Only for a destination that cannot take bytes.


class Delivered(Struct, frozen=True):
    rejected: int = 0  # A partial success, which is never retried.


class Retry(Struct, frozen=True):
    cause: str
    after_seconds: float | None = None  # What the backend asked for.


class TooLarge(Struct, frozen=True):
    pass


class Refused(Struct, frozen=True):
    cause: str
    reason: str = "rejected"


Outcome = Delivered | Retry | TooLarge | Refused


class Destination(abc.ABC):
    """A place that takes batches. One thread sends to it at a time, and it may be used again after `close`."""

    codec: Codec
    signals: tuple[Signal, ...] = SIGNALS
    needs_records = False
    # Names the backend's folder in a spool. None: it has no outages to wait out.
    spool_key: str | None = None
    content: Literal["none"] | None = None  # None: as the contract says.

    @abc.abstractmethod
    def send(self, batch: Batch, timeout_seconds: float) -> Outcome:
        """Makes one attempt. An outcome's cause holds no content, header or credential."""

    @abc.abstractmethod
    def describe(self) -> str:
        """For people to read: no header, query or credential."""

    def after_fork(self) -> None:  # noqa: B027
        """Forgets what belongs to the parent process."""

    def close(self, *, final: bool) -> None:  # noqa: B027
        """Gives up connections. `final`: the process is about to end."""


def valid_content(content: object) -> None:
    if content not in (None, "none"):
        fix = 'Pass content="none", or leave it out and set `redaction.content` in the contract.'
        raise InputError(
            f'a destination can only be stricter than the contract, so its `content` cannot be "{content}".', fix
        )


def by_signal(records: Sequence[Record]) -> dict[Signal, list[Record]]:
    spans: list[Record] = [record for record in records if type(record) is Span]
    logs: list[Record] = [] if len(spans) == len(records) else [r for r in records if type(r) is not Span]
    return {signal: found for signal, found in zip(SIGNALS, (spans, logs), strict=True) if found}


def grouped(records: Sequence[Record], items: Sequence[bytes]) -> dict[Resource, dict[Scope, list[bytes]]]:
    groups: dict[Resource, dict[Scope, list[bytes]]] = {}
    resource = scope = None
    group: list[bytes] = []
    for record, item in zip(records, items, strict=True):
        if record.scope is not scope or record.resource is not resource:
            resource, scope = record.resource, record.scope
            group = groups.setdefault(resource, {}).setdefault(scope, [])
        group.append(item)
    return groups


def keep_range(
    resources: Any, scopes_of: Callable[[Any], Any], items_of: Callable[[Any], Any], start: int, stop: int
) -> None:
    """Deletes from a parsed request all records but those from `start` to `stop`, and the groups left empty."""
    seen = 0
    for resource in resources:
        for scope in scopes_of(resource):
            items = items_of(scope)
            count = len(items)
            del items[max(stop - seen, 0) :]
            del items[: max(start - seen, 0)]
            seen += count
        _delete_empty(scopes_of(resource), items_of)
    _delete_empty(resources, scopes_of)


def _delete_empty(groups: Any, members_of: Callable[[Any], Any]) -> None:
    for index in reversed(range(len(groups))):
        if not members_of(groups[index]):
            del groups[index]


def plain(value: Any, depth: int) -> Any:
    """The nearest value that OTLP can carry, of an exact built-in type. Members are left as they are."""
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, int):
        number = int(value)
        if -(1 << 63) <= number < 1 << 63:
            return number
        return str(number) if number.bit_length() < 2000 else hex(number)  # `str` refuses very long integers.
    if isinstance(value, float):
        return float(value)
    if isinstance(value, bytes | bytearray):
        return bytes(value)
    if depth >= MAX_DEPTH:
        return "[nested too deeply]"
    if isinstance(value, Mapping):
        return dict(value)
    # The filter has not seen inside any other type, so its text is not used.
    return list(value) if isinstance(value, list | tuple) else f"[{type(value).__name__}]"


def unsigned(number: int, bits: int) -> int:
    return min(max(int(number), 0), (1 << bits) - 1)
