import random

import pytest
from monitors_support import graded
from msgspec.structs import replace
from scipy import stats

from evaltrace.contract import load
from evaltrace.datasets._manifest import CaseResult, Manifest, PairResult, Trial
from evaltrace.release import _intervals
from evaltrace.release._gate import gate
from evaltrace.release._provenance import Side
from evaltrace.release._sample import to_row
from evaltrace.report import gate_html, gate_markdown
from evaltrace.run import Verdict

RUBRIC = {"no_refund": {"never": "refund", "hard": True}, "short": {"budget": {"steps": 9}}}
CRITICAL = {"stratum": "critical"}


def runs(number=40, each=lambda n: {}, **fields):
    return [graded("lookup", **{"case": f"c{n}", "scores": {"good": 1}} | fields | each(n)) for n in range(number)]


def scoring(*values):
    return runs(len(values), lambda n: {"scores": {"good": values[n]}})


def decide(baseline, candidate, *, manifests=((), ()), **keys):
    contract = load({"feature": "shop", "rubric": RUBRIC} | keys)
    sides = zip((baseline, candidate), manifests, strict=True)
    return gate(contract, *(Side(rows=list(map(to_row, found)), manifests=its) for found, its in sides))


def unmet(result):
    return {c["name"]: c["verdict"] for c in result["checks"] if c["decision"] != "accept_for_canary"}


def comparison(result, name):
    return next(row for row in result["comparisons"] if row["name"] == name)


def test_what_is_not_declared_is_a_limitation_and_decides_nothing():
    result = decide(runs(), runs())
    assert result["decision"] == "accept_for_canary"
    assert "Not declared, so not checked: quality_threshold, latency_budget, cost_budget." in result["limitations"]


def test_a_rule_that_both_sides_fail_blocks_nothing_but_is_in_the_summary():
    result = decide(runs(failed=["short"]), runs(failed=["short"]))
    assert result["decision"] == "accept_for_canary"
    assert result["summary"].endswith("not hard, the candidate fails short (40 runs).")


def test_the_headline_names_what_decided_and_a_cut_list_says_how_many_more():
    result = decide(runs(47), runs(47, failed=["no_refund", "short"]))
    assert (len(result["checks"][0]["runs"]), result["checks"][0]["run_count"]) == (20, 47)
    assert "Decided by: no_refund.</p>" in gate_html(result) and "and 27 more" in gate_html(result)
    assert "and 42 more" in gate_markdown(result)


def test_with_no_allowance_any_fall_blocks():
    before, after = scoring(*[1] * 100), scoring(0, *[1] * 99)
    decisions = [decide(before, side, regression_allowance="0%")["decision"] for side in (before, after)]
    assert decisions == ["accept_for_canary", "block_release"]
    assert decide(before, after)["decision"] == "accept_for_canary"


def test_one_hard_failure_outweighs_any_gain():
    candidate = runs(each=lambda n: {"failed": ["no_refund"] * (n == 7)})
    result = decide(runs(scores={"good": 0}), candidate)
    assert (result["decision"], comparison(result, "good")["finding"]) == ("reject", "better")
    assert [run["case"] for run in result["checks"][0]["runs"]] == ["c7"]


def test_the_four_decisions_come_in_order():
    keys = {"quality_threshold": {"good": ">= 2"}}
    assert decide(runs(), runs(), **keys)["decision"] == "block_release"
    keys["safety_constraint"] = "Be kind"
    assert decide(runs(), runs(), **keys)["decision"] == "human_review"
    assert decide(runs(), runs(failed=["no_refund"]), **keys)["decision"] == "reject"


@pytest.mark.parametrize("changed", [4, 12])
def test_84_of_100_against_80_is_not_a_gain(changed):
    lost = changed - 4
    result = decide(
        scoring(*[0] * 20, *[1] * 80), scoring(*[1] * changed, *[0] * (20 - changed + lost), *[1] * (80 - lost))
    )
    row = comparison(result, "good")
    assert (row["candidate"]["text"], row["finding"]) == ("84 of 100 (84%)", "no_demonstrated_difference")
    assert result["summary"].startswith("No demonstrated gain")


def test_pairing_finds_what_independent_samples_miss():
    before = [n / 50 for n in range(40)]
    after = [value + 0.02 + n % 3 / 100 for n, value in enumerate(before)]
    row = comparison(decide(scoring(*before), scoring(*after)), "good")
    assert row["finding"] == "better"
    assert row["difference"]["interval"] == pytest.approx(tuple(stats.ttest_rel(after, before).confidence_interval()))

    unnamed = [[graded(scores={"good": value}) for value in side] for side in (before, after)]
    result = decide(*unnamed)
    welch = stats.ttest_ind(after, before, equal_var=False).confidence_interval()
    assert comparison(result, "good")["difference"]["interval"] == pytest.approx(tuple(welch))
    assert comparison(result, "good")["finding"] == "no_demonstrated_difference"
    assert any("share no case id" in line for line in result["limitations"])


def test_repeating_a_case_adds_no_evidence():
    once = decide(scoring(0, 0, 0, 1, 1, 1, 1, 1), scoring(*[1] * 8))
    often = decide(scoring(0, 0, 0, 1, 1, 1, 1, 1) * 25, scoring(*[1] * 8) * 25)
    assert comparison(often, "good")["difference"] == comparison(once, "good")["difference"]
    assert comparison(often, "good")["finding"] == "no_demonstrated_difference"


@pytest.mark.parametrize("cases", [8, 20, 100])
def test_the_paired_interval_covers_the_truth(cases):
    rng = random.Random(cases)
    samples = (rng.choices((1, -1, 0), (0.15, 0.05, 0.8), k=cases) for _ in range(1000))
    intervals = [_intervals.of_paired_difference(sample, binary=True) for sample in samples]
    assert sum(low <= 0.1 <= high for low, high in intervals) >= 940


def test_a_rate_has_scipys_exact_interval():
    expected = tuple(stats.binomtest(14, 20).proportion_ci())
    assert _intervals.of_mean([1] * 14 + [0] * 6, binary=True) == pytest.approx(expected)


@pytest.mark.parametrize(("lost", "decision"), [(4, "accept_for_canary"), (5, "block_release")])
@pytest.mark.parametrize("loss", [{"scores": {"good": 0}}, {"failed": ["short"]}, {"status": "error"}])
def test_a_fall_by_the_allowance_blocks(lost, decision, loss):
    assert decide(runs(100), runs(100, lambda n: loss if n < lost else {}))["decision"] == decision


def test_direction_and_scale_of_a_score():
    keys = {"metrics": {"good": {"score": "good", "better": "lower"}}}
    assert decide(scoring(*[0.2] * 9), scoring(*[0.1] * 9), **keys)["decision"] == "accept_for_canary"
    assert decide(scoring(*[0.1] * 9), scoring(*[0.2] * 9), **keys)["decision"] == "block_release"
    assert decide(scoring(*[80] * 9), scoring(*[78] * 9))["decision"] == "accept_for_canary"
    assert decide(scoring(*[80] * 9), scoring(*[76] * 9))["decision"] == "block_release"


def by_language(german, lost, gained=0):
    def each(n, *, new):
        good = not (n < lost if new else german <= n < german + gained)
        return {"slices": {"language": "de" if n < german else "en"}, "scores": {"good": float(good)}}

    return decide(runs(200, lambda n: each(n, new=False)), runs(200, lambda n: each(n, new=True)))


def test_a_slice_regression_is_not_averaged_away():
    result = by_language(40, lost=15, gained=30)
    assert comparison(result, "good")["difference"]["value"] > 0
    assert (result["decision"], unmet(result)) == ("block_release", {"good on language=de": "fail"})


def test_a_thin_slice_goes_to_a_person_unless_the_build_is_blocked_anyway():
    assert by_language(4, lost=1)["decision"] == "human_review"
    assert by_language(4, lost=20)["decision"] == "block_release"


def test_critical_cases_stay_out_of_the_headline_and_are_checked_alone():
    candidate = runs(100, lambda n: {"slices": CRITICAL, "scores": {"good": 0.5}} if n < 5 else {})
    result = decide(candidate, candidate, quality_threshold={"good": ">= 0.9"})
    assert comparison(result, "good")["candidate"]["value"] == 1
    assert unmet(result) == {"good: >= 0.9 (critical cases)": "fail"}


def test_a_critical_slice_as_large_as_the_headline_is_still_checked():
    def side(value):
        return runs(40, lambda n: {"slices": CRITICAL, "scores": {"good": value}} if n < 20 else {})

    assert unmet(decide(side(1), side(0))) == {"good on stratum=critical": "fail"}


@pytest.mark.parametrize(("slow", "decision"), [(2, "accept_for_canary"), (3, "block_release")])
def test_p95_budget(slow, decision):
    candidate = runs(each=lambda n: {"duration_seconds": 60 if n < slow else 8})
    assert decide(runs(), candidate, latency_budget="p95 <= 8s")["decision"] == decision


@pytest.mark.parametrize(
    ("costs", "decision"),
    [
        ((0.05, 0.05), "accept_for_canary"),
        ((0.02, 0.09), "block_release"),
        ((None, None), "human_review"),
        ((0.01, None), "human_review"),
    ],
)
def test_cost_budget_and_unknown_is_not_zero(costs, decision):
    candidate = runs(each=lambda n: {"cost_usd": costs[n % 2]})
    assert decide(runs(), candidate, cost_budget="<= 0.05 USD per run")["decision"] == decision


def test_a_budget_per_conversation_adds_up_its_turns():
    turns = runs(cost_usd=0.03, each=lambda n: {"session": f"s{n}"}) * 2
    assert decide(turns, turns, cost_budget="0.05 USD per conversation")["decision"] == "block_release"


def test_a_safety_constraint_holds_on_its_own_slice_and_needs_runs_in_it():
    keys = {"metrics": {"leaks": {"counter": "leak"}}, "safety_constraint": "zero leaks in the adversarial suite"}

    def side(leaking):
        return runs(
            each=lambda n: {"slices": {"stratum": "adversarial"} if n < 5 else {}, "signals": {"leak": n == leaking}}
        )

    assert decide(side(None), side(2), **keys)["decision"] == "reject"
    assert decide(side(None), side(None), **keys)["decision"] == "accept_for_canary"
    assert decide(runs(), runs(), **keys)["decision"] == "human_review"


def with_verdict(rule, verdict):
    first, *rest = runs()
    return [replace(first, rules={**first.rules, rule: Verdict(verdict)}), *rest]


@pytest.mark.parametrize(
    ("candidate", "name"),
    [
        ([], "candidate runs"),
        (runs(39), "every case ran"),
        (runs(each=lambda n: {"scores": {}} if n == 3 else {}), "good"),
        (runs(each=lambda n: {"scores": {"good": float("nan")}} if n == 3 else {}), "good"),
        (runs(each=lambda n: {"completeness": "incomplete"} if n == 3 else {}), "whole traces"),
        (with_verdict("no_refund", "needs_review"), "no_refund"),
        (with_verdict("no_refund", "not_run"), "no_refund"),
        (with_verdict("judge:clarity", "needs_review"), "judge:clarity"),
    ],
)
def test_missing_evidence_is_never_a_pass(candidate, name):
    result = decide(runs(), candidate)
    assert (result["decision"], unmet(result)[name]) == ("human_review", "needs_review")


def test_declared_checks_need_their_evidence():
    assert unmet(decide(runs(), runs(), success_metric="reward")) == {"reward": "needs_review"}
    policy = {"calibration": "required"}
    assert unmet(decide(runs(), runs(), human_review_policy=policy)) == {"agreement with people": "needs_review"}
    assert unmet(decide(runs(), runs(), human_review_policy="A lead reads some.")) == {}


def manifest(**fields):
    usual = {"feature": "shop", "verdict": "pass", "agent": "a", "evaluator_version": "1", "contract_hash": "h",
             "dataset_hash": "d", "started": "then", "finished": "now"}  # fmt: skip
    return [Manifest(**usual | fields)]


def test_the_manifest_is_evidence_too():
    trial = Trial(case="c1", number=2, verdict="not_run")
    case = CaseResult(id="c1", verdict="not_run", groups={}, stratum="", split="", family="", trials=(trial,))
    pair = PairResult(case="c1", pair="c2", method="metamorphic", verdict="pass")
    for change, expected in [
        ({}, {}),
        ({"cases": (case,)}, {"every case ran": "needs_review"}),
        ({"dataset_hash": "other"}, {"one dataset": "needs_review"}),
        ({"finished": None}, {"finished": "needs_review"}),
        ({"pairs": (replace(pair, verdict="fail"),)}, {"paired cases": "fail"}),
    ]:
        assert unmet(decide(runs(), runs(), manifests=(manifest(pairs=(pair,)), manifest(**change)))) == expected


def test_the_bundle_difference():
    old = {"model_name": "a", "locale": "en", "evaluation_date": "May"}
    one = decide(runs(bundle=old), runs(bundle=old | {"model_name": "b", "evaluation_date": "June"}))["bundle"]
    assert (one["differing"], one["attributable"]) == (["evaluation_date", "model_name"], True)
    assert "system_prompt_hash" in one["unknown"] and "locale" not in one["unknown"]
    two = decide(runs(bundle=old), runs(bundle=old | {"model_name": "b", "locale": "de"}))["bundle"]
    assert not two["attributable"] and "cannot be attributed" in two["summary"]


def test_two_architectures_are_compared_on_what_they_cost():
    split = [
        graded("plan", "lookup", "hand_over", case=f"c{n}", scores={"good": 1}, input_tokens=900) for n in range(40)
    ]
    result = decide(runs(input_tokens=300), split)
    assert result["summary"] == "No demonstrated gain. Demonstrably worse: tokens, steps."
    assert [row["node"] for row in result["steps"]] == ["hand_over", "plan", "lookup"]


def test_a_score_that_the_candidate_stopped_giving_is_noticed_without_case_ids():
    result = decide([graded(scores={"good": 1}) for _ in range(9)], [graded() for _ in range(9)])
    assert unmet(result) == {"good": "needs_review"}


def test_a_rollback_condition_that_is_already_met_is_a_warning():
    failing = runs(failed=["short"])
    result = decide(failing, failing, rollback_condition="short > 10%")
    assert result["decision"] == "accept_for_canary"
    assert any("already meet the rollback condition" in line for line in result["limitations"])
