"""Feedback, reliance and conversations: each is counted once."""

import sqlite3
import time

import pytest
from monitors_support import Scrape, graded, ref, shop

from evaltrace._errors import InputError
from evaltrace.monitors._monitor import Monitor
from evaltrace.monitors._workers import _store
from evaltrace.monitors._workers._store import Store
from evaltrace.run import RunRef


@pytest.fixture
def wait(monkeypatch):
    now = [time.time()]
    monkeypatch.setattr(time, "time", lambda: now[0])
    return lambda seconds: now.__setitem__(0, now[0] + seconds)


def test_the_first_decision_wins_within_the_window(wait):
    monitor, run = Monitor(shop(monitoring={"feedback_window": "2h"})), ref(graded())
    assert monitor.feedback(run, "overridden")
    wait(7100)
    assert not monitor.feedback(run, "accepted")
    scrape = Scrape(monitor)
    assert (scrape("feedback_total"), scrape("feedback_total", decision="overridden")) == (1, 1)
    assert scrape("feedback_repeats_total") == 1
    wait(200)
    assert monitor.feedback(run, "accepted")


def test_queued_feedback_is_counted_once_and_in_few_statements():
    monitor, runs, statements = Monitor(shop()), [graded(session=str(n // 2)) for n in range(150)], []
    monitor._publisher.store._connect().set_trace_callback(statements.append)
    for run in runs:
        monitor.observe(run, exported=True)
        monitor.queue_feedback(ref(run), "edited")
        monitor.queue_feedback(ref(run), "accepted", True)
    monitor.tick()
    assert len(statements) < 15  # Each one gives up the GIL, which a busy app is slow to return.
    assert not monitor.feedback(ref(runs[0]), "accepted")
    scrape = Scrape(monitor)
    assert scrape("feedback_total") == scrape("reliance_total", outcome="underreliance") == 150
    assert (scrape("feedback_repeats_total"), scrape("conversation_failures_total")) == (151, 75)


def test_feedback_counts_for_the_variant_and_stage_that_made_the_run():
    monitor = Monitor(shop(), variant="baseline")
    monitor.feedback(RunRef.parse(str(ref(graded(variant="canary", stage="25")))), "edited")
    monitor.feedback(ref(graded(variant="made up", stage="made up")), "edited")
    scrape = Scrape(monitor)
    assert [scrape("feedback_total", variant=name) for name in ("baseline", "canary", "other")] == [0, 1, 1]
    assert scrape("conversation_failures_total", variant="canary", stage="25", check="override_rate") == 1


def test_an_unknown_decision_is_refused_and_does_not_use_up_the_run():
    monitor, run = Monitor(shop()), ref(graded())
    with pytest.raises(InputError, match="overridden"):
        monitor.feedback(run, "overriden")
    assert monitor.feedback(run, "overridden")


@pytest.mark.parametrize(
    ("decision", "correct", "outcome"),
    [
        ("accepted", True, "right_accepted"),
        ("accepted", False, "overreliance"),
        ("edited", True, "underreliance"),
        ("overridden", False, "wrong_caught"),
    ],
)
@pytest.mark.parametrize("published", [False, True])
def test_a_correctness_label_gives_reliance_by_slice(decision, correct, outcome, published):
    monitor, run = Monitor(shop()), graded(slices={"risk": "critical"})
    monitor.observe(run, exported=True)
    if published:
        monitor.tick()
    monitor.feedback(ref(run), decision, correct)
    scrape = Scrape(monitor)
    assert scrape("reliance_total") == scrape("reliance_total", outcome=outcome) == 1
    assert scrape("slice_reliance_total", value="critical", outcome=outcome) == 1


def test_a_label_that_comes_later_is_counted_once_against_the_first_decision():
    monitor, run = Monitor(shop()), ref(graded())
    monitor.feedback(run, "accepted")
    monitor.feedback(run, "overridden", False)
    monitor.feedback(run, "overridden", True)
    scrape = Scrape(monitor)
    assert scrape("reliance_total") == scrape("reliance_total", outcome="overreliance") == 1


def test_a_conversation_has_one_outcome_once_it_is_idle(wait):
    monitor = Monitor(shop(), variant="canary")
    turns = [{}, {"failed": ["short"], "answer": "none"}, {"failed": ["short"], "signals": {"Escalation": 1}}, {}]
    for turn in turns:
        monitor.observe(graded(session="s", stage="5", **{"answer": "supported"} | turn), exported=True)
        assert Scrape(monitor)("conversations_total") == 0
        wait(590)
    monitor.observe(graded(session="s", stage="25"), exported=True)
    monitor.observe(graded(), exported=True)
    wait(20)
    scrape = Scrape(monitor)
    closed = {
        (s.labels["stage"], s.labels["verdict"]): s.value for s in scrape.series("conversations_total") if s.value
    }
    assert closed == {("5", "fail"): 1, ("none", "pass"): 1}
    for family, expected in (("checks", [1, 1, 0, 1]), ("failures", [0, 1, 0, 1])):
        checks = ("error_rate", "no_evidence_rate", "override_rate", "escalation")
        assert [scrape(f"conversation_{family}_total", stage="5", check=check) for check in checks] == expected


def test_late_feedback_on_many_turns_is_one_outcome_of_their_conversation(wait):
    monitor, turns = Monitor(shop()), [graded(session="s", stage="5") for _ in range(3)]
    for turn in turns:
        monitor.observe(turn, exported=True)
    monitor.tick()
    wait(3 * 3600)
    assert Scrape(monitor)("conversations_total") == 1
    for turn, decision in zip(turns, ("accepted", "overridden", "edited"), strict=True):
        monitor.feedback(ref(turn), decision)
    scrape = Scrape(monitor)
    assert scrape("feedback_total") == 3
    assert scrape("conversation_checks_total", stage="5", check="override_rate") == 1
    assert scrape("conversation_failures_total", stage="5", check="override_rate") == 1


def test_memory_is_bounded_and_no_conversation_is_lost(monkeypatch, wait):
    for limit in ("MAX_OPEN", "MAX_RUNS", "MAX_FIRSTS"):
        monkeypatch.setattr(_store, limit, 10)
    monitor, runs = Monitor(shop()), [graded(session=str(n)) for n in range(50)]
    for run in runs:
        monitor.observe(run, exported=True)
        monitor.feedback(ref(run), "accepted")
        monitor.tick()
        wait(1)
    assert [monitor._publisher.store.select("count(*)", table) for table in ("runs", "firsts", "conversations")] == [
        [[10]]
    ] * 3
    assert Scrape(monitor)("conversations_total") == 40
    wait(600)
    assert Scrape(monitor)("conversations_total") == 50


def test_counts_wait_while_the_store_is_full(monkeypatch, caplog, wait):
    def full(*_):
        raise sqlite3.OperationalError("database or disk is full")

    monitor = Monitor(shop())
    with monkeypatch.context() as patch:
        patch.setattr(Store, "write", full)
        for n in range(450):
            monitor.observe(graded("route", session=str(n % 5) if n % 2 else None), exported=True)
        monitor.tick()
    assert "disk is full" in caplog.text
    monitor.tick()
    wait(601)
    scrape = Scrape(monitor)
    assert (scrape("runs_total"), scrape("steps_total"), scrape("conversations_total")) == (450, 450, 230)
