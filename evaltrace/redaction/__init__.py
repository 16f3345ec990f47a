"""The filter in front of every destination. It can be used alone."""

from evaltrace.redaction._filter import Filter
from evaltrace.redaction._hits import Hit, OverLimit, marker, merged
from evaltrace.redaction._logging import LoggingFilter, default_filter, structlog_processor, use_by_default
from evaltrace.redaction._memory import Memory
from evaltrace.redaction._policy import BUILT_IN, Pattern, Policy, compile_pattern, valid_pattern
from evaltrace.redaction._scanner import Scanner
from evaltrace.redaction._values import Cut

__all__ = ["Filter", "LoggingFilter", "Policy", "structlog_processor"]
