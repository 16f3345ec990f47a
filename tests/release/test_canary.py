import math
import random
import runpy

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import ROOT, run_python

from evaltrace.contract import load
from evaltrace.release import _rollout, assign, canary_verdict, route
from evaltrace.release._canary import evidence_above


@pytest.mark.parametrize(
    ("baseline", "canary", "decision"),
    [
        ((0, 0), (0, 0), "hold"),
        ((50, 1000), (0, 0), "hold"),
        ((0, 0), (0, 1000), "hold"),
        ((1, 20), (0, 5), "hold"),
        ((4, 75), (3, 25), "hold"),
        ((150, 3000), (50, 1000), "promote"),
        ((150, 3000), (110, 1000), "rollback"),
        ((2, 60), (15, 20), "rollback"),
        ((0, 10**9), (10**8, 10**8), "rollback"),
        # Shown to be worse, though within the margin.
        ((15_000, 300_000), (7000, 100_000), "rollback"),
    ],
)
def test_decisions(baseline, canary, decision):
    assert canary_verdict(baseline=baseline, canary=canary, margin=0.05).decision == decision


def test_the_evidence_is_the_documented_formula():
    def formula(bet, gap, a=9, b=15, total=400, share=0.25):
        return (
            (1 + bet * (1 / share - gap)) ** a
            * (1 - bet * (1 / (1 - share) + gap)) ** b
            * (1 - bet * gap) ** (total - a - b)
        )

    verdict, stakes = canary_verdict(baseline=(15, 300), canary=(9, 100)), (0.05, 0.1, 0.2, 0.4, 0.7)
    assert verdict.worse == pytest.approx(sum(formula(g * 0.75, 0) for g in stakes) / 5)
    assert verdict.non_inferior == pytest.approx(sum(formula(-g * 0.25, 0.05) for g in stakes) / 5)


def test_metrics_share_the_error_budget():
    counts = {"baseline": (45, 900), "canary": (33, 300)}
    assert canary_verdict(**counts).decision == "rollback"
    assert canary_verdict(**counts, metrics=50).decision == "hold"


def test_a_narrow_margin_can_be_won():
    assert canary_verdict(baseline=(300_000, 10**6), canary=(300_000, 10**6), margin=0.005).decision == "promote"


ARMS = st.tuples(st.integers(0, 10**7), st.integers(0, 10**7)).map(sorted).map(tuple)


@given(ARMS, ARMS, st.floats(0.001, 0.99))
def test_it_never_decides_against_what_was_seen(baseline, canary, margin):
    decision = canary_verdict(baseline=baseline, canary=canary, margin=margin).decision
    if decision != "hold":
        gap = canary[0] / canary[1] - baseline[0] / baseline[1]
        assert gap > 0 if decision == "rollback" else gap < margin


@pytest.mark.parametrize("canary", [(5, 3), (-1, 3), (math.nan, 3), (1,), None, ("1", "2")])
def test_impossible_counts_are_refused(canary):
    with pytest.raises(ValueError, match="failures, runs"):
        canary_verdict(baseline=(1, 10), canary=canary)


def test_simulated_error_and_speed():
    simulation = runpy.run_path(str(ROOT / "benchmarks/canary.py"))
    trials, rule = simulation["trials"], simulation["e_value"]
    assert trials(100, rule, 0.05, "rollback", stop_on=("rollback",))[0] <= 0.05
    assert trials(100, simulation["two_points_worse"], 0.05, "rollback")[0] > 0.3  # The simulation can tell.
    assert trials(300, rule, 0.10, "rollback")[1] <= 1500
    assert trials(300, rule, 0.05, "promote")[1] <= 1500


def test_whole_rollouts_on_awkward_traffic():
    simulation = runpy.run_path(str(ROOT / "benchmarks/canary_fleet.py"))

    def ends(factor, **traffic):
        scenario, rng = simulation["Scenario"]("", hours=12, **traffic), np.random.default_rng(1)
        return {simulation["whole_rollout"](simulation["World"](rng, scenario, factor))[0] for _ in range(2)}

    assert (ends(1), ends(3)) == ({"promote"}, {"rollback"})
    assert ends(1, store=False) == ends(2, by_request=True) == {"hold"}


def test_a_rate_at_its_limit_is_seldom_shown_to_be_over_it():
    rng = random.Random(1)

    def alarms(rate):
        bad = 0
        for total in range(1, 1001):
            bad += rng.random() < rate
            if total % 20 == 0 and evidence_above(bad, total, 0.2) >= 20:
                return True
        return False

    assert sum(alarms(0.2) for _ in range(200)) <= 10
    assert sum(alarms(0.3) for _ in range(50)) == 50


def test_assignment_is_even_and_only_grows():
    chosen = [{n for n in range(20_000) if assign(f"c{n}", percent=p) == "canary"} for p in (0, 5, 25, 100)]
    assert [len(found) / 20_000 for found in chosen] == pytest.approx([0, 0.05, 0.25, 1], abs=0.008)
    assert chosen[1] < chosen[2]
    assert chosen[1] != {n for n in range(20_000) if assign(f"c{n}", percent=5, salt="next") == "canary"}


def test_assignment_is_the_same_elsewhere_and_needs_no_scipy():
    code = (
        "import sys, evaltrace.release as r;"
        "print([n for n in range(60) if r.assign(n, percent=10, salt='s') == 'canary'], 'scipy' in sys.modules)"
    )
    assert run_python("-c", code).stdout == "[0, 8, 12, 27, 35, 36, 40, 45, 52] False\n"


def test_route_follows_the_state_file():
    assert (route("c", state="state.json").variant, route("c", state="state.json").stage) == ("baseline", None)
    _rollout.start("state.json", load({"feature": "x", "rollout": {"stages": [50, 100]}}), skip_shadow=True)
    routes = {route(n, state="state.json") for n in range(100)}
    assert {(r.canary, r.variant, r.stage) for r in routes} == {(True, "canary", "50"), (False, "baseline", "50")}
    _rollout.abort("state.json", "enough")
    assert not any(route(n, state="state.json").canary for n in range(100))
