"""What can be said of a platform's trace only once all of its spans have been read."""

from msgspec.structs import replace

from evaltrace import _dialects
from evaltrace import _names as names
from evaltrace._content import strings
from evaltrace._records import Record, Span
from evaltrace.ingest._formats._spans._genai import CHILDREN, UNREAD, is_exported, rooted


def _gap(spans: list[Span]) -> str | None:
    ids = {span.span_id for span in spans}
    for span in spans:
        if UNREAD in span.attributes:
            kind = _dialects.kind_name(span.attributes[UNREAD])
            return f"the trace has a span of the kind {kind}, which may be a tool call and is not read"
        if not span.name and _dialects.role(span) == "tool" and not _dialects.tool_name(span):
            return "a tool call was exported without its name"
        if not ids.issuperset(strings(span.attributes.get(CHILDREN))):
            return "a span's children are not in the export"
    return None


def finished(records: list[Record]) -> list[Record]:
    if not is_exported(records[0]):
        return records
    records = rooted(records)
    gap = _gap([record for record in records if type(record) is Span])

    def finish(span: Span) -> Span:
        attributes = {key: value for key, value in span.attributes.items() if key not in (UNREAD, CHILDREN)}
        if gap and not span.parent_id:
            # Even with nothing known under it, this is a run that must not be passed over.
            is_chain = _dialects.role(span) in ("chain", "other")
            attributes |= {names.INCOMPLETE: gap} | ({names.OPERATION: "invoke_workflow"} if is_chain else {})
        return replace(span, attributes=attributes)

    return [finish(record) if type(record) is Span else record for record in records]
