import json
import random
import runpy
import shutil
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from monitors_support import Scrape, graded, shop
from reporting import command
from support import ROOT, shared

from evaltrace._errors import InputError
from evaltrace.contract import load
from evaltrace.grading._grader import Grader
from evaltrace.ingest._files import read_runs
from evaltrace.monitors import _reference
from evaltrace.monitors._drift import ALPHA, compare, compare_signal
from evaltrace.monitors._drift_report import drift_document
from evaltrace.monitors._labels import Labels
from evaltrace.monitors._monitor import Monitor
from evaltrace.monitors._profile import MAX_KEYS, Table
from evaltrace.monitors._tally import MAX_TABLES, profile_of

SAVED = Path(__file__).parent / "baseline-v1.json"


def runs(count, seed=0, *, tail=False, tools=("route", "lookup"), **fields):
    rng = random.Random(seed)

    def one():
        seconds = rng.lognormvariate(0, 0.5) * ((4 if rng.random() < 0.1 else 2 / 3) if tail else 1)
        usual = {"duration_seconds": seconds, "input_tokens": rng.randrange(100, 900), "cost_usd": rng.random() / 100}
        usual |= {"scores": {"helpfulness": rng.choice((0.5, 1, 1))}, "bundle": {"model_version": "1", "locale": "en"}}
        return graded(*rng.choices(tools, k=rng.randint(2, 8)), **usual | fields)

    return [one() for _ in range(count)]


def profile(items):
    return profile_of(items, Labels(shop()))


def report(before, after):
    return drift_document(compare(profile(before), profile(after)))


def drifted(found):
    return {name for name, signal in found["signals"].items() if signal["drifted"]}


@pytest.mark.parametrize(
    ("change", "signals"),
    [
        ({}, set()),
        ({"tail": True}, {"duration"}),
        ({"input_tokens": 500}, {"tokens"}),  # The same mean, and no spread.
        ({"cost_usd": 0}, {"cost"}),
        ({"scores": {"helpfulness": 0.83}}, {"score:helpfulness"}),
        ({"tools": ("route", "lookup", "lookup", "lookup")}, {"tool_mix", "edges"}),
        ({"failed": ["short"]}, {"verdicts"}),
    ],
)
def test_only_what_changed_has_drifted(change, signals):
    found = report(runs(1000, 1), runs(400, 2, **change))
    assert (drifted(found), found["drifted"]) == (signals, bool(signals))


def test_it_says_what_moved_and_which_component_changed():
    after = runs(300, 2, duration_seconds=3, tools=["refund"], bundle={"model_version": "2", "locale": "en"})
    found = report(runs(300, 1, duration_seconds=1), after)
    quantiles = found["signals"]["duration"]["quantiles"]
    assert (quantiles["baseline"]["p95"], quantiles["candidate"]["p95"]) == (1, 3)
    assert {"runs_with": "refund", "baseline": 0, "candidate": 1} in found["signals"]["tool_mix"]["moved"]
    assert found["bundle_changes"] == {"model_version": {"baseline": "1", "candidate": "2"}}


def test_quantiles_are_right_to_two_digits():
    table = Table.of_numbers(n * 1.001 for n in range(1, 101))
    assert compare_signal("duration", table, table, ALPHA).before == {"p50": 50, "p90": 90, "p95": 95, "p99": 99}


def test_too_little_data_is_unknown():
    found = report(runs(500), runs(19, duration_seconds=100))
    assert found["drifted"] is None
    assert {signal["status"] for signal in found["signals"].values()} == {"unknown"}
    assert report(runs(50), runs(50, cost_usd=None))["signals"]["cost"]["status"] == "unknown"


def test_twenty_runs_can_show_drift_but_not_its_absence():
    found = report(runs(20), runs(20, 1, duration_seconds=100))["signals"]
    assert (found["duration"]["status"], found["steps"]["status"]) == ("drifted", "unknown")
    assert found["steps"]["quantiles"]["candidate"]["p99"] == 8


def test_a_sure_but_tiny_difference_is_not_drift():
    before, after = (Table(10**7, {"route\t1": count}) for count in (5_000_000, 5_200_000))
    assert compare_signal("tool_mix", before, after, ALPHA).drifted is False


numbers = st.lists(st.floats(-1e9, 1e9) | st.sampled_from([0.0, -0.0, 1.0]), min_size=30, max_size=60)


@given(numbers, numbers)
def test_the_score_is_symmetric_and_zero_for_equal_runs(a, b):
    a, b = Table.of_numbers(a), Table.of_numbers(b)
    assert compare_signal("score:x", a, a, ALPHA).score == 0
    assert compare_signal("score:x", a, b, ALPHA).score == pytest.approx(
        compare_signal("score:x", b, a, ALPHA).score, abs=0.002
    )


def test_invented_names_keep_a_profile_bounded_and_still_show():
    invented = profile(graded(f"t{n}", scores={f"s{n}": 1}, bundle={f"c{n}": "x"}) for n in range(3000))
    assert len(invented) <= MAX_TABLES + 10
    assert max(len(table.counts) for table in invented.values()) <= MAX_KEYS
    moved = drift_document(compare(profile(runs(100)), invented))["signals"]["tool_mix"]["moved"]
    assert moved[0]["runs_with"] == "(undeclared)"


def watch(monitor, items, signal="duration", variant="baseline"):
    for item in items:
        monitor.observe(item, exported=False)
    scrape = Scrape(monitor)
    return [scrape(f"drift_{name}", signal=signal, variant=variant) for name in ("known", "detected")]


def test_live_drift_needs_two_windows_and_ends_when_the_change_does():
    monitor = Monitor(shop())
    assert watch(monitor, runs(399)) == [0, None]
    assert watch(monitor, runs(401, 1)) == [1, 0]
    slow = {"duration_seconds": 5, "bundle": {"model_version": "2"}}
    assert watch(monitor, runs(200, 2, **slow)) == [1, 0]
    assert watch(monitor, runs(200, 3, **slow)) == [1, 1]
    assert watch(monitor, runs(2000, 4, **slow)) == [1, 1]  # The reference does not learn the fault.
    scrape = Scrape(monitor)
    assert scrape("drift_quantile", signal="duration", at="p50", side="after") == 5
    assert 0.9 <= scrape("drift_quantile", signal="duration", at="p50", side="before") <= 1.1
    assert scrape("drift_component_changed") == scrape("drift_component_changed", component="model_version") == 1
    assert watch(monitor, runs(200, 5)) == [1, 0]


def test_a_canary_is_compared_with_the_baseline_variant():
    monitor = Monitor(shop())
    watch(monitor, runs(400))
    secret = ["SYNTHETIC_CARD_SENTINEL"]
    assert watch(monitor, runs(400, 1, variant="canary", tools=secret), "tool_mix", "canary") == [1, 1]
    scrape = Scrape(monitor)
    assert scrape("drift_detected", variant="baseline") == 0
    assert scrape("drift_share", variant="canary", signal="tool_mix", item="other", side="after") == 1
    assert "SENTINEL" not in scrape.text


def test_a_saved_reference_of_the_first_schema_is_used_from_the_first_window():
    monitor = Monitor(shop(monitoring={"drift": {"reference": str(SAVED)}}))
    assert watch(monitor, runs(200, 7)) == [1, 0]
    assert watch(monitor, runs(400, 8, tail=True)) == [1, 1]


def test_a_missing_reference_warns_and_leaves_drift_unknown(caplog):
    assert watch(Monitor(shop(monitoring={"drift": {"reference": "gone.json"}})), runs(600)) == [0, None]
    assert "gone.json" in caplog.text


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"schema": 1', '"schema": 2', "Upgrade evaltrace"),
        ('"shop"', '"other"', 'is of "other"'),
        ('"runs": 500', '"runs": 5', "do not add up"),
        ('"0.5"', '"nan"', "do not add up"),
        ('"signals": {', '"signals": [', "not a whole saved reference"),
    ],
)
def test_a_damaged_reference_is_refused(old, new, message):
    Path("saved.json").write_text(SAVED.read_text().replace(old, new))
    with pytest.raises(InputError, match=message):
        _reference.read("saved.json", shop())


def test_a_reference_reads_alike_however_it_was_saved_again():
    document = json.loads(SAVED.read_text())
    Path("saved.json").write_text(json.dumps(dict(reversed(document.items())), indent=8), "utf-16", newline="\r\n")
    assert _reference.is_reference("saved.json")
    assert _reference.read("saved.json", shop()) == _reference.read(SAVED, shop())


def test_a_short_simulation_meets_the_targets():
    simulation = runpy.run_path(ROOT / "benchmarks/drift.py")
    assert max(simulation["false_alarms"](1, 40).values()) == 0
    assert simulation["detection"](3, 0.5) == 1


def transcripts(name, count, *tools):
    calls = [
        {"id": str(n), "type": "function", "function": {"name": t, "arguments": "{}"}} for n, t in enumerate(tools)
    ]
    messages = [{"role": "user", "content": "Hello"}]
    for call in calls:
        messages += [
            {"role": "assistant", "tool_calls": [call]},
            {"role": "tool", "tool_call_id": call["id"], "content": "ok"},
        ]
    Path(name).write_text("".join(json.dumps({"task_id": n, "messages": messages}) + "\n" for n in range(count)))


def test_the_commands_on_files():
    Path("c.yaml").write_text("feature: shop\n")
    transcripts("a.jsonl", 60, "lookup")
    transcripts("b.jsonl", 60, "lookup", "ada@example.com")
    transcripts("few.jsonl", 5, "lookup")
    assert command("baseline", "b.jsonl", "-c", "c.yaml", "-o", "saved.json").exit_code == 0
    assert "ada@" not in Path("saved.json").read_text()

    def drift(baseline, candidate, *more):
        return command("drift", "--baseline", baseline, "--candidate", candidate, "-c", "c.yaml", *more)

    done = drift("a.jsonl", "b.jsonl")
    assert done.exit_code == 1
    assert "p50 1 -> 2" in done.stdout
    assert "[REDACTED:email]: 0.0% -> 100.0% of runs" in done.stdout
    done = drift("saved.json", "b.jsonl", "--json")
    signals = json.loads(done.stdout)["signals"]
    assert (done.exit_code, [signals[name]["drifted"] for name in ("steps", "tool_mix", "duration")]) == (
        0,
        [False, False, None],
    )
    assert drift("a.jsonl", "few.jsonl").exit_code == 3
    assert command("baseline", "few.jsonl", "-c", "c.yaml").exit_code == 3


def test_baseline_does_not_overwrite_traces():
    transcripts("a.jsonl", 1, "lookup")
    shutil.copy("a.jsonl", "copy")
    with pytest.raises(InputError, match="left alone"):
        _reference.save_reference({}, shop(), Path("a.jsonl"))
    assert Path("a.jsonl").read_text() == Path("copy").read_text()


def test_two_halves_of_real_runs_do_not_drift():
    contract = load(shared("contracts/airline.yaml"))
    real = list(
        Grader(contract).grade_all(read_runs([shared("data/public/tau-bench/airline_gpt-4o.json.gz")], contract))
    )
    for seed in range(20):
        random.Random(seed).shuffle(real)
        assert compare(*(profile_of(half, Labels(contract)) for half in (real[:50], real[50:]))).drifted is False
