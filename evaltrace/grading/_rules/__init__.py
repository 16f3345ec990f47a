"""The kinds of rule. Each has its model in `contract`, under the same key."""

from evaltrace.grading._rules import (
    _answer,
    _approval,
    _budget,
    _declared,
    _effects,
    _guard,
    _limits,
    _order,
    _origin,
    _presence,
    _python,
    _retry,
    _schema,
    _sequence,
)

# `mutate` lists its operators in this order.
_LISTED = (
    _declared.DECLARED,
    _retry.RETRY,
    _approval.APPROVAL,
    _presence.NEVER,
    _presence.REQUIRE,
    _order.BEFORE,
    _order.AFTER,
    _sequence.SEQUENCE,
    _effects.IDEMPOTENT,
    _effects.RECOVERS,
    _answer.EVIDENCE,
    _answer.TERMINATES,
    _budget.BUDGET,
    _schema.SCHEMA,
    _answer.NO_SENSITIVE,
    _guard.GUARD,
    _origin.ORIGIN,
    _order.NEVER_AFTER,
    _limits.LIMIT,
    _limits.NO_LOOP,
    _python.PYTHON,
)
RULE_KINDS = {kind.key: kind for kind in _LISTED}
