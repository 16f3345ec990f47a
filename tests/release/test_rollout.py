"""Each decision, from a real Prometheus that holds the history in release_support."""

import json
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from release_support import at, contract
from reporting import command
from support import eventually, free_port

from evaltrace import InputError
from evaltrace.release import _rollout
from evaltrace.release._state import read_state

STATE = "state.json"


@pytest.fixture
def begin(rollout_prometheus):
    def started(feature, rollout=(), *, shadow=False, **keys):
        terms = contract(feature, rollout, **keys)
        _rollout.start(STATE, terms, prometheus=rollout_prometheus.url, skip_shadow=not shadow, now=at(0))
        return lambda minute, **options: _rollout.step(STATE, now=at(minute), **{"contract": terms} | options).last

    return started


def log():
    return [json.loads(line) for line in Path(f"{STATE}.log").read_text().splitlines()]


def test_a_healthy_canary_passes_each_stage_on_new_evidence(begin):
    step = begin("healthy")
    assert [step(minute).decision for minute in (1, 10, 10, 11, 20, 30)] == [
        "hold",
        "promote",
        "hold",
        "hold",
        "promote",
        "promote",
    ]
    assert [check.check for check in step(31).checks] == ["hard rules", "data", "traffic"]  # No baseline at 100%.
    assert read_state(STATE).status == "complete"
    assert [entry["percent"] for entry in log()] == [5, 5, 25, 25, 25, 50, 100, 100]
    assert step(40).sequence == len(log()) == 8


@pytest.mark.parametrize(
    ("feature", "minute", "decision", "reason"),
    [
        ("worse", 5, "rollback", "failure_rate: 100 of 500 (20.0%) against 75 of 1,500 (5.0%)"),
        ("crashing", 5, "rollback", "error_rate: 150 of 500"),
        ("hard", 3, "rollback", "no_refund failed 1 time"),
        ("new_process", 5, "rollback", "no_refund failed 1 time"),
        ("quick_restart", 3, "hold", "waiting for 100 conversations: 30"),
        ("quick_restart", 5, "rollback", "no_refund failed 1 time"),
        ("idle", 50, "hold", "there have been none"),
        ("gone_quiet", 55, "hold", "the candidate is idle"),
        ("stale", 23, "hold", "the newest sample is 3 min old"),
        ("stale", 29, "hold", "no recent sample"),
        ("one_down", 20, "hold", "scrapes are failing for one_down-second"),
        ("store_away", 5, "hold", "the store is away for store_away-canary"),
        ("store_away", 9, "rollback", "failure_rate"),
        ("died", 10, "promote", "none has failed"),
        ("died", 13, "rollback", "no_refund failed 1 time"),
        ("unknown", 20, "hold", "no recent sample"),
        ("no_baseline", 50, "hold", "the baseline has no outcome"),
        ("other_stage", 50, "hold", "waiting for 100 conversations"),
        ("bad_before", 10, "promote", "50 of 1,000"),
        ("restarts", 12, "hold", "10 of 100 (10.0%)"),
        ("long_talks", 2, "hold", "4 of 20 (20.0%)"),
    ],
)
def test_decisions(begin, feature, minute, decision, reason):
    entry = begin(feature)(minute)
    assert entry.decision == decision and reason in " ".join(entry.reasons), entry


def test_an_earlier_stage_does_not_dilute_the_next(begin):
    step = begin("bad_at_25")
    assert [step(30).decision, step(33).decision] == ["promote", "rollback"]


def test_a_hard_failure_counts_at_100_percent_and_across_a_promotion(begin):
    step = begin("hard", {"stages": [50, 100], "margin": 0.3})
    assert [step(2).decision, step(30).decision] == ["promote", "rollback"]
    assert step(40).decision == "rollback" and read_state(STATE).percent == 0


def test_promotion_waits_for_late_feedback(begin):
    step = begin("late_feedback", {"feedback_delay": "15m"}, online_monitoring="override_rate")
    assert step(10).reasons == (
        "feedback: all else passes; waiting 15 min more for late feedback on those conversations",
    )
    assert step(20).decision == "rollback"


def test_and_goes_ahead_once_it_has_waited(begin):
    step = begin("overridden", {"feedback_delay": "15m", "time_limit": "31m"}, online_monitoring="override_rate")
    assert [step(minute).decision for minute in (30, 44, 45)] == ["hold", "hold", "promote"]


@pytest.mark.parametrize(
    ("feature", "keys", "decision", "reason"),
    [
        ("overridden", {"rollback_condition": "override_rate > 0.1"}, "rollback", "21%"),
        ("overridden", {"rollback_condition": "override_rate > 0.2"}, "hold", "may yet be chance"),
        ("overridden", {"rollback_condition": "override_rate > 0.1 for 15 minutes"}, "rollback", "21%"),
        ("overridden", {"rollback_condition": "override_rate > 0.1 for 30 minutes"}, "hold", "not for as long"),
        ("overridden", {"rollback_condition": "satisfaction < 90%"}, "rollback", "79%"),
        ("healthy", {"rollback_condition": "override_rate > 0.2"}, "hold", "waiting for feedback"),
        ("slow", {"rollback_condition": "p95 > 8s"}, "rollback", "breached"),
        ("slow", {"latency_budget": "p95 <= 8s"}, "hold", "missed"),
        ("healthy", {"latency_budget": "p95 <= 8s"}, "promote", "met"),
        ("healthy", {"cost_budget": "0.05 USD"}, "hold", "waiting for a run that reports it"),
        (
            "hard",
            {"rubric": {"no_refund": {"never": "x"}}, "rollback_condition": "no_refund > 0"},
            "rollback",
            "1 so far",
        ),
        (
            "hard",
            {"rubric": {"no_refund": {"never": "x"}}, "rollback_condition": "no_refund > 1"},
            "promote",
            "1 so far",
        ),
        ("healthy", {"rubric": {"newer": {"never": "x", "hard": True}}}, "hold", "reports none of them"),
    ],
)
def test_the_contracts_conditions(begin, feature, keys, decision, reason):
    entry = begin(feature, **keys)(20)
    assert entry.decision == decision and reason in " ".join(entry.reasons), entry


def test_what_cannot_be_watched_is_said_at_every_decision(begin):
    begin("healthy", rollback_condition="the lawyers complain", quality_threshold={"recall": 0.9})(20)
    assert all(
        "the lawyers complain" in entry["limitations"][0 if entry["action"] == "start" else 1] for entry in log()
    )
    assert "recall" in log()[-1]["limitations"][0]


def test_shadow_needs_both_its_time_and_its_strata(begin):
    step = begin("shadowed", {"shadow_hours": 0.25, "strata": {"critical": 25}}, shadow=True)
    assert step(5).reasons == (
        "shadow time: waiting for 10 min more of 0.25 h",
        "stratum critical: waiting for 15 more: 10 of 25 (5 live, 5 replayed)",
    )
    assert [reason.split(":")[0] for reason in step(19).reasons] == ["stratum critical"]
    assert (step(20).decision, read_state(STATE).stage) == ("promote", "5")


def test_shadow_lasts_a_day_by_default(begin):
    assert begin("shadowed", {"strata": {"critical": 1}}, shadow=True)(60).reasons == (
        "shadow time: waiting for 23 h more of 24 h",
    )


def test_the_time_limit_rolls_back_but_not_on_doubtful_data(begin):
    step = begin("idle", {"time_limit": "30m"})
    assert step(29).decision == "hold"
    unreachable = step(31, prometheus=f"http://127.0.0.1:{free_port()}")
    assert (unreachable.decision, unreachable.reasons) == (
        "hold",
        ("data: Prometheus cannot be reached (ConnectionError)",),
    )
    assert step(32).reasons == ("time limit: still undecided after 30 min",)


def test_shadow_that_is_never_done_is_rolled_back(begin):
    step = begin("shadowed", {"shadow_hours": 0.5, "time_limit": "10m", "strata": {"critical": 999}}, shadow=True)
    assert step(39).decision == "hold"
    assert step(41).reasons == ("time limit: still undecided after 40 min",)


@pytest.mark.parametrize(("percent", "decision"), [(5, "hold"), (20, "promote"), (50, "hold")])
def test_a_share_far_from_the_stages_holds_and_is_no_fault_of_the_build(begin, percent, decision):
    entry = begin("healthy", {"stages": [percent, 100], "share_tolerance": 2, "time_limit": "1m"})(20)
    assert entry.decision == decision
    assert ("the canary has 25% of 8,000 conversations" in entry.reasons[0]) == (decision == "hold")


def test_early_overrides_are_no_breach_while_acceptances_may_yet_come(begin):
    step = begin("early_overrides", {"feedback_delay": "30m"}, rollback_condition="override_rate > 20%")
    assert [step(20).decision, step(31).decision] == ["hold", "rollback"]


def test_a_wrong_address_holds(begin, rollout_prometheus):
    assert begin("healthy")(20, prometheus=f"{rollout_prometheus.url}/nothing").reasons == (
        "data: Prometheus answered 404",
    )


def test_a_changed_contract_restarts_the_stage(begin):
    step, looser = begin("healthy"), contract("healthy", {"margin": 0.2})
    assert [step(minute, contract=looser).decision for minute in (20, 30)] == ["hold", "promote"]


def test_steps_at_once_promote_once(begin):
    step = begin("healthy")
    with ThreadPoolExecutor(4) as pool:
        assert sorted(entry.decision for entry in pool.map(step, [20] * 4)) == ["hold"] * 3 + ["promote"]
    assert [entry["sequence"] for entry in log()] == [1, 2, 3, 4, 5]


@pytest.mark.parametrize("kept", [0, 1, 40, -1])
def test_a_log_line_that_a_crash_cut_short_is_completed(begin, kept):
    step = begin("healthy")
    step(1)
    *earlier, last = Path(f"{STATE}.log").read_bytes().splitlines(keepends=True)
    Path(f"{STATE}.log").write_bytes(b"".join(earlier) + last[:kept])
    step(2)
    assert [entry["sequence"] for entry in log()] == [1, 2, 3]


def test_state_and_log_survive_kill_9():
    Path("c.yaml").write_text("feature: shop")
    options = ["--state", STATE, "--prometheus", f"http://127.0.0.1:{free_port()}"]
    assert command("rollout", "start", "-c", "c.yaml", *options).exit_code == 0
    loop = f"from evaltrace.release._rollout import step\nwhile True: step({STATE!r})"
    for _ in range(2):
        goal = read_state(STATE).last.sequence + 5
        with subprocess.Popen([sys.executable, "-c", loop]) as process:
            try:
                eventually(lambda goal=goal: read_state(STATE).last.sequence >= goal, 60)
            finally:
                process.send_signal(signal.SIGKILL)
    held = command("rollout", "step", *options)
    assert held.exit_code == 3 and "Prometheus cannot be reached" in held.stdout
    assert command("rollout", "abort", *options, "--reason", "asked by ada@example.com").exit_code == 1
    status = command("rollout", "status", "--json", *options)
    assert (status.exit_code, json.loads(status.stdout)["reasons"]) == (1, ["asked by [REDACTED:email]"])
    assert [entry["sequence"] for entry in log()] == list(range(1, read_state(STATE).last.sequence + 1))


def test_starting_loses_nothing_and_stores_no_password():
    _rollout.start(STATE, contract("shop"), prometheus="http://ada:hunter2@127.0.0.1:1")
    assert "hunter2" not in Path(STATE).read_text()
    with pytest.raises(InputError, match="under way"):
        _rollout.start(STATE, contract("shop"))
    Path("notes.json").write_text('{"mine": 1}')
    with pytest.raises(InputError, match="not a rollout's state"):
        _rollout.start("notes.json", contract("shop"))
    assert Path("notes.json").read_text() == '{"mine": 1}' and not Path("notes.json.log").exists()


def test_the_stored_formats_are_read_and_a_newer_one_is_refused():
    samples = Path(__file__).parent / "samples"
    shutil.copy(samples / "rollout-1.json", STATE)
    assert (read_state(STATE).stage, read_state(STATE).last.decision) == ("25", "promote")
    assert _rollout.abort(STATE, "done").last.sequence == 3

    gate = json.loads((samples / "gate-1.json").read_text()) | {"contract_hash": contract("shop").hash}
    for change, message in [
        ({"decision": "reject"}, "decided reject"),
        ({"schema": 2}, "schema 1"),
        ({"contract_hash": "x"}, "another contract"),
    ]:
        Path("gate.json").write_text(json.dumps(gate | change))
        with pytest.raises(InputError, match=message):
            _rollout.start(STATE, contract("shop"), gate="gate.json")
    Path("gate.json").write_text(json.dumps(gate))
    assert _rollout.start(STATE, contract("shop"), gate="gate.json").offline[0]["candidate"] == "2 of 2 (100%)"

    Path(STATE).write_text('{"schema": 2}')
    with pytest.raises(InputError, match="Upgrade"):
        read_state(STATE)
