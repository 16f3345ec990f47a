"""Secrets that are known by their shape."""

from evaltrace.redaction._shapes._detector import Detector
from evaltrace.redaction._shapes._detectors import DETECTORS
from evaltrace.redaction._shapes._optional import OPTIONAL_DETECTORS
from evaltrace.redaction._shapes._phones import PHONE_WORDS

__all__ = ["DETECTORS", "OPTIONAL_DETECTORS", "PHONE_WORDS", "Detector"]
