"""`evaltrace scan`."""

from typing import TYPE_CHECKING, Any

import click

from evaltrace.cli._common import FAIL, PASS, UNDECIDED, contract_option, json_option, output_filter, print_json, say

if TYPE_CHECKING:
    from evaltrace.contract import Contract

_SHOWN = 50


def say_findings(findings: list[dict[str, Any]]) -> None:
    for finding in findings[:_SHOWN]:
        times = f" ({finding['count']} times)" if finding["count"] > 1 else ""
        say(f"  {finding['detector']:<13} {finding['source']}, {finding['place']}{times}")
    if len(findings) > _SHOWN:
        say("  ... and more; --json lists up to 1,000 places.")


@click.command("scan")
@click.argument("paths", metavar="PATH...", nargs=-1, required=True)
@contract_option(required=False)
@json_option
def command(paths: tuple[str, ...], contract: "Contract | None", as_json: bool) -> None:
    """Search files, folders or standard input (-) for secrets.

    It prints places and detectors, never the values. Without a contract the built-in detectors apply.
    Exits 1 if it finds any, and 3 if something could not be searched or there was nothing to search.
    """
    from evaltrace._verify._findings import SecretFindings
    from evaltrace._verify._scan import SecretSearch

    policy, findings = output_filter().policy, SecretFindings()
    search = SecretSearch(policy, findings, ignoring=contract.file if contract else None)
    search.paths(paths)
    total = findings.by_detector.total()
    verdict = "fail" if total else "undecided" if findings.unsearched or not search.bytes else "pass"
    if as_json:
        counts = {"files": search.files, "bytes": search.bytes, "by_detector": findings.by_detector}
        lists = {"findings": findings.as_json(), "unsearched": findings.unsearched}
        print_json({"schema": 1, "verdict": verdict, "policy_hash": policy.hash, **counts, **lists})
    else:
        say_findings(findings.as_json())
        for why in findings.unsearched:
            say(f"  not searched  {why}")
        kinds = ", ".join(f"{count:,} {name}" for name, count in findings.by_detector.most_common())
        found = f"found {kinds}" if total else "found nothing" if search.bytes else "there was nothing to search"
        say(f"{verdict.upper()}: {found} in {search.files:,} file{'s' * (search.files != 1)}, {search.bytes:,} bytes.")
    raise SystemExit({"pass": PASS, "fail": FAIL, "undecided": UNDECIDED}[verdict])
