"""The lock around all counting, and what a fork does to it."""

import os
import threading
import weakref
from typing import Protocol

from evaltrace import _diagnostics


class Forkable(Protocol):
    def before_fork(self) -> None: ...
    def after_fork(self) -> None: ...


# Held across a fork: SQLite must not be carried into a child in mid-transaction. A child gets a new one, so never
# import it by name.
lock = threading.RLock()
_watched: "weakref.WeakSet[Forkable]" = weakref.WeakSet()


def watch(one: Forkable) -> None:
    with lock:
        _watched.add(one)


def _before_fork() -> None:
    lock.acquire()
    for one in _watched:
        one.before_fork()


def _in_child() -> None:
    global lock
    lock = threading.RLock()
    for one in list(_watched):
        try:
            one.after_fork()
        except Exception as error:
            _diagnostics.fault("restarting the metrics after a fork", error)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=lambda: lock.release(), after_in_child=_in_child)
