"""HTTP's Retry-After header."""

import email.utils
import time


def retry_after_seconds(header: str | None) -> float | None:
    """Retry-After is a number of seconds, or a date."""
    text = (header or "").strip()
    try:
        if text.replace(".", "", 1).isdecimal():
            return float(text)
        date = email.utils.parsedate_tz(text)
        return max(email.utils.mktime_tz(date) - time.time(), 0) if date else None
    except (ValueError, OverflowError):
        return None
