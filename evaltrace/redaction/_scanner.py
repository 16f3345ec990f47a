"""Finding secrets in bytes, through layers of encoding, in time linear in their length."""

import bisect
import functools
import itertools
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from evaltrace._content import MARKER
from evaltrace.redaction import _decoding, _media, _own, _pseudonyms
from evaltrace.redaction._decoding import Unescaped
from evaltrace.redaction._gate import Gate
from evaltrace.redaction._hits import Hit, OverLimit, marker, merged, to_bytes, to_text
from evaltrace.redaction._keyed import Fields
from evaltrace.redaction._literals import literal_pattern
from evaltrace.redaction._memory import Memory
from evaltrace.redaction._policy import BUILT_IN, Policy, compile_pattern
from evaltrace.redaction._shapes import DETECTORS, OPTIONAL_DETECTORS, Detector

MAX_BYTES = 4 << 20
MAX_BYTES_WITH_MEDIA = 64 << 20
MAX_LAYERS = 10
_QUICK_LAYERS = 3
_REACH = 80
_MAX_WORK = 24  # Bytes searched for each byte given, over all layers.

Finder = Callable[[bytes], Iterable[Hit]]
_ESCAPED, _BASE64, _MEDIA, _FIRST_FINDER = range(4)  # The first places in the gate.
_MARKER = MARKER.encode()
_STAND_IN = marker(_media.NAME).encode()


class Scanner:
    def __init__(self, policy: Policy) -> None:
        self.fields = Fields(
            policy.fields, secrets="secret_field" not in policy.disable, phones="phone" not in policy.disable
        )
        self._allowed = frozenset(value.casefold() for value in policy.allow)
        self._allowed_patterns = [compile_pattern(pattern) for pattern in policy.allow_patterns]
        names = "|".join(map(re.escape, (*BUILT_IN, *policy.detector_names)))
        markers = rf"{re.escape(MARKER)}(?:(?:{names})(?:{_pseudonyms.DETAIL})?|{_media.NAME}{_media.DETAIL})\]"
        self.markers = re.compile(markers.encode())
        self._drops_media = policy.media == "drop"
        self._media = functools.cache(lambda: compile_pattern(_media.PATTERN, latin1=True))
        self._functions = [(name, own.load()) for name, own in policy.detectors.items()]

        gated: list[tuple[bytes, Finder]] = []
        if policy.literals:
            pattern = literal_pattern(policy.literals)
            gated.append((pattern, functools.partial(_matches, "literal", compile_pattern(pattern, latin1=True))))
        gated += [(gate, self._sparing_phones(find)) for gate, find in self.fields.finders]
        gated += [(d.gate.encode(), self._finder(d)) for d in DETECTORS if d.name not in policy.disable]
        gated += [(d.gate.encode(), self._finder(d)) for d in OPTIONAL_DETECTORS if d.name in policy.enable]
        cores = [core for literal in policy.literals for core in _decoding.base64_cores(to_bytes(literal))]
        base64_gate = b"|".join([_decoding.BASE64_TEXT, *cores])
        self._base64 = compile_pattern(base64_gate, latin1=True)
        self._short_literals = any(len(literal) < 12 or not literal.isascii() for literal in policy.literals)
        self._finders = [finder for _, finder in gated]
        self._signs = Gate([_decoding.ESCAPE, base64_gate, _media.GATE, *(gate for gate, _ in gated)], apart=True).signs
        self._field_gate = functools.cache(
            lambda: Gate([_decoding.ESCAPE, base64_gate, *(gate for gate, _ in self.fields.finders)])
        )

        # The policy's patterns mean characters, not bytes, so they cannot share the automaton.
        self._own = [(name, compile_pattern(to_bytes(pattern))) for name, pattern in policy.patterns.items()]
        self._own_gate = Gate(list(map(to_bytes, policy.patterns.values())), latin1=False) if self._own else None

    def allows(self, value: str) -> bool:
        return value.casefold() in self._allowed or any(p.fullmatch(to_bytes(value)) for p in self._allowed_patterns)

    def _unless_allowed(self, data: bytes, hits: Iterable[Hit]) -> Iterable[Hit]:
        if not (self._allowed or self._allowed_patterns):
            return hits
        return (hit for hit in hits if not self.allows(to_text(data[hit.start : hit.end])))

    def _sparing_phones(self, find: Finder) -> Finder:
        """`allow` spares no field, but a column of phone numbers is the phone detector's."""
        return lambda data: (
            hit for hit in find(data) if hit.detector != "phone" or not self.allows(to_text(data[hit.start : hit.end]))
        )

    def _finder(self, detector: Detector) -> Finder:
        name, check = detector.name, detector.check

        @functools.cache
        def compiled() -> tuple[Any, int]:
            return (pattern := compile_pattern(detector.pattern.encode(), latin1=True)), pattern.groups

        def find(data: bytes) -> Iterable[Hit]:
            pattern, group = compiled()
            matches = _near(detector.anchor, pattern, data) if detector.anchor else pattern.finditer(data)
            hits = [Hit(a, b, name) for match in matches for a, b in check(data, *match.span(group))]
            return self._unless_allowed(data, hits)

        return find

    def scan(self, data: bytes, memory: Memory | None = None) -> list[Hit]:
        """Every hit, in no order. Raises OverLimit where an answer would take too long."""
        if len(data) > MAX_BYTES_WITH_MEDIA:
            raise OverLimit("too_large")
        # The gate is slow on random bytes, so a long payload is taken out first.
        if len(data) > _media.LONG and _media.may_be_in(data) and (payloads := list(self._payloads(data))):
            return self._around(payloads, data, memory, 0, [_MAX_WORK * min(len(data), MAX_BYTES)])
        if len(data) > MAX_BYTES:
            raise OverLimit("too_large")
        if not ((signs := self._signs(data)) or memory or self._own_gate or self._functions):
            return []
        return self._scan(data, memory, 0, [_MAX_WORK * len(data) + 4096], signs)

    def may_hold_fields(self, text: str) -> bool:
        """A quick no, for content that is read only to learn its designated values."""
        data = to_bytes(text)
        if len(data) > _media.LONG and _media.may_be_in(data):
            return True
        for _ in range(_QUICK_LAYERS):
            if (signs := self._field_gate().signs(data)) != [_ESCAPED]:
                return bool(signs)
            data = Unescaped(data).data
        return True

    def _scan(
        self, data: bytes, memory: Memory | None, layer: int, budget: list[int], signs: list[int] | None = None
    ) -> list[Hit]:
        budget[0] -= len(data)
        if layer > MAX_LAYERS or budget[0] < 0:
            raise OverLimit("too_deep")
        if len(data) > MAX_BYTES:
            raise OverLimit("too_large")
        signs = self._signs(data) if signs is None else signs
        if _MEDIA in signs and (payloads := list(self._payloads(data))):
            return self._around(payloads, data, memory, layer, budget)
        hits = self._plain(data, signs)
        if memory:
            hits += memory.find(data)
        if _BASE64 in signs:
            hits += self._in_base64(data, memory, layer, budget)
        if _ESCAPED in signs and (view := Unescaped(data)).data != data:
            hits = _with_decoded(data, hits, view, self._scan(view.data, memory, layer + 1, budget))
        if hits and _MARKER in data:
            hits = self._outside_markers(data, hits)
        return hits

    def _payloads(self, data: bytes) -> Iterator[Hit]:
        # An SVG file is text, so one that is kept is searched.
        return (hit for hit in _media.in_text(self._media(), data) if self._drops_media or "/svg" not in hit.detail)

    def _around(
        self, payloads: list[Hit], data: bytes, memory: Memory | None, layer: int, budget: list[int]
    ) -> list[Hit]:
        """Searches the text as it would be with a marker for each payload."""
        parts = [
            data[a:b]
            for a, b in zip([0, *(p.end for p in payloads)], [*(p.start for p in payloads), None], strict=True)
        ]
        ends = list(itertools.accumulate(len(part) + len(_STAND_IN) for part in parts[:-1]))
        shifts = [0, *(payload.end - end for payload, end in zip(payloads, ends, strict=True))]
        hits = self._scan(_STAND_IN.join(parts), memory, layer + 1, budget)
        hits = [hit.moved(*(at + shifts[bisect.bisect_right(ends, at)] for at in (hit.start, hit.end))) for hit in hits]
        return hits + payloads if self._drops_media else hits

    def _plain(self, data: bytes, signs: list[int]) -> list[Hit]:
        """The hits in the bytes as they stand."""
        hits: list[Hit] = []
        for sign in signs:
            if sign >= _FIRST_FINDER:
                hits += self._finders[sign - _FIRST_FINDER](data)
        if self._own_gate:
            for sign in self._own_gate.signs(data):
                hits += self._unless_allowed(data, _matches(*self._own[sign], data))
        for name, function in self._functions:
            hits += self._unless_allowed(data, _own.hits(name, function, data))
        return hits

    def _in_base64(self, data: bytes, memory: Memory | None, layer: int, budget: list[int]) -> Iterator[Hit]:
        end = 0
        while match := self._base64.search(data, end):
            start, end = _decoding.base64_token(data, end, match.start())
            text = _decoding.base64_text(data[start:end], short_too=self._short_literals)
            for hit in self._scan(text, memory, layer + 1, budget):
                yield hit.moved(start, end)

    def _outside_markers(self, data: bytes, hits: list[Hit]) -> list[Hit]:
        """Filtering twice changes nothing, so that a second hop, or a scan of our output, finds it clean."""
        markers = [match.span() for match in self.markers.finditer(data)]
        return [
            hit
            for hit in hits
            if not ((index := bisect.bisect_left(markers, (hit.start + 1,))) and markers[index - 1][1] >= hit.end)
        ]


def _near(anchor: bytes, pattern: Any, data: bytes) -> Iterator[Any]:
    """Searches only around a byte that every match holds, which is quicker to find than the pattern."""
    end = 0
    while (at := data.find(anchor, end)) >= 0:
        found = pattern.search(data, max(end, at - _REACH), at + _REACH)
        if found is None or not at - _REACH < (span := found.span())[0] <= at < span[1] < at + _REACH:
            # Anchors may be crowded, or this match longer than the window: one pass over the rest stays linear.
            yield from pattern.finditer(data, end)
            return
        yield found
        end = span[1]


def _matches(name: str, pattern: Any, data: bytes) -> list[Hit]:
    return [Hit(start, end, name) for match in pattern.finditer(data) for start, end in [match.span()] if end > start]


def _with_decoded(data: bytes, hits: list[Hit], view: Unescaped, decoded: list[Hit]) -> list[Hit]:
    """Adds the hits in the decoded view to those in the bytes as they stand, never cutting an escape in two."""
    decoded = [hit.moved(*view.origin(hit.start, hit.end)) for hit in decoded]
    covered = merged(decoded)
    starts = [hit.start for hit in covered]
    kept = []
    for hit in hits:
        head, tail = view.escape_around(hit.start), view.escape_around(hit.end)
        if head:
            # In "\nada@example.com" the n is no part of the address; but "%4111…" may be a card after all.
            index = bisect.bisect_right(starts, head[1])
            if (index and covered[index - 1].end >= hit.end) or (
                hit.detector == "email" and data[head[0]] == ord("\\")
            ):
                continue
        kept.append(hit.moved(head[0] if head else hit.start, tail[1] if tail else hit.end))
    return kept + decoded
