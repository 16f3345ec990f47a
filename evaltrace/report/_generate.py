"""The result of `evaltrace generate`, for a person and as JSON."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import msgspec

from evaltrace.contract import Contract
from evaltrace.monitors import Generated


def generate_document(generated: Generated, outdated: Sequence[str]) -> dict[str, Any]:
    return {
        "schema": 1,
        "files": list(generated.files),
        "changed": outdated,
        "alerts": [{"alert": f"Evaltrace{a.name}", "severity": a.severity, **a.labels} for a in generated.alerts],
        "not_built": msgspec.to_builtins(generated.not_built),
    }


def written_report(generated: Generated, contract: Contract, out: Path) -> Iterator[str]:
    yield f"Wrote {len(generated.files)} files to {out}, with {len(generated.alerts)} alerts.\n"
    for alert in sorted(generated.alerts, key=lambda alert: alert.severity):
        yield f"  {alert.severity:<7} Evaltrace{alert.name:<22} {' '.join(alert.labels.values())}".rstrip()
    if generated.not_built:
        yield "\nNot built:"
    for item in generated.not_built:
        what = f' for "{item.condition}"' if item.condition else ""
        where = f" ({contract.file}:{item.line})" if item.line else ""
        yield f"  {item.alert}{what}{where}: {item.reason}" + "." * (not item.reason.endswith("?"))
    if not contract.owner:
        yield '\nThe contract has no `owner`, so the alerts are labelled owner="unowned".'
    yield f"\nTest them with: promtool test rules {out / 'rules.test.yaml'}"
