"""What the SDK must know of frameworks while their spans are still open."""

from typing import Any

from evaltrace import _names
from evaltrace._dialects._dialect import Dialect
from evaltrace._dialects._lookup import OPERATIONS
from evaltrace._dialects._stacks import DIALECTS
from evaltrace._dialects._tables import claiming, matcher, merged

CONTEXT_TYPES = frozenset(merged("contexts"))

_RUN_OPERATIONS = tuple(str(name) for name, role in OPERATIONS.items() if role == "agent")
_RUN_KINDS = {_names.OPERATION: _RUN_OPERATIONS} | {
    dialect.kind_key: tuple(kind for kind, role in dialect.kinds.items() if role in ("agent", "chain"))
    for dialect in DIALECTS
    if dialect.kind_key
}
_is_run_name = matcher((*merged("agent_names", "live_names"), *(f"{name}*" for name in _RUN_OPERATIONS)))
_CURRENT_SPANS = tuple({dialect.current_span for dialect in DIALECTS} - {Dialect().current_span})


def may_be_a_run(span: Any) -> bool:
    """Judged as an SDK span starts."""
    if _is_run_name(span.name):
        return True
    scope = span.instrumentation_scope
    if scope and any(dialect.kind_is_late for dialect in claiming(scope.name)):
        return True
    attributes = span.attributes
    return bool(attributes) and any(attributes.get(key) in kinds for key, kinds in _RUN_KINDS.items())


def detached_span() -> Any:
    """The span that this code is in, from an instrumentor that keeps its spans out of the context."""
    for current_span in _CURRENT_SPANS:
        if span := current_span():
            return span
    return None
