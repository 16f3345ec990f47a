"""A trace whose spans reach several hosts. Each writes its part to the store, and the one with the root grades it."""

import secrets
from collections.abc import Sequence
from typing import Any

import msgspec
from msgspec.structs import replace

from evaltrace import _dialects, _names
from evaltrace._conversations import Change, Facts, name_of
from evaltrace._records import Event, Log, Record, Resource, Scope, Span
from evaltrace.ingest import Trace, lost_parent

_PART, _TAKEN = "part:", "taken:"
KEEP_SECONDS = 2 * 3600
_REMOTENESS_KNOWN = 0x100


def as_row(span: Span, *, whole: bool = False) -> list[Any]:
    """`whole`: spans that are exported will be made from it, so they need all of its resource."""
    events = [(event.name, event.time_ns, event.attributes) for event in span.events]
    labels = {key: value for key, value in span.resource.attributes.items() if whole or key.startswith("evaltrace.")}
    return [
        span.trace_id, span.span_id, span.parent_id, span.name, span.start_ns, span.end_ns, span.attributes,
        span.status, span.status_message, events, span.kind, span.flags, labels, span.scope.name,
    ]  # fmt: skip


def as_span(row: list[Any]) -> Span:
    *fields, events, kind, flags, labels, scope = row
    span = replace(Span(*fields), events=tuple(Event(*event) for event in events), kind=kind, flags=flags)
    return _dialects.decoded(replace(span, resource=Resource(labels), scope=Scope(scope)))


def _light(span: Span, logs: Sequence[Log], keeps_content: bool) -> Span:
    role = _dialects.role(span)
    if role == "model":
        return _dialects.condensed(span, [log for log in logs if log.span_id == span.span_id])
    if role == "other" and not _dialects.team(span):
        return replace(
            span, attributes={k: v for k, v in span.attributes.items() if k.startswith("evaltrace.")}, events=()
        )
    if keeps_content or role != "tool":
        return span
    bare = _dialects.without_content(span)
    return replace(bare, attributes=bare.attributes | {_names.CONTENT_MISSING: True})


def _outline(span: Span) -> Span:
    """Enough for another host to see that its spans belong to a run that is graded here."""
    attributes = {_names.OPERATION: "invoke_agent"} if _dialects.role(span) in ("agent", "chain") else {}
    return Span(
        span.trace_id, span.span_id, span.parent_id, "", span.start_ns, span.end_ns, attributes, flags=span.flags
    )


class Parts:
    """`group` keeps apart deployments that share a store and see the same traces."""

    def __init__(self, group: str, nodes: frozenset[str], *, keeps_content: bool) -> None:
        self.group, self._nodes, self._keeps_content = group, nodes, keeps_content

    def _change(self, trace_id: str, put: Facts | None = None) -> Change:
        name = name_of(self.group, trace_id)
        return Change("parts", name, put or {}, read=put is None, keep_seconds=KEEP_SECONDS, group=self.group)

    def reading(self, trace_id: str) -> Change:
        return self._change(trace_id)

    def writing(self, records: Sequence[Record]) -> Change:
        """The spans must be annotated."""
        spans, logs = [one for one in records if type(one) is Span], [one for one in records if type(one) is Log]
        ids = {"", *(span.span_id for span in spans)}
        if all(span.parent_id in ids for span in spans) and any(_dialects.role(span) == "agent" for span in spans):
            parents = {span.parent_id for span in spans}
            kept = [_outline(span) for span in spans if span.span_id in parents or span.kind != 1]
        else:
            kept = [_light(span, logs, self._keeps_content) for span in spans]
        return self._change(spans[0].trace_id, {_PART + secrets.token_hex(6): list(map(as_row, kept))})

    def taking(self, spans: Sequence[Span]) -> Change:
        return self._change(spans[0].trace_id, {_TAKEN + secrets.token_hex(6): [span.span_id for span in spans]})

    @staticmethod
    def read(facts: Facts) -> tuple[dict[str, Span], set[str]]:
        """The spans by id, and the ids of those that have been graded."""
        spans = (as_span(row) for field, rows in facts.items() if field.startswith(_PART) for row in rows)
        taken = (msgspec.convert(ids, list[str]) for field, ids in facts.items() if field.startswith(_TAKEN))
        return {span.span_id: span for span in spans}, {one for ids in taken for one in ids}

    def under(self, own: Sequence[Span], others: dict[str, Span], taken: set[str]) -> list[Span]:
        """What other hosts saw below these spans."""
        ids = {span.span_id for span in own}
        trace = Trace([*own, *(span for span in others.values() if span.span_id not in ids | taken)], self._nodes)
        return [
            span for top in trace.tops if top.span_id in ids for span in trace.under(top) if span.span_id not in ids
        ]

    def owned(self, own: Sequence[Span], others: dict[str, Span], taken: set[str]) -> list[Span]:
        """The spans, from any host, of the runs that are this host's to grade: those whose root it has."""
        ids = {span.span_id for span in own}
        trace = Trace([*own, *(span for span in others.values() if span.span_id not in ids)], self._nodes)
        trees = [tree.spans for tree in trace.trees() if not tree.stray]
        top_of = {span.span_id: top for top in trace.tops for span in trace.under(top)}
        found = []
        for members in (*trees, *trace.loose):
            root = members[0]
            top = top_of.get(root.span_id, root)
            # Where a span does not say whether its parent is remote, an agent's is taken to be.
            is_top = not lost_parent(top) or (top is root and members in trees and not top.flags & _REMOTENESS_KNOWN)
            if is_top and root.span_id in ids and root.span_id not in taken:
                found += members
        return found
