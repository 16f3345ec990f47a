"""The list of built-in rates: it agrees with the contract, and a new entry reaches everything that is made from it."""

import json
import shutil
import subprocess
from pathlib import Path

from monitors_support import shop
from ruamel.yaml import YAML
from support import ROOT, cli, program, run_python

from evaltrace.contract._rates import BUILT_IN_RATES, RateLimits
from evaltrace.monitors._generate import _rules
from evaltrace.monitors._generate._context import Context
from evaltrace.monitors._labels import CHECKS, DERIVED
from evaltrace.monitors._rates import RATE_NAMED, RATES

NEW_FILE = """
from evaltrace.monitors._rates._rate import HEALTHY_RUN, Count, Offline, Rate, RateAlert, Sample, Tile

PAUSED_RATE = Rate(
    name="paused_rate",
    numerator=Count("runs", {"status": "pending"}),
    denominator=Count("runs"),
    sample=Sample(counted=[("runs", "pass", "pending")], other=[HEALTHY_RUN]),
    offline=Offline(lambda row: row.run.status == "pending"),
    alert=RateAlert(summary="of runs are paused", runbook="Find the approver.", tile=Tile("Paused", "Waiting runs.")),
    graph_title="Paused rate",
)
"""
NEW_FIELD = "    paused_rate: Annotated[Share, BuiltIn()] = 0.3\n"
GATE = """
from evaltrace.contract import load
from evaltrace.contract._conditions import conditions
from evaltrace.release._checks import threshold_check
from evaltrace.release._sample import to_row
from evaltrace.run import Graded, Run

runs = [Run(id=str(n), status="ok" if n else "pending") for n in range(4)]
(condition,) = conditions(load("contract.yaml"))
check = threshold_check(condition, [to_row(Graded(run=run, rules={})) for run in runs])
print(check.verdict, check.observed.value)
"""


def assert_promtool_passes(name):
    done = subprocess.run([program("promtool"), "test", "rules", name], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_the_contract_and_the_list_agree():
    assert len(RATE_NAMED) == len(RATES)
    assert {rate.name for rate in RATES if rate.alert} == set(RateLimits.model_fields)
    assert {rate.name for rate in RATES if rate.offline} == {name for name, it in BUILT_IN_RATES.items() if it.offline}
    for name, built_in in BUILT_IN_RATES.items():
        alert = RATE_NAMED[name].alert
        assert not alert or alert.is_floor != built_in.lower_is_better, name


def test_the_labels_and_the_list_agree():
    assert {rate.canary_check for rate in RATES} - {None} == set(CHECKS)
    assert {name.removesuffix("_rate") + "_rate" for name in DERIVED} <= RATE_NAMED.keys() - BUILT_IN_RATES.keys()


def test_each_rates_sample_traffic_has_the_value_that_was_asked_for():
    plan = Context(shop())
    Path("rules.yaml").write_text(json.dumps(_rules.rule_file([], plan)))
    tests = [
        {
            "interval": "1m",
            "input_series": [{"series": s.selector, "values": f"0+{s.step}x60"} for s in plan.canary.rate(rate, 0.25)],
            "promql_expr_test": [
                {
                    "expr": f"sum(evaltrace:{rate.name}:long)",
                    "eval_time": "1h",
                    "exp_samples": [{"labels": "{}", "value": 0.25}],
                }
            ],
        }
        for rate in RATES
    ]
    document = {"rule_files": ["rules.yaml"], "evaluation_interval": "30m", "tests": tests}
    Path("samples.yaml").write_text(json.dumps(document))
    assert_promtool_passes("samples.yaml")


def insert_before(path, anchor, text):
    before, found, after = path.read_text().partition(anchor)
    assert found
    path.write_text(before + text + found + after)


def test_a_new_rate_is_one_file_one_entry_and_one_field():
    package = shutil.copytree(ROOT / "evaltrace", Path("copy/evaltrace").absolute())
    (package / "monitors/_rates/_paused.py").write_text(NEW_FILE)
    insert_before(package / "monitors/_rates/__init__.py", "RATES = (", "from . import _paused\n")
    insert_before(package / "monitors/_rates/__init__.py", "    _guardrails.", "    _paused.PAUSED_RATE,\n")
    insert_before(package / "contract/_rates.py", "    satisfaction:", NEW_FIELD)
    env = {"PYTHONPATH": str(package.parent)}
    Path("contract.yaml").write_text('{feature: shop, quality_threshold: "paused_rate <= 10%"}')

    assert cli("generate", "-c", "contract.yaml", "--out", ".", env=env).returncode == 0
    rules = {r.get("alert") or r["record"]: r for r in YAML().load(Path("rules.yaml"))["groups"][0]["rules"]}
    assert 'status="pending"' in rules["evaltrace:paused_rate:long"]["expr"]
    assert rules["EvaltracePausedRate"]["annotations"]["summary"].endswith("of runs are paused; the limit is 30%.")
    assert "paused_rate <= 10%" in rules["EvaltraceQualityThreshold"]["expr"]
    assert "## EvaltracePausedRate\n\nFind the approver.\n" in Path("runbook.md").read_text()
    panels = json.loads(Path("grafana/dashboards/evaltrace-shop.json").read_text())["panels"]
    showing = [p["title"] for p in panels if any('status="pending"' in t["expr"] for t in p.get("targets", []))]
    assert showing == ["Paused", "Paused rate"]
    assert "PausedRate fires" in [test["name"] for test in YAML().load(Path("rules.test.yaml"))["tests"]]
    assert_promtool_passes("rules.test.yaml")
    assert run_python("-c", GATE, env=env).stdout == "fail 0.25\n"

    Path("contract.yaml").write_text("{feature: shop, monitoring: {alerts: {disable: PausedRate}}}")
    assert cli("generate", "-c", "contract.yaml", "--out", ".", env=env).returncode == 0
    assert "EvaltracePausedRate" not in Path("rules.yaml").read_text()
