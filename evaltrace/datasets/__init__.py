"""Cases, exposure, judges, review and golden runs."""

from evaltrace.datasets._case import Case
from evaltrace.datasets._read import read_cases
from evaltrace.datasets._scores import exact_match, f1, pass_at_k, recall_at_k

__all__ = ["Case", "exact_match", "f1", "pass_at_k", "read_cases", "recall_at_k"]
