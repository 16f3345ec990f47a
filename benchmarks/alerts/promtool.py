"""Plays counts through the generated rules with promtool, and returns when each alert opened."""

import json
import re
import subprocess
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from ruamel.yaml import YAML
from traffic import DAY, SLOT_SECONDS, Counts

from evaltrace.contract import Contract
from evaltrace.monitors import Addresses, generate

_URL = "http://127.0.0.1/"
_ADDRESSES = Addresses(targets=(), alertmanager="127.0.0.1:1", prometheus_url=_URL, trace_url=_URL, webhook_url=None)
_RESTART = 11 * 12  # 11:00.


def _series(feature: str, variant: str, counts: Counts) -> Iterator[dict[str, str]]:
    """Each day a new pod takes over, and counts from 0. What it counted before its first scrape is lost."""
    for (name, *pairs), steps in counts.items():
        labels = "".join(', {}="{}"'.format(*pair.split("=")) for pair in pairs)
        lives = np.split(steps, range(_RESTART, len(steps), DAY))
        for pod in (0, 1):
            values = [
                " ".join(map(str, life.cumsum())) if n % 2 == pod else f"stale _x{len(life) - 1}"
                for n, life in enumerate(lives)
            ]
            series = f'evaltrace_{name}{{feature="{feature}", variant="{variant}", instance="pod{pod}"{labels}}}'
            yield {"series": series, "values": " ".join(values)}


def openings(
    contract: Contract, streams: dict[str, Counts], keep: Callable[[str], bool], every_slots: int
) -> dict[tuple[str, str, str], list[int]]:
    """The slots at which an alert began to fire, by (alert, variant, signal). Each stream is a variant.

    `keep` picks rules by name. promtool evaluates all of them every `every_slots`, whatever their group says.
    """
    groups: list[dict[str, Any]] = YAML(typ="safe").load(generate(contract, _ADDRESSES, {}).files["rules.yaml"])[
        "groups"
    ]
    for group in groups:
        group["rules"] = [rule for rule in group["rules"] if keep(rule.get("alert") or rule["record"])]
        for rule in group["rules"]:
            rule.pop("annotations", None)
    every = every_slots * SLOT_SECONDS
    firing = 'ALERTS{alertstate="firing"}'
    slot = f"round(timestamp({firing} unless {firing} offset {every}s) / {SLOT_SECONDS})"
    opened = f'count_values without (alertstate) ("slot", {slot})'
    groups = [*reversed(groups), {"name": "count", "rules": [{"record": "opened", "expr": opened}]}]
    seconds = (len(next(iter(next(iter(streams.values())).values()))) - 1) // every_slots * every
    test = {
        "interval": f"{SLOT_SECONDS}s",
        "input_series": [s for variant, counts in streams.items() for s in _series(contract.feature, variant, counts)],
        # promtool has no way to print a result but to find that it differs from the one expected.
        "promql_expr_test": [
            {"expr": f"count_over_time(opened[{seconds}s]) or vector(0)", "eval_time": f"{seconds}s", "exp_samples": []}
        ],
    }
    order = [group["name"] for group in groups]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "rules.yaml").write_text(json.dumps({"groups": groups}))
        plan = {"rule_files": ["rules.yaml"], "evaluation_interval": f"{every}s", "group_eval_order": order}
        Path(folder, "test.yaml").write_text(json.dumps(plan | {"tests": [test]}))
        done = subprocess.run(["promtool", "test", "rules", "test.yaml"], cwd=folder, capture_output=True, text=True)
    _, got, samples = (done.stdout + done.stderr).partition("got:")
    if not got:
        raise SystemExit(f"promtool gave no result:\n{done.stdout}{done.stderr}")
    found = defaultdict(list)
    for text in re.findall(r"\{(.+?)\}", samples.replace("{}", "")):
        labels = dict(re.findall(r'(\w+)="(.*?)"', text))
        found[labels["alertname"], labels.get("variant", ""), labels.get("signal", "")].append(int(labels["slot"]))
    return {key: sorted(slots) for key, slots in found.items()}


def hours_to(slots: list[int], start: int) -> float:
    """From the start of slot `start` to the first opening. A slot's sample is taken at its end."""
    return min(((slot + 1 - start) * SLOT_SECONDS / 3600 for slot in slots if slot >= start), default=float("inf"))
