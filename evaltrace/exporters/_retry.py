"""One attempt at sending, and when the next may be made."""

import random
import threading
import time

from evaltrace import _diagnostics
from evaltrace.exporters._base import Batch, Destination, Outcome, Refused, Retry

GIVE_UP_SECONDS = 300.0
FIRST_PAUSE_SECONDS, LONGEST_PAUSE_SECONDS = 0.25, 15.0


def is_overdue(batch: Batch) -> bool:
    return batch.made < time.monotonic() - GIVE_UP_SECONDS


class Backoff:
    """It never sleeps, since its caller has work to do in a pause. Those who wait on `changed` hear of each one."""

    def __init__(self, destination: Destination, changed: threading.Condition) -> None:
        self._destination = destination
        self.reset(changed)

    def reset(self, changed: threading.Condition) -> None:
        self._changed = changed
        self.failures = 0  # In a row.
        self.retry_at = self.asked_until = 0.0  # On the monotonic clock. The second is the backend's wish.

    def send(self, batch: Batch, deadline: float) -> Outcome:
        try:
            outcome = self._destination.send(batch, deadline - time.monotonic())
        except Exception as error:
            outcome = Refused(type(error).__name__, "exporter_error")
        if isinstance(outcome, Retry):
            self._back_off(outcome.after_seconds or 0)
            _diagnostics.warn("cannot export; will try again", to=self._destination.describe(), cause=outcome.cause)
        else:
            with self._changed:
                self.failures = 0
        return outcome

    def _back_off(self, asked_seconds: float) -> None:
        with self._changed:
            pause = min(FIRST_PAUSE_SECONDS * 2 ** min(self.failures, 10), LONGEST_PAUSE_SECONDS)
            self.failures += 1
            self.asked_until = time.monotonic() + min(asked_seconds, GIVE_UP_SECONDS)
            self.retry_at = max(self.asked_until, time.monotonic() + pause * random.uniform(0.8, 1.2))
            self._changed.notify_all()

    def hurry(self) -> None:
        """Ends a pause of our own choosing. One that the backend asked for is kept."""
        with self._changed:
            self.retry_at, self.failures = min(self.retry_at, self.asked_until), 0
            self._changed.notify_all()
