"""What the decorators read. Importing this imports nothing else, so an app that never configures us pays nothing."""

from collections.abc import Callable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from evaltrace._pipeline import Engine
    from evaltrace.sdk._runtime import Runtime

runtime: "Runtime | None" = None
on_configure: "list[Callable[[Engine], object]]" = []


def current_runtime() -> "Runtime | None":
    return runtime
