"""Choosing the store."""

import os
from typing import TYPE_CHECKING

from evaltrace._errors import InputError

if TYPE_CHECKING:
    from evaltrace._conversations._valkey import ValkeyStore


def shared_store(url: str | None, doubt_seconds: float) -> "ValkeyStore | None":
    """None without a URL or `EVALTRACE_STORE`. It connects at first use, so an app starts while its store is away."""
    if not (url := os.environ.get("EVALTRACE_STORE") if url is None else url):
        return None
    if not (secret := os.environ.get("EVALTRACE_DIGEST_KEY")):
        fix = "Give every process of the fleet the same one, such as from: openssl rand -hex 32"
        raise InputError("a store needs EVALTRACE_DIGEST_KEY, from which its encryption key is made.", fix)
    try:
        from evaltrace._conversations._valkey import ValkeyStore
    except ImportError:
        raise InputError(
            "a store needs the extra `fleet`.", 'Install evaltrace with it: pip install ".[fleet]"'
        ) from None
    return ValkeyStore(str(url), os.fsencode(secret), doubt_seconds)
