"""The results of `evaltrace scan` and `evaltrace verify`, for a person."""

from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

from evaltrace._text import plural

ALWAYS_UNCHECKED = (
    "inputs and paths through the app that this run did not take",
    "the app's answers to its own clients, and what native code writes or sends by itself",
)
_SHOWN = 50
_NAMES = {"otlp": "OTLP", "files": "files"}


def _findings(findings: list[dict[str, Any]]) -> Iterator[str]:
    for finding in findings[:_SHOWN]:
        times = f" ({finding['count']} times)" if finding["count"] > 1 else ""
        yield f"  {finding['detector']:<13} {finding['source']}, {finding['place']}{times}"
    if len(findings) > _SHOWN:
        yield "  ... and more; --json lists up to 1,000 places."


def scan_report(result: dict[str, Any]) -> Iterator[str]:
    yield from _findings(result["findings"])
    yield from (f"  not searched  {why}" for why in result["unsearched"])
    kinds = ", ".join(f"{count:,} {name}" for name, count in Counter(result["by_detector"]).most_common())
    found = f"found {kinds}" if kinds else "found nothing" if result["bytes"] else "there was nothing to search"
    yield f"{result['verdict'].upper()}: {found} in {plural(result['files'], 'file')}, {result['bytes']:,} bytes."


def receipt_report(receipt: dict[str, Any], path: str) -> Iterator[str]:
    searched = ", ".join(f"{_NAMES.get(name, name)} {size:,}" for name, size in receipt["bytes"].items())
    yield f"Arrived      {receipt['records']:,} (spans and log records)"
    yield f"Searched     {searched} (bytes)"
    yield f"Markers in   {receipt['markers_in']:,}, and {plural(receipt['designated_values'], 'designated value')}"
    yield f"Secrets out  {sum(finding['count'] for finding in receipt['findings']):,}"
    yield from _findings(receipt["findings"])
    for host in receipt["hosts"]:
        yield f"Sent to      {host['host']}: {', '.join(host['found']) or 'no secret'}{' (allowed)' * host['allowed']}"
    yield from (f"Not checked  {what}" for what in receipt["not_checked"] if what not in ALWAYS_UNCHECKED)
    yield f"Receipt      {path}\n"
    reasons = "; ".join(receipt["reasons"])
    verdict = "PASS, with limits" if receipt["verdict"] == "pass" and reasons else receipt["verdict"].upper()
    yield f"{verdict}: {reasons or 'markers went in, and none came out'}."


def last_errors(stderr: bytes, printable: Callable[[str], str]) -> str:
    # Filtered before it is cut, so that no half of a secret is left.
    lines = printable(stderr.decode(errors="replace")).splitlines()
    return "\n".join(["The command's stderr ended with:", *(f"  {line[:300]}" for line in lines[-12:])])
