"""When an outcome's run began, as a few label values.

An app behind a controller does not know the stage, and feedback comes hours late. But an outcome of age `a` that is
counted later than `a` after a stage began is surely that stage's. Likewise it is its user's first in the stage if it is
counted before the stage is as old as that user's previous conversation.
"""

import math

UNKNOWN = "unknown"  # The age of feedback on a run that is not on record.
NO_USER, NEW_USER = "no_user", "new_user"
_PROMPT_SECONDS = 16  # About a scrape interval, which no query can see within.
_MAX_POWER = 22  # 48 days.


def age_label(seconds: float) -> str:
    """Rounded up."""
    return "0" if seconds <= _PROMPT_SECONDS else str(2 ** min(math.ceil(math.log2(seconds)), _MAX_POWER))


def previous_label(seconds: float) -> str:
    """Rounded down, and more coarsely, since each value multiplies the series."""
    return "0" if seconds < _PROMPT_SECONDS else str(4 ** (min(int(math.log2(seconds)), _MAX_POWER) // 2))


def counted_between(age: str, previous: str, *, by_user: bool, feedback_delay: float) -> tuple[float, float]:
    """The seconds after a stage began between which a series' increases belong to it."""
    first = float(age) if age.isdecimal() else feedback_delay
    return first, float(previous) if by_user and previous.isdecimal() else math.inf
