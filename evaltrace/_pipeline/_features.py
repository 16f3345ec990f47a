"""Several contracts in one process: which spans are whose, and the filter for those that are nobody's."""

import functools
from collections.abc import Sequence
from typing import Any

from evaltrace import _names
from evaltrace._content import optional_text
from evaltrace._errors import ContractError
from evaltrace._records import Record, Span
from evaltrace.contract import Contract
from evaltrace.redaction import Policy

_LOOSENING = ("allow", "allow_patterns", "disable", "keep_keys")


def check_distinct(contracts: Sequence[Contract]) -> None:
    seen: dict[str, Contract] = {}
    for contract in contracts:
        if (first := seen.setdefault(contract.feature, contract)) is not contract:
            cause = f'the feature "{contract.feature}" is also that of {first.file}.'
            raise ContractError(cause, "Give each contract a name of its own.", contract.file, contract.line("feature"))


def _stricter(a: Policy, b: Policy) -> Policy:
    joined: dict[str, Any] = {}
    for name, field in Policy.model_fields.items():
        ours, theirs = getattr(a, name), getattr(b, name)
        if name in _LOOSENING:
            joined[name] = tuple(one for one in ours if one in theirs)
        elif isinstance(ours, tuple):
            joined[name] = tuple(dict.fromkeys(ours + theirs))
        elif isinstance(ours, dict):
            joined[name] = ours | {
                key if ours.get(key, item) == item else f"{key}_2": item for key, item in theirs.items()
            }
        elif ours != theirs:
            joined[name] = min(ours, theirs) if name == "content_sample" else field.default
    return a.model_copy(update=joined)


def strictest(contracts: Sequence[Contract]) -> Policy:
    """It removes whatever any of them would."""
    return functools.reduce(_stricter, (contract.redaction for contract in contracts))


def _stamp(span: Span) -> str | None:
    return optional_text(span.attributes.get(_names.FEATURE) or span.resource.attributes.get(_names.FEATURE))


def by_feature(records: Sequence[Record], sent: Sequence[Span]) -> dict[str | None, tuple[list[Record], list[Span]]]:
    """A span is of the feature that it, or the nearest span above it, is stamped with."""
    spans = {span.span_id: span for span in (*sent, *records) if type(span) is Span}
    features = {span_id: feature for span_id, span in spans.items() if (feature := _stamp(span))}
    if not features:
        return {None: (list(records), list(sent))}
    if len(named := set(features.values())) == 1 and len(features) == 1 and not spans[next(iter(features))].parent_id:
        return {named.pop(): (list(records), list(sent))}  # Spans whose parent was lost belong with it too.

    def feature_of(span_id: str) -> str | None:
        path: dict[str, None] = {}
        while span_id not in features and span_id in spans and span_id not in path:
            path[span_id], span_id = None, spans[span_id].parent_id
        features.update(dict.fromkeys(path, features.get(span_id, "")))
        return features.get(span_id) or None

    found: dict[str | None, tuple[list[Record], list[Span]]] = {}
    for record in records:
        found.setdefault(feature_of(record.span_id), ([], []))[0].append(record)
    for span in sent:
        found.setdefault(feature_of(span.span_id), ([], []))[1].append(span)
    return found
