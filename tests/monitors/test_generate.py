import json
import re
import subprocess
from pathlib import Path
from typing import get_args

import pytest
from monitors_support import SHOP, shop
from reporting import command
from ruamel.yaml import YAML
from support import ROOT, program

from evaltrace.contract import load
from evaltrace.contract._monitoring import AlertName
from evaltrace.monitors._families import FAMILIES, metric
from evaltrace.monitors._generate import _files
from evaltrace.monitors._generate._servers import Addresses
from evaltrace.monitors._queries import selector

ADDRESSES = Addresses(
    targets=("127.0.0.1:9464", "dns:app:4318"), alertmanager="127.0.0.1:9093", prometheus_url="http://127.0.0.1:9090",
    trace_url="http://localhost/trace/", webhook_url=None,
)  # fmt: skip
ODD = 'a "b" \\ {{ .x }} $variant [[c]] (é|`'
EVERY_KIND = {
    "feature": ODD,
    "owner": ODD,
    "rubric": {ODD: {"never": "x", "hard": True, "group": "scope"}, "b.c": {"never": "y", "group": "scope"}},
    "slices": {"risk": ["critical", ODD]},
    "online_monitoring": ["Escalation rate", "overreliance"],
    "success_metric": "scope >= 99%",
    "safety_constraint": "hard_failures == 0",
    "quality_threshold": {"recall": [">= 0.9 on critical slice", "p10 >= 0.7"], "toxicity": "<= 0.1"},
    "latency_budget": "p95 <= 2500ms {{ oops }}",
    "cost_budget": ["<= 0.05 USD per run", "<= 50 USD per day", "<= 0.2 USD per conversation"],
    "rollback_condition": [
        "escalation_rate > 10%", "escalation_rate >= 3", "overreliance > 0.25", "drift > 0", "max steps > 30",
        "no_evidence_rate > 0.5 on critical slice", "satisfaction < 60%", "b.c > 2",
    ],
    "monitoring": {"alerts": {"short_window": "2m", "long_window": "10m", "runbook_url": "https://wiki.example/run"}},
}  # fmt: skip


def generated(contract):
    result = _files.generate(contract, ADDRESSES, {})
    _files.write(result.files, Path())
    return result


def promtool(*arguments):
    done = subprocess.run([program("promtool"), *arguments], capture_output=True, text=True)
    return done.returncode, done.stdout + done.stderr


def alert_rules():
    return [rule for rule in YAML().load(Path("rules.yaml"))["groups"][0]["rules"] if "alert" in rule]


def test_every_kind_of_alert_passes_its_generated_tests_with_awkward_names():
    result = generated(load(EVERY_KIND))
    assert result.not_built == []
    assert {alert.name for alert in result.alerts} == set(get_args(AlertName))
    for arguments in (("check", "config", "--lint-fatal", "prometheus.yaml"), ("test", "rules", "rules.test.yaml")):
        code, output = promtool(*arguments)
        assert code == 0, output
    runbook = Path("runbook.md").read_text()
    for rule in alert_rules():
        assert f"## {rule['alert']}\n" in runbook
        assert rule["annotations"]["runbook_url"] == f"https://wiki.example/run#{rule['alert'].lower()}"
    (dashboard,) = Path("grafana/dashboards").iterdir()
    queries = [t["expr"] for panel in json.loads(dashboard.read_text())["panels"] for t in panel.get("targets", [])]
    assert {name for query in queries for name in re.findall(r'\$\w+"?|\[\[', query)} == {
        *(f"${name}{end}" for name in ("cluster", "namespace", "variant") for end in ('"', "")),
        '$slice"', '$value"', "$__range", "$__rate_interval",
    }  # fmt: skip


def test_the_generated_tests_fail_when_a_rule_is_broken():
    generated(
        load({"feature": "x", "monitoring": {"alerts": {"disable": sorted({*get_args(AlertName)} - {"ErrorRate"})}}})
    )
    rules = Path("rules.yaml").read_text()
    assert promtool("test", "rules", "rules.test.yaml")[0] == 0
    for old, new in (("vector(0.01)", "vector(0.5)"), ("vector(0.01)", "vector(0.001)"), (">= 20", ">= 0")):
        Path("rules.yaml").write_text(rules.replace(old, new))
        assert promtool("test", "rules", "rules.test.yaml")[0] == 1, new


def case(series, expr, expected, at="1h"):
    inputs = [{"series": name, "values": values} for name, values in series.items()]
    samples = [] if expected is None else [{"labels": "{}", "value": expected}]
    checks = [{"expr": f"sum({expr})", "eval_time": at, "exp_samples": samples}]
    return {"interval": "1m", "input_series": inputs, "promql_expr_test": checks}


def test_rules_on_traffic_that_the_generated_tests_do_not_cover():
    def series(name, **labels):
        return selector(f"evaltrace_{name}", feature="shop", variant="baseline", **labels)

    def firing(name):
        return f'ALERTS{{alertname="Evaltrace{name}", alertstate="firing"}}'

    generated(shop(quality_threshold={"helpfulness": [">= 0.7", "p10 >= 0.7"]}))
    runs, errors = (
        series("runs_total", verdict="pass", status="ok"),
        series("runs_total", verdict="pass", status="error"),
    )
    none, supported = series("answers_total", evidence="none"), series("answers_total", evidence="supported")
    edited, accepted = series("feedback_total", decision="edited"), series("feedback_total", decision="accepted")
    refund = series("rule_verdicts_total", rule="no_refund", verdict="fail")
    slowing = {series("run_duration_seconds_bucket", le=le): "0+100x50 5080+80x10" for le in ("1.0", "1.41", "2.0")}
    slowing |= {series("run_duration_seconds_bucket", le=le): "0+100x60" for le in ("8.0", "+Inf")}
    slowing[series("run_duration_seconds_count")] = "0+100x60"
    waking = {series("run_duration_seconds_bucket", le=le): "0+0.1x30 3x30" for le in ("1.0", "1.41", "2.0")}
    waking |= {name: "0+0.1x30 103+100x30" for name in slowing if name not in waking}
    at_limit = {series("run_score_bucket", score="helpfulness", le=le): "0+100x60" for le in ("0.7", "+Inf")}
    at_limit |= {series("run_score_bucket", score="helpfulness", le=le): "0x60" for le in ("0.6", "0.6999999999")}
    at_limit |= {
        series(f"run_score_{k}", score="helpfulness"): v for k, v in (("sum", "0+70x60"), ("count", "0+100x60"))
    }
    answering = {runs: "0+40x60", none: "0+10x60", supported: "0+30x60"}
    tests = [
        case(answering | {errors: "0+9x60"}, "evaltrace:no_evidence_rate:long", 0.25),
        case({runs: "0+40x60", none: "0x60", supported: "0x60"}, "evaltrace:no_evidence_rate:long", None),
        case({runs: "0+40x60", edited: "0+1x60", accepted: "0+3x60"}, "evaltrace:override_rate:short", 0.25),
        case({edited: "5x60", accepted: "5x60"}, "evaltrace:override_rate:short", None),
        case({refund: "_x58 1 1 1"}, firing("HardFailure"), 1),  # It failed before its first scrape.
        case({refund: "1x53 stale _ _ 1x5"}, firing("HardFailure"), None),  # Scrapes failed for a while.
        case({runs: "0+1x60", errors: "0x58 1 1"}, firing("ErrorRate"), None),  # One error in thirty runs.
        case({runs: "0+50x60", errors: "0+50x50 2500x10"}, firing("ErrorRate"), None),  # It is over.
        case(slowing, firing("LatencyRegression"), 1),  # With no canary, against its own past.
        case(waking, firing("LatencyRegression"), None),  # Its past is a handful of runs.
        case(at_limit, firing("QualityThreshold"), None),
        case({}, firing("NoData"), 1),
    ]  # fmt: skip
    plan = YAML(typ="safe").load(Path("rules.test.yaml"))
    Path("more.yaml").write_text(json.dumps(plan | {"tests": tests}))
    code, output = promtool("test", "rules", "more.yaml")
    assert code == 0, output


def test_severity_owner_and_links():
    generated(shop(rollback_condition=["override_rate > 0.2"]))
    severities = {rule["alert"].removeprefix("Evaltrace"): rule["labels"]["severity"] for rule in alert_rules()}
    pages = {"HardFailure", "RollbackCondition", "RedactionProbeFailed", "SecretWithheld", "UnguardedExporter"}
    pages.add("StoreHardFailure")
    assert {name for name, severity in severities.items() if severity == "page"} == pages
    assert severities["Drift"] == "ticket"
    dashboard = json.loads(Path("grafana/dashboards/evaltrace-shop.json").read_text())
    panels = {panel["id"]: panel for panel in dashboard["panels"]}
    assert len(panels) == len(dashboard["panels"])
    assert max(panel["gridPos"]["x"] + panel["gridPos"]["w"] for panel in panels.values()) == 24
    for rule in alert_rules():
        assert rule["labels"]["owner"] == "Support Platform"
        link, _, panel = rule["annotations"]["runbook_url"].partition("?viewPanel=")
        assert link == f"http://localhost:3000/d/{dashboard['uid']}"
        assert f"## {rule['alert']}" in panels[int(panel)]["options"]["content"]
        assert rule["annotations"]["dashboard_url"].startswith(link)


@pytest.mark.parametrize(
    ("keys", "reason"),
    [
        ({"rollback_condition": "customers are unhappy"}, "not of the form"),
        ({"rollback_condition": "overide_rate > 0.2"}, 'Did you mean "override_rate"'),
        ({"rollback_condition": "override_rate > 1"}, "never fire"),
        ({"rollback_condition": "override_rate >= 0"}, "always fire"),
        ({"quality_threshold": {"recall": ">= 0.9 on gold slice"}}, "List it under `slices`"),
        ({"latency_budget": "p95 <= 2s on critical slice"}, "not this measure"),
        ({"metrics": {"f1": {"score": "f1", "measured": "offline"}}, "success_metric": "f1 >= 0.8"}, "offline only"),
        ({"rubric": {}}, "no rule has `hard: true`"),
        ({"monitoring": {"alerts": {"disable": "Drift"}}}, "disable"),
        ({}, "has no limit"),
        ({}, "no daily budget"),
    ],
)
def test_what_cannot_be_built_is_listed_with_its_reason(keys, reason):
    generated(shop(**keys))
    assert any(reason in item["reason"] for item in YAML().load(Path("not-built.yaml"))["not_built"])


def test_the_command_writes_checks_and_leaves_other_files_alone():
    Path("contract.yaml").write_text(json.dumps(SHOP | {"rollback_condition": ["it feels wrong"]}))
    arguments = "generate", "-c", "contract.yaml", "--out", "out"
    done = command(*arguments)
    assert done.exit_code == 0
    assert 'RollbackCondition for "it feels wrong" (contract.yaml:1)' in done.stdout
    assert list(Path("out/rollout").glob("*.yaml"))
    assert not [path for path in Path("out").rglob("*.*") if "SYNTHETIC_CARD" in path.read_text()]

    Path("out/prometheus.yaml").write_text("# Mine.\n")
    done = command(*arguments, "--check", "--json")
    assert (done.exit_code, json.loads(done.stdout)["changed"]) == (1, ["prometheus.yaml"])
    done = command(*arguments)
    assert (done.exit_code, Path("out/prometheus.yaml").read_text()) == (2, "# Mine.\n")
    assert "left alone" in done.stderr
    assert "not an address" in command(*arguments, "--target", "http://app/metrics").stderr


def test_the_docs_name_every_metric_and_alert():
    metrics, alerts = ((ROOT / "docs" / name).read_text() for name in ("metrics.md", "alerts.md"))
    assert [name for name in FAMILIES if f"`{metric(name)}`" not in metrics] == []
    assert [name for name in get_args(AlertName) if f"`Evaltrace{name}`" not in alerts] == []
