"""A run whose pieces are traces of their own, and reach several hosts.

Each host writes its pieces to the store. The one with the last piece follows the links to the others, and joins them as
one process would have. What nobody has joined by the time it is idle goes to whichever host takes it.
"""

import secrets
import time
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import msgspec

from evaltrace import _dialects
from evaltrace._conversations import BatchingStore, Change, Facts, name_of
from evaltrace._pipeline._parts import KEEP_SECONDS, as_row, as_span
from evaltrace._records import Span
from evaltrace.ingest import Chain, Piece, is_expected, links_of, replayed

_PIECE, _TAKEN = "piece", "taken"
_MAX_PIECES = 4000
_LOST = "some of its traces were not found in the store"

_Key = tuple[str | None, ...]


def _id(top: Span) -> str:
    return top.trace_id + top.span_id


def _ids(chain: Chain) -> list[str]:
    return [_id(piece.top) for piece in chain.pieces]


def _plain(piece: Piece) -> dict[str, Any]:
    def rows(spans: Iterable[Span]) -> list[Any]:
        return [as_row(span, whole=True) for span in spans]

    return {
        "at": time.time(),
        "top": as_row(_dialects.without_content(piece.top), whole=True),
        "models": rows(_dialects.without_content(span) for span, *_ in piece.models),
        "said": [said for _, *said in piece.models],
        "tools": rows(piece.tools),
        "others": rows(span for span in piece.others if _dialects.role(span) != "other"),
    }


def _piece(plain: dict[str, Any]) -> Piece:
    said = msgspec.convert(plain["said"], list[tuple[_dialects.Exchange, bool]])
    models = [(as_span(row), *one) for row, one in zip(plain["models"], said, strict=True)]
    return Piece(as_span(plain["top"]), models, *(list(map(as_span, plain[key])) for key in ("tools", "others")))


class Joins:
    """Methods that read raise StoreAway. `group` keeps apart deployments and features."""

    def __init__(self, store: BatchingStore, group: str) -> None:
        self._store, self._group = store, group

    def _entry(self, piece_id: str, put: Facts | None = None, **options: Any) -> Change:
        name = name_of(self._group, piece_id)
        return Change("pieces", name, put or {}, keep_seconds=KEEP_SECONDS, group=self._group, **options)

    def _list(self, key: Sequence[str | None], put: Facts | None = None, **options: Any) -> Change:
        return Change("links", name_of(self._group, *key), put or {}, keep_seconds=KEEP_SECONDS, **options)

    def write(self, piece: Piece) -> bool:
        """True if it may end a run, so that `ended` is to be asked."""
        links, piece_id = links_of(piece), _id(piece.top)
        changes = [self._entry(piece_id, {_PIECE: _plain(piece)}, read=False)]
        changes += (self._list(key, {piece_id: links.leads_to}, read=False) for key in links.listed)
        start = piece.top.start_ns
        changes += (self._list(key, {piece_id: (start, on)}, read=False) for key, on in links.asked.items() if on)
        self._store.apply(changes)
        return links.may_end

    def is_stray(self, piece: Piece) -> bool:
        """Of a lone tool's span: no run waits for it, and now none can take it."""
        keys = list(links_of(piece).asked)
        for key, facts in zip(keys, self._store.apply(list(map(self._list, keys))), strict=True):
            for start, calls in (facts or {}).values():
                if start <= piece.top.start_ns and any(is_expected(piece, key, call) for call in calls):
                    return False
        return self._take([piece])

    def ended(self, piece: Piece, *, in_any_state: bool) -> list[Span] | None:
        """The spans of the run that this piece ends, if any. None: earlier pieces may yet come, so ask again."""
        chain, _, lost = self._chain_of(piece)
        if chain is None or not chain.has_ended:
            return []
        if (lost or chain.lacks_its_start) and not in_any_state:
            return None
        return self._spans(chain, lost)

    def overdue(self, idle_seconds: float) -> Iterator[tuple[list[Span], bool]]:
        """The runs that waited in vain, and whether their spans are new. Those of a stray call have been exported."""
        left = [facts[_PIECE] for facts in self._store.take_idle("pieces", self._group, idle_seconds) if _open(facts)]
        pieces = list(map(_piece, left))
        # A later piece may be keeping the run alive.
        kept = zip(pieces, left, strict=True)
        self._store.apply([self._entry(_id(piece.top), {_PIECE: plain}, read=False) for piece, plain in kept])
        for piece in sorted(pieces, key=lambda piece: piece.is_a_call):
            chain, written, lost = self._chain_of(piece)
            if chain and (chain.has_ended or time.time() - written >= idle_seconds):
                yield self._spans(chain, lost) or [], True
            elif not (chain or self._is_awaited(piece)) and self._take([piece]) and piece.is_a_call:
                yield [piece.top, *piece.others, *piece.tools], False

    def _is_awaited(self, piece: Piece) -> bool:
        """A tool's span leads nowhere, so its run is found through the call that asked for it."""
        if not piece.is_a_call:
            return False
        lists = self._store.apply(list(map(self._list, links_of(piece).asked)))
        askers = self._store.apply([self._entry(one) for facts in lists for one in facts or ()])
        earlier = (_piece(facts[_PIECE]) for facts in askers if facts and _open(facts))
        chains = (self._chain_of(one)[0] for one in earlier if one.top.start_ns <= piece.top.start_ns)
        return any(chain and _id(piece.top) in _ids(chain) for chain in chains)

    def _chain_of(self, piece: Piece) -> tuple[Chain | None, float, bool]:
        """With when its latest piece was written, and whether some piece that may belong to it is gone."""
        own, found = _id(piece.top), self._linked(piece)
        entries = dict(zip(found, self._store.apply(list(map(self._entry, found))), strict=True))
        taken = {one for facts in entries.values() for one in (facts or {}).get(_TAKEN, ())}
        plain = {one: facts[_PIECE] for one, facts in entries.items() if facts and _open(facts) and one not in taken}
        if own in taken:
            return None, 0, False
        pieces = {one: _piece(kept) for one, kept in plain.items()} | {own: piece}
        chain = next((one for one in replayed(pieces.values()) if own in _ids(one)), None)
        if chain is None:
            return None, 0, False
        written = max((plain[one]["at"] for one in _ids(chain) if one in plain), default=0)
        gone = (one for one, is_tool in found.items() if not (is_tool or one in pieces or one in taken))
        return chain, written, len(found) > _MAX_PIECES or any(gone)

    def _linked(self, piece: Piece) -> dict[str, bool]:
        """The ids of the pieces that it leads to, each with whether it is a lone tool's."""
        found, seen, keys = {_id(piece.top): False}, set[_Key](), set(links_of(piece).leads_to)
        while keys and len(found) <= _MAX_PIECES:
            seen |= keys
            listed = {
                one: on for facts in self._store.apply(list(map(self._list, keys))) for one, on in (facts or {}).items()
            }
            found |= {one: not leads_to for one, leads_to in listed.items()}
            keys = {tuple(key) for leads_to in listed.values() for key in leads_to} - seen
        return found

    def _spans(self, chain: Chain, lost: bool) -> list[Span] | None:
        return chain.spans(ended=chain.has_ended, lost=_LOST if lost else None) if self._take(chain.pieces) else None

    def _take(self, pieces: Sequence[Piece]) -> bool:
        """Of hosts that race for a run, the one that marks its first piece has it."""
        ids = [_id(piece.top) for piece in pieces]
        mark = [secrets.token_hex(8), *ids]
        (first,) = self._store.apply([self._entry(ids[0], {_TAKEN: mark})])
        if not first or first[_TAKEN] != mark:
            return False
        changes = [self._entry(one, {_TAKEN: [one]}, drop=(_PIECE,), read=False) for one in ids]
        for piece_id, links in zip(ids, map(links_of, pieces), strict=True):
            changes += (self._list(key, drop=(piece_id,), read=False) for key in (*links.listed, *links.asked))
        self._store.apply(changes)
        self._store.send()
        return True


def _open(facts: Facts) -> bool:
    return _PIECE in facts and _TAKEN not in facts
