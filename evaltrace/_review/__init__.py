"""Review by people: the queue, its page, and golden runs."""

from typing import TYPE_CHECKING

from evaltrace._lazy import lazy_names

if TYPE_CHECKING:
    from evaltrace._review._golden import Refused, Request, find_run, promote
    from evaltrace._review._golden_store import CheckedGolden, describe, verify
    from evaltrace._review._page import serve
    from evaltrace._review._queue import default_store, enqueue, progress, publish
    from evaltrace._review._store import Store
else:
    __getattr__ = lazy_names(
        __name__,
        {
            "_golden": "Refused Request find_run promote",
            "_golden_store": "CheckedGolden describe verify",
            "_page": "serve",
            "_queue": "default_store enqueue progress publish",
            "_store": "Store",
        },
    )
