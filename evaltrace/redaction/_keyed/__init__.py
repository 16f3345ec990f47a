"""Values that are secret because of their key, label or column."""

from evaltrace.redaction._keyed._fields import Fields
from evaltrace.redaction._keyed._rows import header_of

__all__ = ["Fields", "header_of"]
