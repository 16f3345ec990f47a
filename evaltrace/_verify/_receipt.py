"""What a receipt says of the build and the policy, and its signature."""

import hmac
import json
import os
import subprocess
from collections.abc import Iterable
from typing import Any
from urllib.parse import urlsplit

from evaltrace.redaction import Policy


def readable(policy: Policy) -> dict[str, Any]:
    """Literals and allowed values are counted, since they may themselves be secret."""
    return policy.model_dump(mode="json") | {"literals": len(policy.literals), "allow": len(policy.allow)}


def commit() -> str | None:
    """Of the working folder, with `-dirty` if a tracked file differs."""
    try:
        command = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
        return subprocess.run(command, capture_output=True, text=True, timeout=30, check=True).stdout.strip()
    except (OSError, subprocess.SubprocessError):
        return None


def real_destinations(described: Iterable[str], ours: Iterable[str]) -> list[str]:
    """Where the app sends when it is not being verified."""
    variables = (
        value
        for name, value in os.environ.items()
        if name.startswith("OTEL_EXPORTER_OTLP_") and name.endswith("ENDPOINT")
    )
    urls = (urlsplit(value if "//" in value else f"//{value}") for value in variables if value)
    named = [url._replace(netloc=url.netloc.rpartition("@")[2], query="").geturl() for url in urls]
    return sorted({*named, *(one for one in described if not any(address in one for address in ours))})


def signed(receipt: dict[str, Any], key: bytes) -> dict[str, Any]:
    text = json.dumps(receipt, sort_keys=True, separators=(",", ":"))
    return receipt | {"signature": f"hmac-sha256:{hmac.digest(key, text.encode(), 'sha256').hex()}"}
