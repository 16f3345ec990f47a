"""Where secrets are in text and in records. A finding holds a place and a detector, never the value."""

import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import msgspec

from evaltrace import _names
from evaltrace._content import MARKER
from evaltrace._records import Record, Span
from evaltrace.redaction import Filter, Hit, OverLimit, Scanner, merged

CHUNK_BYTES = 1 << 20
_OVERLAP = 16 << 10  # A secret up to this long is seen whole wherever a chunk ends.
MAX_LISTED = 1000
CONTENT = "content"  # Not a detector: a prompt, argument or result under `content: none`.
_UNSEARCHED = ("too_large", "too_deep", "filter_error")
_OTLP_VALUE = re.compile(rb'\{\s*"(?:string|bool|int|double|array|kvlist|bytes)Value":\s*("\[REDACTED:[\w:/.+-]+\]")?')


class SecretFinding(NamedTuple):
    source: str
    place: str
    detector: str


class SecretFindings:
    """Counts them all, and lists the first."""

    def __init__(self) -> None:
        self.listed: Counter[SecretFinding] = Counter()
        self.by_detector: Counter[str] = Counter()
        self.kinds: defaultdict[str, set[str]] = defaultdict(set)  # By source.
        self.unsearched: list[str] = []

    def add(self, source: str, found: Iterable[tuple[str, str]]) -> None:
        for place, detector in found:
            if detector in _UNSEARCHED:
                self.skip(f"{source}: {place}: {detector.replace('_', ' ')}")
                continue
            self.by_detector[detector] += 1
            self.kinds[source].add(detector)
            if (finding := SecretFinding(source, place, detector)) in self.listed or len(self.listed) < MAX_LISTED:
                self.listed[finding] += 1

    def add_new(self, source: str, found: Iterable[tuple[str, str]]) -> None:
        """For a second search of one source, which must not count a secret again."""
        known = self.kinds[source].copy()
        self.add(source, (hit for hit in found if hit[1] not in known))

    def add_values(self, source: str, kinds: Iterable[str]) -> None:
        self.add_new(source, (("a value that the run saw", kind) for kind in sorted(kinds)))

    def skip(self, why: str) -> None:
        if len(self.unsearched) < MAX_LISTED and why not in self.unsearched:
            self.unsearched.append(why)

    def as_json(self) -> list[dict[str, Any]]:
        return [finding._asdict() | {"count": count} for finding, count in self.listed.items()]


def _windows(chunks: Iterable[bytes]) -> Iterator[tuple[bytes, int, int]]:
    """Overlapping windows, each with the bounds of the part that no other answers for."""
    data, start = b"", 0
    for chunk in chunks:
        data += chunk
        if len(data) - start >= CHUNK_BYTES:
            yield data, start, len(data) - _OVERLAP
            data, start = data[-2 * _OVERLAP :], _OVERLAP
    yield data, start, len(data)


def _is_settled(hit: Hit, read_as_spans: bool) -> bool:
    """An attribute in OTLP JSON looks like a key and its value, though it may hold a marker or be a convention's."""
    wrapped = _OTLP_VALUE.match(hit.field_value or b"")
    return wrapped is not None and (read_as_spans or wrapped[1] is not None)


def in_bytes(chunks: Iterable[bytes], scanner: Scanner, *, read_as_spans: bool = False) -> Iterator[tuple[str, str]]:
    """Text or not, of any length, in bounded memory."""
    line = 1
    for data, start, stop in _windows(chunks):
        try:
            found = (hit for hit in scanner.scan(data) if not _is_settled(hit, read_as_spans))
            hits = [hit for hit in merged(found) if start <= hit.start < stop]
        except OverLimit as limit:
            hits = []
            yield f"line {line}", limit.args[0]
        for hit in hits:
            line += data.count(b"\n", start, hit.start)
            start = hit.start
            yield f"line {line}", hit.detector
        line += data.count(b"\n", start, stop)


def _markers(value: Any) -> Counter[str]:
    return Counter(part.partition("]")[0].partition(":")[0] for part in str(value).split(MARKER)[1:])


def _differences(raw: Any, clean: Any, path: str) -> Iterator[tuple[str, str]]:
    """Places are named from the clean side, since a key can itself be the secret."""
    if raw is clean:
        return
    if isinstance(raw, msgspec.Struct):
        for name in raw.__struct_fields__:
            yield from _differences(getattr(raw, name), getattr(clean, name), f"{path} {name.replace('_', ' ')}")
    elif isinstance(raw, tuple) and raw and isinstance(raw[0], msgspec.Struct):
        for old, new in zip(raw, clean, strict=False):
            yield from _differences(old, new, f"{path} {getattr(new, 'name', '')}".rstrip())
    elif isinstance(raw, dict) and isinstance(clean, dict):
        renamed = [key for key in clean if key not in raw and key != _names.CONTENT_MISSING]
        yield from ((f"{path} (a key)", detector) for key in renamed for detector in _markers({key: clean[key]}))
        for key in raw.keys() & clean.keys() - {_names.CONTENT_MISSING}:
            yield from _differences(raw[key], clean[key], f"{path} {key}")
        if len(raw.keys() - clean.keys()) > len(renamed):
            yield path, CONTENT
    elif raw != clean:
        found = list((_markers(clean) - _markers(raw)).elements())
        yield from ((path, detector) for detector in found or [CONTENT if clean is None else "a secret"])


def in_records(records: Sequence[Record], redactor: Filter) -> Iterator[tuple[str, str]]:
    """Whatever the filter would still change has not been through it."""
    by_trace = sorted(records, key=lambda record: record.trace_id)
    for _, group in itertools.groupby(by_trace, key=lambda record: record.trace_id):
        trace = list(group)
        for raw, clean in zip(trace, redactor.records(trace), strict=True):
            yield from _differences(raw, clean, f'span "{clean.name}":' if isinstance(clean, Span) else "log record:")
