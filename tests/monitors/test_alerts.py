"""The generated rules on traffic with a story, played by promtool. benchmarks/alerts has the statistics."""

import json
import random
import re
import subprocess
from itertools import accumulate
from pathlib import Path

import pytest
from monitors_support import Scrape, graded, shop
from reporting import command
from ruamel.yaml import YAML
from support import program

from evaltrace.contract import conditions
from evaltrace.contract._monitoring import ALERT_NAMES
from evaltrace.monitors import Addresses, Monitor, Queries, Scope, generate, selector

URL = "http://127.0.0.1/"
ADDRESSES = Addresses(targets=(), alertmanager="127.0.0.1:1", prometheus_url=URL, trace_url=URL, webhook_url=None)
HOUR, DAY = 12, 288  # Samples.


def groups(contract=None, *selectors, only=""):
    """`only` keeps the rules with one of its words in their name, since promtool takes its time."""
    found = YAML(typ="safe").load(
        generate(contract or shop(), ADDRESSES, {}, Scope.parse(selectors)).files["rules.yaml"]
    )
    for group in found["groups"]:
        names = [rule.get("alert") or rule["record"] for rule in group["rules"]]
        words = only.split() or [""]
        group["rules"] = [
            rule for rule, name in zip(group["rules"], names, strict=True) if any(w in name for w in words)
        ]
    return found["groups"][::-1]


def alone(*names, **keys):
    """The rules of these alerts."""
    settings = {"disable": sorted({*ALERT_NAMES} - {*names}), **keys.pop("alerts", {})}
    return groups(
        shop(monitoring={"alerts": settings}, **keys), only=" ".join([*names, ":limit: :usual :error_rate: :runs:"])
    )


def gauge(name, values, **labels):
    series = selector(f"evaltrace_{name}", **{"feature": "shop", "variant": "baseline"} | labels)
    return {"series": series, "values": values}


def counter(name, steps, **labels):
    return gauge(name, " ".join(map(str, accumulate(steps, initial=0))), **labels)


def runs(good, bad, **labels):
    return [counter("runs_total", good, status="ok", **labels), counter("runs_total", bad, status="error", **labels)]


def promtool(rules, test, every):
    Path("rules.yaml").write_text(json.dumps({"groups": rules}))
    plan = {"rule_files": ["rules.yaml"], "evaluation_interval": every, "group_eval_order": [g["name"] for g in rules]}
    Path("test.yaml").write_text(json.dumps(plan | {"tests": [{"interval": "5m", **test}]}))
    done = subprocess.run([program("promtool"), "test", "rules", "test.yaml"], capture_output=True, text=True)
    return done.returncode, done.stdout + done.stderr


def assert_firing(rules, series, name, expected, matchers=""):
    """`expected` says, for times such as "90m", how many of the alert are firing. A range says "at any time in it"."""
    firing = f'ALERTS{{alertname="Evaltrace{name}", alertstate="firing", {matchers}}}'
    checks = [
        {
            "expr": f"count({f'last_over_time({firing}[{span}])' if span else firing}) or vector(0)",
            "eval_time": at,
            "exp_samples": [{"labels": "{}", "value": count}],
        }
        for when, count in expected.items()
        for span, _, at in [when.rpartition(" to ")]
    ]
    code, output = promtool(rules, {"input_series": series, "promql_expr_test": checks}, "5m")
    assert code == 0, output


def told(rules, series, name, times, every="5m"):
    """What promtool says of the alerts that fire at these times, when it is told to expect none."""
    checks = [{"alertname": f"Evaltrace{name}", "eval_time": at} for at in times]
    return promtool(rules, {"input_series": series, "alert_rule_test": checks}, every)[1]


def test_an_outage_at_200_runs_a_day_opens_one_ticket_that_lasts_until_it_is_over():
    usual = [1, 0, 1] * (2 * HOUR)  # Six hours.
    series = runs(usual + [0] * len(usual) + usual, [0] * len(usual) + usual + [0] * len(usual))
    assert_firing(alone("ErrorRate"), series, "ErrorRate", {"6h to 6h": 0, "7h": 1, "11h": 1, "4h to 18h": 0})


def test_a_conversation_that_fails_is_one_event_where_they_have_failed_together_before():
    def played(*sizes):
        """Two conversations fail on so many turns in the first hours, and another on nine after nine hours."""
        turns = {1: sizes[0], HOUR: sizes[0], 9 * HOUR: 9, **dict.fromkeys(range(12 * HOUR, 12 * HOUR + sizes[1]), 3)}
        bad = [turns.get(n, 0) for n in range(13 * HOUR)]
        failed = counter("conversation_failures_total", [0, 0, *map(bool, bad)], check="error_rate")
        return [*runs([10] * len(bad), bad), failed]

    rules = alone("ErrorRate")
    assert_firing(rules, played(1, 0), "ErrorRate", {"2h to 10h": 1})
    assert_firing(rules, played(4, 9), "ErrorRate", {"5h to 12h": 0, "13h": 1})


def test_for_30_minutes_is_obeyed():
    rules = alone("ErrorRate", "RollbackCondition", rollback_condition="error_rate > 5% for 30 minutes")
    bad = [0] * HOUR + [500] * 3 + [0] * (HOUR - 3) + [500] * HOUR
    series = runs([1000 - n for n in bad], bad)
    assert_firing(rules, series, "ErrorRate", {"70m": 1, "85m": 0})
    assert_firing(rules, series, "RollbackCondition", {"150m to 150m": 0, "160m": 1})


def test_a_latency_budget_is_watched_on_a_few_runs_an_hour():
    rules, every = alone("LatencyBudget", latency_budget="p95 <= 2s"), [1, 0] * 3 * HOUR
    within = counter("run_duration_seconds_bucket", every[: 4 * HOUR] + [0] * 2 * HOUR, le="2.0")
    assert_firing(
        rules, [counter("run_duration_seconds_count", every), within], "LatencyBudget", {"4h to 4h": 0, "6h": 1}
    )


def scores(values, **labels):
    """A run in two samples of three, which is 192 a day."""
    given = [(value, 1) if n % 3 else (0, 0) for n, value in enumerate(values)]
    steps = dict(zip(("sum", "count"), zip(*given, strict=True), strict=True))
    return [counter(f"run_score_{part}", each, score="helpfulness", **labels) for part, each in steps.items()]


def test_a_mean_is_weighed_against_its_own_scatter_at_200_runs_a_day():
    rules = alone("QualityThreshold")
    rng, span = random.Random(1), 8 * HOUR
    noisy = [rng.choice([0.4, 1]) for _ in range(span)]
    steady = [rng.choice([0.79, 0.81]) for _ in range(span)]
    # Both means are 0.65 in the end, under the limit of 0.7, but only one surely.
    series = scores(noisy + [value - 0.05 for value in noisy], variant="noisy")
    series += scores(steady + [value - 0.15 for value in steady] + steady[:HOUR], variant="steady")
    assert_firing(rules, series, "QualityThreshold", {"8h to 8h": 0, "14h": 1, "17h to 17h": 1, "17h": 0})


def test_a_score_that_falls_is_a_regression_at_200_runs_a_day():
    series = scores([0.79, 0.81] * 4 * HOUR + [0.64, 0.66] * 4 * HOUR)
    before, after = told(alone("QualityRegression"), series, "QualityRegression", ["8h", "15h"]).split("time: 15h")
    assert "helpfulness" not in before
    assert re.search(r"The mean of helpfulness is 6[\d.]+m, under 90% of the usual 7[89]\d", after)


def test_a_latency_regression_is_seen_at_200_runs_a_day_and_one_slow_run_is_not():
    seconds = [1.2] * 6 * HOUR + [60] + [1.2] * (2 * HOUR - 1) + [3.5] * HOUR
    came = [n % 3 != 2 for n in range(len(seconds))]
    series = [counter("run_duration_seconds_count", came)]
    for le in ("1.0", "1.41", "2.0", "2.83", "4.0", "+Inf"):
        within = [one and took <= float(le) for one, took in zip(came, seconds, strict=True)]
        series.append(counter("run_duration_seconds_bucket", within, le=le))
    rules = alone("LatencyRegression")
    before, after = told(rules, series, "LatencyRegression", ["365m", "8h", "9h"]).split("time: 9h")
    assert "usual" not in before
    assert re.search(r'"(99.\d+|100)% of runs take over 2 times the usual p95 of 1.3', after)


def test_one_score_under_a_floor_of_1_fires():
    rules = alone("QualityThreshold", quality_threshold={"helpfulness": ">= 1"})
    assert_firing(rules, scores([1] * 4 + [0.9, 1]), "QualityThreshold", {"20m to 20m": 0, "25m": 1, "30m": 0})


def test_a_limit_of_none_fires_on_one_run_and_holds_until_a_good_one():
    rules = alone("ErrorRate", "RollbackCondition", rollback_condition="error_rate > 0%", alerts={"error_rate": 0})
    series = runs([1, 0, 0, 0, 0, 0, 0, 1, 0], [0, 0, 0, 1, 0, 0, 0, 0, 0])
    for name in ("ErrorRate", "RollbackCondition"):
        assert_firing(rules, series, name, {"15m to 15m": 0, "20m": 1, "35m": 1, "40m": 0})


@pytest.mark.parametrize(("errors", "gauge_says", "drifts"), [(300, 0, 1), (100, 1, 0)])
def test_a_condition_on_drift_reads_the_fleets_rules_and_not_a_pods_gauge(errors, gauge_says, drifts):
    contract = shop(rollback_condition="drift > 0", monitoring={"alerts": {"disable": "Drift"}})
    series = [*runs([900] * HOUR, [100] * HOUR), *runs([1000 - errors] * HOUR, [errors] * HOUR, variant="canary")]
    series.append(gauge("drift_detected", f"{gauge_says}x12", variant="canary", signal="steps"))
    rules = groups(contract, only=":drift: Rollback")
    page = told(rules, series, "RollbackCondition", ["1h"], "15m")
    assert page.count("is met") == len(re.findall(r"is met\. verdicts, status \w+: [37]0% of runs", page)) == drifts
    rollout = Queries(contract, 3600, variant="canary").measure(conditions(contract)[-1]).value
    check = {"expr": f"sum({rollout})", "eval_time": "1h", "exp_samples": [{"labels": "{}", "value": drifts}]}
    code, output = promtool(rules, {"input_series": series, "promql_expr_test": [check]}, "15m")
    assert code == 0, output


def test_every_page_on_runs_has_a_cause_and_a_trace():
    dear, poor = "d" * 32, "b" * 32
    expected = {
        "cost > 5 USD per day": (
            "1d: Slice risk=critical has 90%. Instance sick has 90%. Node lookup has 66.67%",
            dear,
        ),
        "cost > 0.1 USD per conversation": ("30m: Slice risk=critical has 90%. Instance sick has 90%.", dear),
        "helpfulness < 0.7 on critical slice": (
            "risk=critical has the lowest mean, 450m. Instance sick has 100%",
            poor,
        ),
        "escalation_rate < 10%": ("Instance sick has 66.67%", poor),
    }
    contract = shop(rollback_condition=list(expected))
    played = {"calm": [("a" * 32, "low", 1, 1)], "sick": [(dear, "critical", 8, 0.8), (poor, "critical", 1, 0.1)]}
    series = [counter("conversations_total", [300] * HOUR)]
    for instance, listed in played.items():
        monitor = Monitor(contract)
        for trace_id, risk, cost, score in listed:
            fields = {"slices": {"risk": risk}, "cost_usd": cost, "scores": {"helpfulness": score}}
            monitor.observe(graded("route", "lookup", "lookup", trace_id=trace_id, **fields), exported=True)
            monitor.tick()
        for name, labels, value, *_ in Scrape(monitor).samples:
            values = f"{value:f}x12" if name == "evaltrace_last_trace" else f"0+{value * 100}x12"
            if labels["variant"] == "baseline" and (value or "signal" in name):
                series.append({"series": selector(name, **labels, instance=instance), "values": values})
    output = told(groups(contract, only=":limit: :runs: Rollback"), series, "RollbackCondition", ["1h"], "30m")
    for condition, (cause, trace_id) in expected.items():
        page = re.search(f'condition="{condition}".*\n.*', output)[0]
        assert (cause in page, f'trace_url="{URL}{trace_id}"' in page) == (True, True), page


def test_no_data_knows_that_nights_are_idle():
    day = [0] * 6 * HOUR + [2] * 16 * HOUR + [0] * 2 * HOUR
    series = [counter("runs_total", day * 2 + day[: 12 * HOUR] + [0] * DAY)]
    assert_firing(groups(only=":arrivals NoData"), series, "NoData", {"28h to 60h": 0, "62h": 1, "75h": 1})


def test_the_stores_total_pages_when_it_rises_and_not_when_a_pod_starts():
    def total(instance, values):
        return gauge("store_hard_failures_total", values, rule="no_refund", instance=instance)

    series = [
        total("a", "3x23 stale"),
        total("b", "_x12 3x11 stale"),
        total("c", "_x26 3x9 stale"),
        total("d", "_x36 4x9"),
    ]
    assert_firing(groups(only="StoreHard"), series, "StoreHardFailure", {"160m to 175m": 0, "180m": 1, "200m": 0})


def test_a_page_names_its_slice_instance_and_node_and_links_to_the_latest_trace():
    def each(name, n, **labels):
        return counter(f"{name}_total", [n] * HOUR, **labels)

    def trace(instance, trace_id, at):
        parts = {"time": at, **{str(n): int("1" + trace_id[8 * n :][:8], 16) for n in range(4)}}
        return [
            gauge("last_trace", f"{v}x{HOUR}", fault="error_rate", part=k, instance=instance) for k, v in parts.items()
        ]

    latest = "00000000ffffffff0123456789abcdef"
    series = [
        *runs([90] * HOUR, [10] * HOUR, instance="calm"),
        *runs([70] * HOUR, [30] * HOUR, instance="sick"),
        # `low` has most of the errors, but only because it has nearly all the runs.
        each("slice_runs", 160, slice="risk", value="low", status="ok"),
        each("slice_runs", 22, slice="risk", value="low", status="error"),
        each("slice_runs", 18, slice="risk", value="critical", status="error"),
        each("steps", 9, node="lookup", status="error"),
        each("steps", 1, node="route", status="error"),
        *trace("calm", "1" * 32, 3000),
        *trace("sick", latest, 3500),
    ]
    output = told(alone("ErrorRate"), series, "ErrorRate", ["1h"])
    assert "Slice risk=critical has 45%. Instance sick has 75%. Node lookup has 90% of the steps" in output
    assert f'trace_url="{URL}{latest}"' in output


def test_drift_knows_the_week_and_says_what_moved_and_what_was_deployed():
    days = [10, 50, 10, 10, 10, 10, 10, 10, 50, 10, 60]  # Runs in a hundred that hand off. Days 1 and 8 are alike.
    series = [
        counter("runs_total", [100] * len(days) * DAY, verdict="pass", status="ok"),
        counter("node_runs_total", [share for share in days for _ in range(DAY)], node="handoff"),
        gauge("build_info", f"1x{10 * DAY - 1} stale", model_name="old", locale="en"),
        gauge("build_info", f"_x{10 * DAY} 1x{DAY}", model_name="new", locale="en"),
    ]
    output = told(groups(only=":drift: EvaltraceDrift"), series, "Drift", ["12h", "30h", "198h", "242h"], "30m")
    young, changed = output.split("alertname: ")[1:]
    assert "time: 1d6h" in young
    assert "under 8 days of history, so this may be a weekly pattern" in young
    assert "time: 10d2h" in changed
    assert 'handoff: 60% of runs in the last 1h, against 15.71%. model_name was old, and is new."' in changed


def test_a_saved_reference_keeps_its_own_alert():
    saved = {"kind": "evaltrace.baseline", "schema": 1, "feature": "shop", "contract": "", "signals": {}}
    Path("saved.json").write_text(json.dumps(saved))
    rules = groups(shop(monitoring={"drift": {"reference": "saved.json"}}), only=":runs: EvaltraceDrift")
    series = [
        counter("runs_total", [100] * HOUR),
        gauge("drift_detected", "1x12", signal="edges"),
        gauge("drift_share", "0.4x12", signal="edges", item="a -> b", side="after"),
    ]
    assert "saved reference. a -> b is now in 40%." in told(rules, series, "Drift", ["1h"])


def test_two_selectors_share_a_prometheus_and_neither_sees_the_other():
    contract = shop(rollback_condition="helpfulness < 0.5")
    rules = [*groups(contract, "namespace=prod"), *groups(contract, 'namespace=~"stag.*"')]
    series = [*runs([1000] * HOUR, [0] * HOUR, namespace="prod"), *runs([0] * HOUR, [900] * HOUR, namespace="staging")]
    series += [
        counter(f"run_score_{k}", [n] * HOUR, score="helpfulness", namespace="prod")
        for k, n in (("sum", 1), ("count", 9))
    ]
    assert_firing(rules, series, "ErrorRate", {"1h": 1}, 'selector=~".*stag.*"')
    assert_firing(rules, series, "ErrorRate", {"1h to 1h": 0}, 'namespace="prod"')
    assert "?var-namespace=prod&var-variant=baseline" in told(rules, series, "RollbackCondition", ["1h"])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("prod", "not a list of label matchers"),
        ('namespace="a"} or vector(1)', "not a list of label matchers"),
        ("variant=canary", "the rules use themselves"),
        ('cluster=~"eu("', "RE2"),
        ("namespace=a, namespace=b", "two values"),
    ],
)
def test_a_bad_selector_is_refused(text, message):
    Path("contract.yaml").write_text("feature: shop")
    done = command("generate", "-c", "contract.yaml", "--out", "out", "--selector", text)
    assert (done.exit_code, Path("out").exists()) == (2, False)
    assert message in done.stderr


def test_a_folder_keeps_the_alerts_of_its_first_feature_and_selector():
    def attempt(feature, *more):
        Path("contract.yaml").write_text(f"feature: {feature}")
        return command("generate", "-c", "contract.yaml", "--out", "out", *more)

    assert attempt("first", "--selector", "namespace=prod").exit_code == 0
    written = Path("out/rules.yaml").read_text()
    for done in (attempt("second", "--selector", "namespace=prod"), attempt("first", "--selector", "namespace=test")):
        assert (done.exit_code, Path("out/rules.yaml").read_text()) == (2, written)
        assert 'the alerts of "first" where namespace="prod"' in " ".join(done.stderr.split())
    assert attempt("second", "--replace").exit_code == 0
    assert "first" not in Path("out/rules.yaml").read_text()
