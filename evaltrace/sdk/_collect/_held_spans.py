"""What is worked out from the spans that an open run holds."""

from collections.abc import Sequence

from msgspec.structs import replace

from evaltrace import _dialects, _names
from evaltrace._content import encoded_size
from evaltrace._dialects import role
from evaltrace._records import Log, Record, Span
from evaltrace.sdk._collect._open_run import OpenRun

_SPAN_BYTES = 800


def with_labels(group: OpenRun, records: list[Record]) -> list[Record]:
    root, labelled = f"{group.root_id:016x}", list(records)
    for index, span in enumerate(records):
        if not isinstance(span, Span):
            continue
        added = {}
        if span.span_id == root:
            added = group.attributes | {key: list(ids) for key, ids in group.ids.copy().items()}
        if group.lost and (span.span_id == root or role(span) == "agent"):
            added[_names.INCOMPLETE] = group.lost
        if added or (span.span_id == root and group.events):
            events = (*span.events, *group.events) if span.span_id == root else span.events
            labelled[index] = replace(span, attributes=span.attributes | added, events=events)
    return labelled


def to_grade(span: Span, logs: Sequence[Log]) -> Span:
    own = [log for log in logs if log.span_id == span.span_id]
    return _dialects.condensed(span, own) if role(span) == "model" else span


def weight(record: Record) -> int:
    return _SPAN_BYTES + encoded_size([record.attributes, record.events if isinstance(record, Span) else record.body])


def called_out(group: OpenRun, records: Sequence[Record]) -> bool:
    """A model's provider runs no steps of ours, so a request to it does not count."""
    if not group.called_out:
        return False
    spans = [one for one in records if type(one) is Span]
    models = {span.span_id for span in spans if role(span) == "model"}
    models |= {span.span_id for span in spans if span.parent_id in models}
    return any(f"{span_id:016x}" not in models for span_id in group.called_out.copy())
