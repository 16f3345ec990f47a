"""The dialects' records, merged once into what a lookup needs."""

import fnmatch
import functools
import re
from collections.abc import Callable

from evaltrace._dialects._dialect import Dialect, Keys
from evaltrace._dialects._stacks import DIALECTS
from evaltrace._records import Span


def merged(*fields: str) -> Keys:
    """These fields of every dialect, in the order of the list."""
    return tuple(dict.fromkeys(key for dialect in DIALECTS for field in fields for key in getattr(dialect, field)))


@functools.lru_cache(256)
def matcher(patterns: Keys) -> Callable[[str], object]:
    return re.compile("|".join(map(fnmatch.translate, patterns)) or "(?!)").match


KIND_KEYS = tuple(dialect.kind_key for dialect in DIALECTS if dialect.kind_key)
_MARKS = frozenset((*merged("marks"), *KIND_KEYS))


@functools.lru_cache(1024)
def claiming(scope: str, marks: frozenset[str] = frozenset()) -> tuple[Dialect, ...]:
    return tuple(
        dialect
        for dialect in DIALECTS
        if dialect.kind_key in marks or not marks.isdisjoint(dialect.marks) or matcher(dialect.scopes)(scope)
    )


def dialects_of(span: Span) -> tuple[Dialect, ...]:
    """Those that have something of their own to say about this span. For most spans there are none."""
    attributes = span.attributes
    if len(attributes) > len(_MARKS):
        return claiming(span.scope.name, frozenset(attributes.keys() & _MARKS))
    if _MARKS.isdisjoint(attributes):
        return claiming(span.scope.name)
    return claiming(span.scope.name, _MARKS.intersection(attributes))
